//! Ranks on the launcher's own machine, as its direct children.
//!
//! They share a process group whose leader is a sleeping shell, the *warden*. If the launcher is
//! killed, the warden sees its stdin close and cleans up in its place.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, IsTerminal, Write};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use crossbeam_channel::Sender;
use rustix::fs::{Access, CWD, FileType, Mode};
use rustix::process::{self, Pid, Signal, WaitOptions, WaitStatus};

use super::events::Event;
use super::exchange::Reply;
use super::output::Stream;
use super::pipes::{Pipes, forward_stdin, spawn_thread};
use super::plan::Plan;
use super::private_folder::PrivateFolder;
use super::program::{architecture, fill_in, foreign_architecture, has_folder, header_of, misfit};
use super::subreaper::Subreaper;
use super::supervise::Crew;
use super::{Context, Failure, restore_file_limit};
use crate::bootstrap::desk::{NOTES, SEAT_VARIABLE, TICKETS, open_fifo};
use crate::error::notice;

/// The `$0` of this warden, and of those of a farm's agents.
pub(crate) const WARDEN_NAME: &str = "ragtag-warden";

const WARDEN: &str = concat!(
    "trap '' HUP INT QUIT TERM TSTP TTIN TTOU USR1 USR2\n",
    include_str!("sweep.sh"),
    r#"read -r rt_nothing; kill_ranks_of "$1"; rm -rf "$1"; kill -s KILL 0"#
);

pub(super) struct Local {
    desk: PrivateFolder,
    notes: File,
    warden: Child,
    /// Until the warden is reaped, no other process group can have the id of the ranks' group.
    is_warden_reaped: bool,
    is_killed: bool,
    subreaper: Subreaper,
    running: HashMap<Pid, usize>,
    /// The lines on their way to each rank's seat.
    seats: HashMap<usize, Sender<String>>,
}

impl Local {
    pub(super) fn start(context: &Context, shares_stdin: bool) -> Result<Self, Failure> {
        let Context { plan, console, events, .. } = context;
        let arch = architecture();
        let mut local = Self::prepare(context).map_err(|error| {
            let folder = std::env::temp_dir();
            Failure::new(format!("cannot set the job up in {} (TMPDIR): {error}", folder.display()))
        })?;
        for rank in 0..plan.size() {
            let peer = plan.peer(rank);
            let path = fill_in(plan.program(rank).executable.path()?, "{arch}", &arch);
            let mut child =
                local.spawn(plan, rank, &path, shares_stdin).map_err(|error| Failure {
                    status: if error.kind() == io::ErrorKind::NotFound { 127 } else { 126 },
                    problems: vec![format!("{}: {}", peer.host, explain(&error, &path, &arch))],
                })?;
            if let Some(mut stdin) = child.stdin.take() {
                forward_stdin(move |bytes| stdin.write_all(bytes).is_ok())?;
            }
            let (pipes, streams) = (Pipes::of(&mut child), console.streams(&peer));
            let events = events.sender.clone();
            spawn_thread(move || {
                pass_on(pipes, streams);
                let _ = events.send(Event::Drained(rank));
            })?;
        }
        Ok(local)
    }

    fn prepare(Context { plan, secret, events, .. }: &Context) -> io::Result<Self> {
        let subreaper = Subreaper::register()?;
        let desk = PrivateFolder::name(&std::env::temp_dir(), "ragtag")?;
        let warden = Command::new("/bin/sh")
            .args(["-c", WARDEN, WARDEN_NAME])
            .arg(desk.path())
            .env_clear()
            .envs(std::env::var_os("PATH").map(|path| ("PATH", path)))
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()?;
        desk.make()?;
        fs::write(desk.path().join(TICKETS), plan.tickets(&plan.machines[0], *secret).to_bytes())?;
        make_fifo(&desk.path().join(NOTES))?;
        let notes = open_fifo(&desk.path().join(NOTES))?;
        let (lines, events) = (BufReader::new(notes.try_clone()?).lines(), events.sender.clone());
        spawn_thread(move || {
            let mut heard = lines.filter_map(|line| Event::from_desk(&line.ok()?));
            let _ = heard.try_for_each(|event| events.send(event));
        })?;
        Ok(Self {
            desk,
            notes,
            warden,
            is_warden_reaped: false,
            is_killed: false,
            subreaper,
            running: HashMap::new(),
            seats: HashMap::new(),
        })
    }

