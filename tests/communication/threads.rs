//! Threads and Rayon jobs that make blocking calls at the same time.

use std::process::Command;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::Duration;

use ragtag::prelude::*;
use ragtag::{Group, Result};

use crate::ranks::{alone, launch, ranks, ranks_with};
use crate::support::{Run, when_rank};

/// Runs `f` on each rank, in a child process. Aborting the job at the deadline would not end a
/// thread that waits for a worker.
fn run_in_child(cores: &[usize], f: impl Fn(&Job) + Sync) {
    when_rank(|| {
        ragtag::testing::cluster(cores, f);
        Ok(())
    });
    alone().finish().ok();
}

fn split_groups(job: &Job, group_count: usize) -> Vec<Group> {
    (0..group_count).map(|_| job.split(0).unwrap()).collect()
}

/// Runs `f` for each group on a thread of its own.
fn run_on_threads(groups: &[Group], f: impl Fn(usize, &Group) + Sync) {
    thread::scope(|scope| {
        for (index, group) in groups.iter().enumerate() {
            let f = &f;
            scope.spawn(move || f(index, group));
        }
    });
}

fn run_loops(group: &Group, loop_count: usize) -> Result<()> {
    for _ in 0..loop_count {
        assert_eq!(group.par_range(0..100).sum::<usize>()?, 4950);
    }
    Ok(())
}

/// Each item waits in a Rayon call, where its worker can take any job of its pool.
fn run_nested_loops(group: &Group, loop_count: usize) -> Result<()> {
    let item = |index: usize| {
        let sleep = || thread::sleep(Duration::from_micros(100));
        rayon::join(sleep, || (0..4).for_each(|_| sleep()));
        index
    };
    for _ in 0..loop_count {
        assert_eq!(group.par_range(0..4).map(item).sum::<usize>()?, 6);
    }
    Ok(())
}

fn run_steps(group: &Group, step_count: usize) -> Result<()> {
    let mut array = group.vector(&group.partition(4096), |_| 0_u64)?;
    for step in 1..=step_count as u64 {
        array.for_each_row(|_, row| row[0] += 1);
        assert_eq!(array.sum()?, 4096 * step);
    }
    Ok(())
}

#[test]
fn two_threads_run_200_loops_each_inside_install() {
    ranks_with(Job::builder(), &[4, 8, 12, 16], |job| {
        run_on_threads(&split_groups(job, 2), |_, group| {
            (0..200).for_each(|_| group.install(|| run_loops(group, 1)).unwrap());
        });
    });
}

#[test]
fn more_threads_than_workers_run_loops_and_steps_inside_and_outside_install() {
    run_in_child(&[1, 2, 3], |job| {
        run_on_threads(&split_groups(job, 4), |index, group| {
            let run = || run_steps(group, 5).and_then(|()| run_nested_loops(group, 2)).unwrap();
            for round in 0..10 {
                if (round + index + job.rank()) % 3 == 0 { run() } else { group.install(run) }
            }
        });
    });
}

#[test]
fn more_threads_than_workers_receive_inside_install() {
    run_in_child(&[1, 1], |job| {
        // Each thread waits for the next, so the workers cannot run them one after another.
        let other = 1 - job.rank();
        run_on_threads(&vec![Group::clone(job); 4], |index, group| {
            group.install(|| {
                let tag = index as u32;
                group.send(other, (tag + 3) % 4, &[index]).unwrap();
                assert_eq!(group.recv::<usize>(other, tag).unwrap(), [(index + 1) % 4]);
                assert!(ragtag::worker().is_some());
            });
        });
    });
}

#[test]
fn threads_share_the_global_pool() {
    when_rank(|| {
        let job = ragtag::init()?;
        let groups = split_groups(&job, 5);
        run_on_threads(&groups, |_, group| {
            for _ in 0..8 {
                assert_eq!((0..100).into_par_iter().sum::<usize>(), 4950);
                group.install(|| run_nested_loops(group, 1).and(run_steps(group, 2))).unwrap();
            }
        });
        for _ in 0..3 {
            groups.par_iter().try_for_each(|it| run_nested_loops(it, 2).and(run_steps(it, 2)))?;
        }
        job.finish()
    });
    launch("--simulate 1,2,3").finish().ok();
}

#[test]
fn a_parallel_iterator_over_groups_runs_collectives() {
    ranks_with(Job::builder(), &[1, 2, 4], |job| {
        let groups = split_groups(job, 9);
        for _ in 0..5 {
            groups.par_iter().for_each(|group| {
                assert_eq!(group.all_reduce(1, Sum).unwrap(), 3);
                assert_eq!(group.all_to_all_by(&[0_u8; 3], |index, _| index).unwrap().len(), 3);
            });
        }
    });
}

#[test]
fn a_parallel_iterator_over_groups_runs_loops() {
    for cores in [&[1, 1][..], &[1, 2, 4]] {
        ranks_with(Job::builder(), cores, |job| {
            let groups = split_groups(job, 9);
            for _ in 0..3 {
                let run = |group| run_loops(group, 2).and(run_nested_loops(group, 1));
                groups.par_iter().try_for_each(run).unwrap();
            }
        });
    }
}

