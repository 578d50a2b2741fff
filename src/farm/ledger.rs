//! Decides which task runs where. A state machine without I/O.
//!
//! A *slot* is the cores of one task. Each has a queue, whose head is running. A slot whose tasks
//! are short gets some in advance, so that it never waits for the network. Its node hands those
//! back if they turn out to wait long, so a task is never stuck behind a slow one.
//!
//! Tasks are known by their position, from 0. Those that nobody has touched are only a cursor, so
//! memory does not grow with the sweep.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use super::task_set::TaskSet;

/// How much work a slot gets in advance, and in how many tasks at most.
const ADVANCE: Duration = Duration::from_millis(40);
const MOST_IN_ADVANCE: usize = 64;

/// A node that has failed this many tasks, which still wait for another node, gets no new ones.
const MOST_PASSED_ON: usize = 64;

/// What a sweep may do.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// How often a failed task is tried again.
    pub retries: u32,
    /// Whether to start no task once one has failed for good.
    pub halts: bool,
    /// The most tasks that run at once.
    pub jobs: usize,
    /// The same on each node.
    pub jobs_per_node: usize,
}

/// Who may take a task.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Takers {
    Slot(usize),
    Node(usize),
    /// Any common slot, but none on the node where the task last failed while there are others.
    Any {
        failed_on: Option<usize>,
    },
}

const ANYONE: Takers = Takers::Any { failed_on: None };

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Assignment {
    pub(super) slot: usize,
    pub(super) task: u64,
    /// Counts from 1.
    pub(super) attempt: u32,
}

/// What an attempt means for its task.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    Succeeded,
    Failed,
    /// The task is still to be done.
    Again,
}

struct Slot {
    node: usize,
    /// Whether it takes tasks that have no place of their own.
    is_common: bool,
    queue: VecDeque<u64>,
    in_advance: usize,
}

#[derive(Clone, Default)]
struct Node {
    busy_slots: usize,
    is_lost: bool,
}

/// A task that has been handed out or has a place, and is not settled.
struct Open {
    takers: Takers,
    attempts: u32,
    failures: u32,
}

pub(super) struct Ledger {
    limits: Limits,
    slots: Vec<Slot>,
    nodes: Vec<Node>,
    /// The live nodes that have a common slot.
    common_nodes: BTreeSet<usize>,
    busy_slots: usize,
    count: u64,
    /// The first untouched task, or `count`.
    cursor: u64,
    /// What the cursor passes over.
    set_aside: TaskSet,
    open: BTreeMap<u64, Open>,
    /// No set in it is empty.
    waiting: BTreeMap<Takers, BTreeSet<u64>>,
    is_halted: bool,
}

impl Ledger {
    /// `slots` gives each one's node and whether it is common, in the order in which to fill them.
    pub(super) fn new(
        limits: Limits,
        slots: &[(usize, bool)],
        count: u64,
        done: TaskSet,
        placed: impl IntoIterator<Item = (u64, Takers)>,
    ) -> Self {
        let slot = |&(node, is_common)| Slot { node, is_common, queue: [].into(), in_advance: 0 };
        let nodes = slots.iter().map(|(node, _)| node + 1).max().unwrap_or(0);
        let mut ledger = Self {
            limits,
            slots: slots.iter().map(slot).collect(),
            nodes: vec![Node::default(); nodes],
            common_nodes: slots.iter().filter(|slot| slot.1).map(|slot| slot.0).collect(),
            busy_slots: 0,
            count,
            cursor: 0,
            set_aside: done,
            open: BTreeMap::new(),
            waiting: BTreeMap::new(),
            is_halted: false,
        };
        for (task, takers) in placed {
            if ledger.set_aside.insert(task) {
                ledger.open.insert(task, Open { takers, attempts: 0, failures: 0 });
                ledger.put_back(task);
            }
        }
        ledger.cursor = ledger.set_aside.first_gap(0);
        ledger
    }

    /// Hands out all that can be, but no untouched task at or past `horizon`.
    pub(super) fn assign(&mut self, horizon: u64) -> Vec<Assignment> {
        let mut assignments = Vec::new();
        if self.is_halted {
            return assignments;
        }
        for slot in 0..self.slots.len() {
            let node = self.slots[slot].node;
            let has_room = self.busy_slots < self.limits.jobs
                && self.nodes[node].busy_slots < self.limits.jobs_per_node;
            if has_room && self.slots[slot].queue.is_empty() && !self.nodes[node].is_lost {
                assignments.extend(self.feed(slot, horizon));
            }
        }
        // Near the end, what one slot gets in advance would leave another idle.
        let untouched = usize::try_from(self.count - self.cursor).unwrap_or(usize::MAX);
        let share = untouched.saturating_add(self.open.len()) / self.slots.len().max(1);
        for slot in 0..self.slots.len() {
            while (1..=self.slots[slot].in_advance.min(share))
                .contains(&self.slots[slot].queue.len())
            {
                let Some(assignment) = self.feed(slot, horizon) else { break };
                assignments.push(assignment);
            }
        }
        assignments
    }

