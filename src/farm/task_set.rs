//! A set of tasks, at a bit each.

use std::collections::BTreeMap;

const PAGE_WORDS: usize = 64;
const PAGE_BITS: u64 = 64 * PAGE_WORDS as u64;

/// Only the pages that have a member take memory.
#[derive(Clone, Debug, Default)]
pub(super) struct TaskSet {
    pages: BTreeMap<u64, Box<[u64; PAGE_WORDS]>>,
    len: u64,
}

impl TaskSet {
    /// Says whether the task is new to the set.
    pub(super) fn insert(&mut self, task: u64) -> bool {
        let page = self.pages.entry(task / PAGE_BITS).or_insert_with(|| Box::new([0; PAGE_WORDS]));
        let (word, bit) = (&mut page[(task % PAGE_BITS / 64) as usize], 1 << (task % 64));
        let is_new = *word & bit == 0;
        *word |= bit;
        self.len += u64::from(is_new);
        is_new
    }

    pub(super) fn len(&self) -> u64 {
        self.len
    }

    /// The first task from `task` on that is not in the set.
    pub(super) fn first_gap(&self, mut task: u64) -> u64 {
        while let Some(page) = self.pages.get(&(task / PAGE_BITS)) {
            match (page[(task % PAGE_BITS / 64) as usize] >> (task % 64)).trailing_ones() {
                0 => break,
                members => task += u64::from(members),
            }
        }
        task
    }
}
