//! Runs real processes for tests. Every child is owned by a [`Process`], which ends it and all that
//! it started when the test does, and every wait has a deadline.

#![allow(dead_code, unused_imports, reason = "each test binary uses its own part")]

mod process;
mod programs;

use std::time::{Duration, Instant};

pub use process::{Finished, Process, Run, is_alive};
pub use programs::{example, ragtag, ragtag_path, test_as_rank, when_rank};

/// Longer than anything should take on a busy machine.
pub const DEADLINE: Duration = Duration::from_secs(90);

/// Polls until `check` gives a value, and fails the test at the deadline.
#[track_caller]
pub fn eventually<T>(what: &str, mut check: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + DEADLINE;
    loop {
        if let Some(value) = check() {
            return value;
        }
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// Waits until none of these processes runs.
#[track_caller]
pub fn assert_all_end(pids: &[u32]) {
    assert!(!pids.is_empty());
    eventually(&format!("the end of {pids:?}"), || {
        (!pids.iter().any(|&pid| is_alive(pid))).then_some(())
    });
}
