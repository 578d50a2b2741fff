//! What a seed stands for. It fixes all but the kernel's scheduling.

use std::process::Command;
use std::time::Duration;

use fastrand::Rng;

use self::Fault::*;
use crate::mock::Hosts;

/// The launcher passes a name with this start on to the ranks.
pub const SEED_VARIABLE: &str = "RAGTAG_SOAK_SEED";

/// Seeds take these in turn, so that any run of seeds has as many of each.
pub const FAULTS: [Fault; 19] = [
    KillRank,
    FreezeRank,
    PauseRank,
    Panic,
    Abort,
    Exit,
    ReturnEarly,
    Garbage,
    InterruptLauncher,
    TerminateLauncher,
    HangUpLauncher,
    KillLauncher,
    CloseStdout,
    KillAgent,
    FreezeAgent,
    PauseAgent,
    TerminateFarm,
    KillFarm,
    CloseFarmStdout,
];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    KillRank,
    FreezeRank,
    PauseRank,
    Panic,
    Abort,
    Exit,
    ReturnEarly,
    Garbage,
    InterruptLauncher,
    TerminateLauncher,
    HangUpLauncher,
    KillLauncher,
    CloseStdout,
    KillAgent,
    FreezeAgent,
    PauseAgent,
    TerminateFarm,
    KillFarm,
    CloseFarmStdout,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Workload {
    Messages,
    Collectives,
    Loops,
    Arrays,
    Sweep,
}

/// When the fault comes. Except at `End`, the job cannot finish until it has.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Moment {
    /// As soon as its target exists.
    Start,
    /// In this step of a job, or task of a sweep.
    Step(u64),
    /// In a race with the job's own end, or after it.
    End,
}

#[derive(Debug)]
pub struct Plan {
    pub seed: u64,
    pub fault: Fault,
    pub workload: Workload,
    pub size: usize,
    pub shape: String,
    pub steps: u64,
    pub victim: usize,
    pub moment: Moment,
    /// From the moment to the fault.
    pub delay: Duration,
}

impl Plan {
    pub fn from_env() -> Option<Self> {
        std::env::var(SEED_VARIABLE).ok().map(|seed| Self::of(seed.parse().unwrap()))
    }

    pub fn of(seed: u64) -> Self {
        let fault = FAULTS[(seed % FAULTS.len() as u64) as usize];
        let mut rng = dice(seed, 0);
        let workload = match fault {
            KillAgent | FreezeAgent | PauseAgent | TerminateFarm | KillFarm | CloseFarmStdout => {
                Workload::Sweep
            }
            _ => [Workload::Messages, Workload::Collectives, Workload::Loops, Workload::Arrays]
                [rng.usize(..4)],
        };
        let size = rng.usize(2..=6);
        let cores = Vec::from_iter((0..size).map(|_| rng.u8(1..=3).to_string()));
        let shape = match (rng.u8(..4), workload) {
            (0, Workload::Sweep) => format!("--host h[1-{size}]"),
            (0, _) => format!("-n {size} --host a"),
            (1, _) if workload != Workload::Sweep => format!("-n {size}"),
            _ => format!("--simulate {}", cores.join(",")),
        };
        let steps = rng.u64(if workload == Workload::Sweep { 10..40 } else { 3..10 });
        let moment = match rng.u8(..5) {
            // An abort needs a job, and only the ports of a running job are known to be its own.
            0 if !matches!(fault, Abort | Garbage) => Moment::Start,
            1 if fault != Garbage => Moment::End,
            _ => Moment::Step(rng.u64(..steps)),
        };
        // As many delays are under 0.3 ms as over 3 ms.
        let delay = Duration::from_secs_f64(30e-6 * 1000_f64.powf(rng.f64()));
        Self { seed, fault, workload, size, shape, steps, victim: rng.usize(..size), moment, delay }
    }

    /// `ragtag VERB` with this shape.
    pub fn command(&self, hosts: &Hosts, verb: &str) -> Command {
        let mut command = hosts.ragtag(&format!("{verb} {}", self.shape));
        match self.fault {
            FreezeRank | FreezeAgent => command.env("RAGTAG_TIMEOUT", "6"),
            // Past every deadline, so that neither can end a process that hangs.
            _ => command.env("RAGTAG_TIMEOUT", "600").env("RAGTAG_GRACE", "600"),
        };
        command
    }
}

/// Random numbers that are the same in every process of a job.
pub fn dice(seed: u64, purpose: u64) -> Rng {
    let hash = blake3::hash([seed, purpose].map(u64::to_le_bytes).as_flattened());
    Rng::with_seed(u64::from_le_bytes(*hash.as_bytes().first_chunk().unwrap()))
}
