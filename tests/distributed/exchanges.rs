//! Halos, fetch plans and migration, against one plain `Vec`.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use proptest::prelude::*;
use ragtag::testing::cluster;
use ragtag::{Halo, Window};

use crate::{assert_all_say, clusters, seeded};

const OUTSIDE: u32 = 77;

/// Depends on every row in reach, and on their order.
fn mix(row: usize, reach: impl Iterator<Item = u32>) -> u32 {
    reach.fold(row as u32, |mixed, cell| mixed.wrapping_mul(31).wrapping_add(cell))
}

fn step_alone(old: &[u32], columns: usize, width: isize, is_periodic: bool) -> Vec<u32> {
    let rows = (old.len() / columns) as isize;
    let cell = |row: isize, column| match is_periodic || (0..rows).contains(&row) {
        true => old[row.rem_euclid(rows) as usize * columns + column],
        false => OUTSIDE,
    };
    let new = |at: usize| {
        let row = at / columns;
        mix(row, (-width..=width).map(|offset| cell(row as isize + offset, at % columns)))
    };
    (0..old.len()).map(new).collect()
}

proptest! {
    #![proptest_config(seeded(48))]

    #[test]
    fn stencils_see_any_halo_before_and_after_migrating(
        (cores, counts) in clusters(30),
        columns in prop_oneof![Just(1), 1..50_usize],
        width in prop_oneof![0..3_isize, 0..40_isize],
        is_periodic: bool,
    ) {
        let halo = if is_periodic { Halo::periodic(width as usize) } else { Halo::fixed(width as usize, OUTSIDE) };
        let rule = |row, old: Window<u32>, new: &mut [u32]| {
            for (column, cell) in new.iter_mut().enumerate() {
                *cell = mix(row, (-width..=width).map(|offset| old.row(offset)[column]));
            }
        };
        cluster(&cores, |job| {
            let mut counts = counts.clone();
            let rows = job.partition_by_counts(&counts).unwrap();
            let mut grid = job.grid(&rows, columns, halo, |i, j| (i * columns + j) as u32).unwrap();
            let mut model: Vec<_> = (0..(rows.len() * columns) as u32).collect();
            for _ in 0..3 {
                let [mut overlapped, mut plain] = [grid.clone(), grid.clone()];
                grid.clone().stencil(&mut overlapped, rule).unwrap();
                grid.exchange_halo().unwrap();
                plain.for_each_row(|row, new| rule(row, grid.window(row), new));
                grid.step(rule).unwrap();
                assert_eq!([overlapped.local(), plain.local()], [grid.local(); 2]);
                grid.step(rule).unwrap();
                for _ in 0..2 {
                    model = step_alone(&model, columns, width, is_periodic);
                }
                counts.rotate_left(1);
                grid.migrate(&job.partition_by_counts(&counts).unwrap()).unwrap();
                assert_eq!(grid.local().len(), counts[job.rank()] * columns);
                assert_eq!(grid.all_gather().unwrap(), model);
            }
        });
    }

    #[test]
    fn a_plan_fetches_each_wanted_entry_once(
        (cores, counts) in clusters(300),
        picks in prop::collection::vec(any::<prop::sample::Index>(), 0..200),
    ) {
        let len: usize = counts.iter().sum();
        prop_assume!(len > 0);
        cluster(&cores, |job| {
            let rows = job.partition_by_counts(&counts).unwrap();
            let mut vector = job.vector(&rows, |i| (i, true)).unwrap();
            let scattered = picks.iter().skip(job.rank()).step_by(2).map(|it| it.index(len));
            for wanted in [scattered.collect::<Vec<_>>(), (0..len).rev().collect()] {
                let (plan, slots) = job.fetch_plan(&rows, &wanted).unwrap();
                let remote = (0..len).filter(|i| !rows.local().contains(i) && wanted.contains(i));
                assert_eq!(plan.remote_entries(), remote.count());
                for factor in [2, 3] {
                    vector.for_each_row(|i, entry| entry[0].0 = factor * i);
                    let fetched = plan.fetch(&mut vector).unwrap();
                    assert!(slots.iter().zip(&wanted).all(|(&slot, i)| fetched[slot] == (factor * i, true)));
                }
            }
        });
    }

    #[test]
    fn what_one_rank_scatters_another_gathers((cores, counts) in clusters(200), from: usize, to: usize) {
        let (from, to) = (from % cores.len(), to % cores.len());
        let whole: Vec<_> = (0..3 * counts.iter().sum::<usize>()).collect();
        cluster(&cores, |job| {
            let rows = job.partition_by_counts(&counts).unwrap();
            let mut grid = job.grid(&rows, 3, Halo::none(), |_, _| 0).unwrap();
            grid.scatter(from, if job.rank() == from { &whole } else { &[] }).unwrap();
            assert!(rows.local().all(|row| grid.row(row) == &whole[3 * row..][..3]));
            assert_eq!(grid.gather(to).unwrap(), (job.rank() == to).then(|| whole.clone()));
        });
    }
}

