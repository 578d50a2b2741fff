//! Moves ranges between ranks, and finds the end of a loop. A state machine without I/O or a clock.
//!
//! **Stealing.** A rank that is about to run dry asks others, one at a time, and says how long it
//! can still work. The one that is asked lends what evens out their finishing times, or refuses. A
//! rank asks a few at random and then its lifelines, the ranks 1, 2, 4, … places on (Saraswat et
//! al., 2011). A lifeline remembers whom it refused, and makes an offer when it has work again. So
//! idle ranks fall silent, and work still reaches any of them in log P steps.
//!
//! **The end.** Results go back to the lender, which remembers each loan until then. A rank is
//! settled once its own range's result is whole. It then enters a dissemination barrier (Hensgen,
//! Finkel and Manber, 1988) and goes on stealing. When the barrier is passed, every rank is settled,
//! so no work is left anywhere.

use std::collections::VecDeque;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::ledger::Share;

/// How long before running dry a rank asks, in a loop that is long enough.
const LEAD: Duration = Duration::from_millis(10);
/// No loan saves less than this, and no loop that is younger asks for one.
const WORTHWHILE: Duration = Duration::from_micros(200);
/// How long to wait for an answer before asking the next. The rank may not be in the loop yet.
const PATIENCE: Duration = Duration::from_millis(5);
const RANDOM_VICTIMS: usize = 2;
/// Up to this many ranks, all are each other's lifelines.
const FEW_RANKS: usize = 8;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) enum Message {
    Request {
        seconds_left: f64,
        is_lifeline: bool,
    },
    /// With the lender's guess at how long one worker needs for them.
    Loan {
        shares: Vec<Share>,
        seconds: f64,
    },
    Refusal,
    Offer,
    /// One round of the barrier.
    Settled {
        round: u32,
    },
    /// An item has failed.
    Cancel,
}

/// A rank's work at one moment.
#[derive(Clone, Copy)]
pub(super) struct Load {
    pub(super) unstarted: usize,
    /// On one worker.
    pub(super) seconds_per_item: f64,
    pub(super) workers: usize,
    pub(super) idle_workers: usize,
}

impl Load {
    /// Until the first worker has nothing to do, if the running items are half done.
    fn seconds_left(&self) -> f64 {
        match self.idle_workers {
            0 => self.seconds_per_item * (self.unstarted as f64 / self.workers as f64 + 0.5),
            _ => 0.0,
        }
    }
}

pub(super) struct Protocol<'a> {
    rank: usize,
    /// How fast each rank is thought to be.
    weights: &'a [f64],
    /// The lifelines that do not have a request of ours in mind.
    fresh_lifelines: VecDeque<usize>,
    random_tries: usize,
    random: fastrand::Rng,
    asked: Option<(usize, Duration)>,
    /// Before this, only an idle worker is a reason to ask.
    sated_until: Duration,
    /// The ranks that were refused and are owed an offer, and when each expected to run dry.
    hungry: VecDeque<(usize, f64)>,
    /// No offer goes out before this, so that the last one can be taken up.
    next_offer: Duration,
    loans: Vec<(usize, Share)>,
    is_settled: bool,
    is_cancelled: bool,
    rounds_sent: u32,
    /// A bit for each round.
    rounds_heard: u64,
    pub(super) outbox: Vec<(usize, Message)>,
}

impl<'a> Protocol<'a> {
    pub(super) fn new(rank: usize, weights: &'a [f64]) -> Self {
        let size = weights.len();
        let is_lifeline = |distance: &usize| size <= FEW_RANKS || distance.is_power_of_two();
        Self {
            rank,
            weights,
            fresh_lifelines: (1..size)
                .rev()
                .filter(is_lifeline)
                .map(|it| (rank + it) % size)
                .collect(),
            random_tries: RANDOM_VICTIMS,
            random: fastrand::Rng::with_seed(rank as u64),
            asked: None,
            sated_until: Duration::ZERO,
            hungry: VecDeque::new(),
            next_offer: Duration::ZERO,
            loans: Vec::new(),
            is_settled: false,
            is_cancelled: false,
            rounds_sent: 0,
            rounds_heard: 0,
            outbox: Vec::new(),
        }
    }

