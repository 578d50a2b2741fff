//! An array's collective with invalid arguments never leaves the ranks out of step.

use std::panic::{self, AssertUnwindSafe};

use ragtag::testing::cluster;
use ragtag::{Array, Error, Group, Halo, Result, zip};

/// Makes one collective call on a vector of 8 entries, with invalid arguments.
type InvalidCall = fn(&Group, &mut Array<f64>) -> Result<()>;

fn create_vector(group: &Group, counts: [usize; 2]) -> Array<f64> {
    group.vector(&group.partition_by_counts(&counts).unwrap(), |_| 1.0).unwrap()
}

/// The first argument is another group with the same members as the vector's.
const INVALID_CALLS: [(&str, InvalidCall); 11] = [
    ("named rank 2", |_, x| x.scatter(2, &[])),
    ("the slice has 3 cells", |_, x| x.scatter(x.group().rank(), &[0.0; 3])),
    ("named rank 2", |_, x| x.gather(2).map(drop)),
    ("the array has 8 rows", |_, x| x.migrate(&x.group().partition(9))),
    ("migrate both", |_, x| x.dot(&create_vector(x.group(), [1, 7])).map(drop)),
    ("different groups", |other, x| x.dot(&create_vector(other, [4, 4])).map(drop)),
    ("different groups", |other, x| {
        zip((x, &create_vector(other, [4, 4]))).enumerate().sum(|(index, _)| index).map(drop)
    }),
    ("migrate both", |_, x| {
        x.stencil(&mut create_vector(x.group(), [1, 7]), |_, _, _| {}).map(drop)
    }),
    ("different groups", |other, x| {
        x.stencil(&mut create_vector(other, [4, 4]), |_, _, _| {}).map(drop)
    }),
    ("for another group", |_, x| {
        let partition = cluster(&[1], |job| job.partition(8)).remove(0);
        x.group().fetch_plan(&partition, &[]).map(drop)
    }),
    ("for another group", |_, x| x.migrate(&cluster(&[1], |job| job.partition(8)).remove(0))),
];

#[track_caller]
fn assert_invalid(result: Result<()>, expected: &str) {
    let error = result.unwrap_err();
    assert!(matches!(error, Error::Invalid { .. }), "{error}");
    assert!(error.to_string().contains(expected), "{expected}: {error}");
}

#[test]
fn the_job_continues_if_every_rank_refuses_a_call() {
    cluster(&[1, 1], |job| {
        let (other_group, mut x) = (job.split(0).unwrap(), create_vector(job, [4, 4]));
        for (expected, call) in INVALID_CALLS {
            assert_invalid(call(&other_group, &mut x), expected);
            assert_eq!(x.sum().unwrap(), 8.0);
        }
    });
}

/// Rank 0 is one call ahead, so its sum must not be combined with rank 1's.
#[track_caller]
fn assert_sum_fails(x: &Array<f64>) {
    let result = x.sum();
    assert!(matches!(result, Err(Error::Mismatch { .. } | Error::PeerGone { .. })), "{result:?}");
}

#[test]
fn a_call_that_one_rank_refuses_is_never_matched_with_its_next_call() {
    for (expected, call) in INVALID_CALLS {
        cluster(&[1, 1], |job| {
            let (other_group, mut x) = (job.split(0).unwrap(), create_vector(job, [4, 4]));
            if job.rank() == 0 {
                assert_invalid(call(&other_group, &mut x), expected);
            }
            assert_sum_fails(&x);
        });
    }
}

#[test]
fn a_fetch_that_one_rank_refuses_is_never_matched_with_its_next_call() {
    for (counts, halo_width) in [([1, 7], 0), ([4, 4], 1)] {
        cluster(&[1, 1], |job| {
            let (plan, _) = job.fetch_plan(&job.partition(8), &[0, 7]).unwrap();
            if job.rank() == 0 {
                let partition = job.partition_by_counts(&counts).unwrap();
                let mut x = job.grid(&partition, 1, Halo::periodic(halo_width), |_, _| 1).unwrap();
                assert_invalid(plan.fetch(&mut x).map(drop), "fetch: ");
            }
            assert_sum_fails(&create_vector(job, [4, 4]));
        });
    }
}

#[test]
fn a_sum_that_panics_on_one_rank_is_never_matched_with_its_next_call() {
    cluster(&[1, 1], |job| {
        let x = create_vector(job, [4, 4]);
        if job.rank() == 0 {
            let sum = || zip(&x).sum(|_| -> f64 { panic!("the closure failed") });
            assert!(panic::catch_unwind(AssertUnwindSafe(sum)).is_err());
        }
        assert_sum_fails(&x);
    });
}

#[test]
fn ranks_with_different_fixed_halo_values_get_an_error() {
    cluster(&[1, 1], |job| {
        let halo = Halo::fixed(1, job.rank());
        let mut grid = job.grid(&job.partition(8), 2, halo, |_, _| 0).unwrap();
        let result = grid.exchange_halo();
        assert!(matches!(result, Err(Error::Mismatch { .. })), "{result:?}");
    });
}
