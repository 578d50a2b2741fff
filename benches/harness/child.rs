//! Runs a child to a deadline, and reads what it printed.

use std::fs::File;
use std::io::{self, Seek};
use std::process::{Child, Command, Stdio};
use std::time::Instant;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, PidfdFlags, Signal, kill_process, pidfd_open};

use super::{Bench, Context, Result, ensure};

/// Seconds that a launcher gets to end its ranks.
const GRACE: u32 = 5;

/// What a child that succeeded left behind.
pub struct Output {
    /// Its standard output.
    pub text: String,
    /// The time from its start to its exit.
    pub seconds: f64,
}

impl Output {
    /// The numbers of every line that starts with the word `label`.
    pub fn figures(&self, label: &str) -> Result<Vec<f64>> {
        let lines = self.text.lines().filter_map(|it| it.strip_prefix(label)?.strip_prefix(' '));
        let figures: Vec<f64> =
            lines.flat_map(str::split_whitespace).map(str::parse).collect::<Result<_, _>>()?;
        ensure!(!figures.is_empty(), "no line starts with `{label}` in:\n{}", self.text);
        Ok(figures)
    }
}

impl Bench {
    /// Runs `command`, and fails unless it succeeds before the deadline.
    pub fn run(&self, command: &mut Command) -> Result<Output> {
        if self.options.verbose {
            eprintln!("{command:?}");
        }
        // Files, because a rank that outlives its launcher would hold a pipe open.
        let (stdout, stderr) = (tempfile::tempfile()?, tempfile::tempfile()?);
        command.stdin(Stdio::null()).stdout(stdout.try_clone()?).stderr(stderr.try_clone()?);
        let start = Instant::now();
        let mut child = command.spawn().with_context(|| format!("cannot start {command:?}"))?;
        let is_in_time = exits_within(&child, self.options.deadline)?;
        let seconds = start.elapsed().as_secs_f64();
        if !is_in_time {
            kill_process(Pid::from_child(&child), Signal::TERM)?;
            if !exits_within(&child, GRACE)? {
                child.kill()?;
            }
        }
        let status = child.wait()?;
        ensure!(is_in_time, "{command:?} passed its deadline\n{}", read(stderr)?);
        ensure!(status.success(), "{command:?} ended with {status}\n{}", read(stderr)?);
        Ok(Output { text: read(stdout)?, seconds })
    }
}

/// `command`, confined to `cpus`.
pub fn on_cpus(cpus: &[usize], command: &Command) -> Command {
    let mut taskset = Command::new("taskset");
    taskset.arg("-c").arg(cpus.iter().map(usize::to_string).collect::<Vec<_>>().join(","));
    wrap(taskset, command)
}

/// Makes `outer` run `inner`.
pub(super) fn wrap(mut outer: Command, inner: &Command) -> Command {
    outer.arg(inner.get_program()).args(inner.get_args());
    outer.envs(inner.get_envs().filter_map(|(name, value)| Some((name, value?))));
    outer
}

fn exits_within(child: &Child, seconds: u32) -> Result<bool> {
    let process = pidfd_open(Pid::from_child(child), PidfdFlags::empty())?;
    let timeout = Timespec { tv_sec: seconds.into(), tv_nsec: 0 };
    Ok(poll(&mut [PollFd::new(&process, PollFlags::IN)], Some(&timeout))? > 0)
}

fn read(mut file: File) -> io::Result<String> {
    file.rewind()?;
    io::read_to_string(file)
}
