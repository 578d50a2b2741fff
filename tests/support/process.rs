//! A child process that cannot outlive its test.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{Child, Command};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::inotify;
use rustix::process::{Pid, Signal, kill_process};

use super::{DEADLINE, eventually};

/// Marks a child and, by inheritance, everything that it starts.
const OWNER: &str = "RAGTAG_TEST_OWNER";

/// Ways to run a [`Command`] with its output captured.
pub trait Run {
    /// Starts it.
    fn start(&mut self) -> Process;

    /// Runs it to its end, which must be the end of all that it started.
    #[track_caller]
    fn finish(&mut self) -> Finished {
        let mut process = self.start();
        let finished = process.finish();
        process.assert_leaves_nothing();
        finished
    }
}

impl Run for Command {
    fn start(&mut self) -> Process {
        static STARTED: AtomicUsize = AtomicUsize::new(0);
        let owner = format!("{}.{}", std::process::id(), STARTED.fetch_add(1, Ordering::Relaxed));
        let [stdout, stderr] = [(); 2].map(|()| tempfile::tempfile().unwrap());
        self.stdout(stdout.try_clone().unwrap()).stderr(stderr.try_clone().unwrap());
        // Tests run side by side, and must not find the cores claimed by each other.
        if self.get_envs().all(|(name, _)| name != "RAGTAG_NO_CLAIMS") {
            self.env("RAGTAG_NO_CLAIMS", "1");
        }
        let child = self.env(OWNER, &owner).process_group(0).spawn();
        let child = child.unwrap_or_else(|error| panic!("cannot start {self:?}: {error}"));
        Process { child, owner, stdout, stderr, is_gone: false.into() }
    }
}

/// A running command.
pub struct Process {
    /// For its id and its stdin.
    pub child: Child,
    owner: String,
    stdout: File,
    stderr: File,
    /// All that it started is known to have ended, which spares a search of /proc.
    is_gone: AtomicBool,
}

impl Process {
    /// Waits until `count` whole lines of stdout start with `prefix`, and returns the rest of each.
    #[track_caller]
    pub fn await_lines(&self, prefix: &str, count: usize) -> Vec<String> {
        eventually(&format!("{count} lines that start with {prefix:?}"), || {
            let ended = !is_alive(self.child.id());
            let text = text_of(&self.stdout);
            let whole = text.split_inclusive('\n').filter_map(|line| line.strip_suffix('\n'));
            let lines: Vec<_> = whole.filter_map(|line| line.strip_prefix(prefix)).collect();
            assert!(lines.len() >= count || !ended, "it ended without {count} × {prefix:?}");
            (lines.len() >= count).then(|| lines.into_iter().map(Into::into).collect())
        })
    }

    /// Signals the command itself.
    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Kills the command the moment that `folder` has an entry, and checks that nothing stays.
    #[track_caller]
    pub fn kill_at_first_file(&mut self, folder: &Path) {
        let watch = inotify::init(inotify::CreateFlags::CLOEXEC).unwrap();
        inotify::add_watch(&watch, folder, inotify::WatchFlags::CREATE).unwrap();
        let is_empty = || folder.read_dir().unwrap().next().is_none();
        if is_empty() {
            let deadline = DEADLINE.try_into().unwrap();
            assert_eq!(poll(&mut [PollFd::new(&watch, PollFlags::IN)], Some(&deadline)), Ok(1));
        }
        self.signal(Signal::KILL);
        self.finish();
        self.assert_leaves_nothing();
        eventually("the files to go", || is_empty().then_some(()));
    }

    /// The processes that run now, of the command and all that it started.
    pub fn family(&self) -> Vec<u32> {
        let mark = format!("{OWNER}={}", self.owner);
        let is_marked = |pid: &u32| {
            let environment = fs::read(format!("/proc/{pid}/environ")).unwrap_or_default();
            environment.split(|&byte| byte == 0).any(|entry| entry == mark.as_bytes())
        };
        let entries = fs::read_dir("/proc").unwrap().flatten();
        entries
            .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
            .filter(is_marked)
            .collect()
    }

    /// Waits for the command to end. What it left behind stays until this value is dropped.
    #[track_caller]
    pub fn finish(&mut self) -> Finished {
        let status = eventually("the command to end", || self.child.try_wait().unwrap());
        Finished {
            status: status.code().or(status.signal().map(|signal| -signal)).unwrap(),
            bytes: bytes_of(&self.stdout),
            stdout: text_of(&self.stdout),
            stderr: text_of(&self.stderr),
        }
    }

    /// Waits until nothing that the command started runs any more.
    #[track_caller]
    pub fn assert_leaves_nothing(&self) {
        eventually("every process to end", || self.family().is_empty().then_some(()));
        self.is_gone.store(true, Ordering::Relaxed);
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        let left = if *self.is_gone.get_mut() { Vec::new() } else { self.family() };
        for pid in left.into_iter().filter_map(|pid| Pid::from_raw(pid as i32)) {
            let _ = kill_process(pid, Signal::KILL);
        }
        if std::thread::panicking() {
            let tail = |file| {
                let bytes = bytes_of(file);
                String::from_utf8_lossy(&bytes[bytes.len().saturating_sub(4000)..]).into_owned()
            };
            eprintln!("--- stdout\n{}--- stderr\n{}", tail(&self.stdout), tail(&self.stderr));
        }
    }
}

/// What a command did.
#[derive(Debug)]
pub struct Finished {
    /// Its exit status, or minus the signal that killed it.
    pub status: i32,
    /// Its stdout, exactly.
    pub bytes: Vec<u8>,
    pub stdout: String,
    pub stderr: String,
}

impl Finished {
    /// Checks the exit status.
    #[track_caller]
    pub fn exits(self, status: i32) -> Self {
        assert_eq!(
            self.status, status,
            "\n--- stdout\n{:.4000}--- stderr\n{:.4000}",
            self.stdout, self.stderr
        );
        self
    }

    /// Checks that it succeeded.
    #[track_caller]
    pub fn ok(self) -> Self {
        self.exits(0)
    }

    /// Checks that it failed, and that one line of stderr holds all of `words`.
    #[track_caller]
    pub fn fails_with(self, words: &[&str]) -> Self {
        let said = self.stderr.lines().any(|line| words.iter().all(|word| line.contains(word)));
        assert!(
            self.status > 0 && said,
            "wanted {words:?}; status {}:\n{}",
            self.status,
            self.stderr
        );
        self
    }

    /// The rest of each line of stdout that starts with `prefix`, sorted.
    pub fn lines(&self, prefix: &str) -> Vec<&str> {
        let mut lines: Vec<_> =
            self.stdout.lines().filter_map(|line| line.strip_prefix(prefix)).collect();
        lines.sort_unstable();
        lines
    }
}

/// Whether a process exists and is not a zombie.
pub fn is_alive(pid: u32) -> bool {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).unwrap_or_default();
    stat.rsplit_once(") ").is_some_and(|(_, rest)| !rest.starts_with(['Z', 'X']))
}

/// Reads without moving the offset, which the child shares.
fn bytes_of(file: &File) -> Vec<u8> {
    let mut bytes = vec![0; file.metadata().unwrap().len() as usize];
    file.read_exact_at(&mut bytes, 0).unwrap();
    bytes
}

fn text_of(file: &File) -> String {
    String::from_utf8_lossy(&bytes_of(file)).into_owned()
}