    /// Takes a message. `lend` takes that many positions from the workers. Returns the shares
    /// that the sender has lent to us.
    pub(super) fn receive(
        &mut self,
        age: Duration,
        from: usize,
        message: Message,
        load: impl FnOnce() -> Load,
        lend: impl FnOnce(usize) -> Vec<Share>,
    ) -> Vec<Share> {
        match message {
            Message::Request { seconds_left, is_lifeline } => {
                let load = load();
                let wanted = self.surplus(from, seconds_left, load);
                let (shares, seconds) = (lend(wanted), wanted as f64 * load.seconds_per_item);
                self.loans.extend(shares.iter().map(|share| (from, share.clone())));
                if shares.is_empty() && is_lifeline {
                    self.hungry.push_back((from, age.as_secs_f64() + seconds_left));
                }
                self.outbox.push((
                    from,
                    if shares.is_empty() {
                        Message::Refusal
                    } else {
                        Message::Loan { shares, seconds }
                    },
                ));
            }
            Message::Loan { shares, seconds } => {
                // The new items may cost far more than those that our own estimate comes from.
                let half = Duration::try_from_secs_f64(seconds / load().workers as f64 / 2.0);
                self.sated_until = age.saturating_add(half.unwrap_or_default());
                self.asked.take_if(|(victim, _)| *victim == from);
                self.random_tries = RANDOM_VICTIMS;
                self.refresh(from);
                return shares;
            }
            Message::Refusal => drop(self.asked.take_if(|(victim, _)| *victim == from)),
            Message::Offer => self.refresh(from),
            Message::Settled { round } => {
                self.rounds_heard |= 1_u64.checked_shl(round).unwrap_or(0);
                self.pass_barrier();
            }
            Message::Cancel => self.cancel(),
        }
        Vec::new()
    }

    /// Asks and offers as `load` calls for. Returns when to be called again at the latest.
    pub(super) fn tick(&mut self, age: Duration, load: Load) -> Option<Duration> {
        if self.is_cancelled {
            return None;
        }
        let would_get = |&(rank, dry): &(usize, f64)| {
            self.surplus(rank, (dry - age.as_secs_f64()).max(0.0), load) > 0
        };
        let taker = self.hungry.iter().position(would_get);
        let has_surplus = taker.is_some();
        if let Some((rank, _)) =
            taker.filter(|_| age >= self.next_offer).and_then(|at| self.hungry.remove(at))
        {
            self.outbox.push((rank, Message::Offer));
            self.next_offer = age + WORTHWHILE / 2;
        }
        let (left, lead) =
            (Duration::from_secs_f64(load.seconds_left().min(1e6)), LEAD.min(age / 8));
        self.asked.take_if(|(_, when)| age >= *when + PATIENCE);
        // Until an item has begun, nothing is known of the time that is left.
        let runs_dry = load.seconds_per_item > 0.0 && left <= lead && age >= self.sated_until;
        if (runs_dry || load.idle_workers > 0) && age >= WORTHWHILE && self.asked.is_none() {
            self.ask(age, load);
        }
        // Estimates change, so look again well before they say that anything is due.
        let is_working = load.idle_workers < load.workers;
        let waits = [
            (age < WORTHWHILE).then(|| WORTHWHILE - age),
            self.asked.map(|(_, when)| when + PATIENCE - age),
            is_working
                .then(|| (left.saturating_sub(lead) / 2).max(lead / 4).min(age).max(WORTHWHILE)),
            (!self.hungry.is_empty() && load.unstarted > 0)
                .then(|| if has_surplus { WORTHWHILE / 2 } else { lead.max(WORTHWHILE) }),
        ];
        waits.into_iter().flatten().min()
    }

