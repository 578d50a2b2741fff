//! Items that start on any rank, in any number: routing them, and making arrays of them.

use std::path::Path;

use proptest::prelude::*;
use ragtag::Halo;
use ragtag::testing::cluster;

use crate::example::optimised_example;
use crate::solvers::{ALONE, UNEVEN, run};
use crate::support::Run;
use crate::{clusters, seeded};

proptest! {
    #![proptest_config(seeded(12))]

    #[test]
    fn items_reach_their_ranks_in_the_senders_order((cores, counts) in clusters(500)) {
        cluster(&cores, |job| {
            let spread = job.partition_by_counts(&counts).unwrap();
            let shares = job.partition(spread.len());
            let mine: Vec<_> = spread.local().collect();
            // One rule mixes the items, and the other finds them in the ranks' order.
            for rule in [&(|i| i * i % job.size()) as &(dyn Fn(usize) -> usize + Sync), &|i| shares.owner(i)] {
                let arrived = job.all_to_all_by(&mine, |at, &item| {
                    assert_eq!(mine[at], item);
                    rule(item)
                });
                let expected = (0..spread.len()).filter(|&i| rule(i) == job.rank());
                assert_eq!(arrived.unwrap(), expected.collect::<Vec<_>>());
            }
        });
    }

    #[test]
    fn local_rows_become_one_grid((cores, counts) in clusters(200), columns in 1..4_usize) {
        cluster(&cores, |job| {
            let rows = job.partition_by_counts(&counts).unwrap();
            let cells: Vec<_> = (rows.local().start * columns..rows.local().end * columns).collect();
            let grid = job.grid_from_local(&cells, columns, Halo::periodic(1)).unwrap();
            assert_eq!(grid.partition(), &rows);
            assert_eq!(grid.local_shape(), (counts[job.rank()], columns));
            assert_eq!(grid.all_gather().unwrap(), (0..rows.len() * columns).collect::<Vec<_>>());
        });
    }
}

#[test]
fn bad_destinations_and_shapes_are_errors_that_the_job_outlives() {
    let errors = cluster(&[1, 1], |job| {
        let grid = |len, columns| job.grid_from_local(&vec![0; len], columns, Halo::none());
        let errors = [
            job.all_to_all_by(&[0, 2], |_, &rank| rank).unwrap_err(),
            grid(4 + job.rank(), 2).unwrap_err(),
            grid(0, 0).unwrap_err(),
            grid(6, 2 + job.rank()).unwrap_err(),
        ];
        job.barrier().unwrap();
        errors.map(|error| error.to_string())
    });
    for [destination, ragged, no_columns, _] in &errors {
        assert!(destination.ends_with("named rank 2, but the ranks are 0 to 1"), "{destination}");
        assert!(ragged.ends_with("(node1) has 5 cells, which are not whole rows of 2"), "{ragged}");
        assert!(no_columns.ends_with("not whole rows of 0"), "{no_columns}");
    }
    assert!(errors[0][3].ends_with("has 3 columns, not 2"), "{errors:?}");
    assert!(errors[1][3].ends_with("has 2 columns, not 3"), "{errors:?}");
}

#[test]
fn sample_sort_leaves_each_rank_its_share() {
    let sort = optimised_example("sample_sort");
    let tenths = [5000, 10_000, 15_000, 20_000];
    for (placement, arguments, shares) in [
        (UNEVEN, "--keys 50000", &tenths[..]),
        (UNEVEN, "--keys 50000 --largest 2", &tenths),
        (UNEVEN, "--keys 50000 --largest 0", &tenths),
        (UNEVEN, "--keys 2", &[0, 1, 0, 1]),
        (UNEVEN, "--keys 0", &[0; 4]),
        (["--simulate", "1,1,1,1,1,1,1,1,2"], "--keys 30", &[3, 3, 3, 3, 3, 3, 3, 3, 6]),
        (ALONE, "--keys 1000", &[1000]),
    ] {
        let done = run(placement, &sort, Path::new("."), arguments).finish().ok();
        assert_eq!(done.lines("verified").len(), 1, "{arguments}");
        let counts =
            |label| serde_json::from_str::<Vec<usize>>(&done.lines(label).concat()).unwrap();
        assert_eq!(counts("evened out "), shares, "{arguments}");
        let sampled = counts("by the samples ");
        let is_near = |(count, share): (&usize, &usize)| count.abs_diff(*share) <= share / 20;
        assert!(sampled.iter().zip(shares).all(is_near), "{arguments}: {sampled:?}");
    }
}
