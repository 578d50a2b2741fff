use std::thread;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use ragtag::{Error, Job, Sum};

use crate::ranks::{ranks, ranks_with};
use crate::suite::model::Case;

fn case() -> impl Strategy<Value = Case> {
    (any::<u64>(), prop_oneof![0..3_usize, 0..1500_usize])
        .prop_map(|(seed, len)| Case { seed, len })
}

proptest! {
    #![proptest_config(Config {
        cases: 3,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        max_shrink_iters: 16,
        ..Config::default()
    })]

    #[test]
    fn small_collectives_match_the_serial_model(cases in prop::collection::vec(case(), 3)) {
        // Above 8 ranks, small parts are passed on through other ranks.
        for size in [1, 2, 3, 5, 8, 11] {
            ranks(size, |job| cases.iter().for_each(|case| case.check(job).unwrap()));
        }
    }
}

#[test]
fn large_collectives_match_the_serial_model() {
    for (size, len) in [(2, 150_001), (3, 70_001), (5, 70_001)] {
        ranks(size, |job| Case { seed: size as u64, len }.check(job).unwrap());
    }
}

/// Each step sends two messages of one length to the same rank, and now and then the first has to
/// wait.
#[test]
fn the_messages_of_one_step_never_change_places() {
    for size in [2, 3] {
        ranks(size, |job| {
            let mut data: Vec<u128> = (0..1_200_000).collect();
            job.all_reduce_in_place(&mut data, Sum).unwrap();
            assert!(data.into_iter().eq((0..1_200_000).map(|at| at * size as u128)));
        });
    }
}

#[test]
fn a_long_broadcast_reaches_every_rank() {
    let expected: Vec<u64> = (0..700_001).collect();
    ranks(5, |job| {
        let mut data = if job.rank() == 3 { expected.clone() } else { vec![7; 3] };
        job.broadcast_in_place(3, &mut data).unwrap();
        assert!(data == expected);
    });
}

#[test]
fn sub_groups_have_their_own_ranks_cores_and_calls() {
    ranks_with(Job::builder(), &[4, 8, 12, 16, 2], |job| {
        let half = job.split(job.rank() % 2).unwrap();
        let cores = [vec![4, 12, 2], vec![8, 16]];
        assert_eq!(half.cluster().core_counts(), cores[job.rank() % 2]);
        let alone = half.split(half.rank()).unwrap();
        assert_eq!(alone.all_reduce(job.rank(), Sum).unwrap(), job.rank());
        assert_eq!(job.all_reduce(1, Sum).unwrap(), 5);
    });
}

/// The refusal happens on one rank only, whose later calls would pair with the others' earlier ones.
#[test]
fn two_threads_in_one_groups_collective_fail_the_job() {
    ranks(2, |job| {
        let errors: Vec<Error> = match job.rank() {
            0 => thread::scope(|scope| {
                let threads = [(); 2].map(|()| scope.spawn(|| job.barrier().unwrap_err()));
                threads.map(|thread| thread.join().unwrap()).into()
            }),
            _ => vec![job.recv::<u8>(0, 0).unwrap_err()],
        };
        for error in errors {
            assert!(error.to_string().contains("already in a collective"), "{error}");
        }
    });
}

#[test]
fn threads_with_a_group_each_call_at_once() {
    ranks(3, |job| {
        let groups = [(); 3].map(|()| job.split(0).unwrap());
        thread::scope(|scope| {
            for (seed, group) in (0..).zip(&groups) {
                scope.spawn(move || Case { seed, len: 700 }.check(group).unwrap());
            }
        });
    });
}
