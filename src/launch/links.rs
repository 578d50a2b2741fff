//! A launch in which the launcher has a line to each rank, and outlives any of them.
//!
//! A rank's stdout goes to a [`Tap`]. The other way, lines of base64 go into the rank's seat, which
//! a node's `sh` can do without starting a process. So nothing but the login is needed.

use std::collections::{HashMap, HashSet, VecDeque};
use std::io::{self, BufRead, BufReader};
use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use crossbeam_channel::{Receiver, select};
use signal_hook::consts::{SIGCHLD, SIGPIPE, SIGSTOP, SIGTSTP, SIGUSR1, SIGUSR2};

use super::events::{Event, Exit, Report};
use super::local::Local;
use super::output::Outlet;
use super::remote::Remote;
use super::supervise::Crew;
use super::{Context, Failure, Options, Plan};
use crate::bootstrap::desk::{SEAT_VARIABLE, open_fifo};

/// The most bytes in a line. It fits in any pipe, so a write to a rank that is gone cannot block.
const PIECE: usize = 3000;

/// Takes a rank's stdout, on the thread that reads it.
pub(crate) type Tap = Box<dyn FnMut(&[u8]) + Send>;

/// Makes each rank's tap.
pub(crate) type Taps = Arc<dyn Fn(usize) -> Tap + Send + Sync>;

pub(crate) enum Heard<M> {
    /// From the caller's own channel.
    Mail(M),
    /// A rank has ended, for this reason, and all that it sent has been heard. It may be said twice.
    Gone(usize, String),
    /// A signal, or the loss of stderr, should end the launch.
    Interrupt(Failure),
}

pub(crate) struct Links<'a> {
    context: &'a Context<'a>,
    crew: Option<Box<dyn Crew + 'a>>,
    exits: HashMap<usize, Exit>,
    drained: HashSet<usize>,
    gone: VecDeque<(usize, String)>,
}

/// Starts the ranks, but for those whose host is down, and calls `work`. None is left afterwards.
pub(crate) fn link<T>(
    plan: &Plan,
    options: &Options,
    taps: Taps,
    work: impl FnOnce(Links) -> Result<T, Failure>,
) -> Result<T, Failure> {
    let mut context = Context::new(plan, options)?;
    context.console.taps = Some(taps);
    let mut gone = VecDeque::new();
    let crew: Box<dyn Crew> = if context.is_local() {
        Box::new(Local::start(&context, false)?)
    } else {
        let remote = Remote::start_where_up(&context)?;
        for (&machine, problem) in remote.problems() {
            gone.extend(plan.machines[machine].ranks.iter().map(|&rank| (rank, problem.clone())));
        }
        Box::new(remote)
    };
    let (exits, drained) = Default::default();
    work(Links { context: &context, crew: Some(crew), exits, drained, gone })
}

impl Links<'_> {
    /// Sends bytes to a rank that has opened its [`downlink`]. It never blocks.
    pub(crate) fn send(&mut self, rank: usize, bytes: &[u8]) {
        let Some(crew) = &mut self.crew else { return };
        bytes.chunks(PIECE).for_each(|piece| crew.tell(rank, BASE64_STANDARD.encode(piece)));
    }

    /// The launcher's stdout and stderr.
    pub(crate) fn outlets(&self) -> [Outlet; 2] {
        self.context.console.outlets.clone()
    }

    /// Ends all ranks. Signals and mail are still heard.
    pub(crate) fn close(&mut self) {
        self.crew = None;
    }

    /// What comes next, or `None` if nothing does within `patience`, and at times sooner.
    pub(crate) fn next<M>(&mut self, mail: &Receiver<M>, patience: Duration) -> Option<Heard<M>> {
        if !self.gone.is_empty() {
            // What a tap passed on comes before the news of its end.
            let mail = mail.try_recv().ok().map(Heard::Mail);
            return mail
                .or_else(|| self.gone.pop_front().map(|(rank, why)| Heard::Gone(rank, why)));
        }
        select! {
            recv(mail) -> mail => mail.ok().map(Heard::Mail),
            recv(self.context.events.receiver) -> event => self.handle(event.ok()?).map(Heard::Interrupt),
            default(patience) => None,
        }
    }

    fn handle(&mut self, event: Event) -> Option<Failure> {
        match event {
            Event::Signal(SIGCHLD) => self.crew.as_mut()?.reap(),
            Event::Signal(SIGTSTP) => _ = signal_hook::low_level::raise(SIGSTOP),
            Event::Signal(SIGUSR1 | SIGUSR2) | Event::Note(..) => {}
            Event::Signal(signal) => return Some(Failure::signalled(signal)),
            Event::OutputFailed(_) => return Some(Failure::signalled(SIGPIPE)),
            Event::Exited(rank, exit) => {
                self.exits.insert(rank, exit);
                self.settle(rank);
            }
            Event::Drained(rank) => {
                self.drained.insert(rank);
                self.settle(rank);
            }
            Event::Machine(machine, Report::Closed { silent, remarks }) => {
                self.crew.as_mut()?.forget(machine);
                let ranks = &self.context.plan.machines[machine].ranks;
                self.gone.extend(ranks.iter().map(|&rank| (rank, Report::loss(silent, &remarks))));
            }
            Event::Machine(..) => {}
        }
        None
    }

    fn settle(&mut self, rank: usize) {
        if let Some(exit) = self.exits.get(&rank).filter(|_| self.drained.contains(&rank)) {
            self.gone.push_back((rank, format!("its agent {exit}")));
        }
    }
}

/// In a rank, the bytes that the launcher sends to it.
pub(crate) fn downlink() -> io::Result<impl Iterator<Item = Vec<u8>>> {
    let seat = std::env::var_os(SEAT_VARIABLE);
    let seat = seat.ok_or_else(|| io::Error::other("only the launcher can start an agent"))?;
    let lines = BufReader::new(open_fifo(seat.as_ref())?).lines();
    Ok(lines.map_while(|line| BASE64_STANDARD.decode(line.ok()?).ok()))
}
