//! The rank programs.

use std::fs;
use std::hint::black_box;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use ragtag::Partition;
use ragtag::prelude::*;

use crate::harness::{Result, bail, ensure, time_per_call, time_ranks};
use crate::workload::{Workload, compute};

/// Prints the loop's seconds and the share of core time spent in items, then its sum. Creates the
/// file `cue` as the timed loop begins.
pub fn balance(job: &Job, scheme: &str, path: &str, cue: &str) -> Result<()> {
    let workload = Workload::from_text(&fs::read_to_string(path)?)?;
    let (n, busy_nanoseconds) = (workload.items.len(), AtomicU64::new(0));
    let run_loop = |partition: Option<Partition>| {
        busy_nanoseconds.store(0, Relaxed);
        time_ranks(job, || {
            let start = Instant::now();
            let item = |index| {
                let begun = start.elapsed();
                let value = workload.run(index, job.rank(), begun.as_secs_f64());
                busy_nanoseconds.fetch_add((start.elapsed() - begun).as_nanos() as u64, Relaxed);
                value
            };
            let sum: u64 = match partition {
                // One item at a time, as in the twin's `schedule(dynamic)`.
                Some(partition) => {
                    let mine = partition.local().into_par_iter().with_max_len(1);
                    job.all_reduce(mine.map(item).sum(), Sum)?
                }
                None => job.par_range(0..n).map(item).sum()?,
            };
            Ok(sum)
        })
    };
    let partition = match scheme {
        "equal" => Some(job.partition_by_weights(n, &vec![1.0; job.size()])?),
        "by-cores" => Some(job.partition(n)),
        "measured" => {
            run_loop(None)?;
            Some(job.measured_partition(n))
        }
        "stealing" => None,
        _ => bail!("there is no scheme {scheme}"),
    };
    job.barrier()?;
    fs::write(cue, "")?;
    let (sum, seconds) = run_loop(partition)?;
    let busy = job.all_reduce(busy_nanoseconds.into_inner(), Sum)? as f64 / 1e9;
    let cores = job.cluster().total_cores() as f64;
    if job.rank() == 0 {
        println!("result {seconds} {}\nsum {sum}", busy / (cores * seconds));
    }
    Ok(())
}

/// Takes ten steps under a balancer on two ranks. Prints the second rank's share, the number of
/// moves, and how many times slower than the first that rank really was.
pub fn iterate(job: &Job, items: usize) -> Result<()> {
    let mut partition = job.partition(items);
    let mut balancer = job.balancer(&partition);
    let (mut moves, mut done, mut seconds) = (0, 0, 0.0);
    for _ in 0..10 {
        // The ranks of an iterative code wait for each other in every step.
        job.barrier()?;
        let start = Instant::now();
        let mine = partition.local().into_par_iter();
        black_box(mine.map(|index| compute(index, black_box(100_000))).sum::<u64>());
        let time = start.elapsed();
        (done, seconds) = (done + partition.local().len(), seconds + time.as_secs_f64());
        if let Some(better) = balancer.step(time)? {
            (partition, moves) = (better, moves + 1);
        }
    }
    let paces = job.all_gather(seconds / done as f64)?;
    if job.rank() == 0 {
        let share = partition.range(1).len() as f64 / items as f64;
        println!("result {share} {moves} {}", paces[1] / paces[0]);
    }
    Ok(())
}

/// Prints the seconds of one call of `operation` over `n` trivial items, as `side` does it.
pub fn overhead(job: &Job, side: &str, operation: &str, n: usize, budget: f64) -> Result<()> {
    // Neither sum has a closed form that the compiler could put in the loop's place.
    let float = |index: usize| f64::from(index as u32 as i32) * 0.5;
    let integer = |index: usize| (index ^ (index >> 3)) as u64;
    let expected = match operation {
        "float" => (0..n).map(float).sum(),
        _ => (0..n).map(integer).sum::<u64>() as f64,
    };
    let call = |_| {
        let range = 0..black_box(n);
        let sum: f64 = match (side, operation) {
            ("barrier", _) => return Ok(job.barrier()?),
            ("rayon", "float") => range.into_par_iter().map(float).sum(),
            ("rayon", _) => range.into_par_iter().map(integer).sum::<u64>() as f64,
            (_, "float") => job.par_range(range).map(float).sum()?,
            _ => job.par_range(range).map(integer).sum::<u64>()? as f64,
        };
        ensure!(sum == expected, "{side} gave {sum} in place of {expected}");
        Ok(())
    };
    call(0)?;
    let batch = |calls| Ok(time_ranks(job, || (0..calls).try_for_each(call))?.1);
    let seconds = time_per_call(budget, batch)?;
    if job.rank() == 0 {
        println!("seconds {seconds}");
    }
    Ok(())
}
