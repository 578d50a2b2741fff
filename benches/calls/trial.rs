//! Times a call and its plain twin in turn, inside one job.

use std::hint::black_box;
use std::ops::{Deref, Range};

use procfs::process::{ClearRefs, Process};
use ragtag::{Job, Max};

use crate::harness::{Context, Result, ensure, time_per_call, time_ranks};

/// A name, the name of its plain twin, and what compares the two.
pub struct Case(pub &'static str, pub &'static str, pub fn(&Trial) -> Result<()>);

pub struct Trial<'a> {
    pub job: &'a Job,
    /// The number of items.
    pub n: usize,
    /// Seconds for each side.
    pub budget: f64,
}

impl Deref for Trial<'_> {
    type Target = Job;

    fn deref(&self) -> &Job {
        self.job
    }
}

impl Trial<'_> {
    /// The other rank.
    pub fn other(&self) -> usize {
        1 - self.rank()
    }

    /// This rank's items in the split by cores.
    pub fn local(&self) -> Range<usize> {
        self.partition(self.n).local()
    }

    /// Both sides return a figure from their result, in which they must agree.
    pub fn compare(
        &self,
        mut call: impl FnMut() -> Result<f64>,
        mut plain: impl FnMut() -> Result<f64>,
    ) -> Result<()> {
        let (got, wanted) = (call()?, plain()?);
        ensure!((got - wanted).abs() <= 1e-9 * wanted.abs(), "got {got}, and not {wanted}");
        let ([seconds, memory], [plain_seconds, plain_memory]) =
            (self.measure(&mut call)?, self.measure(&mut plain)?);
        if self.rank() == 0 {
            println!("result {} {seconds} {memory} {plain_memory}", plain_seconds / seconds);
        }
        Ok(())
    }

    /// Seconds for a call, and the most megabytes that either rank took meanwhile.
    fn measure(&self, call: &mut dyn FnMut() -> Result<f64>) -> Result<[f64; 2]> {
        let process = Process::myself()?;
        let peak = || anyhow::Ok(process.status()?.vmhwm.context("no peak")? as f64 * 1024.0 / 1e6);
        process.clear_refs(ClearRefs::PeakRSS)?;
        let before = peak()?;
        let seconds = time_per_call(self.budget, |calls| {
            let batch = || (0..calls).try_for_each(|_| call().map(|it| _ = black_box(it)));
            Ok(time_ranks(self, batch)?.1)
        })?;
        Ok([seconds, self.all_reduce(peak()? - before, Max)?])
    }
}

pub fn value(index: usize) -> f64 {
    (index as f64).sqrt()
}

pub fn values(indices: Range<usize>) -> Vec<f64> {
    indices.map(value).collect()
}

/// A few of the items, cheaply enough to leave a time as it is.
pub fn digest_by<T>(items: &[T], figure: impl Fn(&T) -> f64) -> f64 {
    let some = black_box(items).iter().rev().step_by(items.len() / 4 + 1);
    items.len() as f64 + some.map(figure).sum::<f64>()
}

pub fn digest(items: &[f64]) -> f64 {
    digest_by(items, |&item| item)
}
