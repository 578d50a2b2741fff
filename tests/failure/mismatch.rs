use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use ragtag::{Error, Job, Max, Result, Sum};

use crate::ranks::{launch, ranks};
use crate::support::{Run, when_rank};
use crate::{PROMPTLY, assert_reports, assert_says, report};

/// The last rank makes the call with `true`. Every rank must name it and both calls, there or in
/// a later call.
#[track_caller]
fn clash<T>(calls: [&str; 2], call: impl Fn(&Job, bool) -> Result<T> + Sync) {
    for size in [2, 5] {
        ranks(size, |job| {
            let began = Instant::now();
            let first = call(job, job.rank() == size - 1).err();
            let error =
                first.or_else(|| std::iter::repeat_with(|| job.barrier()).find_map(Result::err));
            let error = error.unwrap();
            assert!(began.elapsed() < PROMPTLY);
            let Error::Mismatch { first, first_call, second, second_call } = &error else {
                panic!("{error}");
            };
            assert!(first.rank < second.rank && second.rank == size - 1, "{error}");
            assert_says(first_call, &[calls[0]]);
            assert_says(second_call, &[calls[1]]);
        });
    }
}

#[test]
fn different_counts() {
    clash(["all_reduce on 3 × f64", "all_reduce on 4 × f64"], |job, odd| {
        job.all_reduce_in_place(&mut vec![0.0; 3 + usize::from(odd)], Sum)
    });
}

#[test]
fn counts_that_choose_different_algorithms() {
    clash(["on 1 × u8", "on 9000000 × u8"], |job, odd| {
        job.all_reduce_in_place(&mut vec![0_u8; if odd { 9_000_000 } else { 1 }], Sum)
    });
}

#[test]
fn different_operations() {
    clash(["barrier", "broadcast"], |job, odd| match odd {
        true => job.broadcast(0, 0_u8).map(drop),
        false => job.barrier(),
    });
}

#[test]
fn different_types() {
    clash(["1 × f64", "1 × u64"], |job, odd| match odd {
        true => job.all_gather(0_u64).map(drop),
        false => job.all_gather(0_f64).map(drop),
    });
    clash(["value type", "value type"], |job, odd| match odd {
        true => job.all_gather_values(&0_u64).map(drop),
        false => job.all_gather_values(&0_i64).map(drop),
    });
}

#[test]
fn different_operators() {
    clash(["with Sum", "with Max"], |job, odd| match odd {
        true => job.all_reduce(1, Max),
        false => job.all_reduce(1, Sum),
    });
}

#[test]
fn different_roots_where_ranks_only_send() {
    clash(["(root 0)", "(root "], |job, odd| job.broadcast(if odd { job.rank() } else { 0 }, 0));
}

#[test]
fn a_call_during_which_a_mismatch_comes_to_light_reports_it() {
    for _ in 0..100 {
        ranks(2, |job| {
            let outcome = job.broadcast(job.rank(), 0).and_then(|_| job.barrier());
            assert!(matches!(outcome, Err(Error::Mismatch { .. })), "{outcome:?}");
        });
    }
}

#[test]
fn different_roots_where_ranks_only_wait() {
    clash(["(root ", "(root 0)"], |job, odd| {
        job.broadcast(if odd { 0 } else { job.size() - 1 }, 0)
    });
}

#[test]
fn ranks_that_only_wait_find_out_while_other_threads_talk() {
    ranks(2, |job| {
        let (other, is_over) = (1 - job.rank(), AtomicBool::new(false));
        thread::scope(|scope| {
            scope.spawn(|| {
                while !is_over.load(SeqCst) && job.send(other, 0, &[0_u8]).is_ok() {
                    thread::yield_now();
                }
            });
            let outcome = job.broadcast(other, 0);
            is_over.store(true, SeqCst);
            assert!(matches!(outcome, Err(Error::Mismatch { .. })), "{outcome:?}");
        });
    });
}

#[test]
fn ranks_that_only_sent_hear_at_finish() {
    when_rank(|| {
        let job = ragtag::init()?;
        // Rank 0 is already leaving when rank 1 makes its call.
        sleep(Duration::from_millis(300) * job.rank() as u32);
        report(job.broadcast(job.rank(), 0_u8).and_then(|_| job.finish()))
    });
    assert_reports(&launch("-n 2 --grace 60").start(), 2, &["(root 0) while rank 1", "(root 1)"]);
}

#[test]
fn a_root_hears_at_finish_that_its_slice_did_not_fit() {
    when_rank(|| {
        let job = ragtag::init()?;
        if job.rank() == 0 {
            sleep(Duration::from_millis(300));
        }
        let mut data = vec![0_u64; 3 + job.rank()];
        report(job.broadcast_in_place(0, data.as_mut_slice()).and_then(|()| job.finish()))
    });
    assert_reports(&launch("-n 2 --grace 60").start(), 2, &["sent 3 × u64", "expected 4 × u64"]);
}

#[test]
fn a_collective_that_the_other_rank_never_calls_fails_its_sender() {
    when_rank(|| {
        let job = ragtag::init()?;
        if job.rank() == 1 {
            return job.finish();
        }
        report(job.broadcast(0, 0_u8).and_then(|_| job.finish()))
    });
    assert_reports(&launch("-n 2 --grace 60").start(), 1, &["rank 1 (", "left the job early"]);
}
