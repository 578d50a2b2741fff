//! Timing inside a rank program. `twins/communication.c` follows the same steps.

use std::time::Instant;

use ragtag::{Group, Max};

use super::Result;

/// Runs `work` from a common start, and returns its result and the slowest rank's seconds.
pub fn time_ranks<R>(job: &Group, work: impl FnOnce() -> Result<R>) -> Result<(R, f64)> {
    job.barrier()?;
    let start = Instant::now();
    let result = work()?;
    Ok((result, job.all_reduce(start.elapsed().as_secs_f64(), Max)?))
}

/// Seconds per call, from the first batch to last half of `budget` seconds. `batch` makes as many
/// calls as it is told and returns their time, which must be the same on every rank.
pub fn time_per_call(budget: f64, mut batch: impl FnMut(usize) -> Result<f64>) -> Result<f64> {
    let mut calls = 1.0;
    loop {
        let seconds = batch(calls as usize)?;
        if seconds >= budget / 2.0 {
            return Ok(seconds / calls);
        }
        calls = (calls * (budget / seconds).min(16.0)).ceil();
    }
}
