//! One login, whose stdin, stdout and stderr carry everything between the launcher and a node.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, ChildStdin, Command, Stdio};
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender};
use rustix::process::{Pid, Signal, kill_process};

use super::listen::Listener;
use super::script::Script;
use crate::hosts::{Host, Scheduler};
use crate::launch::events::{Event, Report};
use crate::launch::pipes::{Pipes, forward_stdin, spawn_thread};
use crate::launch::{Context, random_bytes, restore_file_limit};

const NODE_SCRIPT: &str = concat!(include_str!("../sweep.sh"), include_str!("node.sh"));

/// The most bytes in one order, so that the node keeps hearing from the launcher on a slow link.
const CHUNK: usize = 256 << 10;

enum Order {
    Bytes(Vec<u8>),
    /// A file that is read as it is sent, its expected hash, and where it goes as a shell word.
    File(PathBuf, blake3::Hash, String),
    HangUp,
}

/// The launcher's end of a login. Nothing on it blocks.
pub(super) struct Session {
    child: Child,
    orders: Sender<Order>,
    hungry: Receiver<()>,
    /// Starts the orders and heartbeats. Until the script runs, the shell would take them for more
    /// of it.
    go: Sender<()>,
}

impl Session {
    /// Starts to log in. The node answers with [`Report::Ready`] or [`Report::Closed`].
    pub(super) fn open(context: &Context, machine: usize) -> io::Result<Self> {
        let token =
            || random_bytes().map(|bytes| blake3::Hash::from(bytes).to_hex()[..24].to_owned());
        let (name, mark) = (token()?, token()?);
        let mut child = restore_file_limit(&mut login_command(context, machine))
            // These words mean the same to every login shell.
            .args(["env", &format!("RAGTAG_NODE={name}"), "sh"])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()?;
        let timeout = context.options.settings.timeout();
        let period = timeout / 10;
        let script = format!("{NODE_SCRIPT}serve {mark} {:.3}\n", period.as_secs_f64());

        let (orders, queue) = crossbeam_channel::unbounded();
        let (go, started) = crossbeam_channel::bounded(1);
        let mut stdin = child.stdin.take().expect("stdin is piped");
        let events = context.events.sender.clone();
        spawn_thread(move || {
            if stdin.write_all(script.as_bytes()).is_ok() && started.recv().is_ok() {
                // A write fails only when the login has ended, which the listener reports.
                if let Err(Some(remarks)) = write_orders(&mut stdin, &queue, period) {
                    let _ = events
                        .send(Event::Machine(machine, Report::Closed { silent: false, remarks }));
                }
            }
        })?;

        let (appetite, hungry) = crossbeam_channel::bounded(1);
        let listener = Listener::new(context, machine, appetite);
        let pipes = Pipes::of(&mut child);
        spawn_thread(move || listener.run(pipes, &mark, timeout))?;
        Ok(Self { child, orders, hungry, go })
    }

    /// To be called on [`Report::Ready`].
    pub(super) fn begin(&self) {
        let _ = self.go.try_send(());
    }

    /// Has the node run a line of the launcher's own shell code.
    pub(super) fn order(&self, line: &str) {
        let _ = self.orders.send(Order::Bytes(format!("{line}\n").into()));
    }

    /// Appends to a file on the node's desk.
    pub(super) fn put(&self, name: &str, bytes: impl AsRef<[u8]>) {
        let _ = self
            .orders
            .send(Order::Bytes(receive_orders(&format!("\"$rt_desk/{name}\""), bytes.as_ref())));
    }

    /// Appends a local file, which must still have this hash, to the file that `target` names.
    pub(super) fn put_file(&self, path: PathBuf, hash: blake3::Hash, target: String) {
        let _ = self.orders.send(Order::File(path, hash, target));
    }

