//! Rayon for a mixed cluster. Each node runs one rank, with a Rayon worker pinned to each of its
//! physical cores, and work is split in proportion to those cores.
//!
//! ```
//! use ragtag::prelude::*;
//!
//! fn main() -> ragtag::Result<()> {
//!     let job = ragtag::init()?;
//!     let mine = job.partition(1_000_000).local();
//!     let part: f64 = mine.into_par_iter().map(|i| (i as f64).sqrt()).sum();
//!     let total = job.all_reduce(part, Sum)?;
//!     if job.rank() == 0 {
//!         println!("{}\n{total}", job.cluster());
//!     }
//!     job.finish()
//! }
//! ```
//!
//! Run it alone, or with `ragtag run --simulate 4,8,12,16 PROGRAM`. Most calls are methods of
//! [`Group`], which a [`Job`] dereferences to.

mod atomic_file;
mod balance;
#[cfg(doctest)]
mod book;
mod boot_id;
mod bootstrap;
mod cluster;
mod collective;
mod distributed;
mod endpoint;
mod error;
mod fork;
mod group;
mod job;
mod message;
mod node;
mod pages;
mod panics;
mod simd;
#[cfg(test)]
#[path = "../tests/support/skip.rs"]
mod skip;
pub mod testing;
mod trace;
mod transport;
mod wire;

// The inside of the `ragtag` command, which is no part of the stable interface.
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod farm;
#[doc(hidden)]
pub mod hosts;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod launch;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod report;
#[doc(hidden)]
pub mod settings;

pub use atomic_file::replace_file;
pub use balance::{Balancer, Items, ParRange, ProgressBar};
pub use cluster::{Cluster, Partition};
pub use collective::{Max, Min, Operator, Product, Sum, WrappingProduct, WrappingSum};
pub use distributed::{
    AnyArray, Array, FetchPlan, Fetched, Float, Halo, Slot, Window, Zip, Zippable, zip,
};
pub use error::{Error, Fate, Peer, Result};
pub use group::Group;
#[cfg(feature = "mpi")]
pub use job::embed;
pub use job::{Builder, Job, Phase, init};
pub use message::{Envelope, RecvRequest, SendRequest};
/// The `mpi` crate, in the version whose communicators [`embed`] takes.
#[cfg(feature = "mpi")]
pub use mpi;
pub use node::{ByteOrder, Node, Worker, worker};
#[doc(hidden)]
pub use wire::TypeCode;
pub use wire::{Buffer, Element};
#[cfg(fuzzing)]
pub use {endpoint::fuzz::fuzz_frames, transport::tcp::fuzz::fuzz_handshake};

/// Rayon's prelude, [`Job`] and the operators.
pub mod prelude {
    pub use rayon::prelude::*;

    pub use crate::{Job, Max, Min, Product, Sum, WrappingProduct, WrappingSum};
}

/// The same cases in every run.
#[cfg(test)]
fn seeded(cases: u32) -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
