//! A loop has one outcome on every cluster, whatever its partition, its types or its `combine` do.

use std::num::Wrapping;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use ragtag::testing::cluster;
use ragtag::{Error, Job};
use serde::{Deserialize, Serialize};

const CLUSTERS: [&[usize]; 3] = [&[1], &[2, 1], &[1, 3, 2, 1, 1]];

/// Every rank's result on every cluster, which all have to be equal.
#[track_caller]
fn get_only_result<R: Send + PartialEq + std::fmt::Debug>(run: impl Fn(&Job) -> R + Sync) -> R {
    let mut results: Vec<R> = CLUSTERS.iter().flat_map(|cores| cluster(cores, &run)).collect();
    results.dedup();
    assert_eq!(results.len(), 1, "{results:?}");
    results.remove(0)
}

#[test]
fn a_partitioned_fold_has_the_bits_of_an_unpartitioned_one() {
    let (n, add) = (100_003, |sum: f64, index: usize| sum + 1.0 / (1 + index % 1013) as f64);
    let [partitioned, stealing] = get_only_result(|job| {
        let partitioned = job.par_partition(&job.partition(n)).fold(|| 0.0, add).collect();
        [partitioned, job.par_range(0..n).fold(|| 0.0, add).collect()]
            .map(Result::<Vec<f64>, _>::unwrap)
    });
    assert_eq!(partitioned, stealing);
}

proptest! {
    #![proptest_config(Config {
        cases: 40, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default()
    })]

    #[test]
    fn nested_folds_get_whole_blocks_for_any_partition(
        counts in prop::collection::vec(prop_oneof![0..3_usize, 0..40_usize], 1..6),
        inner_size in 1..12_usize,
        outer_size in 1..5_usize,
    ) {
        fn push<T>(mut items: Vec<T>, item: T) -> Vec<T> {
            items.push(item);
            items
        }
        let indices: Vec<usize> = (0..counts.iter().sum()).collect();
        let inner: Vec<_> = indices.chunks(inner_size).map(<[_]>::to_vec).collect();
        let expected: Vec<_> = inner.chunks(outer_size).map(<[_]>::to_vec).collect();
        cluster(&vec![1; counts.len()], |job| {
            let partition = job.partition_by_counts(&counts).unwrap();
            let items = job.par_partition(&partition).map(|index| {
                assert_eq!(partition.owner(index), job.rank());
                index
            });
            let blocks = items.block_size(inner_size).fold(Vec::new, push);
            let blocks = blocks.block_size(outer_size).fold(Vec::new, push);
            assert_eq!(blocks.collect::<Vec<_>>().unwrap(), expected);
        });
    }
}

#[test]
fn a_failure_in_a_block_that_spans_ranks_names_its_item_and_owner() {
    cluster(&[1, 1, 1], |job| {
        let items = job.par_partition(&job.partition(30)).block_size(25);
        let fold = |sum, index| if index == 4 { Err("bad item") } else { Ok(sum + index) };
        let error = items.try_fold(|| 0, fold).sum::<usize>().unwrap_err();
        assert_eq!(error.to_string(), "item 4 failed on rank 0 (node0): bad item");
        job.barrier().unwrap();
    });
}

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
struct Total<T> {
    sum: u64,
    other: T,
    #[serde(skip)]
    count: u64,
}

/// Leaks the skipped field into one that travels.
fn merge<T>(left: Total<T>, right: Total<T>) -> Total<T> {
    let (sum, count) = (left.sum + right.sum + left.count, left.count + right.count + 1);
    Total { sum, count, ..left }
}

#[test]
fn a_reduction_that_reads_a_skipped_field_has_one_result() {
    fn check<
        T: Default + Send + Serialize + serde::de::DeserializeOwned + PartialEq + std::fmt::Debug,
    >() {
        let total = get_only_result(|job| {
            let create_item = |_| Total { sum: 1, other: T::default(), count: 1 };
            job.par_range(0..1001).map(create_item).reduce(Total::default, merge).unwrap()
        });
        assert_eq!((total.sum, total.count), (1001, 0));
    }
    check::<f32>();
    check::<String>();
}

#[test]
fn a_partitioned_fold_that_reads_a_skipped_field_has_one_result() {
    let total = get_only_result(|job| {
        let add = |total, _| merge(total, Total { sum: 1, other: (), count: 1 });
        let blocks =
            job.par_partition(&job.partition(1001)).block_size(64).fold(Total::default, add);
        blocks.map(|total| total.sum).sum::<u64>().unwrap()
    });
    assert_eq!(total, 1001);
}

#[test]
fn a_panic_in_combine_is_an_item_error_wherever_it_runs() {
    // By the length of its result, a combination runs on a worker or between ranks.
    for failing_len in [2, 512, 1000] {
        let cause = get_only_result(|job| {
            let add = |left: usize, right: usize| {
                assert!(left + right != failing_len, "too long");
                left + right
            };
            let result = job.par_range(0..1000).map(|_| 1).reduce(|| 0, add);
            job.barrier().unwrap();
            match result {
                Err(Error::Item { cause, .. }) => cause,
                other => panic!("{other:?}"),
            }
        });
        assert_eq!(cause, "it panicked: too long");
    }
}

#[test]
fn an_integer_sum_is_exact_if_its_total_fits() {
    let totals = get_only_result(|job| {
        let extremes =
            job.par_range(0..1000).map(|index| if index < 500 { i64::MAX } else { i64::MIN });
        let large = job.par_range(0..1000).map(|index| u64::MAX / 1000 - index as u64);
        let small = job.par_range(0..1000).map(|index| -(index as i32));
        (extremes.sum::<i64>().unwrap(), large.sum::<u64>().unwrap(), small.sum::<i32>().unwrap())
    });
    assert_eq!(totals, (-500, u64::MAX / 1000 * 1000 - 499_500, -499_500));
    cluster(&[1, 2], |job| {
        let result = job.par_range(0..1000).map(|_| u64::MAX / 999).sum::<u64>();
        assert!(matches!(result, Err(Error::Overflow { .. })), "{result:?}");
    });
}

#[test]
fn an_integer_sum_that_overflows_is_an_error() {
    let (errors, wrapped) = get_only_result(|job| {
        let create_loop = || job.par_range(0..3).map(|_| 1_500_000_000_i32);
        let errors =
            [create_loop().sum::<i32>().err(), create_loop().map(Some).sum::<Option<i32>>().err()];
        let names_overflow = errors.map(|it| it.unwrap().to_string().contains("the sum overflows"));
        (names_overflow, create_loop().map(Wrapping).sum::<Wrapping<i32>>().unwrap())
    });
    assert_eq!((errors, wrapped), ([true; 2], Wrapping(205_032_704)));
}
