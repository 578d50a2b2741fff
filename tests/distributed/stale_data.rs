//! No call reads an old buffer, an old halo or another plan's entries.

use std::panic::{self, AssertUnwindSafe};

use proptest::prelude::*;
use ragtag::testing::cluster;
use ragtag::{Array, Halo, Job, Window, zip};

use crate::{clusters, seeded};

const CORE_COUNTS: [&[usize]; 2] = [&[1], &[1, 2, 1]];

/// Checks that `call` panics with a message that contains `expected`.
#[track_caller]
fn assert_panics<R>(expected: &str, call: impl FnOnce() -> R) {
    let payload = panic::catch_unwind(AssertUnwindSafe(call)).err().expect("the call must panic");
    let message = payload.downcast_ref::<String>().map(String::as_str);
    let message = message.or(payload.downcast_ref::<&str>().copied()).unwrap_or_default();
    assert!(message.contains(expected), "{message}");
}

/// Skips every third row and both edge columns, and reads the initial value of `new`.
fn update_some_cells<'a>(
    row: usize,
    width: isize,
    get_old_row: impl Fn(isize) -> &'a [u32],
    new: &mut [u32],
) {
    for column in (1..new.len() - 1).filter(|_| !row.is_multiple_of(3)) {
        for offset in -width..=width {
            new[column] =
                new[column].wrapping_mul(31).wrapping_add(get_old_row(offset)[column - 1]);
        }
    }
}

proptest! {
    #![proptest_config(seeded(24))]

    #[test]
    fn cells_that_a_step_rule_skips_keep_their_values(
        (cores, counts) in clusters(60),
        columns in prop_oneof![3..40_usize, Just(600), Just(2100)],
        width in 0..4_isize,
    ) {
        let row_count: usize = counts.iter().sum();
        let mut expected: Vec<_> = (1..=(row_count * columns) as u32).collect();
        for _ in 0..4 {
            let old = expected.clone();
            for (row, new) in expected.chunks_mut(columns).enumerate() {
                let get_old_row = |offset: isize| {
                    &old[(row as isize + offset).rem_euclid(row_count as isize) as usize * columns..]
                };
                update_some_cells(row, width, get_old_row, new);
            }
        }
        cluster(&cores, |job| {
            let (rows, halo) = (job.partition_by_counts(&counts).unwrap(), Halo::periodic(width as usize));
            let mut grid = job.grid(&rows, columns, halo, |i, j| (i * columns + j + 1) as u32).unwrap();
            for step in 0..4 {
                if step == 2 {
                    grid.migrate(&job.partition(row_count)).unwrap();
                }
                grid.step(|row, old, new| update_some_cells(row, width, |offset| old.row(offset), new)).unwrap();
            }
            assert!(grid.all_gather().unwrap() == expected);
        });
    }
}

fn create_grid(job: &Job) -> Array<usize> {
    job.grid(&job.partition(8), 2, Halo::periodic(1), |row, _| row).unwrap()
}

fn copy_next_row(_: usize, old: Window<usize>, new: &mut [usize]) {
    new.copy_from_slice(old.row(1));
}

#[test]
fn a_step_keeps_cells_that_were_written_since_the_previous_step() {
    for cores in CORE_COUNTS {
        cluster(cores, |job| {
            let mut grid = create_grid(job);
            grid.step(copy_next_row).unwrap();
            grid.local_mut().fill(7);
            grid.step(|_, _, new| new[0] += 1).unwrap();
            assert_eq!(grid.all_gather().unwrap(), [8, 7].repeat(8));
        });
    }
}

#[test]
fn a_stencil_keeps_the_output_cells_that_its_rule_skips_and_refreshes_the_halo() {
    cluster(&[1, 2, 1], |job| {
        let (mut grid, mut output) = (create_grid(job), create_grid(job));
        grid.stencil(&mut output, |_, old, new| new[0] = old.row(1)[0]).unwrap();
        for row in grid.partition().local() {
            assert_eq!(output.row(row), [(row + 1) % 8, row]);
            assert_eq!(grid.window(row).row(1), [(row + 1) % 8; 2]);
        }
    });
}

/// Checks that `window` is refused after `change` on any cluster, until the next exchange.
#[track_caller]
fn assert_invalidates_halo(change: impl Fn(&Job, &mut Array<usize>) + Sync) {
    for cores in CORE_COUNTS {
        cluster(cores, |job| {
            let mut grid = create_grid(job);
            grid.exchange_halo().unwrap();
            change(job, &mut grid);
            for row in grid.partition().local() {
                assert_panics("call exchange_halo", || grid.window(row));
            }
            grid.exchange_halo().unwrap();
            let cells = grid.all_gather().unwrap();
            for row in grid.partition().local() {
                assert_eq!(grid.window(row).row(1), &cells[(row + 1) % 8 * 2..][..2]);
            }
        });
    }
}

