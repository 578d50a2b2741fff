//! A job fails when a rank holds more than its limit, so a job that passes has stayed below it.

use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use ragtag::{Builder, Error, Group, Job};

use crate::ranks::{launch, ranks, ranks_with};
use crate::support::{Run, when_rank};

const MIB: usize = 1 << 20;
/// Limits how long a sender stays paused near the unmatched limit.
const SHORT_STALL: Duration = Duration::from_millis(500);
/// Long enough for a sender that is not paced to exceed the limit.
const BUSY_TIME: Duration = Duration::from_millis(1500);
const FLOOD_MIB: usize = 400;
const FLOOD_TAG: u32 = 0;

fn build_limited_job() -> Builder {
    Job::builder().unmatched_limit(96 << 20)
}

fn send_flood(group: &Group, to: usize) {
    let data = vec![0_u8; MIB];
    (0..FLOOD_MIB).for_each(|_| group.send(to, FLOOD_TAG, &data).unwrap());
}

fn start_flood(group: &Group, to: usize) {
    (0..FLOOD_MIB).for_each(|_| drop(group.start_send(to, FLOOD_TAG, vec![0_u8; MIB]).unwrap()));
}

fn receive_flood(group: &Group, from: usize) {
    let mut data = vec![0_u8; MIB];
    (0..FLOOD_MIB).for_each(|_| group.recv_into(from, FLOOD_TAG, &mut data).unwrap());
}

/// Runs a loop in which only rank `busy_rank` has work, for [`BUSY_TIME`].
fn run_slow_loop(group: &Group, busy_rank: usize) {
    let counts = Vec::from_iter((0..group.size()).map(|rank| 30 * usize::from(rank == busy_rank)));
    let partition = group.partition_by_counts(&counts).unwrap();
    group.par_partition(&partition).for_each(|_| sleep(BUSY_TIME / 30)).unwrap();
}

fn repeat_while_busy(mut f: impl FnMut()) {
    let start = Instant::now();
    while start.elapsed() < BUSY_TIME {
        f();
        sleep(Duration::from_millis(1));
    }
}

#[test]
fn a_slow_consumer_bounds_a_fast_producer() {
    // Three times the limit, counting what it costs to hold a small message.
    for (count, len) in [(1, 288 * MIB), (288, MIB), (250_000, 1000)] {
        ranks_with(Job::builder().unmatched_limit(96 << 20), &[1, 1], |job| {
            let mut data = vec![0_u8; len];
            if job.rank() == 0 {
                return (0..count).for_each(|_| job.send(1, 0, &data).unwrap());
            }
            sleep(Duration::from_secs(1));
            (0..count).for_each(|_| job.recv_into(0, 0, &mut data).unwrap());
            job.send::<u8>(1, 0, &[]).expect("the job has not failed");
        });
    }
}

#[test]
fn ranks_that_all_send_100_mib_first_finish() {
    for size in [1, 2, 3] {
        ranks(size, |job| {
            let (to, from) = ((job.rank() + 1) % size, (job.rank() + size - 1) % size);
            job.send(to, 0, &vec![job.rank() as u8; 100 * MIB]).unwrap();
            assert!(job.recv::<u8>(from, 0).unwrap() == vec![from as u8; 100 * MIB]);
        });
    }
}

#[test]
fn a_sender_is_not_held_up_by_a_receiver_that_waits_for_it_through_another() {
    for polls in [false, true] {
        ranks(3, |job| match job.rank() {
            0 => {
                job.send(1, 0, &vec![1_u8; 60 * MIB]).unwrap();
                job.send::<u8>(2, 0, &[]).unwrap();
            }
            1 => {
                while polls && job.try_probe(Some(2), 0).unwrap().is_none() {
                    sleep(Duration::from_millis(5));
                }
                job.recv::<u8>(2, 0).unwrap();
                assert_eq!(job.recv::<u8>(0, 0).unwrap().len(), 60 * MIB);
            }
            _ => job.send(1, 0, &job.recv::<u8>(0, 0).unwrap()).unwrap(),
        });
    }
}

