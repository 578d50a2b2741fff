//! First-in, first-out queues of numbers, one for each key and rank.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::wire::Key;

/// Stands for every rank.
pub(super) const ANY: usize = usize::MAX;

/// An item, and its place in the order of all items.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Entry {
    pub(super) order: u64,
    pub(super) item: usize,
}

/// No queue is ever empty, so that tags which are used once leave nothing behind.
#[derive(Default)]
pub(super) struct Queues {
    by_key: FxHashMap<Key, SmallVec<Queue, 1>>,
    /// The last queue to be emptied, kept for its memory.
    spare: VecDeque<Entry>,
}

struct Queue {
    rank: usize,
    entries: VecDeque<Entry>,
}

impl Queue {
    fn matches(&self, rank: usize) -> bool {
        self.rank == rank || self.rank == ANY || rank == ANY
    }
}

impl Queues {
    pub(super) fn insert(&mut self, key: Key, rank: usize, entry: Entry) {
        let queues = self.by_key.entry(key).or_default();
        let at = queues.iter().position(|queue| queue.rank == rank).unwrap_or_else(|| {
            queues.push(Queue { rank, entries: std::mem::take(&mut self.spare) });
            queues.len() - 1
        });
        let entries = &mut queues[at].entries;
        if entries.back().is_none_or(|last| *last < entry) {
            entries.push_back(entry);
        } else {
            entries.insert(entries.partition_point(|other| *other < entry), entry);
        }
    }

    pub(super) fn iter_keys(&self) -> impl Iterator<Item = Key> {
        self.by_key.keys().copied()
    }

    /// The oldest item that matches `rank`.
    pub(super) fn peek(&self, key: Key, rank: usize) -> Option<usize> {
        let queues = self.by_key.get(&key)?;
        Self::oldest(queues, rank).map(|at| queues[at].entries[0].item)
    }

    /// Takes the oldest item that matches `rank`.
    pub(super) fn pop(&mut self, key: Key, rank: usize) -> Option<usize> {
        self.take(key, |queues| Self::oldest(queues, rank).map(|at| (at, 0)))
    }

    pub(super) fn remove(&mut self, key: Key, rank: usize, entry: Entry) {
        self.take(key, |queues| {
            let at = queues.iter().position(|queue| queue.rank == rank)?;
            Some((at, queues[at].entries.binary_search(&entry).ok()?))
        });
    }

    fn oldest(queues: &[Queue], rank: usize) -> Option<usize> {
        (0..queues.len())
            .filter(|&at| queues[at].matches(rank))
            .min_by_key(|&at| queues[at].entries[0])
    }

    /// `find` gives the number of a queue, and a position in it.
    #[inline]
    fn take(
        &mut self,
        key: Key,
        find: impl Fn(&[Queue]) -> Option<(usize, usize)>,
    ) -> Option<usize> {
        if self.by_key.is_empty() {
            return None;
        }
        let queues = self.by_key.get_mut(&key)?;
        let (at, position) = find(queues)?;
        let entries = &mut queues[at].entries;
        let entry = if position == 0 { entries.pop_front() } else { entries.remove(position) }?;
        if entries.is_empty() {
            self.spare = queues.swap_remove(at).entries;
            if queues.is_empty() {
                self.by_key.remove(&key);
            }
        }
        Some(entry.item)
    }
}