#[test]
fn a_window_is_up_to_date_after_a_migration() {
    for cores in CORE_COUNTS {
        cluster(cores, |job| {
            let mut grid = create_grid(job);
            let partition = job.partition_by_weights(8, &[5.0, 1.0, 2.0][..job.size()]).unwrap();
            // The second migration moves no rows.
            for increment in [1, 2] {
                grid.exchange_halo().unwrap();
                zip(&mut grid).for_each(|cell| *cell += 1).unwrap();
                grid.migrate(&partition).unwrap();
                for row in partition.local() {
                    assert_eq!(grid.window(row).row(-1), [(row + 7) % 8 + increment; 2]);
                    assert_eq!(grid.window(row).row(1), [(row + 1) % 8 + increment; 2]);
                }
            }
        });
    }
}

#[test]
fn a_window_needs_no_exchange_without_a_halo() {
    cluster(&[1], |job| {
        assert_eq!(job.vector(&job.partition(3), |index| index).unwrap().window(2).row(0), [2]);
    });
}

#[test]
fn a_step_whose_rule_panics_fails_the_job_and_invalidates_the_halo() {
    cluster(&[1], |job| {
        let mut grid = create_grid(job);
        grid.exchange_halo().unwrap();
        assert_panics("row 5", || grid.step(|row, _, _| assert!(row != 5, "row {row}")));
        assert_panics("call exchange_halo", || grid.window(0));
        assert!(grid.exchange_halo().is_err() && grid.sum().is_err());
        assert_panics("call exchange_halo", || grid.window(0));
    });
}

#[test]
fn a_window_is_refused_after_a_local_write() {
    assert_invalidates_halo(|_, grid| grid.local_mut()[0] = 50);
    assert_invalidates_halo(|_, grid| grid.for_each_row(|_, cells| cells[1] += 1));
    assert_invalidates_halo(|_, grid| zip(grid).for_each(|cell| *cell += 1).unwrap());
}

#[test]
fn a_window_is_refused_after_a_collective_write() {
    assert_invalidates_halo(|_, grid| grid.scatter(0, &[3; 16]).unwrap());
    assert_invalidates_halo(|_, grid| _ = grid.step(copy_next_row).unwrap());
    assert_invalidates_halo(|job, grid| _ = create_grid(job).stencil(grid, copy_next_row).unwrap());
}

#[test]
fn a_window_is_refused_after_reading_a_file() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("grid");
    assert_invalidates_halo(|_, grid| grid.write(&path).and_then(|()| grid.read(&path)).unwrap());
    assert_invalidates_halo(|job, grid| {
        job.save(&path, &(), &[("grid", grid)]).unwrap();
        job.load(&path, &mut [("grid", grid)]).unwrap()
    });
}

#[test]
fn a_window_of_a_new_or_cloned_grid_is_refused() {
    assert_invalidates_halo(|job, grid| *grid = create_grid(job));
    assert_invalidates_halo(|_, grid| *grid = grid.clone());
}

#[test]
fn a_write_on_one_rank_is_refused_there_and_never_mixes_into_another_rank_s_window() {
    cluster(&[1, 1], |job| {
        let mut grid = create_grid(job);
        grid.exchange_halo().unwrap();
        if job.rank() == 1 {
            grid.local_mut().fill(50);
        }
        job.barrier().unwrap();
        match job.rank() {
            0 => assert_eq!(grid.window(3).row(1), [4, 4]),
            _ => assert_panics("call exchange_halo", || grid.window(4)),
        }
    });
}

#[test]
fn a_slot_of_another_plan_is_refused() {
    for cores in CORE_COUNTS {
        cluster(cores, |job| {
            let partition = job.partition(8);
            let mut vector = job.vector(&partition, |index| index).unwrap();
            let plans = [[0, 7], [1, 6]].map(|it| job.fetch_plan(&partition, &it).unwrap());
            for (own, other, expected) in [(0, 1, [0, 7]), (1, 0, [1, 6])] {
                let fetched = plans[own].0.fetch(&mut vector).unwrap();
                assert!(plans[own].1.iter().map(|&slot| fetched[slot]).eq(expected));
                for &slot in &plans[other].1 {
                    assert_panics("belongs to another FetchPlan", || fetched[slot]);
                }
            }
        });
    }
}

#[test]
fn plans_that_exceed_the_slot_numbers_are_refused() {
    cluster(&[1], |job| {
        let error = job.fetch_plan(&job.partition(usize::MAX), &[]).err().unwrap().to_string();
        assert!(error.contains("consecutive slot numbers"), "{error}");
        job.barrier().unwrap();
    });
}

#[test]
fn a_plan_and_its_slots_are_refused_after_a_migration() {
    cluster(&[1, 3], |job| {
        let mut vector = job.vector(&job.partition(8), |index| index).unwrap();
        let (old_plan, old_slots) = job.fetch_plan(vector.partition(), &[0, 7]).unwrap();
        vector.migrate(&job.partition_by_counts(&[5, 3]).unwrap()).unwrap();
        let error = old_plan.fetch(&mut vector).err().unwrap().to_string();
        assert!(error.contains("call fetch_plan again"), "{error}");
        drop(old_plan);
        let (plan, _) = job.fetch_plan(vector.partition(), &[0, 7]).unwrap();
        let fetched = plan.fetch(&mut vector).unwrap();
        for slot in old_slots {
            assert_panics("belongs to another FetchPlan", || fetched[slot]);
        }
    });
}
