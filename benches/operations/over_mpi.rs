//! The rank program by itself, which `tests/cluster/mpi.sh` builds with an MPI.

mod rank;
#[path = "../harness/timing.rs"]
mod timing;

/// What the rank program needs of the harness.
mod harness {
    pub use anyhow::{Context, Result, bail, ensure};

    pub use crate::timing::{time_per_call, time_ranks};
}

use harness::Result;

fn main() -> Result<()> {
    let words: Vec<String> = std::env::args().skip(1).collect();
    rank::rank(&words.iter().map(String::as_str).collect::<Vec<_>>())
}