    fn ask(&mut self, age: Duration, load: Load) {
        let size = self.weights.len();
        let is_lifeline = size <= FEW_RANKS || self.random_tries == 0;
        let victim = if is_lifeline {
            self.fresh_lifelines.pop_front()
        } else {
            self.random_tries -= 1;
            Some((self.rank + self.random.usize(1..size)) % size)
        };
        self.asked = victim.map(|victim| (victim, age));
        let request = Message::Request { seconds_left: load.seconds_left(), is_lifeline };
        self.outbox.extend(victim.map(|victim| (victim, request)));
    }

    /// Makes `rank` the next to ask, if it is a lifeline.
    fn refresh(&mut self, rank: usize) {
        let size = self.weights.len();
        if size <= FEW_RANKS || ((rank + size - self.rank) % size).is_power_of_two() {
            self.fresh_lifelines.retain(|&other| other != rank);
            self.fresh_lifelines.push_front(rank);
        }
    }

    /// How many items to lend to a rank that has work for `their_seconds`. Items differ in cost, so
    /// ranks compare times, and share the difference by their weights.
    fn surplus(&self, thief: usize, their_seconds: f64, load: Load) -> usize {
        let lead = load.seconds_left() - their_seconds;
        if self.is_cancelled || lead < WORTHWHILE.as_secs_f64() {
            return 0;
        }
        let fraction = self.weights[thief] / (self.weights[thief] + self.weights[self.rank]);
        let items = lead * fraction * load.workers as f64 / load.seconds_per_item;
        // An idle worker can start at once what would otherwise wait here.
        (items as usize).max(usize::from(their_seconds == 0.0)).min(load.unstarted)
    }

    /// Forgets a loan whose result has come back, and says whether there was such a loan.
    pub(super) fn repay(&mut self, from: usize, share: &Share) -> bool {
        let at = self.loans.iter().position(|(rank, lent)| *rank == from && lent == share);
        at.map(|at| self.loans.swap_remove(at)).is_some()
    }

    /// The result of this rank's own range is whole.
    pub(super) fn settle(&mut self) {
        self.is_settled = true;
        self.pass_barrier();
    }

    /// Ends the loop on every rank without its results.
    pub(super) fn cancel(&mut self) {
        if !std::mem::replace(&mut self.is_cancelled, true) {
            (0..self.rounds())
                .for_each(|round| self.outbox.push((self.ahead(round), Message::Cancel)));
            self.settle();
        }
    }

    pub(super) fn is_cancelled(&self) -> bool {
        self.is_cancelled
    }

    pub(super) fn has_hungry_ranks(&self) -> bool {
        !self.hungry.is_empty()
    }

    pub(super) fn is_over(&self) -> bool {
        self.is_settled && self.rounds_heard.trailing_ones() >= self.rounds()
    }

    /// A rank that this one cannot finish without.
    pub(super) fn awaited(&self) -> usize {
        let (size, round) = (self.weights.len(), self.rounds_heard.trailing_ones());
        match self.loans.first() {
            Some((borrower, _)) if !self.is_cancelled => *borrower,
            _ => {
                (self.rank + size - (1 << round.min(self.rounds().saturating_sub(1))) % size) % size
            }
        }
    }

    fn pass_barrier(&mut self) {
        let reached = (self.rounds_heard.trailing_ones() + 1).min(self.rounds());
        while self.is_settled && self.rounds_sent < reached {
            let round = self.rounds_sent;
            self.outbox.push((self.ahead(round), Message::Settled { round }));
            self.rounds_sent += 1;
        }
    }

    fn rounds(&self) -> u32 {
        self.weights.len().next_power_of_two().ilog2()
    }

    fn ahead(&self, round: u32) -> usize {
        (self.rank + (1 << round)) % self.weights.len()
    }
}
