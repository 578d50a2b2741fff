//! Sees a job through from the start of its ranks to its verdict.

use std::collections::HashSet;
use std::io;
use std::time::{Duration, Instant};

use rustix::process::Signal;
use signal_hook::consts::{SIGCHLD, SIGPIPE, SIGSTOP, SIGTSTP, SIGUSR1, SIGUSR2};

use super::events::{Event, Exit, Report};
use super::exchange::{Exchange, Reply};
use super::{Context, Failure};
use crate::bootstrap::desk::Note;

/// How long killed ranks may take to die before the launcher leaves without them.
const TIME_TO_DIE: Duration = Duration::from_secs(5);

/// Ranks that have been started, here or elsewhere. Dropping it leaves none of them behind.
pub(super) trait Crew {
    /// Delivers an answer to the ranks that wait for it.
    fn reply(&mut self, reply: &Reply) -> io::Result<()>;

    /// Writes a line of base64 into a rank's seat, without blocking.
    fn tell(&mut self, rank: usize, line: String);

    /// Signals every rank and all that it started.
    fn signal(&mut self, signal: Signal);

    /// Looks after children of the launcher that have ended.
    fn reap(&mut self) {}

    /// Gives up a machine whose login has closed.
    fn forget(&mut self, _machine: usize) {}
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Running,
    /// What still runs at this time is killed.
    Grace(Instant),
    /// The launcher leaves at this time, unless output is still on its way to a slow reader.
    Killed(Instant),
    Over,
}

struct Supervisor<'a> {
    context: &'a Context<'a>,
    crew: &'a mut dyn Crew,
    phase: Phase,
    exchange: Exchange<'a>,
    running: HashSet<usize>,
    undrained: HashSet<usize>,
    /// The ranks that failed by themselves, in the order that it became known.
    failures: Vec<(usize, Exit)>,
    blames: Vec<Option<usize>>,
    /// Why the launcher ended the job, if no rank had failed by then.
    stopped_by: Option<Failure>,
    interrupted: bool,
}

/// Returns when every rank has ended and its output is out. The first failure ends the job.
pub(super) fn supervise(context: &Context, crew: &mut dyn Crew) -> Result<(), Failure> {
    let Context { plan, events, .. } = context;
    let mut supervisor = Supervisor {
        context,
        crew,
        phase: Phase::Running,
        exchange: Exchange::new(plan),
        running: (0..plan.size()).collect(),
        undrained: (0..plan.size()).collect(),
        failures: Vec::new(),
        blames: vec![None; plan.size()],
        stopped_by: None,
        interrupted: false,
    };
    while !supervisor.is_over() {
        let deadline = match supervisor.phase {
            Phase::Grace(deadline) | Phase::Killed(deadline) => Some(deadline),
            _ => None,
        };
        match events.next(deadline) {
            Some(event) => supervisor.handle(event),
            None => supervisor.escalate(),
        }
    }
    supervisor.verdict()
}

