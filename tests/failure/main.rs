//! What the other ranks hear when one errs, dies or freezes, and when strangers call.

#[path = "../communication/ranks.rs"]
mod ranks;
#[path = "../support/skip.rs"]
mod skip;
#[path = "../support/mod.rs"]
mod support;

mod departure;
mod mismatch;
mod partitions;
mod refused_calls;
mod silence;
mod strangers;

use std::time::Duration;

/// Loose enough for a busy machine, and far short of any timeout that could end a wait instead.
const PROMPTLY: Duration = Duration::from_secs(15);

#[track_caller]
fn assert_says(text: &str, words: &[&str]) {
    assert!(words.iter().all(|word| text.contains(word)), "wanted {words:?} in {text:?}");
}

/// Prints a rank's error as a line `failed: ...`.
fn report<T>(outcome: ragtag::Result<T>) -> ragtag::Result<()> {
    outcome.map(drop).inspect_err(|error| println!("failed: {error}"))
}

/// Checks that `count` ranks reported, each with all of `words`.
#[track_caller]
fn assert_reports(process: &support::Process, count: usize, words: &[&str]) {
    process.await_lines("failed: ", count).iter().for_each(|line| assert_says(line, words));
}

/// Signals the rank that printed `pid N`.
fn signal_rank(process: &support::Process, signal: rustix::process::Signal) {
    let pid = process.await_lines("pid ", 1)[0].parse().unwrap();
    rustix::process::kill_process(rustix::process::Pid::from_raw(pid).unwrap(), signal).unwrap();
}
