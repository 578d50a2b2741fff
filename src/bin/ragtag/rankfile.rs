//! `ragtag rankfile`. A second process, the *holder*, keeps a job of agents that hold the claims.
//! It prints the rankfile and an empty line, and ends when its stdin does.

use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, Write};
use std::os::fd::AsRawFd;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitStatus, Stdio};

use clap::{Args, ValueHint};
use ragtag::launch::{self, Failure, Group, Plan};
use rustix::process::{Pid, Signal, kill_process};
use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM};
use signal_hook::iterator::Signals;

use crate::agent_flags::AgentFlags;

#[derive(Args)]
pub struct Rankfile {
    /// The command to run, in which {} becomes the rankfile's path.
    #[arg(value_name = "COMMAND", required = true, trailing_var_arg = true)]
    #[arg(value_hint = ValueHint::CommandWithArguments)]
    command: Vec<OsString>,

    #[arg(long, hide = true)]
    as_holder: bool,

    #[command(flatten)]
    flags: AgentFlags,
}

impl Rankfile {
    pub fn execute(self) -> Result<(), Failure> {
        if self.as_holder {
            return self.hold();
        }
        if !self.command.iter().any(|word| word.to_string_lossy().contains("{}")) {
            return Err(Failure::new("the command has no {} for the rankfile's path"));
        }
        let mut holder = Command::new(std::env::current_exe()?)
            .args(["rankfile", "--as-holder"])
            .args(std::env::args_os().skip(2))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?;
        let mut file = tempfile::tempfile()?;
        // Open MPI 5 refuses a path with a dash, which the folder for temporary files may have.
        let path = format!("/proc/{}/fd/{}", std::process::id(), file.as_raw_fd());
        let mut lines = BufReader::new(holder.stdout.take().expect("stdout is piped")).lines();
        let outcome = loop {
            match lines.next().transpose()? {
                Some(line) if line.is_empty() => break self.run_command(&path),
                Some(line) => writeln!(file, "{line}")?,
                // The holder has said why.
                None => break Err(Failure { status: 1, problems: Vec::new() }),
            }
        };
        // This closes its stdin first.
        holder.wait()?;
        outcome
    }

    fn hold(self) -> Result<(), Failure> {
        let (Group { nodes, ranks, program }, options) = self.flags.agents(&["hold"])?;
        let group = Group { nodes: launch::claimants(nodes, ranks)?, ranks: None, program };
        launch::run(&Plan::new(vec![group])?, &options)
    }

    fn run_command(&self, rankfile: &str) -> Result<(), Failure> {
        let mut words = self.command.iter().map(|word| launch::fill_in(word, "{}", rankfile));
        let mut command = Command::new(words.next().unwrap_or_default());
        // A ragtag program among its ranks must not find its cores taken.
        command.args(words).env("RAGTAG_NO_CLAIMS", "1");
        let status = supervise(&mut command).map_err(|error| Failure {
            status: 127,
            problems: vec![format!("cannot run {:?}: {error}", self.command[0])],
        })?;
        match status.code().or(status.signal().map(|signal| 128 + signal)) {
            Some(0) => Ok(()),
            code => Err(Failure { status: code.unwrap_or(1) as u8, problems: Vec::new() }),
        }
    }
}

/// Runs the command to its end, and passes on the signals that a terminal would not.
fn supervise(command: &mut Command) -> io::Result<ExitStatus> {
    let mut signals = Signals::new([SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM])?;
    let mut child = command.spawn()?;
    let in_foreground = || {
        let foreground = std::fs::File::open("/dev/tty").map(rustix::termios::tcgetpgrp);
        foreground.is_ok_and(|group| group == Ok(rustix::process::getpgrp()))
    };
    loop {
        if let Some(status) = child.try_wait()? {
            return Ok(status);
        }
        let is_news = |&signal: &i32| match signal {
            SIGINT | SIGQUIT => !in_foreground(),
            other => other != SIGCHLD,
        };
        for signal in signals.wait().filter(is_news).filter_map(Signal::from_named_raw) {
            let _ = kill_process(Pid::from_child(&child), signal);
        }
    }
}

/// The holder's ranks.
pub fn act_as_agent() -> Result<(), Failure> {
    Ok(launch::hold_cores(|text| {
        writeln!(io::stdout(), "{text}")?;
        Ok(io::copy(&mut io::stdin(), &mut io::sink()).map(drop)?)
    })?)
}
