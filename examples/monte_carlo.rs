//! How far does a random walk get? Each walk takes its random numbers from its own index, so the
//! histogram, and every bit of the mean, is the same on any cluster.
//!
//!     ragtag run --simulate 4,8,12,16 target/release/examples/monte_carlo

use clap::Parser;
use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64Mcg;
use serde::{Deserialize, Serialize};

/// Makes a histogram of the distances that random walks in a plane reach.
#[derive(Parser)]
#[command(name = "monte_carlo")]
struct Arguments {
    /// The number of walks.
    #[arg(long, default_value_t = 1_000_000, value_parser = clap::value_parser!(u32).range(1000..))]
    walks: u32,
    /// Another seed gives other walks.
    #[arg(long, default_value_t = 0)]
    seed: u32,
}

const STEPS: u32 = 100;
const BINS: usize = 20;

#[derive(Default, Serialize, Deserialize)]
struct Tally {
    /// Walks by their distance, in bins of width 1. The last takes all the rest.
    bins: [u64; BINS],
    squared_distances: f64,
}

fn main() -> ragtag::Result<()> {
    let Arguments { walks, seed } = Arguments::parse();
    let job = ragtag::init()?;

    let tally = job
        .par_range(0..walks as usize)
        .progress("walking")
        .map(|index| squared_distance(u64::from(seed) << 32 | index as u64))
        .fold(Tally::default, Tally::count)
        .reduce(Tally::default, Tally::merge)?;

    let mean = tally.squared_distances / f64::from(walks);
    if job.rank() == 0 {
        let tallest = tally.bins.iter().fold(1, |tallest, &count| count.max(tallest));
        for (distance, count) in tally.bins.into_iter().enumerate() {
            println!("{distance:>3} {count:>10} {}", "#".repeat((60 * count / tallest) as usize));
        }
        println!("mean squared distance {mean:?}");
    }
    job.finish()?;

    // A step's two parts each have a variance of 1/3, and the squares scatter about as much as
    // their mean.
    let expected = f64::from(STEPS) * 2.0 / 3.0;
    if (mean / expected - 1.0).abs() > 6.0 / f64::from(walks).sqrt() {
        return Err(ragtag::Error::user(format!("the mean is too far from {expected}")));
    }
    Ok(())
}

/// It uses only arithmetic that gives the same bits everywhere, and so no `sin` or `exp`.
fn squared_distance(seed: u64) -> f64 {
    let mut random = Pcg64Mcg::seed_from_u64(seed);
    let mut step = || 2.0 * random.random::<f64>() - 1.0;
    let (x, y) = (0..STEPS).fold((0.0, 0.0), |(x, y), _| (x + step(), y + step()));
    x * x + y * y
}

impl Tally {
    fn count(mut self, squared_distance: f64) -> Self {
        self.bins[(squared_distance.sqrt() as usize).min(BINS - 1)] += 1;
        self.squared_distances += squared_distance;
        self
    }

    fn merge(mut self, later: Self) -> Self {
        self.bins.iter_mut().zip(later.bins).for_each(|(count, more)| *count += more);
        self.squared_distances += later.squared_distances;
        self
    }
}
