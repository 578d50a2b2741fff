//! Every collective from 8 B to 64 MiB at 2, 4 and 7 ranks, against each MPI over TCP.

pub mod harness;
pub mod operations;

use harness::{Bench, Result, Row};

const OPERATIONS: [&str; 9] = [
    "broadcast",
    "reduce",
    "all_reduce",
    "gather",
    "all_gather",
    "scatter",
    "all_to_all",
    "scan",
    "exclusive_scan",
];
const SIZES: [&str; 5] = ["8B", "8KiB", "256KiB", "4MiB", "64MiB"];
const ROUNDS: usize = 3;
const MILLISECONDS: u32 = 20;

fn main() -> Result<()> {
    harness::main(drive, operations::rank)
}

fn drive(bench: &Bench) -> Result<()> {
    let mut rows = Vec::new();
    // A debug build takes minutes over the largest size.
    let sizes = &SIZES[..SIZES.len() - usize::from(bench.options.quick)];
    for ranks in [2, 4, 7] {
        let sides = operations::sides(bench, ranks, MILLISECONDS)?;
        // A job for each size keeps the sides' turns close together in time.
        for size in sizes {
            let cases = OPERATIONS.map(|operation| format!("{operation}/{size}/n{ranks}"));
            rows.extend(bench.measure(ROUNDS, &cases, &sides));
        }
        rows.extend(bench.measure(ROUNDS, &[format!("barrier/0B/n{ranks}")], &sides));
    }
    let speed_up = |row: &Row| row.speed_up().unwrap_or(f64::INFINITY);
    rows.sort_by(|a, b| speed_up(a).total_cmp(&speed_up(b)));
    harness::compare("Collectives over TCP, the worst gap first", &rows, |_| Some(1.0));
    Ok(())
}
