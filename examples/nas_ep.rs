//! The EP kernel of the NAS Parallel Benchmarks, split by cores: it draws pairs of Gaussian
//! deviates, and checks their count and sums against NASA's published values.
//!
//!     ragtag run --simulate 4,8,12,16 target/release/examples/nas_ep A

use std::array;
use std::f64::consts::{FRAC_1_SQRT_2, LN_2};
use std::time::Instant;

use clap::{Parser, ValueEnum};
use ragtag::prelude::*;

/// Runs and verifies the NAS EP benchmark.
#[derive(Parser)]
#[command(name = "nas_ep")]
struct Arguments {
    /// The size: 2^24, 2^25, 2^28 or 2^30 pairs.
    #[arg(ignore_case = true, default_value = "S")]
    class: Class,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
#[value(rename_all = "UPPER")]
enum Class {
    S,
    W,
    A,
    B,
}

fn main() -> ragtag::Result<()> {
    let Arguments { class } = Arguments::parse();
    let (log_size, published_pairs, published_sums) = match class {
        Class::S => (24, 13_176_389, [-3.24783465203474e3, -6.958407078382297e3]),
        Class::W => (25, 26_354_769, [-2.863319731645753e3, -6.320053679109499e3]),
        Class::A => (28, 210_832_767, [-4.295875165629892e3, -1.580732573678431e4]),
        Class::B => (30, 843_345_606, [4.033815542441498e4, -2.660669192809235e4]),
    };
    let job = ragtag::init()?;
    let start = Instant::now();

    let batches = job.partition((1 << log_size) / BATCH).local();
    let mut tally = batches.into_par_iter().map(run_batch).reduce(Tally::default, Tally::merge);
    job.all_reduce_in_place(&mut tally.sums, Sum)?;
    job.all_reduce_in_place(&mut tally.bins, Sum)?;

    let Tally { sums, bins } = tally;
    let pairs: u64 = bins.iter().sum();
    let is_close = |axis: usize| (sums[axis] / published_sums[axis] - 1.0).abs() <= 1e-8;
    let verified = pairs == published_pairs && is_close(0) && is_close(1);
    if job.rank() == 0 {
        let seconds = start.elapsed().as_secs_f64();
        println!("{}\n\nNAS EP class {class:?}", job.cluster());
        println!("pairs {pairs}\nsums {:.15e} {:.15e}", sums[0], sums[1]);
        println!("bins {}", bins.map(|count| count.to_string()).join(" "));
        println!("seconds {seconds:.4}\n{}", if verified { "verified" } else { "FAILED" });
    }
    job.finish()?;
    if !verified {
        let published = format!("{published_pairs} pairs with sums {published_sums:?}");
        return Err(ragtag::Error::user(format!("the published result is {published}")));
    }
    Ok(())
}

/// Pairs drawn by one task.
const BATCH: usize = 1 << 16;
/// Pairs drawn between two passes. Their buffers stay in the first-level cache.
const BLOCK: usize = 512;

/// The sums of the deviates, and how many pairs fell in each square ring around the origin.
#[derive(Default)]
struct Tally {
    sums: [f64; 2],
    bins: [u64; 10],
}

impl Tally {
    fn merge(self, other: Self) -> Self {
        Self {
            sums: array::from_fn(|axis| self.sums[axis] + other.sums[axis]),
            bins: array::from_fn(|bin| self.bins[bin] + other.bins[bin]),
        }
    }
}

/// Marsaglia's polar method, in short passes so that none has an unpredictable branch and the
/// costly ones vectorise.
fn run_batch(batch: usize) -> Tally {
    let mut random = Generator::skipping(2 * BATCH as u64 * batch as u64);
    let [mut xs, mut ys, mut scales] = [[0.0; BLOCK]; 3];
    let ([mut sum_x, mut sum_y], mut bins) = ([0.0; 2], [0; 10]);
    for _ in 0..BATCH / BLOCK {
        // Keep the points in the unit disc. The next point overwrites a rejected one.
        let mut kept = 0;
        for _ in 0..BLOCK {
            let (x, y) = random.next_point();
            (xs[kept], ys[kept]) = (x, y);
            kept += usize::from(x * x + y * y <= 1.0);
        }
        let points = xs[..kept].iter().zip(&ys);
        for ((x, y), scale) in points.clone().zip(&mut scales) {
            let square = x * x + y * y;
            *scale = -2.0 * ln(square) / square;
        }
        for scale in &mut scales[..kept] {
            *scale = scale.sqrt();
        }
        for ((x, y), scale) in points.zip(&scales) {
            let (x, y) = (x * scale, y * scale);
            (sum_x, sum_y) = (sum_x + x, sum_y + y);
            let ring = if x.abs() > y.abs() { x.abs() } else { y.abs() };
            bins[usize::from(ring as u8)] += 1;
        }
    }
    Tally { sums: [sum_x, sum_y], bins }
}

/// The benchmark's generator, x ← 5^13 x mod 2^46. It keeps x in the top 46 bits of a word, where
/// a wrapping product needs no mask.
struct Generator(u64);

impl Generator {
    const MULTIPLIER: u64 = 5_u64.pow(13);
    const SEED: u64 = 271_828_183 << (64 - 46);

    fn skipping(mut values: u64) -> Self {
        let (mut state, mut power) = (Self::SEED, Self::MULTIPLIER);
        while values > 0 {
            if values % 2 == 1 {
                state = state.wrapping_mul(power);
            }
            (power, values) = (power.wrapping_mul(power), values / 2);
        }
        Self(state)
    }

    /// The next two values, each scaled to lie between -1 and 1.
    fn next_point(&mut self) -> (f64, f64) {
        // As the fraction of a float from 2 to 4, x converts exactly.
        let scaled = |state: u64| f64::from_bits(2.0_f64.to_bits() | state >> 12) - 3.0;
        let first = self.0.wrapping_mul(Self::MULTIPLIER);
        self.0 = self.0.wrapping_mul(Self::MULTIPLIER.pow(2));
        (scaled(first), scaled(self.0))
    }
}

/// The logarithm of a positive, normal number. Unlike a call to the system's, it vectorises.
fn ln(x: f64) -> f64 {
    // An integer placed in the low bits of this float is added to it, which converts the integer.
    const UNITS: f64 = (1_u64 << 52) as f64;
    // Write x as 2^k m, with m from 1/√2 to √2.
    let shifted = x.to_bits() + (1.0_f64.to_bits() - FRAC_1_SQRT_2.to_bits());
    let k = f64::from_bits(UNITS.to_bits() | shifted >> 52) - (UNITS + 1023.0);
    let m = f64::from_bits(shifted % (1 << 52) + FRAC_1_SQRT_2.to_bits());
    // ln m = 2 (s + s^3/3 + s^5/5 + ...). Ten terms reach full precision; they are summed in pairs
    // to shorten the chain of dependent operations.
    let s = (m - 1.0) / (m + 1.0);
    let (s2, s4) = (s * s, (s * s) * (s * s));
    let pair = |power: f64| 2.0 / power + 2.0 / (power + 2.0) * s2;
    let tail = pair(9.0) + s4 * (pair(13.0) + s4 * pair(17.0));
    k * LN_2 + s * (pair(1.0) + s4 * pair(5.0) + s4 * s4 * tail)
}
