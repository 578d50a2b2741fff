//! One attempt's process: starting it, passing on its output, and ending it.
//!
//! Its output always passes through the agent, so a full disk is seen even if the program ignores
//! it. Its group is signalled only while that has members, so the id cannot be a stranger's.

use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustix::io::retry_on_intr;
use rustix::process::{
    Pid, Signal, WaitId, WaitIdOptions, kill_process_group, test_kill_process_group, waitid,
};

use super::Agent;
use super::files::Streams;
use super::slot::Slot;
use crate::farm::protocol::{News, Outcome};
use crate::launch::Pipes;

/// How often a task that keeps its pipes open is looked at.
const LOOK: Duration = Duration::from_millis(100);

/// Enough reads to empty two pipes of the largest size.
const LAST_READS: usize = 32;

struct Running {
    group: Pid,
    since: Instant,
    /// Why and when it was told to end. Its status then counts for nothing.
    doom: Option<(Outcome, Instant)>,
}

/// What the agent's main thread sees of a slot.
#[derive(Default)]
pub(super) struct Watch {
    busy_since: Mutex<Option<Instant>>,
    running: Mutex<Option<Running>>,
}

impl Watch {
    pub(super) fn set_busy(&self, since: Option<Instant>) {
        *self.busy_since.lock() = since;
    }

    pub(super) fn is_busy_for(&self, time: Duration) -> bool {
        self.busy_since.lock().is_some_and(|since| since.elapsed() > time)
    }

    /// Sends SIGTERM to a task that must end, and SIGKILL after the grace period.
    pub(super) fn enforce(&self, agent: &Agent) {
        let Some(Running { group, since, doom }) = &mut *self.running.lock() else { return };
        let is_late = agent.recipe.timeout.is_some_and(|limit| since.elapsed() > limit);
        match doom {
            Some((_, told)) if told.elapsed() > agent.grace => signal(*group, Signal::KILL),
            None if (is_late || agent.is_stopping()) && !has_exited(*group) => {
                let outcome = if is_late { Outcome::TimedOut } else { Outcome::Interrupted };
                *doom = Some((outcome, Instant::now()));
                signal(*group, Signal::TERM);
                signal(*group, Signal::CONT);
            }
            _ => {}
        }
    }
}

/// Runs a command to its end, and leaves nothing of its process group.
pub(super) fn run(
    slot: &Slot,
    mut command: Command,
    mut streams: Streams,
) -> Result<Outcome, String> {
    let Slot { agent, number, watch, .. } = slot;
    let child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0).spawn();
    let mut child = child.map_err(|error| {
        format!("cannot run {}: {error}", command.get_program().to_string_lossy())
    })?;
    let group = Pid::from_child(&child);
    agent.warden.note(*number, Some(group));
    *watch.running.lock() = Some(Running { group, since: Instant::now(), doom: None });
    // A short task now runs to its end, instead of waking this thread at each write and close.
    std::thread::yield_now();

    let mut written = Ok(());
    let mut take = |stream, bytes: &[u8]| {
        if !streams.has_file(stream) {
            agent.uplink.add(&News::Output { slot: *number, stream, bytes: bytes.to_vec().into() });
        } else if written.is_ok() {
            written = streams.write(stream, bytes).inspect_err(|_| signal(group, Signal::KILL));
        }
    };
    let mut pipes = Pipes::of(&mut child);
    let exited = pass_on(&mut pipes, group, agent.grace, &mut take);
    let options = WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
    let _ = retry_on_intr(|| waitid(WaitId::Pid(group), options));
    let doom = watch.running.lock().take().and_then(|running| running.doom);
    let status = child.wait();
    let since = doom.as_ref().map(|(_, told)| *told).or(exited).unwrap_or_else(Instant::now);
    if (kill_stragglers(group, since + agent.grace) || pipes.are_open()) && doom.is_none() {
        take(1, b"ragtag: this task left processes running, which the farm kills\n");
    }
    agent.warden.note(*number, None);
    written.and_then(|()| streams.close())?;
    let status = status.map_err(|error| error.to_string())?;
    Ok(doom.map_or_else(|| outcome_of(status), |(outcome, _)| outcome))
}

/// Reads until the pipes close, or until `grace` after the leader's exit. Says when it saw that.
fn pass_on(
    pipes: &mut Pipes,
    leader: Pid,
    grace: Duration,
    mut take: impl FnMut(usize, &[u8]),
) -> Option<Instant> {
    let (mut next_look, mut exited) = (Instant::now() + LOOK, None);
    while pipes.are_open() {
        pipes.read(Some(next_look), &mut take);
        let now = Instant::now();
        if now < next_look {
            continue;
        }
        next_look = now + LOOK;
        if has_exited(leader) && now - *exited.get_or_insert(now) >= grace {
            // On a slow link, the leader's own last bytes may still be there.
            (0..LAST_READS).all(|_| pipes.are_open() && pipes.read(Some(now), &mut take));
            break;
        }
    }
    exited
}

/// Waits for the rest of a group whose leader is gone. Says whether it had to be killed.
fn kill_stragglers(group: Pid, deadline: Instant) -> bool {
    while test_kill_process_group(group).is_ok() {
        if Instant::now() >= deadline {
            signal(group, Signal::KILL);
            return true;
        }
        std::thread::sleep(Duration::from_millis(2));
    }
    false
}

fn has_exited(process: Pid) -> bool {
    let options = WaitIdOptions::EXITED | WaitIdOptions::NOWAIT | WaitIdOptions::NOHANG;
    waitid(WaitId::Pid(process), options).is_ok_and(|status| status.is_some())
}

fn signal(group: Pid, signal: Signal) {
    let _ = kill_process_group(group, signal);
}

fn outcome_of(status: ExitStatus) -> Outcome {
    let Some(signal) = status.signal() else { return Outcome::Exited(status.code().unwrap_or(1)) };
    let name = signal_hook::low_level::signal_name(signal);
    Outcome::Killed(name.map_or_else(|| format!("signal {signal}"), Into::into))
}
