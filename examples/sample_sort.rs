//! A sample sort. Each rank ends with one run of the sorted keys, in proportion to its cores.
//!
//!     ragtag run --simulate 4,8,12,16 target/release/examples/sample_sort

use clap::Parser;
use ragtag::prelude::*;
use ragtag::{Array, Group};
use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64Mcg;

/// Sorts random keys that are spread over the ranks.
#[derive(Parser)]
#[command(name = "sample_sort")]
struct Arguments {
    /// The number of keys.
    #[arg(long, default_value_t = 10_000_000)]
    keys: usize,
    /// The largest key. A small one gives many duplicates.
    #[arg(long, default_value_t = u64::MAX)]
    largest: u64,
}

/// More samples put the splitters nearer to their ideal places.
const SAMPLES_PER_RANK: usize = 256;

fn main() -> ragtag::Result<()> {
    let Arguments { keys: n, largest } = Arguments::parse();
    let job = ragtag::init()?;

    let key = |i| Pcg64Mcg::seed_from_u64(i as u64).random_range(0..=largest);
    let keys = job.vector(&job.partition(n), key)?;
    let before = fingerprint(&keys)?;
    let mut keys = sort(&job, keys)?;
    // The samples give nearly the right shares. A few keys move on to make them exact.
    let sampled = keys.partition().counts();
    keys.migrate(&job.partition(n))?;

    let ends = keys.local().first().into_iter().chain(keys.local().last());
    let ends = job.all_gather_slices(&ends.copied().collect::<Vec<_>>())?.concat();
    let is_sorted = job.all_reduce(keys.local().is_sorted(), Min)? && ends.is_sorted();
    let verified = fingerprint(&keys)? == before && is_sorted;
    if job.rank() == 0 {
        println!("by the samples {sampled:?}\nevened out {:?}", keys.partition().counts());
        println!("{}", if verified { "verified" } else { "FAILED" });
    }
    job.finish()?;
    if !verified {
        return Err(ragtag::Error::user("keys are out of order, or were lost"));
    }
    Ok(())
}

fn sort(job: &Group, mut keys: Array<u64>) -> ragtag::Result<Array<u64>> {
    let (n, first) = (keys.rows(), keys.partition().local().start);
    keys.local_mut().par_sort_unstable();

    // A key's position tells it from its equals, so that even those spread over the ranks.
    let stride = (n / (SAMPLES_PER_RANK * job.size())).max(1);
    let mine: Vec<_> = keys.local().iter().copied().zip(first..).step_by(stride).collect();
    let mut samples = job.all_gather_slices(&mine)?.concat();
    samples.sort_unstable();

    // A key goes to the rank that owns the last sample up to it.
    let owners = job.partition(samples.len());
    let mut arrived = job.all_to_all_by(keys.local(), |at, &key| {
        owners.owner(samples[1..].partition_point(|&sample| sample <= (key, first + at)))
    })?;
    drop(keys);
    // The stable sort finds each sender's run, and only merges them.
    arrived.par_sort();
    job.vector_from_local(&arrived)
}

/// A sum that does not depend on the keys' order, and changes if one is lost or altered.
fn fingerprint(keys: &Array<u64>) -> ragtag::Result<u128> {
    ragtag::zip(keys).sum(|&key| u128::from(Pcg64Mcg::seed_from_u64(key).random::<u64>()))
}
