//! That work moves. Each test holds some items up until others have run elsewhere, so none depends
//! on how fast anything is.

use std::collections::BTreeSet;
use std::sync::Mutex;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::sleep;
use std::time::{Duration, Instant};

use ragtag::prelude::*;
use ragtag::testing::cluster;

fn until(condition: impl Fn() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(30);
    while !condition() {
        assert!(Instant::now() < deadline, "the work never moved");
        sleep(Duration::from_millis(1));
    }
}

#[test]
fn a_stuck_rank_loses_all_its_unstarted_items() {
    for size in [2, 12] {
        let (len, done) = (size * 50, AtomicUsize::new(0));
        cluster(&vec![1; size], |job| {
            let item = |index| {
                // Only this item's rank is stuck, even if the item is stolen before it starts.
                if index == 0 {
                    until(|| done.load(Relaxed) == len - 1);
                }
                done.fetch_add(1, Relaxed);
            };
            job.par_range(0..len).for_each(item).unwrap();
        });
    }
}

#[test]
fn items_that_turn_costly_inside_a_grain_are_shared() {
    const N: usize = 400_000;
    let ranks = Mutex::new(BTreeSet::new());
    cluster(&[1, 1], |job| {
        let item = |index| {
            if index >= N - 1000 {
                ranks.lock().unwrap().insert(job.rank());
                let is_alone = ranks.lock().unwrap().len() == 1;
                sleep(Duration::from_millis(if is_alone { 10 } else { 0 }));
            }
        };
        job.par_range(0..N).for_each(item).unwrap();
    });
    assert_eq!(ranks.into_inner().unwrap().len(), 2);
}

#[test]
fn idle_workers_help_with_a_nested_loop() {
    cluster(&[3, 1], |job| {
        let started = AtomicUsize::new(0);
        let all_at_once = |_| {
            started.fetch_add(1, Relaxed);
            until(|| started.load(Relaxed) == 3);
        };
        let partition = job.partition_by_counts(&[1, 0]).unwrap();
        job.par_partition(&partition)
            .for_each(|_| (0..3).into_par_iter().with_max_len(1).for_each(all_at_once))
            .unwrap();
    });
}

#[test]
fn sub_groups_run_their_own_loops_at_once() {
    cluster(&[1, 2, 1, 2], |job| {
        let half = job.split(job.rank() % 2).unwrap();
        let len = 1000 * (1 + job.rank() % 2);
        assert_eq!(half.par_range(0..len).sum::<usize>().unwrap(), (0..len).sum::<usize>());
    });
}
