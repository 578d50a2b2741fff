//! Steps on this machine's real cores, where workers linger, and on modelled ones.

use std::panic::{self, AssertUnwindSafe};
use std::sync::mpsc;
use std::time::{Duration, Instant};
use std::{fs, thread};

use ragtag::prelude::*;
use ragtag::testing::cluster;
use ragtag::{Halo, zip};

const DEADLINE: Duration = Duration::from_secs(90);

/// Runs `test` on real cores from outside and inside the pool, and on modelled ones.
fn everywhere(test: fn(&Job)) {
    let (done, is_done) = mpsc::channel();
    thread::spawn(move || {
        let job = Job::builder().private_pool().init().unwrap();
        test(&job);
        job.install(|| test(&job));
        cluster(&[3, 1, 2], test);
        done.send(()).unwrap();
    });
    is_done.recv_timeout(DEADLINE).expect("the test neither hangs nor panics");
}

#[test]
fn steps_mix_with_rayon_collectives_and_loops() {
    everywhere(|job| {
        let mut x = job.vector(&job.partition(1000), |_| 0).unwrap();
        let inner = job.vector(&job.partition(1000), |_| 1).unwrap();
        for round in 1..=30 {
            zip(&mut x)
                .enumerate()
                .for_each(|(i, x)| match i % 250 {
                    0 => *x += (0..100).into_par_iter().max().unwrap() - 98,
                    1 => *x += inner.clone().local()[0],
                    _ => *x += 1,
                })
                .unwrap();
            assert_eq!(x.local().par_iter().max(), Some(&round));
            assert_eq!(
                job.par_range(0..1000).map(|_| round).sum::<i32>().unwrap(),
                x.sum().unwrap()
            );
        }
    });
}

#[test]
fn a_step_does_not_wait_for_a_blocked_worker() {
    everywhere(|job| {
        let (sender, receiver) = mpsc::channel();
        let mut x = job.vector(&job.partition(10_000), |_| 0).unwrap();
        let step = move || {
            (0..20).for_each(|_| zip(&mut x).for_each(|x| *x += 1).unwrap());
            sender.send(x.local().iter().all(|&x| x == 20)).unwrap();
        };
        assert!(job.install(|| rayon::join(step, move || receiver.recv().unwrap())).1);
    });
}

#[test]
fn a_panic_reaches_the_caller_and_the_team_goes_on() {
    everywhere(|job| {
        let x = job.vector(&job.partition(10_000), |i| i).unwrap();
        for bad in [x.local()[0], x.local()[x.local().len() - 1]] {
            let step = || zip(&x).for_each(|&x| assert!(x != bad, "a bad cell"));
            let payload = panic::catch_unwind(AssertUnwindSafe(step)).unwrap_err();
            assert_eq!(payload.downcast_ref(), Some(&"a bad cell"));
            assert_eq!(x.sum().unwrap(), 49_995_000);
        }
    });
}

#[test]
fn one_worker_s_steps_stay_on_the_calling_thread() {
    let job = Job::builder().private_pool().cores(1).init().unwrap();
    let caller = thread::current().id();
    let x = job.vector(&job.partition(10_000), |_| thread::current().id() == caller).unwrap();
    assert!(zip(&x).reduce(Min, |&x| x && thread::current().id() == caller).unwrap());
}

#[test]
fn each_worker_takes_its_own_share() {
    cluster(&[4], |job| {
        let mut grid = job.grid(&job.partition(4), 64, Halo::none(), |_, _| 0).unwrap();
        for _ in 0..5 {
            // Nobody is done before everybody has come, so no share is taken over.
            let (begun, deadline) = (std::sync::Mutex::new(0), Instant::now() + DEADLINE);
            grid.for_each_row(|row, _| {
                *begun.lock().unwrap() += 1;
                assert_eq!(ragtag::worker().unwrap().index, row);
                while *begun.lock().unwrap() < 4 {
                    assert!(Instant::now() < deadline, "not every worker came");
                    thread::sleep(Duration::from_millis(1));
                }
            });
        }
    });
}

#[test]
fn workers_go_to_sleep_after_the_last_step() {
    everywhere(|job| {
        let tasks = job.install(|| rayon::broadcast(|_| fs::canonicalize("/proc/thread-self")));
        job.vector(&job.partition(10_000), |_| 1).unwrap().sum().unwrap();
        let (me, deadline) = (ragtag::worker().map(|it| it.index), Instant::now() + DEADLINE / 2);
        for (_, task) in tasks.into_iter().enumerate().filter(|&(index, _)| Some(index) != me) {
            let stat = task.unwrap().join("stat");
            while !fs::read_to_string(&stat).unwrap().contains(") S ") {
                assert!(Instant::now() < deadline, "a worker spins for ever");
                thread::sleep(Duration::from_millis(1));
            }
        }
    });
}
