//! Shares a rank's ranges among its workers, where another rank can still take them.
//!
//! Ranges stay out of Rayon's deques, which give nothing back. Each worker has a slot, and takes
//! grains of some tens of microseconds from its front; thieves, local or remote, take from its
//! back. Items can turn costly in the middle of a grain, so a worker whose grain is overdue puts the
//! rest back when anyone is hungry.
//!
//! A worker with nothing to do returns to Rayon, where it can help with the loops nested in other
//! items. Whoever brings new work hires it again.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use crossbeam_utils::CachePadded;
use parking_lot::Mutex;

use super::ledger::Share;
use super::protocol::Load;
use super::tree::LEAF;

/// Long enough to hide a lock and a look at the clock.
const GRAIN_TIME: Duration = Duration::from_micros(40);
const OVERDUE: Duration = Duration::from_micros(200);

const WORKER_IS_IDLE: u8 = 1;
const RANK_IS_HUNGRY: u8 = 2;
const CANCELLED: u8 = 4;

#[derive(Default)]
struct Slot {
    share: Share,
    /// When the running grain began, and its length.
    running: Option<(Instant, usize)>,
    seconds_per_item: f64,
    done: usize,
    busy: Duration,
}

struct Board {
    /// Ranges that no worker has taken.
    spare: VecDeque<Share>,
    /// The slots of the workers that have gone back to Rayon.
    vacant: Vec<usize>,
    /// How many have been hired and have yet to take their first range.
    arriving: usize,
}

pub(super) struct Crew {
    slots: Vec<CachePadded<Mutex<Slot>>>,
    /// Ranges change hands only under this lock, so no worker leaves while there is work.
    board: Mutex<Board>,
    alerts: CachePadded<AtomicU8>,
}

/// Positions that a worker has taken from its slot.
pub(super) struct Grain {
    pub(super) positions: Range<usize>,
    began: Instant,
}

impl Grain {
    /// A few hundred nanoseconds' worth of items, judging by the grain's length.
    pub(super) fn stride(&self) -> usize {
        (self.positions.len() / 32).clamp(1, LEAF)
    }
}

impl Crew {
    pub(super) fn new(workers: usize) -> Self {
        let board =
            Board { spare: VecDeque::new(), vacant: (0..workers).rev().collect(), arriving: 0 };
        let slots = (0..workers).map(|_| CachePadded::default()).collect();
        Self { slots, board: Mutex::new(board), alerts: CachePadded::default() }
    }

    /// Adds work, and returns the slots to hire workers for.
    pub(super) fn add(&self, share: Share) -> Vec<usize> {
        let (mut board, len) = (self.board.lock(), share.range.len());
        board.spare.extend((len > 0).then_some(share));
        self.hire(&mut board, len)
    }

    fn hire(&self, board: &mut Board, most: usize) -> Vec<usize> {
        let hired = board.vacant.split_off(board.vacant.len().saturating_sub(most));
        board.arriving += hired.len();
        self.set_alert(WORKER_IS_IDLE, !board.vacant.is_empty());
        hired
    }

    /// Fills an empty slot, and says from which account and position. `None` ends the worker's job.
    pub(super) fn refill(&self, slot: usize, is_arriving: bool) -> Option<Share> {
        let mut board = self.board.lock();
        board.arriving -= usize::from(is_arriving);
        let takers = board.arriving + 1;
        let share = match board.spare.front_mut() {
            _ if self.is_cancelled() => None,
            Some(spare) => Some(spare.cut_front(spare.range.len().div_ceil(takers))),
            None => self.steal(|len| len.div_ceil(2)),
        };
        board.spare.retain(|spare| !spare.range.is_empty());
        match &share {
            Some(share) => self.slots[slot].lock().share = share.clone(),
            None => {
                board.vacant.push(slot);
                self.set_alert(WORKER_IS_IDLE, true);
            }
        }
        share
    }

    /// Takes `amount(len)` positions from the back of the fullest slot.
    fn steal(&self, amount: impl Fn(usize) -> usize) -> Option<Share> {
        loop {
            let lens = self.slots.iter().map(|slot| (slot.lock().share.range.len(), slot));
            let (_, fullest) = lens.filter(|&(len, _)| len > 0).max_by_key(|&(len, _)| len)?;
            let share = &mut fullest.lock().share;
            if !share.range.is_empty() {
                return Some(share.cut_back(amount(share.range.len())));
            }
        }
    }