    fn spawn(
        &mut self,
        plan: &Plan,
        rank: usize,
        path: &Path,
        shares_stdin: bool,
    ) -> io::Result<Child> {
        let seat = self.desk.path().join(rank.to_string());
        make_fifo(&seat)?;
        let stdin = match rank {
            _ if !shares_stdin => Stdio::null(),
            // Only the foreground process group may read a terminal.
            0 if io::stdin().is_terminal() => Stdio::piped(),
            0 => Stdio::inherit(),
            _ => Stdio::null(),
        };
        let program = plan.program(rank);
        // hwloc's plugins find no cores, and loading them is most of a rank's start-up time.
        let plugins = std::env::var_os("HWLOC_PLUGINS_PATH").unwrap_or_default();
        let child = restore_file_limit(&mut Command::new(path))
            .args(&program.args)
            .env("HWLOC_PLUGINS_PATH", plugins)
            .envs(program.env.iter().cloned().chain(plan.rank_variables(rank)))
            .env(SEAT_VARIABLE, seat)
            .stdin(stdin)
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .process_group(self.warden.id() as i32)
            .spawn()?;
        self.running.insert(Pid::from_child(&child), rank);
        Ok(child)
    }

    /// Collects the children that have ended, and says whether any are left.
    fn collect(&mut self) -> bool {
        loop {
            match process::wait(WaitOptions::NOHANG) {
                Ok(Some((pid, status))) => self.report(pid, status),
                Ok(None) => return true,
                Err(_) => return false,
            }
        }
    }

    /// Reports a rank's end through the notes, where it queues behind the rank's last words.
    fn report(&mut self, pid: Pid, status: WaitStatus) {
        self.is_warden_reaped |= pid == Pid::from_child(&self.warden);
        let Some(rank) = self.running.remove(&pid) else { return };
        let line = match status.terminating_signal() {
            Some(signal) => format!("killed {rank} {signal}\n"),
            None => format!("exited {rank} {}\n", status.exit_status().unwrap_or(1)),
        };
        let _ = self.notes.write_all(line.as_bytes());
    }

    /// The ranks' process group, while an unreaped child in it keeps its id from being reused.
    fn get_group(&self) -> Option<Pid> {
        let group = Pid::from_child(&self.warden);
        let is_member = |&pid: &Pid| process::getpgid(Some(pid)) == Ok(group);
        (!self.is_warden_reaped || self.running.keys().any(is_member)).then_some(group)
    }

    fn kill_all(&mut self) {
        if std::mem::replace(&mut self.is_killed, true) {
            return;
        }
        // The warden dies with the group, and the launcher might be killed next.
        self.desk.remove();
        if let Some(group) = self.get_group() {
            let _ = process::kill_process_group(group, Signal::KILL);
        }
        if !std::mem::replace(&mut self.is_warden_reaped, true) {
            let _ = self.warden.wait();
        }
        // What left the group is handed to the launcher generation by generation, as each
        // parent dies. A process that is stuck in the kernel is not waited for.
        let deadline = Instant::now() + Duration::from_secs(5);
        while self.collect() && Instant::now() < deadline {
            let children = self.subreaper.list_job_children();
            if children.is_empty() {
                break;
            }
            for child in children.into_iter().filter(|&child| !is_warden(child)) {
                let _ = process::kill_process(child, Signal::KILL);
            }
            std::thread::sleep(Duration::from_millis(1));
        }
    }
}