    /// Takes in an attempt's end. Gives its number and verdict, or `None` if it was not expected.
    pub(super) fn end(
        &mut self,
        slot: usize,
        task: u64,
        succeeded: bool,
        took: Duration,
    ) -> Option<(u32, Verdict)> {
        self.dequeue(slot, task)?;
        let Slot { node, in_advance, .. } = &mut self.slots[slot];
        // A task in a node's hands could start after the failure that halts the sweep.
        let most = if self.limits.halts { 0 } else { MOST_IN_ADVANCE };
        let fitting = (ADVANCE.as_micros() / took.as_micros().max(1)) as usize;
        *in_advance = (*in_advance + 1).min(fitting).min(most);
        let open = self.open.get_mut(&task)?;
        open.attempts += 1;
        let attempt = open.attempts;
        if succeeded || open.failures == self.limits.retries {
            self.open.remove(&task);
            self.is_halted |= !succeeded && self.limits.halts;
            return Some((attempt, if succeeded { Verdict::Succeeded } else { Verdict::Failed }));
        }
        open.failures += 1;
        if let Takers::Any { failed_on } = &mut open.takers {
            *failed_on = Some(*node);
        }
        self.put_back(task);
        Some((attempt, Verdict::Again))
    }

    /// Takes back a task that came to no result. Gives the number that its attempt had.
    pub(super) fn take_back(&mut self, slot: usize, task: u64) -> Option<u32> {
        self.dequeue(slot, task)?;
        self.slots[slot].in_advance = 0;
        self.put_back(task);
        Some(self.open[&task].attempts + 1)
    }

    /// Gives up a node, and the tasks that can run nowhere else. Returns what it was running.
    pub(super) fn lose(&mut self, node: usize) -> Vec<Assignment> {
        let mut running = Vec::new();
        let own = Vec::from_iter((0..self.slots.len()).filter(|&at| self.slots[at].node == node));
        for &slot in &own {
            let queue = self.slots[slot].queue.clone();
            queue.iter().for_each(|&task| _ = self.take_back(slot, task));
            if let Some((&task, open)) =
                queue.front().and_then(|it| Some(it).zip(self.open.get_mut(it)))
            {
                open.attempts += 1;
                running.push(Assignment { slot, task, attempt: open.attempts });
            }
        }
        for takers in own.into_iter().map(Takers::Slot).chain([Takers::Node(node)]) {
            for task in self.waiting.remove(&takers).unwrap_or_default() {
                self.open.remove(&task);
            }
        }
        self.common_nodes.remove(&node);
        self.nodes.get_mut(node).into_iter().for_each(|node| node.is_lost = true);
        running
    }

    /// Starts no more tasks.
    pub(super) fn halt(&mut self) {
        self.is_halted = true;
    }

    pub(super) fn is_halted(&self) -> bool {
        self.is_halted
    }

    /// Every task before this one has had its last attempt.
    pub(super) fn first_unsettled(&self) -> u64 {
        self.open.keys().next().map_or(self.cursor, |&task| task.min(self.cursor))
    }

    /// Whether nothing runs, and nothing more can.
    pub(super) fn is_over(&self) -> bool {
        let has_placed = self.waiting.range(..ANYONE).next().is_some();
        let has_common = self.cursor < self.count || self.waiting.range(ANYONE..).next().is_some();
        let has_work = has_placed || has_common && !self.common_nodes.is_empty();
        self.busy_slots == 0 && (self.is_halted || !has_work)
    }

    fn feed(&mut self, slot: usize, horizon: u64) -> Option<Assignment> {
        let Slot { node, is_common, .. } = self.slots[slot];
        let own = self.pop(Takers::Slot(slot)).or_else(|| self.pop(Takers::Node(node)));
        let task = own.or_else(|| is_common.then(|| self.pop_common(node, horizon))?)?;
        if self.slots[slot].queue.is_empty() {
            self.busy_slots += 1;
            self.nodes[node].busy_slots += 1;
        }
        self.slots[slot].queue.push_back(task);
        Some(Assignment { slot, task, attempt: self.open[&task].attempts + 1 })
    }

    fn pop_common(&mut self, node: usize, horizon: u64) -> Option<u64> {
        let failed_here = Takers::Any { failed_on: Some(node) };
        let is_alone = self.common_nodes.len() == 1;
        let mut kinds = self.waiting.range(ANYONE..).map(|(&takers, _)| takers);
        if let Some(takers) = kinds.find(|&takers| is_alone || takers != failed_here) {
            return self.pop(takers);
        }
        let passed_on = self.waiting.get(&failed_here).map_or(0, BTreeSet::len);
        if self.cursor >= self.count.min(horizon) || passed_on >= MOST_PASSED_ON {
            return None;
        }
        let task = self.cursor;
        self.cursor = self.set_aside.first_gap(task + 1);
        self.open.insert(task, Open { takers: ANYONE, attempts: 0, failures: 0 });
        Some(task)
    }

    fn pop(&mut self, takers: Takers) -> Option<u64> {
        let tasks = self.waiting.get_mut(&takers)?;
        let task = tasks.pop_first();
        if tasks.is_empty() {
            self.waiting.remove(&takers);
        }
        task
    }

    fn put_back(&mut self, task: u64) {
        self.waiting.entry(self.open[&task].takers).or_default().insert(task);
    }

    fn dequeue(&mut self, slot: usize, task: u64) -> Option<()> {
        let Slot { node, queue, .. } = self.slots.get_mut(slot)?;
        queue.remove(queue.iter().position(|&queued| queued == task)?);
        if queue.is_empty() {
            self.busy_slots -= 1;
            self.nodes[*node].busy_slots -= 1;
        }
        Some(())
    }
}