    /// Books the grain that ended at `last`'s position, if any, and takes the next.
    #[inline]
    pub(super) fn next_grain(&self, slot: usize, last: Option<&Grain>) -> Option<Grain> {
        let (mut slot, now) = (self.slots[slot].lock(), Instant::now());
        let mut len = 1;
        if let Some(Grain { positions, began }) = last {
            let (time, done) = (now - *began, positions.len());
            slot.book(done, time);
            let fitting = done as f64 * GRAIN_TIME.as_secs_f64() / time.as_secs_f64();
            len = (fitting as usize).clamp(1, done.saturating_mul(4));
        }
        slot.running = None;
        let Range { start, end } = slot.share.range;
        if start == end || self.is_cancelled() {
            return None;
        }
        // A long grain ends on a leaf's edge, so that the next is all whole leaves.
        let stop = start.saturating_add(len);
        let stop = end.min(if len >= 4 * LEAF { stop - stop % LEAF } else { stop });
        slot.share.range.start = stop;
        slot.running = Some((now, stop - start));
        Some(Grain { positions: start..stop, began: now })
    }

    #[inline]
    pub(super) fn should_stop(&self, grain: &Grain) -> bool {
        let alerts = self.alerts.load(Relaxed);
        alerts != 0 && (alerts & CANCELLED != 0 || grain.began.elapsed() > OVERDUE)
    }

    /// Puts back the part of `grain` from `stop` on, and returns the slots to hire workers for.
    pub(super) fn put_back(&self, slot: usize, grain: &mut Grain, stop: usize) -> Vec<usize> {
        let mut board = self.board.lock();
        // Thieves take from the back, so the slot still starts where the grain ends.
        self.slots[slot].lock().share.range.start = stop;
        let returned = std::mem::replace(&mut grain.positions.end, stop) - stop;
        self.hire(&mut board, returned)
    }

    /// Takes up to `wanted` unstarted positions for another rank.
    pub(super) fn lend(&self, mut wanted: usize) -> Vec<Share> {
        let (mut board, mut shares) = (self.board.lock(), Vec::new());
        while wanted > 0 {
            let share = match board.spare.back_mut() {
                Some(spare) => Some(spare.cut_back(wanted)),
                None => self.steal(|_| wanted),
            };
            let Some(share) = share else { break };
            board.spare.retain(|spare| !spare.range.is_empty());
            wanted -= share.range.len();
            shares.push(share);
        }
        shares
    }

    pub(super) fn load(&self, now: Instant) -> Load {
        let board = self.board.lock();
        let mut unstarted: usize = board.spare.iter().map(|spare| spare.range.len()).sum();
        let (mut seconds, mut running) = (0.0, 0);
        for slot in &self.slots {
            let slot = slot.lock();
            unstarted += slot.share.range.len();
            if let Some((began, len)) = slot.running {
                // A grain that takes long says more about the next items than those before it.
                seconds += slot.seconds_per_item.max((now - began).as_secs_f64() / len as f64);
                running += 1;
            }
        }
        let seconds_per_item = seconds / f64::from(running.max(1));
        Load {
            unstarted,
            seconds_per_item,
            workers: self.slots.len(),
            idle_workers: board.vacant.len(),
        }
    }

    /// How many items were computed here, and the workers' time for them.
    pub(super) fn tally(&self) -> (usize, Duration) {
        self.slots
            .iter()
            .map(|slot| slot.lock())
            .fold((0, Duration::ZERO), |(done, busy), slot| (done + slot.done, busy + slot.busy))
    }

    pub(super) fn set_hungry_ranks(&self, are_any: bool) {
        self.set_alert(RANK_IS_HUNGRY, are_any);
    }

    pub(super) fn cancel(&self) {
        self.set_alert(CANCELLED, true);
    }

    fn is_cancelled(&self) -> bool {
        self.alerts.load(Relaxed) & CANCELLED != 0
    }

    /// Writes only on a change, since every worker keeps reading this.
    fn set_alert(&self, alert: u8, is_on: bool) {
        if (self.alerts.load(Relaxed) & alert != 0) != is_on {
            match is_on {
                true => self.alerts.fetch_or(alert, Relaxed),
                false => self.alerts.fetch_and(!alert, Relaxed),
            };
        }
    }
}

impl Slot {
    fn book(&mut self, items: usize, time: Duration) {
        let latest = time.as_secs_f64() / items as f64;
        self.seconds_per_item =
            if self.done == 0 { latest } else { (self.seconds_per_item + latest) / 2.0 };
        (self.done, self.busy) = (self.done + items, self.busy + time);
    }
}
