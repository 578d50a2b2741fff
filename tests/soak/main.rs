//! Looks for hangs, flakes, wrong results, orphans and leaks, by repetition. `make soak` runs the two
//! ignored halves; a plain `cargo test` runs one job for each fault.
//!
//! Every suite and every job is a *trial*, which runs under a [`keeper`] of its own.

#[path = "../launcher/mock.rs"]
#[allow(dead_code, reason = "the launcher's tests use the rest")]
mod mock;
#[path = "../communication/ranks.rs"]
mod ranks;
#[path = "../support/mod.rs"]
mod support;

mod diary;
mod faults;
mod job;
mod keeper;
mod plan;
mod rank;
mod strike;
mod suites;
mod sweep;
mod trials;
mod workloads;

use plan::FAULTS;

/// The number in a variable that `make soak` sets.
fn number(name: &str) -> u64 {
    let value =
        std::env::var(name).unwrap_or_else(|_| panic!("{name} is not set; run `make soak`"));
    value.parse().unwrap_or_else(|_| panic!("{name} is {value:?}, which is no number"))
}

#[test]
fn one_job_for_each_fault() {
    faults::run(0..FAULTS.len() as u64, 4);
}

#[test]
#[ignore = "half of `make soak`"]
fn soak_faults() {
    let (first, jobs) = (number("SOAK_SEED"), number("SOAK_JOBS"));
    trials::beside_a_hog(|| faults::run(first..first + jobs, 4 * trials::cpus()));
}

#[test]
#[ignore = "half of `make soak`"]
fn soak_suites() {
    suites::run(number("SOAK_ROUNDS"), number("SOAK_FULL_EVERY"), number("SOAK_CLUSTER_ROUNDS"));
}