impl Supervisor<'_> {
    fn is_over(&self) -> bool {
        self.phase == Phase::Over || self.running.is_empty() && self.undrained.is_empty()
    }

    fn handle(&mut self, event: Event) {
        match event {
            Event::Signal(signal) => self.on_signal(signal),
            Event::Note(rank, _) if !self.running.contains(&rank) => {}
            Event::Note(rank, Note::Blames(culprit)) => self.blames[rank] = Some(culprit),
            Event::Note(_, Note::Trace(piece)) => match piece.is_empty() {
                true => self.context.trace.borrow_mut().clear(),
                false => self.context.trace.borrow_mut().extend(piece),
            },
            Event::Note(rank, note) => {
                let reply = self.exchange.hear(rank, note);
                self.deliver(reply);
            }
            Event::Exited(rank, exit) => self.on_exit(rank, exit),
            Event::Machine(machine, Report::Closed { silent, remarks }) => {
                self.crew.forget(machine);
                for &rank in &self.context.plan.machines[machine].ranks {
                    let exit = Exit::Lost(Report::loss(silent, &remarks));
                    // A rank that has exited is lost too if the rest of its output is.
                    if self.undrained.remove(&rank) && !self.running.contains(&rank) {
                        self.failures.push((rank, exit.clone()));
                        self.start_grace();
                    }
                    self.on_exit(rank, exit);
                }
            }
            Event::Machine(..) => {}
            Event::Drained(rank) => _ = self.undrained.remove(&rank),
            Event::OutputFailed(error) if error.kind() == io::ErrorKind::BrokenPipe => {
                self.stop(Failure::signalled(SIGPIPE));
            }
            Event::OutputFailed(error) => {
                self.stop(Failure::new(format!("cannot write the ranks' output: {error}")));
            }
        }
    }

    fn on_signal(&mut self, signal: i32) {
        match signal {
            SIGCHLD => self.crew.reap(),
            SIGUSR1 => self.crew.signal(Signal::USR1),
            SIGUSR2 => self.crew.signal(Signal::USR2),
            SIGTSTP => {
                self.crew.signal(Signal::TSTP);
                let _ = signal_hook::low_level::raise(SIGSTOP);
                self.crew.signal(Signal::CONT);
            }
            _ if self.interrupted || matches!(self.phase, Phase::Killed(_)) => {
                self.interrupted = true;
                self.stop(Failure::signalled(signal));
                self.escalate();
            }
            _ => {
                self.interrupted = true;
                self.stop(Failure::signalled(signal));
            }
        }
    }

    fn on_exit(&mut self, rank: usize, exit: Exit) {
        if !self.running.remove(&rank) {
            return;
        }
        let reply = self.exchange.lose(rank, &exit);
        self.deliver(reply);
        let killed_by_us = !matches!(self.phase, Phase::Running | Phase::Grace(_))
            && exit == Exit::Signal(Signal::KILL.as_raw() as u8);
        if exit.status() != 0 && !killed_by_us {
            self.failures.push((rank, exit));
        }
        // After the last rank, children that hold its output open get the same time to finish.
        if !self.failures.is_empty() || self.running.is_empty() {
            self.start_grace();
        }
    }

    fn deliver(&mut self, reply: Option<Reply>) {
        if let Some(Err(error)) = reply.map(|reply| self.crew.reply(&reply)) {
            self.stop(Failure::new(format!("cannot pass the ranks' addresses on: {error}")));
        }
    }

    fn stop(&mut self, reason: Failure) {
        if self.stopped_by.is_none() && self.failures.is_empty() {
            self.stopped_by = Some(reason);
        }
        if self.phase == Phase::Running {
            self.crew.signal(Signal::TERM);
            self.crew.signal(Signal::CONT);
        }
        self.start_grace();
    }

    fn start_grace(&mut self) {
        if self.phase == Phase::Running {
            self.phase = Phase::Grace(Instant::now() + self.context.options.settings.grace());
        }
    }

    fn escalate(&mut self) {
        self.phase = match self.phase {
            Phase::Running | Phase::Grace(_) => {
                self.crew.signal(Signal::KILL);
                Phase::Killed(Instant::now() + TIME_TO_DIE)
            }
            Phase::Killed(_) if !self.interrupted && self.context.console.is_active() => {
                Phase::Killed(Instant::now() + TIME_TO_DIE)
            }
            _ => Phase::Over,
        };
    }

    fn verdict(self) -> Result<(), Failure> {
        if let Some(reason) = self.stopped_by {
            return Err(reason);
        }
        let Some(mut first) = self.failures.first() else { return Ok(()) };
        // A rank that only saw another fail can exit sooner. Two may blame each other.
        let failure_of = |rank| self.failures.iter().find(|(failed, _)| *failed == rank);
        let mut seen = HashSet::from([first.0]);
        while let Some(cause) = self.blames[first.0].and_then(failure_of) {
            if !seen.insert(cause.0) {
                break;
            }
            first = cause;
        }
        let (rank, exit) = first;
        let problems = vec![format!("{} {exit}", self.context.plan.peer(*rank))];
        Err(Failure { status: exit.status(), problems })
    }
}