#[test]
fn past_the_unmatched_limit_both_ranks_get_an_error() {
    let builder = Job::builder().unmatched_limit(4 << 20).stall_notice(SHORT_STALL);
    let errors = ranks_with(builder, &[1, 1], |job| {
        let outcome = match job.rank() {
            0 => job.send(1, 0, &vec![0_u8; 200 * MIB]),
            _ => job.recv::<u8>(0, 1).map(drop),
        };
        outcome.unwrap_err().to_string()
    });
    for text in errors {
        let words = ["rank 1 (node1)", "4194304 bytes", "from rank 0", "RAGTAG_UNMATCHED_LIMIT"];
        assert!(words.iter().all(|word| text.contains(word)), "{text}");
    }
}

#[test]
fn a_rank_in_a_3_second_loop_paces_a_sender_of_400_mib() {
    ranks_with(build_limited_job(), &[1, 1, 1], |job| {
        let group = job.split(usize::from(job.rank() == 1)).unwrap();
        if job.rank() == 1 {
            return send_flood(job, 0);
        }
        group.par_range(0..600).for_each(|_| sleep(Duration::from_millis(10))).unwrap();
        if job.rank() == 0 {
            receive_flood(job, 1);
        }
    });
}

#[test]
fn a_sender_that_is_in_the_same_loop_is_paced() {
    for (busy_rank, uses_thread) in [(0, false), (0, true), (1, true)] {
        ranks_with(build_limited_job(), &[1, 1], |job| {
            thread::scope(|scope| {
                match (job.rank(), uses_thread) {
                    (1, true) => drop(scope.spawn(|| send_flood(job, 0))),
                    (1, false) => start_flood(job, 0),
                    _ => {}
                }
                run_slow_loop(job, busy_rank);
                if job.rank() == 0 {
                    receive_flood(job, 1);
                }
            });
        });
    }
}

#[test]
fn a_receiver_that_polls_paces_its_sender() {
    ranks_with(build_limited_job(), &[1, 1], |job| {
        if job.rank() == 1 {
            return send_flood(job, 0);
        }
        let request = job.start_recv::<u8>(1, 1).unwrap();
        repeat_while_busy(|| {
            assert!(job.try_probe(None, 2).unwrap().is_none() && !request.is_done().unwrap());
            let timed = job.recv_timeout::<u8>(1, 3, Duration::from_millis(20));
            assert!(matches!(timed, Err(Error::TimedOut { .. })), "{timed:?}");
        });
        receive_flood(job, 1);
    });
}

#[test]
fn a_receiver_that_waits_in_a_collective_paces_a_sender_that_then_leaves() {
    ranks_with(build_limited_job(), &[1, 1], |job| {
        if job.rank() == 1 {
            start_flood(job, 0);
            sleep(BUSY_TIME);
            job.barrier().unwrap();
            // This passes the paused messages.
            return drop(job.start_send(0, 1, vec![7_u8]).unwrap());
        }
        job.barrier().unwrap();
        assert_eq!(job.recv::<u8>(1, 1).unwrap(), [7]);
        sleep(BUSY_TIME / 3);
        receive_flood(job, 1);
    });
}

#[test]
fn ranks_that_leave_drop_the_messages_that_have_begun_to_arrive() {
    when_rank(|| {
        let job = build_limited_job().init()?;
        job.start_send(1 - job.rank(), FLOOD_TAG, vec![0_u8; FLOOD_MIB * MIB])?;
        sleep(BUSY_TIME / 3);
        job.finish()
    });
    launch("-n 2").finish().ok();
}

#[test]
fn many_small_started_sends_are_paced_and_stay_in_order() {
    const COUNT: u32 = 400_000;
    ranks_with(Job::builder().unmatched_limit(48 << 20), &[1, 1], |job| {
        if job.rank() == 0 {
            job.recv::<u8>(1, 1).unwrap();
            assert_eq!(job.recv::<u8>(1, 2).unwrap().len(), 64 * MIB);
            return (0..=COUNT).for_each(|it| assert_eq!(job.recv::<u32>(1, 0).unwrap(), [it]));
        }
        job.start_send(0, 2, vec![0_u8; 64 * MIB]).unwrap();
        sleep(BUSY_TIME / 5);
        (0..COUNT).for_each(|it| drop(job.start_send(0, 0, vec![it]).unwrap()));
        job.send::<u8>(0, 1, &[]).unwrap();
        job.send(0, 0, &[COUNT]).unwrap();
    });
}