    /// Has the node run a script before it takes the next order.
    pub(super) fn run(&self, script: &Script) {
        self.put("script", script);
        self.order(r#". "$rt_desk/script"; : >"$rt_desk/script""#);
    }

    /// Has the node run a script, and give a [`Report::Answer`]. One at a time.
    pub(super) fn ask(&self, script: &Script) {
        self.put("question", script);
        self.order("ask");
    }

    /// Sends the launcher's stdin to the rank that waits for it on this node.
    pub(super) fn forward_stdin(&self) -> io::Result<()> {
        let (orders, hungry) = (self.orders.clone(), self.hungry.clone());
        forward_stdin(move |bytes| {
            let next = if bytes.is_empty() { "end" } else { "more" };
            let mut order = receive_orders("\"$rt_desk/chunk\"", bytes);
            order.extend(format!("echo {next} 1<>\"$rt_desk/feed\"\n").bytes());
            hungry.recv().is_ok() && orders.send(Order::Bytes(order)).is_ok()
        })
    }

    /// Closes the node's stdin, at which it cleans up and ends the login.
    pub(super) fn hang_up(&self) {
        let _ = self.orders.send(Order::HangUp);
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.hang_up();
        if matches!(self.child.try_wait(), Ok(None)) {
            let _ = kill_process(Pid::from_child(&self.child), Signal::TERM);
        }
    }
}

/// The command that runs its further arguments on a machine.
fn login_command(context: &Context, machine: usize) -> Command {
    // ssh stays in the terminal's process group, where it can ask for a password. It must outlive
    // a Ctrl-C to that group, to carry the launcher's last orders and the ranks' last words.
    let mut command = Command::new("/bin/sh");
    command.args(["-c", r#"trap '' INT QUIT; exec "$@""#, "ssh"]);
    let Some(host) = &context.plan.machines[machine].login else {
        command.process_group(0);
        return command;
    };
    if let Some(words) = task_command(host) {
        // These handle a Ctrl-C themselves, and need no terminal.
        command.args(words).process_group(0);
        return command;
    }
    match &context.options.settings.ssh {
        Some(words) => command.args(words),
        None => command.args(["ssh", "-T", "-x"]),
    };
    command.args(host.port.iter().flat_map(|port| ["-p".into(), port.to_string()]));
    command.args(host.user.iter().flat_map(|user| ["-l", user]));
    command.arg(&host.name);
    command
}

/// What starts a task on a host in place of ssh, if its scheduler has such a command.
fn task_command(host: &Host) -> Option<Vec<String>> {
    let line = match host.scheduler? {
        // Each option overrides one that srun would take from the job's variables. A step for each
        // node lets the nodes differ in size.
        Scheduler::Slurm => {
            let cpus = host.grant.slots.map(|slots| format!("--cpus-per-task={}", slots.count()));
            format!(
                "srun --job-name=ragtag --nodes=1 --ntasks=1 --ntasks-per-node=1 --overlap \
                 --mpi=none --export=ALL --quiet --nodelist={} {}",
                host.name,
                cpus.as_deref().unwrap_or("--whole")
            )
        }
        Scheduler::GridEngine => format!("qrsh -inherit {}", host.name),
        Scheduler::Pbs | Scheduler::Lsf => return None,
    };
    Some(line.split(' ').map(str::to_owned).collect())
}

fn receive_orders(target: &str, bytes: &[u8]) -> Vec<u8> {
    let mut orders = Vec::with_capacity(bytes.len() + 100);
    for chunk in bytes.chunks(CHUNK) {
        orders.extend(format!("receive {target} {}\n", chunk.len()).bytes());
        orders.extend_from_slice(chunk);
    }
    orders
}

/// Each chunk of a file costs the node a process, so chunks grow to 1 MiB once the link has shown
/// that it carries so much in a tenth of the heartbeat period.
fn get_chunk_size(bytes_sent: u64, elapsed: Duration, period: Duration) -> u64 {
    // ssh accepts 2 MiB before any has arrived.
    let bytes_received = bytes_sent.saturating_sub(3 << 20);
    let size = bytes_received as f64 * (period / 10).div_duration_f64(elapsed);
    (size as u64).clamp(CHUNK as u64, 1 << 20)
}

/// An error holds a problem if it is on this side.
fn write_orders(
    stdin: &mut ChildStdin,
    queue: &Receiver<Order>,
    period: Duration,
) -> Result<(), Option<String>> {
    let mut write = |bytes: &[u8]| stdin.write_all(bytes).map_err(|_| None);
    loop {
        match queue.recv_timeout(period) {
            Ok(Order::Bytes(bytes)) => write(&bytes)?,
            Ok(Order::File(path, hash, target)) => {
                let problem = |what: String| Some(format!("{}: {what}", path.display()));
                let file = File::open(&path).map_err(|error| problem(error.to_string()))?;
                let (mut hasher, mut chunk) = (blake3::Hasher::new(), Vec::new());
                let start = Instant::now();
                while (&file)
                    .take(get_chunk_size(hasher.count(), start.elapsed(), period))
                    .read_to_end(&mut chunk)
                    .map_err(|error| problem(error.to_string()))?
                    > 0
                {
                    hasher.update(&chunk);
                    write(format!("receive {target} {}\n", chunk.len()).as_bytes())?;
                    write(&chunk)?;
                    chunk.clear();
                }
                if hasher.finalize() != hash {
                    return Err(problem("it changed while it was being copied".into()));
                }
            }
            Err(RecvTimeoutError::Timeout) => write(b"\n")?,
            Ok(Order::HangUp) | Err(RecvTimeoutError::Disconnected) => return Ok(()),
        }
    }
}
