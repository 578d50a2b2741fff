//! Uses ragtag inside a program that owns MPI.
//!
//!     cargo build --release --features mpi --example embed_in_mpi
//!     mpirun -n 2 target/release/examples/embed_in_mpi

use mpi::Threading;
use mpi::collective::SystemOperation;
use mpi::traits::CommunicatorCollectives;
use ragtag::{Error, mpi};

const ITEMS: usize = 1_000_000;

fn main() -> ragtag::Result<()> {
    let started = mpi::initialize_with_threading(Threading::Multiple);
    let (universe, _) = started.ok_or_else(|| Error::user("MPI was already started"))?;
    let world = universe.world();

    let job = ragtag::embed(&world)?;
    let sum: u64 = job.par_range(0..ITEMS).map(|i| i as u64).sum()?;

    // The program's own calls go on beside the job's, and never meet its messages.
    let part: u64 = job.partition(ITEMS).local().map(|i| i as u64).sum();
    let mut sum_by_mpi = 0_u64;
    world.all_reduce_into(&part, &mut sum_by_mpi, SystemOperation::sum());
    assert_eq!(sum, sum_by_mpi);
    if job.rank() == 0 {
        println!("{}\nragtag and MPI agree on {sum}", job.cluster());
    }
    job.finish()?;

    // MPI is still the program's, until `universe` is dropped.
    world.barrier();
    Ok(())
}
