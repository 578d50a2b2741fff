//! Processes that call `init` several times. Each call joins only the same call of other ranks.

use std::path::Path;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use ragtag::Builder;
use ragtag::prelude::*;

use crate::launchers::{Launcher, get_rank};
use crate::support::{Finished, eventually, test_as_rank, when_rank};

const LIMIT: usize = 3000;

/// The book's `count_multiples`. Prints `count DIVISOR COUNT` or `error DIVISOR MESSAGE`.
fn print_multiple_count(builder: Builder, divisor: usize) {
    let result = builder.init().and_then(|job| {
        let count: u64 = job.par_range(0..LIMIT).map(|n| u64::from(n % divisor == 0)).sum()?;
        job.finish().map(|()| count)
    });
    match result {
        Ok(count) => println!("count {divisor} {count}"),
        Err(error) => println!("error {divisor} {error}"),
    }
}

fn new_builder() -> Builder {
    Job::builder().private_pool()
}

/// Makes three calls. Rank 1 applies `break_builder` to the first.
fn count_three_times(break_builder: fn(Builder) -> Builder) -> ragtag::Result<()> {
    let first = if get_rank() == 1 { break_builder(new_builder()) } else { new_builder() };
    for (builder, divisor) in [(first, 2), (new_builder(), 3), (new_builder(), 5)] {
        print_multiple_count(builder, divisor);
    }
    Ok(())
}

#[track_caller]
fn assert_only_first_call_fails(launcher: Launcher, cause: &str) {
    let done = launcher.run_test().ok();
    assert_eq!(done.lines("count "), ["3 1000", "3 1000", "5 600", "5 600"], "{}", done.stdout);
    let errors = done.lines("error 2 ");
    assert_eq!(errors.iter().filter(|error| error.contains(cause)).count(), 2, "{errors:?}");
}

#[track_caller]
fn assert_all_calls_fail(done: &Finished, call_count: usize, cause: &str) {
    let errors = done.lines("error ");
    assert_eq!(errors.len(), call_count, "{}{}", done.stdout, done.stderr);
    assert!(errors.iter().any(|error| error.contains(cause)), "{errors:?}");
}

#[test]
fn a_bad_setting_on_one_rank_fails_that_call_on_every_rank() {
    when_rank(|| count_three_times(|builder| builder.cores(0)));
    for launcher in Launcher::ALL {
        assert_only_first_call_fails(launcher, "`cores`");
    }
}

#[test]
fn a_missing_interface_on_one_rank_fails_that_call_on_every_rank() {
    when_rank(|| count_three_times(|builder| builder.interface("missing0")));
    for launcher in Launcher::ALL {
        assert_only_first_call_fails(launcher, "missing0");
    }
}

#[test]
fn a_pool_failure_on_one_rank_fails_that_call_on_every_rank() {
    when_rank(|| {
        rayon::join(|| (), || ());
        count_three_times(|_| Job::builder())
    });
    for launcher in Launcher::ALL {
        assert_only_first_call_fails(launcher, "");
    }
}

#[test]
fn a_timeout_on_one_rank_fails_every_later_call() {
    when_rank(|| {
        let timed_out = Path::new("timed-out");
        if get_rank() == 0 {
            eventually("rank 1's timeout", || timed_out.exists().then_some(()));
        }
        for divisor in [2, 3] {
            print_multiple_count(new_builder().timeout(Duration::from_millis(300)), divisor);
            std::fs::write(timed_out, "")?;
        }
        Ok(())
    });
    for launcher in Launcher::ALL {
        assert_all_calls_fail(&launcher.run_test(), 4, "in time");
    }
}

#[test]
fn a_bad_variable_in_one_of_two_programs_in_turn_fails_only_that_program() {
    when_rank(|| {
        print_multiple_count(new_builder(), std::env::var("DIVISOR").unwrap().parse().unwrap());
        Ok(())
    });
    let script = r#"DIVISOR=2 RAGTAG_CORES=$((1 - TEST_RANK)) "$@"; DIVISOR=3 "$@""#;
    let done = Launcher::Local.run_script(script, &test_as_rank()).ok();
    assert_eq!(done.lines("count "), ["3 1000"; 2]);
    assert_eq!(done.stdout.matches("RAGTAG_CORES").count(), 2);
}

/// Two threads make one call each, without overlap. Thread `first_index` calls first.
fn count_in_two_threads(first_index: usize, new_thread: fn(usize) -> thread::Builder) {
    let threads = [2, 3].map(|divisor| {
        let (sender, receiver) = mpsc::channel();
        let count = move || receiver.recv().map(|()| print_multiple_count(new_builder(), divisor));
        (sender, new_thread(divisor).spawn(count).unwrap())
    });
    let mut threads = Vec::from(threads);
    threads.rotate_left(first_index);
    for (sender, thread) in threads {
        sender.send(()).unwrap();
        thread.join().unwrap().unwrap();
    }
}

#[test]
fn unnamed_threads_that_call_in_different_orders_get_errors() {
    when_rank(|| {
        count_in_two_threads(get_rank(), |_| thread::Builder::new());
        Ok(())
    });
    for launcher in Launcher::ALL {
        assert_all_calls_fail(&launcher.run_test().ok(), 4, "different threads");
    }
}

#[test]
fn named_threads_that_call_in_different_orders_get_errors() {
    when_rank(|| {
        count_in_two_threads(get_rank(), |divisor| {
            thread::Builder::new().name(format!("t{divisor}"))
        });
        Ok(())
    });
    assert_all_calls_fail(&Launcher::Local.run_test().ok(), 4, "\"t3\"");
}

#[test]
fn threads_of_one_name_that_call_at_once_get_errors() {
    when_rank(|| {
        let spawn = |divisor| {
            let count = move || print_multiple_count(new_builder(), divisor);
            thread::Builder::new().name("pool".into()).spawn(count).unwrap()
        };
        // Rank 0's first call cannot return before rank 1 calls, so rank 0's two calls overlap.
        let calls_began = Path::new("calls-began");
        if get_rank() == 1 {
            eventually("rank 0's calls", || calls_began.exists().then_some(()));
            thread::sleep(Duration::from_secs(1));
        }
        let threads = [2, 3].map(spawn);
        std::fs::write(calls_began, "")?;
        threads.into_iter().for_each(|thread| thread.join().unwrap());
        Ok(())
    });
    assert_all_calls_fail(&Launcher::Local.run_test().ok(), 4, "at once");
}

#[test]
fn threads_that_call_in_one_order_get_their_counts() {
    when_rank(|| {
        count_in_two_threads(0, |_| thread::Builder::new());
        // Ranks differ in their numbers of other threads, as they do with their numbers of cores.
        let _pool = rayon::ThreadPoolBuilder::new().num_threads(1 + get_rank()).build().unwrap();
        thread::spawn(|| print_multiple_count(new_builder(), 5)).join().unwrap();
        Ok(())
    });
    let expected = ["2 1500", "2 1500", "3 1000", "3 1000", "5 600", "5 600"];
    assert_eq!(Launcher::Local.run_test().ok().lines("count "), expected);
}

#[test]
fn an_unnamed_thread_between_a_pool_and_a_later_thread_gets_its_count() {
    when_rank(|| {
        let _pool = rayon::ThreadPoolBuilder::new().num_threads(1 + get_rank()).build().unwrap();
        count_in_two_threads(0, |_| thread::Builder::new());
        Ok(())
    });
    let expected = ["2 1500", "2 1500", "3 1000", "3 1000"];
    assert_eq!(Launcher::Local.run_test().ok().lines("count "), expected);
}
