//! The command line of a suite.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use clap::Parser;

/// Runs a suite of benchmarks and prints Markdown tables.
///
/// The twins are built with the `mpicc` on PATH, and with each MPI whose prefix is in
/// BENCH_MPI_PREFIXES, a list with `:` between its entries.
#[derive(Parser)]
pub struct Options {
    /// Run only the cases that have every part of one filter, as in `broadcast`, `8B/n4` or
    /// `broadcast/8B/n4`.
    filters: Vec<String>,

    /// Run only the sides whose names contain one of these, as in `ragtag,mpich`.
    #[arg(long, value_delimiter = ',')]
    side: Vec<String>,

    /// Name the cases and sides, and run none.
    #[arg(long)]
    pub list: bool,

    /// Take the median of this many rounds, in place of the suite's own number.
    #[arg(long)]
    rounds: Option<NonZeroUsize>,

    /// Repeat each operation for about this long, in place of the suite's own time.
    #[arg(long)]
    milliseconds: Option<u32>,

    /// Only check that everything runs and is right: one short round, whose times mean nothing.
    #[arg(long)]
    pub quick: bool,

    /// End a child that runs for longer than this.
    #[arg(long, value_name = "SECONDS", default_value_t = 300)]
    pub deadline: u32,

    /// Print each command, to run it again under a profiler.
    #[arg(long)]
    pub verbose: bool,

    /// Write the suite's chart, if it has one, to this SVG file.
    #[arg(long, value_name = "PATH")]
    pub chart: Option<PathBuf>,

    /// Cargo passes this.
    #[arg(long, hide = true)]
    bench: bool,
}

impl Options {
    /// How long to repeat an operation, in seconds, where the suite suggests `usual` milliseconds.
    pub fn seconds(&self, usual: u32) -> f64 {
        f64::from(self.milliseconds.unwrap_or(if self.quick { 1 } else { usual })) / 1e3
    }

    pub(super) fn rounds(&self, usual: usize) -> usize {
        self.rounds.map_or(if self.quick { 1 } else { usual }, usize::from)
    }

    pub(super) fn selects_case(&self, case: &str) -> bool {
        let has = |part: &str| case.split('/').any(|own| own.eq_ignore_ascii_case(part));
        self.filters.is_empty() || self.filters.iter().any(|filter| filter.split('/').all(has))
    }

    pub(super) fn selects_side(&self, side: &str) -> bool {
        self.side.is_empty() || self.side.iter().any(|part| side.contains(&part.to_lowercase()))
    }
}