impl Crew for Local {
    fn reply(&mut self, reply: &Reply) -> io::Result<()> {
        // A rank may still be reading an earlier refusal, so the file is replaced, not rewritten.
        let draft = self.desk.path().join("draft");
        let file = self.desk.path().join(reply.answer.file());
        fs::write(&draft, &reply.bytes)?;
        fs::rename(draft, file)?;
        reply.ranks.iter().try_for_each(|rank| {
            open_fifo(&self.desk.path().join(rank.to_string()))?.write_all(&[reply.answer as u8])
        })
    }

    fn tell(&mut self, rank: usize, line: String) {
        let lines = self.seats.entry(rank).or_insert_with(|| {
            let (sender, lines) = crossbeam_channel::unbounded::<String>();
            let seat = self.desk.path().join(rank.to_string());
            let write = move |line: String| open_fifo(&seat)?.write_all((line + "\n").as_bytes());
            if let Err(error) = spawn_thread(move || _ = lines.iter().try_for_each(write)) {
                notice(format!("cannot reach rank {rank}: {error}"));
            }
            sender
        });
        if lines.send(line).is_err() {
            // A rank that can no longer be told anything is better known to be lost.
            let own = self.running.iter().filter(|(_, own)| **own == rank);
            own.for_each(|(&pid, _)| _ = process::kill_process(pid, Signal::KILL));
        }
    }

    fn signal(&mut self, signal: Signal) {
        if signal == Signal::KILL {
            return self.kill_all();
        }
        // A wrapper such as `timeout` leads a group of its own. For other ranks this does nothing.
        for &group in self.get_group().iter().chain(self.running.keys()) {
            let _ = process::kill_process_group(group, signal);
        }
    }

    fn reap(&mut self) {
        self.collect();
    }
}

impl Drop for Local {
    fn drop(&mut self) {
        self.kill_all();
    }
}

/// Says why this machine cannot run a program, if it is missing or not executable.
pub(crate) fn check_here(program: &Path) -> Result<(), String> {
    let check = |path: &Path| match rustix::fs::access(path, Access::EXEC_OK) {
        Ok(()) if path.is_dir() => Err(io::ErrorKind::IsADirectory.into()),
        other => other.map_err(io::Error::from),
    };
    let path = std::env::var_os("PATH").unwrap_or_else(|| "/bin:/usr/bin".into());
    let found = match has_folder(program) {
        true => check(program),
        false if std::env::split_paths(&path).any(|it| check(&it.join(program)).is_ok()) => Ok(()),
        false => Err(io::ErrorKind::NotFound.into()),
    };
    found.map_err(|error| explain(&error, program, &architecture()))
}

fn explain(error: &io::Error, path: &Path, arch: &str) -> String {
    let file = path.display();
    if let Some(foreign) = foreign_architecture(&header_of(path), arch) {
        misfit(path, foreign, arch)
    } else if error.kind() == io::ErrorKind::NotFound && !path.exists() && !has_folder(path) {
        format!("{file} is not on the PATH; check its name, or give its path")
    } else if error.kind() != io::ErrorKind::NotFound || !path.exists() {
        format!("cannot run {file}: {error}")
    } else if has_folder(path) {
        format!("cannot run {file}: its loader or #! interpreter is missing")
    } else {
        format!("{file} is not on the PATH; write ./{file}")
    }
}

fn pass_on(mut pipes: Pipes, mut streams: [Stream; 2]) {
    while pipes.are_open() {
        let due = streams.iter_mut().filter_map(Stream::flush_if_due).min();
        pipes.read(due, |index, bytes| streams[index].push(bytes));
    }
    streams.iter_mut().for_each(Stream::flush);
}

fn make_fifo(path: &Path) -> io::Result<()> {
    Ok(rustix::fs::mknodat(CWD, path, FileType::Fifo, Mode::RUSR | Mode::WUSR, 0)?)
}

/// A warden whose master has just been killed is cleaning up, and then ends by itself.
fn is_warden(process: Pid) -> bool {
    let words = fs::read(format!("/proc/{}/cmdline", process.as_raw_nonzero())).unwrap_or_default();
    words.split(|&byte| byte == 0).nth(3) == Some(WARDEN_NAME.as_bytes())
}
