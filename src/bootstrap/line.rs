//! The process's one connection to a foreign launcher, which serves each job that it makes in turn.

use std::sync::OnceLock;
use std::time::Instant;

use crossbeam_channel::{Receiver, Sender};

use super::Starter;
use super::exit::at_exit;
use crate::error::{Error, Result};

/// A way to pass bytes between the ranks.
pub(super) trait Channel: Send {
    fn rank_and_size(&self) -> (usize, usize);

    /// Every rank's bytes, in rank order. No two calls have the same `round`.
    fn all_gather(&mut self, round: u64, mine: &[u8], deadline: Instant) -> Result<Vec<Vec<u8>>>;

    /// Takes leave of the launcher, or has it end the other ranks, which may be waiting.
    fn close(&mut self, must_abort: bool);
}

pub(super) struct Line {
    channel: Box<dyn Channel>,
    round: u64,
    is_broken: bool,
}

/// Holds the line while no job is starting.
type Hook = (Sender<Line>, Receiver<Line>);

static HOOK: OnceLock<Result<Hook, String>> = OnceLock::new();

impl Line {
    /// Waits for the line. Only the process's first job calls `connect`.
    pub(super) fn take_turn(connect: impl FnOnce() -> Result<Box<dyn Channel>>) -> Result<Turn> {
        let hook = HOOK.get_or_init(|| {
            let channel = connect().map_err(|error| error.describe_startup_cause())?;
            let hook = crossbeam_channel::unbounded();
            let _ = hook.0.send(Self { channel, round: 0, is_broken: false });
            at_exit(Self::close);
            Ok(hook)
        });
        let (hang_up, pick_up) = hook.as_ref().map_err(Error::startup)?;
        let line = pick_up.recv().expect("the hook keeps its sender");
        let place = line.channel.rank_and_size();
        Ok(Turn { line: Some(line), hang_up, place, cards_due: None })
    }

    /// An abort must wait until now, or it would end this rank before it had shown its error.
    fn close() {
        if let Some(Ok(mut line)) = HOOK.get().and_then(|it| Some(it.as_ref().ok()?.1.try_recv())) {
            line.channel.close(line.is_broken);
        }
    }
}

/// One job's use of the line.
pub(super) struct Turn {
    line: Option<Line>,
    hang_up: &'static Sender<Line>,
    place: (usize, usize),
    /// Set between the two exchanges of a job: greetings and cards.
    cards_due: Option<Instant>,
}

impl Turn {
    pub(super) fn rank_and_size(&self) -> (usize, usize) {
        self.place
    }

    fn end(&mut self) {
        self.line.take().map(|line| self.hang_up.send(line));
    }
}

impl Starter for Turn {
    fn exchange(&mut self, card: &[u8], deadline: Instant) -> Result<Vec<Vec<u8>>> {
        let line = self.line.as_mut().filter(|line| !line.is_broken);
        let line = line.ok_or_else(|| Error::startup("an earlier job lost its launcher"))?;
        line.round += 1;
        let cards = line.channel.all_gather(line.round, card, deadline);
        line.is_broken = cards.is_err();
        self.cards_due = self.cards_due.xor(Some(deadline));
        if self.cards_due.is_none() {
            self.end();
        }
        cards
    }

    fn leave(&mut self, _: Option<usize>) {
        if let Some(deadline) = self.cards_due {
            self.report_failure("see its error", deadline);
        }
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        self.end();
    }
}

/// The error at the deadline, where the launcher does not say who is missing.
pub(super) fn overdue() -> Error {
    Error::startup(
        "not every rank called init in time, and the launcher does not say which; look for \
         another rank's error, or raise RAGTAG_TIMEOUT",
    )
}
