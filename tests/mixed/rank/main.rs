//! The program that ranks of every architecture run: `mixed-rank CASE [ARGS]...`.
//!
//! To add a case, write a function of the job, list it in `CASES`, and start it from `../main.rs`.

mod narrowing;
#[path = "../../communication/suite/mod.rs"]
mod suite;

use ragtag::{Error, Job, Result};

const CASES: &[(&str, suite::Check)] = &[
    ("ten-jobs", ten_jobs),
    ("table", table),
    ("suite", suite::run),
    ("loops", loops),
    ("narrow-message", narrowing::message),
    ("narrow-gather", narrowing::gather),
    ("narrow-sum", narrowing::sum),
];

/// Nine, and the one that every case has.
fn ten_jobs(_: &Job) -> Result<()> {
    (0..9).try_for_each(|_| Job::builder().private_pool().init()?.finish())
}

fn table(job: &Job) -> Result<()> {
    if job.rank() == 0 {
        println!("{}", job.cluster());
    }
    Ok(())
}

/// Prints the bits of a sum and of a fold whose rounding depends on the order of their operands.
fn loops(job: &Job) -> Result<()> {
    let item =
        |index: usize| (index as f64).sqrt() / if index.is_multiple_of(3) { 7.0 } else { -3.0 };
    let sum: f64 = job.par_range(0..100_003).map(item).sum()?;
    let folded = job.par_range(0..100_003).fold(|| 0.0, |sum, index| sum + item(index));
    let folded = folded.reduce(|| 0.0, |left, right| left + right)?;
    let array = job.vector(&job.partition(100_003), item)?.sum()?;
    println!("bits {:x?}", [sum, folded, array].map(f64::to_bits));
    Ok(())
}

fn main() -> Result<()> {
    let wanted = std::env::args().nth(1).unwrap_or_default();
    let (_, case) = CASES
        .iter()
        .find(|(name, _)| *name == wanted)
        .ok_or_else(|| Error::user(format!("there is no case {wanted:?}")))?;
    let job = ragtag::init()?;
    case(&job)?;
    job.finish()?;
    println!("passed on {}", std::env::consts::ARCH);
    Ok(())
}
