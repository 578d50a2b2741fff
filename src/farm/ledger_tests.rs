//! The ledger against random farms, in which tasks end, come back and are lost in any order.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use proptest::collection::{btree_set, vec};
use proptest::prelude::*;

use super::ledger::{Ledger, Limits, Takers, Verdict};
use super::task_set::TaskSet;

const FREE: Limits =
    Limits { retries: 0, halts: false, jobs: usize::MAX, jobs_per_node: usize::MAX };

fn limits() -> impl Strategy<Value = Limits> {
    let limit = || prop_oneof![1..6usize, Just(usize::MAX)];
    (0..3u32, prop::bool::weighted(0.2), limit(), limit()).prop_map(
        |(retries, halts, jobs, jobs_per_node)| Limits { retries, halts, jobs, jobs_per_node },
    )
}

fn set_of(tasks: impl IntoIterator<Item = u64>) -> TaskSet {
    let mut set = TaskSet::default();
    tasks.into_iter().for_each(|task| _ = set.insert(task));
    set
}

proptest! {
    #![proptest_config(crate::seeded(400))]

    #[test]
    fn every_task_settles_once_in_its_place_and_within_the_limits(
        limits in limits(),
        slots in vec((0..4usize, prop::bool::weighted(0.8)), 1..10),
        count in 0..150u64,
        done in btree_set(0..150u64, 0..40),
        seed: u64,
    ) {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut places = BTreeMap::new();
        for task in 0..count {
            let slot = random.usize(..slots.len());
            match random.u8(..12) {
                0 => _ = places.insert(task, Takers::Slot(slot)),
                1 => _ = places.insert(task, Takers::Node(slots[slot].0)),
                _ => {}
            }
        }
        let may_run = |task, slot: usize| match places.get(&task) {
            Some(&takers) => [Takers::Slot(slot), Takers::Node(slots[slot].0)].contains(&takers),
            None => slots[slot].1,
        };
        let mut settled = BTreeSet::from_iter(done.into_iter().filter(|&task| task < count));
        let done = set_of(settled.iter().copied());
        let mut ledger = Ledger::new(limits, &slots, count, done, places.clone());
        let mut queues = vec![Vec::new(); slots.len()];
        let (mut lost, mut failures, mut halted) = (BTreeSet::new(), BTreeMap::new(), false);
        loop {
            // The narrowest horizon that the scribe sets while it waits for a task.
            let horizon = if random.bool() { u64::MAX } else { ledger.first_unsettled() + 1 };
            let mut assigned = ledger.assign(horizon);
            if queues.iter().all(Vec::is_empty) && assigned.is_empty() && !ledger.is_over() {
                assigned = ledger.assign(ledger.first_unsettled() + 1);
                prop_assert!(!assigned.is_empty(), "the sweep hangs");
            }
            for it in assigned {
                prop_assert!(!halted && it.task < count && !settled.contains(&it.task));
                prop_assert!(may_run(it.task, it.slot) && !lost.contains(&slots[it.slot].0));
                prop_assert!(!queues.iter().flatten().any(|&task| task == it.task));
                queues[it.slot].push(it.task);
            }
            let busy = Vec::from_iter((0..slots.len()).filter(|&slot| !queues[slot].is_empty()));
            prop_assert_eq!(ledger.is_over(), busy.is_empty());
            let Some(&slot) = random.choice(&busy) else { break };
            let node = slots[slot].0;
            prop_assert!(busy.len() <= limits.jobs);
            prop_assert!(busy.iter().filter(|&&it| slots[it].0 == node).count() <= limits.jobs_per_node);
            prop_assert!(queues.iter().flatten().all(|&task| task >= ledger.first_unsettled()));
            prop_assert!(!limits.halts || queues[slot].len() == 1);

            match random.u8(..100) {
                0 => {
                    lost.insert(node);
                    for running in ledger.lose(node) {
                        prop_assert_eq!(running.task, std::mem::take(&mut queues[running.slot])[0]);
                        prop_assert!(ledger.end(running.slot, running.task, true, Duration::ZERO).is_none());
                    }
                }
                1..10 => prop_assert!(ledger.take_back(slot, queues[slot].pop().unwrap()).is_some()),
                luck => {
                    let (task, succeeded) = (queues[slot].remove(0), luck >= 35);
                    let took = Duration::from_millis(random.u64(..12).pow(2));
                    let failed = failures.entry(task).or_insert(0);
                    *failed += u32::from(!succeeded);
                    let verdict = match succeeded {
                        true => Verdict::Succeeded,
                        false if *failed > limits.retries => Verdict::Failed,
                        false => Verdict::Again,
                    };
                    prop_assert_eq!(ledger.end(slot, task, succeeded, took).unwrap().1, verdict);
                    prop_assert!(verdict == Verdict::Again || settled.insert(task));
                    halted |= limits.halts && verdict == Verdict::Failed;
                }
            }
        }
        for task in (0..count).filter(|task| !halted && !settled.contains(task)) {
            let could_run = |slot: usize| may_run(task, slot) && !lost.contains(&slots[slot].0);
            prop_assert!(!(0..slots.len()).any(could_run), "task {} was forgotten", task);
        }
    }

    #[test]
    fn a_task_set_finds_the_first_gap(runs in vec((0..9000u64, 0..5000u64), 0..3), from in 0..9000u64) {
        let members = || runs.iter().flat_map(|&(start, length)| start..start + length);
        let is_member = |task| runs.iter().any(|&(start, length)| (start..start + length).contains(&task));
        prop_assert_eq!(Some(set_of(members()).first_gap(from)), (from..).find(|&task| !is_member(task)));
    }
}

#[test]
fn only_short_tasks_are_handed_out_in_advance() {
    for (milliseconds, expected) in [(1, 41), (1000, 1)] {
        let mut ledger = Ledger::new(FREE, &[(0, true)], 10u64.pow(15), TaskSet::default(), []);
        let mut queue = ledger.assign(u64::MAX);
        for _ in 0..100 {
            ledger.end(0, queue.remove(0).task, true, Duration::from_millis(milliseconds));
            queue.extend(ledger.assign(u64::MAX));
        }
        assert_eq!(queue.len(), expected);
    }
}

#[test]
fn a_node_that_fails_everything_uses_up_no_task() {
    let limits = Limits { retries: 1, ..FREE };
    let mut ledger = Ledger::new(limits, &[(0, true), (1, true)], 500, TaskSet::default(), []);
    let (mut running, mut succeeded) = (ledger.assign(u64::MAX), 0);
    // The broken node is always the quicker.
    while let Some(at) = (0..running.len()).min_by_key(|&at| running[at].slot) {
        let it = running.remove(at);
        let (_, verdict) = ledger.end(it.slot, it.task, it.slot == 1, Duration::MAX).unwrap();
        succeeded += u32::from(verdict == Verdict::Succeeded);
        running.extend(ledger.assign(u64::MAX));
    }
    assert_eq!(succeeded, 500);
}