#[test]
fn a_loop_does_not_run_a_job_that_is_about_to_use_another_group() {
    ranks_with(Job::builder(), &[1, 2], |job| {
        let groups = split_groups(job, 3);
        // The first loop starts when the other half of the join is stolen and has made no call.
        let run = |index: usize, delay_ms| {
            thread::sleep(Duration::from_millis(delay_ms));
            run_nested_loops(&groups[index], 3).unwrap();
        };
        rayon::join(|| run(0, 20), || rayon::join(|| run(1, 100), || run(2, 0)));
    });
}

#[test]
fn a_join_runs_two_groups_loops() {
    ranks_with(Job::builder(), &[1, 2, 3], |job| {
        let groups = split_groups(job, 2);
        for _ in 0..20 {
            let results = rayon::join(|| run_loops(&groups[0], 3), || run_loops(&groups[1], 3));
            results.0.and(results.1).unwrap();
        }
    });
}

#[test]
fn a_receive_that_is_joined_with_a_loop_does_not_block_the_loop() {
    ranks(2, |job| match job.rank() {
        0 => {
            let (looped, received) = rayon::join(|| run_loops(job, 1), || job.recv::<u8>(1, 0));
            assert_eq!(looped.and(received).unwrap(), [7]);
        }
        _ => run_loops(job, 1).and_then(|()| job.send(0, 0, &[7_u8])).unwrap(),
    });
}

#[test]
fn one_thread_keeps_its_workers_whatever_groups_exist() {
    ranks_with(Job::builder(), &[2, 3], |job| {
        let workers = rayon::broadcast(|_| thread::current().id());
        for group in split_groups(job, 2) {
            let is_on_worker = |_| assert!(workers.contains(&thread::current().id()));
            group.par_range(0..1000).for_each(is_on_worker).unwrap();
        }
    });
}

#[test]
fn rayon_jobs_that_deadlock_get_an_error() {
    when_rank(|| {
        let builder = Job::builder().stall_notice(Duration::from_millis(500));
        // The only worker of each rank blocks, and the job that the other rank needs never starts.
        let errors = ranks_with(builder.clone(), &[1, 1], |job| {
            let groups = split_groups(job, 2);
            let (first, second) = (&groups[job.rank()], &groups[1 - job.rank()]);
            rayon::join(|| run_loops(first, 1), || second.barrier()).0.unwrap_err().to_string()
        });
        let message_errors = ranks_with(builder, &[1, 1], |job| {
            let other = 1 - job.rank();
            let results = rayon::join(|| job.recv::<u8>(other, 0), || job.send(other, 0, &[0_u8]));
            results.0.unwrap_err().to_string()
        });
        for error in errors.iter().chain(&message_errors) {
            assert!(error.contains("deadlock") && error.contains("Rayon job"), "{error}");
        }
        Ok(())
    });
    alone().finish().ok();
}

/// Uses `byte_count` bytes of stack, and returns how many frames that took.
fn recurse(byte_count: usize) -> usize {
    let frame = std::hint::black_box([0_u8; 16 << 10]);
    let base = frame.as_ptr().addr();
    fn descend(base: usize, byte_count: usize) -> usize {
        let frame = std::hint::black_box([1_u8; 16 << 10]);
        let is_deep = base.abs_diff(frame.as_ptr().addr()) >= byte_count;
        (if is_deep { 0 } else { descend(base, byte_count) }) + usize::from(frame[0])
    }
    descend(base, byte_count)
}

#[test]
fn user_code_gets_the_stack_of_main() {
    when_rank(|| {
        let [byte_count, worker_count] =
            ["STACK_BYTES", "WORKER_COUNT"].map(|it| std::env::var(it).unwrap().parse().unwrap());
        let item_count = AtomicUsize::new(0);
        let run = |job: &Job| {
            let item = |_| {
                item_count.fetch_add(1, Relaxed);
                thread::sleep(Duration::from_millis(2));
                recurse(byte_count)
            };
            assert!(job.par_range(0..20).map(item).sum::<usize>().unwrap() >= 20);
        };
        run(&ragtag::init()?);
        ranks_with(Job::builder(), &[1, worker_count], |job| {
            assert!(recurse(byte_count) > 0);
            thread::scope(|scope| scope.spawn(|| job.install(|| recurse(byte_count))).join())
                .unwrap();
            if job.rank() == 0 {
                run(&ragtag::Job::builder().private_pool().init().unwrap())
            }
        });
        assert_eq!(item_count.into_inner(), 40);
        Ok(())
    });
    let hard_limit = rustix::process::getrlimit(rustix::process::Resource::Stack).maximum;
    if hard_limit.is_some() {
        return crate::skip::skip("the stack has a hard limit");
    }
    let cases = [
        ("ulimit -s 8192", 3_000_000, 2),
        ("ulimit -s 65536", 20_000_000, 2),
        ("ulimit -s unlimited", 20_000_000, 2),
        ("ulimit -s 1024 && export RUST_MIN_STACK=30000000", 10_000_000, 2),
        // 400 stacks of the size for `unlimited` would not fit this address space.
        ("ulimit -s unlimited && ulimit -v 16000000 && export MALLOC_ARENA_MAX=2", 3_000_000, 200),
    ];
    for (limits, byte_count, worker_count) in cases {
        let (inner, mut shell) = (alone(), Command::new("sh"));
        shell.args(["-c", &format!(r#"{limits} && exec "$@" </dev/null"#), "sh"]);
        shell.arg(inner.get_program()).args(inner.get_args());
        shell.env("WORKER_COUNT", worker_count.to_string());
        shell.env("STACK_BYTES", byte_count.to_string()).finish().ok();
    }
}
