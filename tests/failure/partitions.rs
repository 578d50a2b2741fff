//! Ranks that make different partitions get an error from their next collective.

use ragtag::{Error, Job, Partition, Result, Sum};

use crate::ranks::{launch, ranks};
use crate::support::{Run, when_rank};
use crate::{assert_reports, assert_says, report};

fn sum_indices(job: &Job, partition: &Partition) -> Result<usize> {
    job.all_reduce(partition.local().sum(), Sum)
}

/// `create_partition` gets `true` on the last rank.
#[track_caller]
fn assert_difference_is_found(create_partition: impl Fn(&Job, bool) -> Result<Partition> + Sync) {
    for size in [2, 5] {
        ranks(size, |job| {
            // Faster ranks can fail the job while this one is still in an earlier collective.
            let partition = create_partition(job, job.rank() == size - 1);
            let error = partition.and_then(|it| sum_indices(job, &it)).unwrap_err();
            assert!(matches!(error, Error::Mismatch { .. }), "{error}");
            assert_says(&error.to_string(), &["called a partition method at line"]);
        });
    }
}

#[test]
fn different_weights_are_found() {
    assert_difference_is_found(|job, _| {
        let weights: Vec<_> =
            (0..job.size()).map(|rank| 1.0 + f64::from(rank == job.rank())).collect();
        job.partition_by_weights(1000, &weights)
    });
}

#[test]
fn different_lengths_costs_counts_and_refinements_are_found() {
    assert_difference_is_found(|job, is_last| Ok(job.partition(1000 + usize::from(is_last))));
    assert_difference_is_found(|job, is_last| Ok(job.measured_partition(9 + usize::from(is_last))));
    assert_difference_is_found(|job, is_last| {
        job.partition_by_cost(1000, |index| if is_last { index as f64 } else { 1.0 })
    });
    assert_difference_is_found(|job, is_last| {
        job.partition_by_counts(&vec![5 + usize::from(is_last); job.size()])
    });
    assert_difference_is_found(|job, is_last| {
        job.partition(1000).aligned(if is_last { 64 } else { 1 })
    });
}

#[test]
fn a_difference_is_found_beside_other_partitions() {
    assert_difference_is_found(|job, is_last| {
        if job.rank() == 0 {
            job.partition(7);
        }
        job.partition(8);
        Ok(job.partition(1000 + usize::from(is_last)))
    });
    assert_difference_is_found(|job, is_last| {
        let _ = (job.partition(1), job.partition(2), job.partition(3), job.partition(4));
        Ok(job.partition(1000 + usize::from(is_last)))
    });
}

#[test]
fn a_broadcast_from_a_rank_without_the_partition_hides_no_difference() {
    ranks(3, |job| {
        let local = if job.rank() == 0 { 0..0 } else { job.partition(100 + job.rank()).local() };
        let total = job.broadcast(0, 1).and_then(|scale| job.all_reduce(scale * local.len(), Sum));
        // Rank 0 finds the difference, possibly after it has sent its part of the sum to rank 2.
        let result = total.and_then(|_| job.barrier());
        assert!(matches!(result, Err(Error::Mismatch { .. })), "{result:?}");
    });
}

#[test]
fn a_partitioned_collective_compares_partitions_from_different_lines() {
    ranks(2, |job| {
        let partition = match job.rank() {
            0 => job.partition_by_counts(&[2, 4]),
            _ => job.partition_by_counts(&[4, 4]),
        };
        let (partition, mut whole) = (partition.unwrap(), [0_u8; 6]);
        let result =
            job.gather_partitioned(0, &[1; 4][..partition.local().len()], &mut whole, &partition);
        assert!(matches!(result.and_then(|()| job.barrier()), Err(Error::Mismatch { .. })));
    });
}

#[test]
fn partitions_that_only_some_ranks_make_are_legal() {
    ranks(3, |job| {
        let split = |n| job.partition(n);
        match job.rank() {
            0 => drop(split(5)),
            1 => drop(job.partition_by_weights(70, &[1.0, 2.0, 3.0])),
            _ => drop(job.partition_by_weights(70, &[3.0, 2.0, 1.0])),
        }
        assert_eq!(sum_indices(job, &split(1000)).unwrap(), 499_500);
        job.par_range(0..300).for_each(|index| drop(split(index))).unwrap();
        job.barrier().unwrap();
    });
}

#[test]
fn a_partition_of_another_group_is_refused() {
    ranks(4, |job| {
        // Both groups have two ranks, but ranks 1 and 2 have different numbers in them.
        let (row, column) =
            (job.split(job.rank() / 2).unwrap(), job.split(job.rank() % 2).unwrap());
        let result = row.scatter_partitioned(0, &[1, 2, 3], &column.partition(3));
        if [1, 2].contains(&job.rank()) {
            assert_says(&result.unwrap_err().to_string(), &["of the partition, and rank"]);
        }
    });
}

#[test]
fn a_difference_is_found_after_collectives_that_send_nothing() {
    let calls: [fn(&Job, &Partition) -> Result<()>; 3] = [
        |job, partition| job.vector(partition, |_| 0_u8)?.step(|_, _, _| ()).map(drop),
        |job, partition| job.vector(partition, |_| 0_u8)?.migrate(partition),
        |job, _| job.broadcast(99, 0_u8).map(drop).or(Ok(())),
    ];
    for call in calls {
        assert_difference_is_found(|job, is_last| {
            let partition = job.partition(1000 + usize::from(is_last));
            call(job, &partition).map(|()| partition)
        });
    }
}

#[test]
fn a_difference_that_no_collective_of_the_job_follows_is_found_at_finish() {
    when_rank(|| {
        let job = ragtag::init()?;
        let duplicate = job.split(0)?;
        duplicate.all_reduce(job.partition(1000 + job.rank()).local().len(), Sum)?;
        report(job.finish())
    });
    assert_reports(&launch("-n 2 --grace 60").start(), 1, &["called a partition method at line"]);
}

#[test]
fn partitions_from_different_lines_are_legal_in_the_last_digest() {
    ranks(2, |job| {
        job.partition(10).aligned(2).unwrap();
        match job.rank() {
            0 => job.partition(5),
            _ => job.partition(7),
        };
        assert_eq!(sum_indices(job, &job.partition(1000)).unwrap(), 499_500);
    });
}