#[test]
fn the_interior_is_computed_before_the_halo_has_been_sent() {
    let has_begun = AtomicBool::new(false);
    cluster(&[2, 2], |job| {
        let mut grid = job.grid(&job.partition(20), 100, Halo::periodic(1), |row, _| row).unwrap();
        let deadline = Instant::now() + Duration::from_secs(60);
        while job.rank() == 1 && !has_begun.load(SeqCst) {
            assert!(Instant::now() < deadline, "rank 0 waits for the halo first");
            std::thread::sleep(Duration::from_millis(1));
        }
        let rule = |_, old: Window<_>, new: &mut [_]| {
            has_begun.store(true, SeqCst);
            new.copy_from_slice(old.row(1));
        };
        grid.step(rule).unwrap();
        assert!(grid.partition().local().all(|row| grid.row(row)[0] == (row + 1) % 20));
    });
}

#[test]
fn halos_larger_than_any_socket_buffer_cross() {
    cluster(&[1, 1], |job| {
        let halo = Halo::periodic(1);
        let mut grid =
            job.grid(&job.partition(2), 300_000, halo, |row, _| [row as u128; 4]).unwrap();
        grid.step(|_, old, new| new.copy_from_slice(old.row(-1))).unwrap();
        assert_eq!(grid.local().last(), Some(&[1 - job.rank() as u128; 4]));
    });
}

#[test]
fn ranks_that_disagree_get_an_error() {
    let cases: [fn(&ragtag::Job) -> ragtag::Result<()>; 4] = [
        |job| {
            job.grid(&job.partition(8), 2, Halo::periodic(1 + job.rank()), |_, _| 0)?
                .exchange_halo()
        },
        |job| {
            let halo = [Halo::periodic(1), Halo::fixed(1, 0)][job.rank()];
            job.grid(&job.partition(8), 2, halo, |_, _| 0)?.exchange_halo()
        },
        |job| {
            let targets = [job.partition_by_counts(&[2, 6])?, job.partition_by_counts(&[6, 2])?];
            job.vector(&job.partition(8), |i| i)?.migrate(&targets[job.rank()])
        },
        |job| {
            let rows = job.partition(8);
            let plans = [job.fetch_plan(&rows, &[0, 4])?.0, job.fetch_plan(&rows, &[1, 5])?.0];
            plans[job.rank()].fetch(&mut job.vector(&rows, |i| i)?).map(drop)
        },
    ];
    for case in cases {
        // A rank that only sent learns of it in a later call.
        let go_on = |job: &ragtag::Job| case(job).and(job.barrier()).and(job.barrier());
        for error in cluster(&[1, 1], |job| go_on(job).unwrap_err()) {
            assert!(error.to_string().contains("(layout #"), "{error}");
        }
    }
}

#[test]
fn one_rank_s_bad_index_is_everyone_s_error() {
    let errors = cluster(&[1, 1, 1], |job| {
        let error = job.fetch_plan(&job.partition(9), &[job.rank() * 5]).err().unwrap();
        job.barrier().unwrap();
        error.to_string()
    });
    assert_all_say(&errors, "rank 2 (node2) wants entry 10 of only 9");
}