#[test]
fn sends_to_the_rank_itself_are_paced() {
    ranks_with(build_limited_job(), &[1], |job| {
        thread::scope(|scope| {
            scope.spawn(|| send_flood(job, 0));
            sleep(BUSY_TIME);
            receive_flood(job, 0);
        });
        start_flood(job, 0);
        receive_flood(job, 0);
    });
}

#[test]
fn a_send_to_the_rank_itself_fails_at_the_limit() {
    ranks_with(build_limited_job().stall_notice(SHORT_STALL), &[1], |job| {
        let error = job.send(0, 0, &vec![0_u8; FLOOD_MIB * MIB]).unwrap_err().to_string();
        assert!(error.contains("RAGTAG_UNMATCHED_LIMIT"), "{error}");
    });
}

#[test]
fn a_pause_ends_for_an_item_that_sends_and_for_a_sender_that_polls() {
    ranks(2, |job| {
        let (other, partition) = (1 - job.rank(), job.partition_by_counts(&[0, 1]).unwrap());
        let send = |_| job.send(0, 0, &vec![0_u8; 60 * MIB]);
        job.par_partition(&partition).try_for_each(send).unwrap();
        let request = job.start_send(other, 1, vec![0_u8; 60 * MIB]).unwrap();
        while !request.is_done().unwrap() {
            sleep(Duration::from_millis(1));
        }
        assert_eq!(job.recv::<u8>(other, 1).unwrap().len(), 60 * MIB);
    });
}

#[test]
fn a_dropped_group_frees_its_messages() {
    // A job of one rank covers messages to the rank itself.
    for (cores, arrives_late) in [(&[1, 1][..], false), (&[1, 1], true), (&[1], false)] {
        ranks_with(Job::builder().unmatched_limit(1 << 20), cores, |job| {
            for round in 0..1000 {
                let mut group = Some(job.split(0).unwrap());
                group.take_if(|_| arrives_late && job.rank() == 0);
                job.barrier().unwrap();
                group.iter().for_each(|group| group.send(0, round, &[0_u8; 4096]).unwrap());
                job.barrier().unwrap();
            }
        });
    }
}

/// All ranks follow one random schedule in which each receive comes after its send, so only pacing
/// could deadlock it.
#[test]
fn random_schedules_end_and_keep_the_order_of_messages() {
    // This gives windows of 4 MiB, and holds all that a rank is sent.
    let builder = Job::builder().unmatched_limit(64 << 20).stall_notice(SHORT_STALL);
    for seed in 0..8 {
        ranks_with(builder.clone(), &[1; 4], |job| {
            let (mut random, rank) = (fastrand::Rng::with_seed(seed), job.rank());
            let mut unreceived = Vec::<((usize, usize, u32), u8)>::new();
            for step in (0..48).chain(std::iter::repeat(u8::MAX)) {
                let is_draining = step == u8::MAX;
                if is_draining && unreceived.is_empty() {
                    break;
                }
                let (action, variant) = (random.u8(0..8), random.u8(0..3));
                if action == 0 {
                    job.barrier().unwrap();
                } else if action < 6 && !is_draining {
                    let (from, to, tag) =
                        (random.usize(0..4), random.usize(0..3), random.u32(0..2));
                    let len = [1, 5 * MIB][random.usize(0..2)];
                    unreceived.push(((from, to, tag), step));
                    match variant {
                        _ if rank != from => {}
                        0 => drop(job.start_send(to, tag, vec![step; len]).unwrap()),
                        _ => job.send(to, tag, &vec![step; len]).unwrap(),
                    }
                } else if !unreceived.is_empty() {
                    let channel = unreceived[random.usize(0..unreceived.len())].0;
                    let oldest = unreceived.iter().position(|it| it.0 == channel).unwrap();
                    let ((from, to, tag), expected) = unreceived.remove(oldest);
                    if rank == to {
                        while variant == 0 && job.try_probe(Some(from), tag).unwrap().is_none() {
                            sleep(Duration::from_millis(1));
                        }
                        let data = job.recv::<u8>(from, tag).unwrap();
                        assert_eq!(data.last(), Some(&expected), "seed {seed}");
                    }
                }
            }
        });
    }
}
