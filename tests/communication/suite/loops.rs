use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::sleep;
use std::time::Duration;

use ragtag::{Job, Result, Sum};

use super::Check;
use super::pairwise::pairwise_sum;

pub const CASES: &[Check] = &[
    every_result_is_the_serial_one,
    a_stuck_rank_loses_its_unstarted_items,
    sub_groups_run_their_own_loops_at_once,
];

/// Values of very different sizes, so that any change in the order of adding shows.
fn value(index: usize) -> f64 {
    let bits = (index as u64 + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    f64::from((bits >> 32) as i32) / f64::from(1 << (bits % 30)) / 7.0
}

fn every_result_is_the_serial_one(job: &Job) -> Result<()> {
    // Uneven delays make the ranks steal.
    let slow = |index: usize| {
        if index.is_multiple_of(64) {
            sleep(Duration::from_micros(job.rank() as u64 % 3 * 400));
        }
        value(index)
    };
    for len in [0, 1, 2500] {
        let (values, items) = (Vec::from_iter((0..len).map(value)), || job.par_range(0..len));
        let sum: f64 = items().map(slow).sum()?;
        assert_eq!(sum.to_bits(), pairwise_sum(&values).to_bits());
        let digits = |value: f64| (value as u8).to_string();
        let text = items().map(|index| digits(slow(index))).reduce(String::new, |a, b| a + &b)?;
        assert_eq!(text, values.iter().copied().map(digits).collect::<String>());
        assert_eq!(items().map(slow).collect::<Vec<_>>()?, values);
        let local: Vec<f64> = items().map(slow).collect_local()?;
        assert_eq!(local, values[job.partition(len).local()]);
    }
    Ok(())
}

/// Rank 0's items end only once another rank has run one of those that began as rank 0's.
fn a_stuck_rank_loses_its_unstarted_items(job: &Job) -> Result<()> {
    let len = 50 * job.cluster().total_cores();
    let (of_first, runs, stolen) =
        (job.partition(len).range(0), AtomicU64::new(0), AtomicU64::new(0));
    job.par_range(0..len).for_each(|index| {
        runs.fetch_add(1, Relaxed);
        if job.rank() == 0 && job.size() > 1 {
            job.probe(None, 0).unwrap();
        } else if job.rank() > 0 && of_first.contains(&index) {
            stolen.fetch_add(1, Relaxed);
            job.send::<u8>(0, 0, &[]).unwrap();
        }
    })?;
    let [runs, stolen] = job.all_reduce([runs, stolen].map(AtomicU64::into_inner), Sum)?;
    assert_eq!((runs, stolen > 0), (len as u64, job.size() > 1));
    if job.rank() == 0 {
        (0..stolen).try_for_each(|_| job.recv_any::<u8>(0).map(drop))?;
    }
    Ok(())
}

fn sub_groups_run_their_own_loops_at_once(job: &Job) -> Result<()> {
    let (half, len) = (job.split(job.rank() % 2)?, 1000 * (1 + job.rank() % 2));
    assert_eq!(half.par_range(0..len).sum::<usize>()?, (0..len).sum::<usize>());
    Ok(())
}
