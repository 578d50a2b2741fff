use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::sleep;
use std::time::Duration;

use ragtag::testing::cluster;
use ragtag::{Error, Result};

fn failed_item<T>(outcome: Result<T>) -> (usize, String) {
    match outcome.map(drop) {
        Err(Error::Item { index, cause, .. }) => (index, cause),
        other => panic!("{other:?}"),
    }
}

#[test]
fn an_error_or_a_panic_names_its_index_on_every_rank_and_the_job_goes_on() {
    for cores in [&[2][..], &[1, 3, 2]] {
        cluster(cores, |job| {
            let items = || job.par_range(10..100_000);
            let check = |index| if index == 77_777 { Err("a bad sample") } else { Ok(index) };
            let expected = (77_777, "a bad sample".to_owned());
            assert_eq!(failed_item(items().try_map(check).sum::<usize>()), expected);
            assert_eq!(failed_item(items().try_map(check).collect::<Vec<_>>()), expected);
            assert_eq!(
                failed_item(
                    items().try_map_init(|| (), |(), it| check(it)).collect_local::<Vec<_>>()
                ),
                expected
            );
            assert_eq!(
                failed_item(items().try_fold(|| 0, |_, it| check(it)).sum::<usize>()),
                expected
            );
            assert_eq!(failed_item(items().try_for_each(|it| check(it).map(drop))), expected);

            let (index, cause) = failed_item(items().map(|it| check(it).unwrap()).sum::<usize>());
            assert!(
                index == 77_777 && cause.contains("panicked") && cause.contains("a bad sample"),
                "{cause}"
            );
            assert_eq!(job.par_range(0..10).sum::<usize>().unwrap(), 45);
        });
    }
}

#[test]
fn a_failure_stops_the_other_ranks_early() {
    let ran = AtomicUsize::new(0);
    cluster(&[1; 5], |job| {
        let item = |index| {
            ran.fetch_add(1, Relaxed);
            sleep(Duration::from_millis(2));
            if index == 0 { Err("no") } else { Ok(()) }
        };
        assert_eq!(failed_item(job.par_range(0..50_000).try_for_each(item)).0, 0);
    });
    assert!(ran.into_inner() < 25_000);
}

#[test]
fn ranks_that_pass_different_ranges_or_blocks_get_an_error() {
    let ranges = [[0..100, 0..101], [0..100, 1..101], [0..0, 0..5]];
    for ranges in ranges {
        cluster(&[1, 1, 1], |job| {
            let error = job
                .par_range(ranges[job.rank() / 2].clone())
                .sum::<usize>()
                .unwrap_err()
                .to_string();
            assert!(
                ranges.iter().all(|range| error.contains(&format!("loop over {range:?}"))),
                "{error}"
            );
        });
    }
    cluster(&[1, 1], |job| {
        let blocks =
            job.par_range(0..100).block_size(50 + job.rank()).fold(|| 0, |sum, it| sum + it);
        assert!(matches!(blocks.sum::<usize>(), Err(Error::Mismatch { .. })));
    });
}

#[test]
fn a_loop_against_a_barrier_is_a_mismatch() {
    cluster(&[1, 1, 1], |job| {
        let outcome =
            if job.rank() == 1 { job.barrier() } else { job.par_range(0..100).for_each(drop) };
        assert!(matches!(outcome, Err(Error::Mismatch { .. })), "{outcome:?}");
    });
}

#[test]
fn a_rank_that_aborts_or_never_enters_fails_the_loop() {
    for aborts in [false, true] {
        cluster(&[1, 1, 1], |job| {
            if job.rank() == 1 && !aborts {
                return;
            }
            let item = |index| {
                if job.rank() == 1 {
                    job.abort("the disk is full");
                }
                sleep(Duration::from_millis(1));
                index
            };
            match job.par_range(0..90_000).map(item).sum::<usize>() {
                Err(Error::PeerGone { peer, .. }) => assert_eq!(peer.rank, 1),
                other => panic!("{other:?}"),
            }
        });
    }
}

#[test]
fn a_collective_inside_an_item_is_an_error_and_no_hang() {
    cluster(&[2, 2], |job| {
        let (_, cause) = failed_item(job.par_range(0..8).try_for_each(|_| job.barrier()));
        assert!(cause.contains("already in a collective"), "{cause}");
    });
}
