//! The one queue through which the launcher learns of everything.

use std::time::Instant;
use std::{fmt, io};

use crossbeam_channel::{Receiver, Sender};
use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP, SIGUSR1, SIGUSR2};
use signal_hook::iterator::Signals;

use super::pipes::spawn_thread;
use crate::bootstrap::desk::Note;

/// Something that happened.
#[derive(Debug)]
pub(super) enum Event {
    /// The launcher got this signal.
    Signal(i32),
    /// A rank said something.
    Note(usize, Note),
    /// A rank's process ended. Its notes come before this.
    Exited(usize, Exit),
    /// All of a rank's output has been passed on.
    Drained(usize),
    /// The launcher's own stdout or stderr takes no more.
    OutputFailed(io::Error),
    /// News of the login to a machine.
    Machine(usize, Report),
}

/// What became of a login, or of a question to it.
#[derive(Debug)]
pub(super) enum Report {
    /// It takes orders.
    Ready {
        arch: String,
    },
    Answer {
        succeeded: bool,
        output: Vec<u8>,
    },
    /// It has begun to prune the job's directory, which can take long.
    Pruning,
    /// The ranks left files in this directory.
    Kept(String),
    /// It ended or fell silent. The remarks are what it printed that belongs to no rank.
    Closed {
        silent: bool,
        remarks: String,
    },
}

impl Report {
    /// Why a login that worked is gone.
    pub(super) fn loss(silent: bool, remarks: &str) -> String {
        match Self::last_line(remarks) {
            _ if silent => "the host has been silent for RAGTAG_TIMEOUT".into(),
            Some(line) => format!("the login ended: {line}"),
            None => "the login ended".into(),
        }
    }

    /// The last line that says something, without what could control a terminal.
    pub(super) fn last_line(remarks: &str) -> Option<String> {
        let line = remarks.lines().map(str::trim).rfind(|line| !line.is_empty())?;
        Some(line.replace(char::is_control, " "))
    }
}

impl Event {
    /// Reads a line from a desk's notes, where whoever waits for a rank also reports its end.
    pub(super) fn from_desk(line: &str) -> Option<Self> {
        match line.split(' ').collect::<Vec<_>>()[..] {
            ["exited", rank, status] => {
                Some(Self::Exited(rank.parse().ok()?, Exit::Status(status.parse().ok()?)))
            }
            ["killed", rank, signal] => {
                Some(Self::Exited(rank.parse().ok()?, Exit::Signal(signal.parse().ok()?)))
            }
            _ => Note::from_line(line).map(|(rank, note)| Self::Note(rank, note)),
        }
    }
}

/// How a rank ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Exit {
    Status(u8),
    Signal(u8),
    /// Its host is gone, for this reason.
    Lost(String),
}

impl Exit {
    /// The status that a shell would give.
    pub(super) fn status(&self) -> u8 {
        match self {
            Self::Status(status) => *status,
            Self::Signal(signal) => 128 | signal,
            Self::Lost(_) => 255,
        }
    }
}

impl fmt::Display for Exit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Status(status) => write!(f, "exited with status {status}"),
            Self::Lost(reason) => write!(f, "was lost ({reason})"),
            Self::Signal(signal) => match signal_hook::low_level::signal_name(i32::from(*signal)) {
                Some(name) => write!(f, "was killed by {name}"),
                None => write!(f, "was killed by signal {signal}"),
            },
        }
    }
}

/// The queue. From its making, signals arrive here instead of ending the launcher.
pub(super) struct Events {
    pub(super) sender: Sender<Event>,
    pub(super) receiver: Receiver<Event>,
}

impl Events {
    pub(super) fn new() -> io::Result<Self> {
        let (sender, receiver) = crossbeam_channel::unbounded();
        let always = [SIGCHLD, SIGINT, SIGQUIT, SIGTERM, SIGTSTP, SIGUSR1, SIGUSR2];
        let mut signals =
            Signals::new(always.into_iter().chain((!under_nohup()).then_some(SIGHUP)))?;
        let queue = sender.clone();
        spawn_thread(move || {
            let _ = signals.forever().try_for_each(|signal| queue.send(Event::Signal(signal)));
        })?;
        Ok(Self { sender, receiver })
    }

    /// The next event, or `None` at the deadline.
    pub(super) fn next(&self, deadline: Option<Instant>) -> Option<Event> {
        match deadline {
            Some(deadline) if deadline <= Instant::now() => None,
            Some(deadline) => self.receiver.recv_deadline(deadline).ok(),
            None => self.receiver.recv().ok(),
        }
    }
}

fn under_nohup() -> bool {
    let status = procfs::process::Process::myself().and_then(|me| me.status());
    status.is_ok_and(|status| status.sigign >> (SIGHUP - 1) & 1 == 1)
}
