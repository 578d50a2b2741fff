//! Arrays spread over ranks, their files, and the solvers that are built on them.

mod arithmetic;
mod cg;
mod checkpoints;
#[path = "../support/example.rs"]
mod example;
mod exchanges;
mod files;
mod refused_calls;
mod replacement;
mod saved_value;
mod scattered;
#[path = "../support/skip.rs"]
mod skip;
mod solvers;
mod stale_data;
mod sums;
#[path = "../support/mod.rs"]
mod support;
mod team;
#[path = "../support/test_data.rs"]
mod test_data;
mod unshared;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

/// The same cases in every run.
fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

/// Each rank's cores and its number of rows, which is often none or few.
fn clusters(most_rows: usize) -> impl Strategy<Value = (Vec<usize>, Vec<usize>)> {
    let rows = prop_oneof![Just(0), 1..3_usize, 0..=most_rows, 0..=most_rows];
    prop::collection::vec((1..5_usize, rows), 1..7).prop_map(|ranks| ranks.into_iter().unzip())
}

/// Checks that every rank got the same error, and that it holds `words`.
#[track_caller]
fn assert_all_say(errors: &[String], words: &str) {
    assert!(errors.iter().all(|it| *it == errors[0] && it.contains(words)), "{words}: {errors:#?}");
}
