//! Does to a job from outside what its plan says.

use std::io::Write;
use std::net::{Ipv4Addr, TcpStream};
use std::os::fd::OwnedFd;
use std::process::Command;
use std::thread::sleep;
use std::time::Duration;

use rustix::pipe::{PipeFlags, pipe_with};
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};

use crate::plan::Fault::*;
use crate::plan::{Plan, dice};
use crate::support::{DEADLINE, Process, Run};

/// A process of the job. Its id may be reused once it has ended, and this cannot.
pub struct Victim(Option<OwnedFd>);

impl Victim {
    pub fn new(pid: u32) -> Self {
        Self(pidfd_open(Pid::from_raw(pid as i32).unwrap(), PidfdFlags::empty()).ok())
    }

    pub fn signal(&self, signal: Signal) {
        // It may have ended.
        let _ = self.0.as_ref().map(|process| pidfd_send_signal(process, signal));
    }
}

/// A launcher or a farm that awaits its fault.
pub struct Target<'a> {
    plan: &'a Plan,
    pub process: Process,
    stdout_reader: Option<OwnedFd>,
}

impl<'a> Target<'a> {
    pub fn start(plan: &'a Plan, mut command: Command) -> Self {
        if !matches!(plan.fault, CloseStdout | CloseFarmStdout) {
            return Self { plan, process: command.start(), stdout_reader: None };
        }
        // `start` takes stdout for itself, so the pipe goes in as stdin.
        let (reader, writer) = pipe_with(PipeFlags::CLOEXEC).unwrap();
        let mut shell = Command::new("sh");
        shell.args(["-c", r#"exec "$@" >&0 </dev/null"#, "sh"]).stdin(writer);
        shell.arg(command.get_program()).args(command.get_args());
        shell.envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
        shell.current_dir(command.get_current_dir().unwrap());
        Self { plan, process: shell.start(), stdout_reader: Some(reader) }
    }

    /// Commits a fault that falls on a process or on stdout, after the plan's delay.
    pub fn strike(&mut self, victim: Option<&Victim>) {
        sleep(self.plan.delay);
        let signal = |signal| victim.into_iter().for_each(|victim| victim.signal(signal));
        match self.plan.fault {
            KillRank | KillAgent => signal(Signal::KILL),
            FreezeRank | FreezeAgent => signal(Signal::STOP),
            PauseRank | PauseAgent => {
                signal(Signal::STOP);
                // At times longer than the 0.4 s after which waiting ranks compare their calls.
                sleep(Duration::from_millis(dice(self.plan.seed, 50).u64(..700)));
                signal(Signal::CONT);
            }
            CloseStdout | CloseFarmStdout => drop(self.stdout_reader.take()),
            _ => self.launcher_signal().into_iter().for_each(|it| self.process.signal(it)),
        }
    }

    pub fn launcher_signal(&self) -> Option<Signal> {
        match self.plan.fault {
            InterruptLauncher => Some(Signal::INT),
            TerminateLauncher | TerminateFarm => Some(Signal::TERM),
            HangUpLauncher => Some(Signal::HUP),
            KillLauncher | KillFarm => Some(Signal::KILL),
            _ => None,
        }
    }
}

/// Calls the ports of a running job with noise, half a hello or nothing. Gives the calls, still open.
pub fn send_garbage(plan: &Plan, ports: &[u16]) -> Vec<TcpStream> {
    let mut rng = dice(plan.seed, 51);
    let call = |&port: &u16| {
        let mut stream = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).unwrap();
        stream.set_write_timeout(Some(DEADLINE)).unwrap();
        let mut noise = vec![0; [0, 5, 56, 3000][rng.usize(..4)]];
        rng.fill(&mut noise);
        let opening: &[u8] = if rng.bool() { b"ragtag\0\x01" } else { b"" };
        // The rank may hang up before the last byte.
        let _ = stream.write_all(&[opening, &noise].concat());
        rng.bool().then_some(stream)
    };
    ports.iter().cycle().take(40).filter_map(call).collect()
}
