//! Times messages and collectives beside `twins/communication.c`. A case is named
//! `OPERATION/SIZE/nRANKS`.

mod rank;

use std::process::Command;

pub use self::rank::rank;
use crate::harness::{self, Bench, Context, Result, Role, Side};

/// ragtag and every MPI on `ranks` ranks, repeating each operation for about `milliseconds`.
pub fn sides(bench: &Bench, ranks: usize, milliseconds: u32) -> Result<Vec<Side<'_>>> {
    let mut sides = vec![Side::new("ragtag", Role::Subject, move |cases| {
        time(bench, harness::ragtag_ranks(&["-n", &ranks.to_string()])?, milliseconds, cases)
    })];
    for mpi in bench.mpis()? {
        sides.push(Side::new(&mpi.name, Role::Rival, move |cases| {
            let command = mpi.command(bench, "communication", ranks, bench.placement(ranks))?;
            time(bench, command, milliseconds, cases)
        }));
    }
    Ok(sides)
}

/// Runs all of `cases` in one job, and returns their times.
pub fn time(
    bench: &Bench,
    mut job: Command,
    milliseconds: u32,
    cases: &[&str],
) -> Result<Vec<f64>> {
    job.arg(bench.options.seconds(milliseconds).to_string());
    for case in cases {
        let (operation, bytes) = parse(case)?;
        job.args([operation, &bytes.to_string()]);
    }
    bench.run(&mut job)?.figures("seconds")
}

/// A case's operation, and its size in bytes.
pub fn parse(case: &str) -> Result<(&str, usize)> {
    let mut parts = case.split('/');
    let (operation, size) = parts.next().zip(parts.next()).context("a case has no size")?;
    Ok((operation, parse_size::parse_size(size)?.try_into()?))
}
