//! What loops give, whoever ran what.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicIsize, AtomicU8};
use std::thread::sleep;
use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use ragtag::prelude::*;
use ragtag::testing::cluster;

use crate::pairwise::pairwise_sum;

/// Values of very different sizes, so that any change in the order of adding shows.
pub fn value(index: usize) -> f64 {
    let mut random = fastrand::Rng::with_seed(index as u64);
    (random.f64() - 0.5) * f64::from(1 << random.u32(..30))
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 24,
        rng_seed: RngSeed::Fixed(4),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_cluster_with_any_delays_gives_the_serial_result(
        ranks in prop::collection::vec((1..5_usize, prop_oneof![Just(0), 0..400_u64], 0..5_u64), 1..11),
        start in 0..100_usize,
        len in prop_oneof![0..4_usize, 0..3000_usize],
    ) {
        let range = start..start + len;
        let values: Vec<f64> = range.clone().map(value).collect();
        let block_sums: Vec<f64> = values.chunks(7).map(|it| it.iter().fold(0.0, |a, b| a + b)).collect();
        let runs: Vec<_> = (0..len).map(|_| AtomicU8::new(0)).collect();
        let cores: Vec<_> = ranks.iter().map(|rank| rank.0).collect();
        cluster(&cores, |job| {
            let (_, pause, lateness) = ranks[job.rank()];
            let slow = |index: usize| {
                if index.is_multiple_of(16) {
                    sleep(Duration::from_micros(pause));
                }
                value(index)
            };
            let items = || job.par_range(range.clone());
            sleep(Duration::from_millis(lateness));
            items().for_each(|index| { slow(index); runs[index - start].fetch_add(1, Relaxed); }).unwrap();
            assert!(runs.iter().all(|count| count.load(Relaxed) == 1));

            let sum: f64 = items().map(slow).sum().unwrap();
            assert_eq!(sum.to_bits(), pairwise_sum(&values).to_bits());
            let folded = items().block_size(7).map(slow).fold(|| 0.0, |sum, it| sum + it).sum::<f64>();
            assert_eq!(folded.unwrap().to_bits(), pairwise_sum(&block_sums).to_bits());
            let digits = items().map(|index| (slow(index) as u8).to_string()).reduce(String::new, |a, b| a + &b);
            assert_eq!(digits.unwrap(), values.iter().map(|&it| (it as u8).to_string()).collect::<String>());

            assert_eq!(items().map(slow).collect::<Vec<_>>().unwrap(), values);
            let root = len % job.size();
            let on_root = items().map(slow).collect_on::<Vec<_>>(root).unwrap();
            assert_eq!(on_root.as_ref(), (job.rank() == root).then_some(&values));
            let local: Vec<f64> = items().map(slow).collect_local().unwrap();
            assert_eq!(local, values[job.partition(len).local()]);
        });
    }
}

#[test]
fn a_float_sum_has_the_same_bits_on_one_to_four_ranks() {
    const N: usize = 300_007;
    let expected = pairwise_sum(&(0..N).map(value).collect::<Vec<_>>()).to_bits();
    for size in 1..=4 {
        cluster(&[2, 1, 3, 1][..size], |job| {
            assert_eq!(job.par_range(0..N).map(value).sum::<f64>().unwrap().to_bits(), expected);
            // Outside the pool, the calling thread coordinates by itself.
            let outside = std::thread::scope(|scope| {
                let sum = scope.spawn(|| job.par_range(0..N).map(value).sum::<f64>());
                while !sum.is_finished() {
                    rayon::yield_now();
                    sleep(Duration::from_millis(1));
                }
                sum.join()
            });
            assert_eq!(outside.unwrap().unwrap().to_bits(), expected);
        });
    }
}

#[test]
fn a_partition_loop_stays_on_its_owners_and_has_the_same_bits() {
    let values: Vec<f64> = (0..1000).map(value).collect();
    cluster(&[1, 2, 1], |job| {
        let partition = job.partition_by_counts(&[900, 0, 100]).unwrap();
        let local = |index: usize| {
            assert!(partition.local().contains(&index));
            sleep(Duration::from_micros(20));
            values[index]
        };
        let sum: f64 = job.par_partition(&partition).map(local).sum().unwrap();
        assert_eq!(sum.to_bits(), pairwise_sum(&values).to_bits());

        let keep = |mut kept: Vec<f64>, item| {
            kept.push(item);
            kept
        };
        let blocks = job.par_partition(&partition).block_size(400).map(local).fold(Vec::new, keep);
        let blocks: Vec<Vec<f64>> = blocks.collect().unwrap();
        assert_eq!(blocks.iter().map(Vec::len).collect::<Vec<_>>(), [400, 400, 200]);
        assert_eq!(blocks.concat(), values);
    });
}

#[test]
fn items_may_use_rayon_and_a_state_of_their_worker() {
    cluster(&[3, 2], |job| {
        let triangle = |buffer: &mut Vec<usize>, index: usize| {
            buffer.clear();
            buffer.par_extend(0..index * 50);
            buffer.par_iter().sum::<usize>()
        };
        let sums: Vec<usize> =
            job.par_range(0..200).map_init(Vec::new, triangle).collect().unwrap();
        assert!(sums.iter().enumerate().all(|(index, &sum)| sum == (0..index * 50).sum::<usize>()));
    });
}

#[test]
fn a_range_may_end_at_the_largest_index() {
    cluster(&[1, 2], |job| {
        let range = usize::MAX - 1000..usize::MAX;
        assert_eq!(job.par_range(range.clone()).reduce(|| 0, usize::max).unwrap(), usize::MAX - 1);
        assert_eq!(
            job.par_range(range).fold(|| 0, |count, _| count + 1).sum::<i32>().unwrap(),
            1000
        );
    });
}

#[test]
fn a_reduction_holds_few_partial_results() {
    static ALIVE: AtomicIsize = AtomicIsize::new(0);
    static MOST: AtomicIsize = AtomicIsize::new(0);

    #[derive(serde::Serialize, serde::Deserialize)]
    #[serde(from = "u64")]
    struct Counted(u64);

    impl From<u64> for Counted {
        fn from(value: u64) -> Self {
            MOST.fetch_max(ALIVE.fetch_add(1, Relaxed), Relaxed);
            Self(value)
        }
    }

    impl Drop for Counted {
        fn drop(&mut self) {
            ALIVE.fetch_sub(1, Relaxed);
        }
    }

    const LEVELS: isize = 19;
    cluster(&[2, 4], |job| {
        let items = job.par_range(0..1 << LEVELS).map(|_| Counted::from(1));
        let total = items.reduce(|| 0.into(), |left, right| (left.0 + right.0).into());
        assert_eq!(total.unwrap().0, 1 << LEVELS);
    });
    assert!(MOST.load(Relaxed) <= 4 * 6 * LEVELS, "{MOST:?}");
}
