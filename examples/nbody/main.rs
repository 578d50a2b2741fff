//! Star clusters collapse under gravity. Every rank builds the same Barnes–Hut tree, so any rank
//! can compute any body's force. Those in a cluster's core cost most, and idle nodes steal them.
//!
//!     ragtag run --simulate 4,8,12,16 target/release/examples/nbody

mod tree;

use std::array;
use std::time::Instant;

use clap::Parser;
use clap::builder::RangedU64ValueParser as InRange;
use ragtag::prelude::*;
use ragtag::{Error, Result};
use rand::RngExt;
use rand_pcg::Pcg64Mcg;

use crate::tree::{Tree, Vector, add, direct_pull, square};

/// Simulates gravity with a Barnes–Hut tree, and checks the forces against direct summation.
#[derive(Parser)]
#[command(name = "nbody")]
struct Arguments {
    /// The number of bodies.
    #[arg(long, default_value_t = 50_000, value_parser = InRange::<usize>::new().range(2..=1 << 26))]
    bodies: usize,
    /// The number of time steps.
    #[arg(long, default_value_t = 10)]
    steps: usize,
    /// Split the bodies by cores, and steal none.
    #[arg(long)]
    by_cores: bool,
}

const TIME_STEP: f64 = 0.001;
/// Of the tree's forces, relative to those of direct summation.
const TOLERANCE: f64 = 0.02;

fn main() -> Result<()> {
    let Arguments { bodies: n, steps, by_cores } = Arguments::parse();
    let job = ragtag::init()?;
    let (mut positions, mut velocities) = (clusters(n), vec![[0.0; 3]; n]);

    let mut progress = job.progress_bar("nbody", steps);
    job.barrier()?;
    let began = Instant::now();
    for step in 1..=steps {
        let tree = Tree::new(&positions);
        let pull = |body: usize| tree.pull(tree.positions[body]);
        let pulls: Vec<Vector> = match by_cores {
            false => job.par_range(0..n).map(pull).collect()?,
            true => job.par_partition(&job.partition(n)).map(pull).collect()?,
        };
        // Leapfrog, with a total mass of 1. The velocities are half a step ahead.
        let kick = if step == 1 { TIME_STEP / 2.0 } else { TIME_STEP } / n as f64;
        for (&body, pull) in tree.indices.iter().zip(pulls) {
            velocities[body] = add(velocities[body], kick, pull);
            positions[body] = add(positions[body], TIME_STEP, velocities[body]);
        }
        progress.set(step);
    }
    let seconds = job.all_reduce(began.elapsed().as_secs_f64(), Max)?;
    drop(progress);

    let error = force_error(&job, &positions)?;
    let verified = error <= TOLERANCE;
    if job.rank() == 0 {
        let energy = velocities.iter().map(|&it| square(it)).sum::<f64>() / (2 * n) as f64;
        println!("{}\n\nkinetic energy {energy:e}\nerror {error:e}", job.cluster());
        println!("seconds {seconds:.6}\n{}", if verified { "verified" } else { "FAILED" });
    }
    job.finish()?;
    if verified {
        Ok(())
    } else {
        Err(Error::user(format!("the error should be below {TOLERANCE}")))
    }
}

/// The root mean square of the tree's error, relative to that of the force, for some of the bodies.
fn force_error(job: &Job, positions: &[Vector]) -> Result<f64> {
    let tree = Tree::new(positions);
    let compare = |body: usize| {
        let exact = direct_pull([0.0; 3], positions, positions[body]);
        (square(add(tree.pull(positions[body]), -1.0, exact)), square(exact))
    };
    let sample = job.par_range(0..positions.len().min(500)).map(compare);
    let (error, force) = sample.reduce(|| (0.0, 0.0), |a, b| (a.0 + b.0, a.1 + b.1))?;
    Ok((error / force).sqrt())
}

/// Plummer spheres of unlike size, two of them around one centre. They are the same on every rank.
fn clusters(n: usize) -> Vec<Vector> {
    const SPHERES: [(Vector, f64); 4] = [
        ([-1.0, -0.5, 0.0], 0.05),
        ([-1.0, -0.5, 0.0], 0.2),
        ([1.0, 0.0, 0.5], 0.1),
        ([0.0, 1.0, -0.5], 0.5),
    ];
    let mut random = Pcg64Mcg::new(0xcafe_f00d_d15e_a5e5);
    let points = std::iter::repeat_with(|| array::from_fn(|_| 2.0 * random.random::<f64>() - 1.0));
    // Stretching a uniform ball in this way gives Plummer's density.
    let place = |(point, &(centre, radius)): (Vector, &(Vector, f64))| {
        add(centre, radius / (1.0 - square(point)).sqrt(), point)
    };
    points.filter(|&it| square(it) < 0.98).zip(SPHERES.iter().cycle()).map(place).take(n).collect()
}
