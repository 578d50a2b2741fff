//! The CG kernel of the NAS Parallel Benchmarks: it finds an eigenvalue of a random sparse matrix
//! by inverse iteration, with the solver of the `cg` example, and checks it against NASA's value.
//!
//!     ragtag run --simulate 4,8,12,16 target/release/examples/nas_cg A

#[path = "cg/solver.rs"]
mod solver;

use std::ops::Range;
use std::time::Instant;

use clap::{Parser, ValueEnum};
use ragtag::prelude::*;
use ragtag::{Error, Result, zip};

use crate::solver::{Matrix, Row, Solver};

/// Runs and verifies the NAS CG benchmark.
#[derive(Parser)]
#[command(name = "nas_cg")]
struct Arguments {
    /// The size: 1400, 7000, 14000 or 75000 rows.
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

fn main() -> Result<()> {
    let Arguments { class } = Arguments::parse();
    let job = ragtag::init()?;
    // Inside the pool, the workers stay awake between steps.
    job.install(|| run(&job, class))?;
    job.finish()
}

fn run(job: &Job, class: Class) -> Result<()> {
    let (n, nonzeros, solves, shift, published) = match class {
        Class::S => (1400, 7, 15, 10.0, 8.5971775078648),
        Class::W => (7000, 8, 15, 12.0, 10.362595087124),
        Class::A => (14_000, 11, 15, 20.0, 17.130235054029),
        Class::B => (75_000, 13, 75, 60.0, 22.712745482631),
    };
    let partition = job.partition(n);
    let rows = matrix_rows(&random_vectors(n, nonzeros), shift, partition.local());
    let matrix = Matrix::new(job, &partition, &rows)?;
    drop(rows);

    let mut x = job.vector(&partition, |_| 1.0)?;
    let mut product = x.clone();
    let (mut zeta, mut residual) = (0.0, 0.0);
    let mut progress = job.progress_bar("nas_cg", solves);
    job.barrier()?;
    let began = Instant::now();
    for solve in 1..=solves {
        let mut solver = Solver::new(&matrix, &x, None)?;
        for _ in 0..25 {
            solver.step()?;
        }
        let mut z = solver.x;
        matrix.multiply(&mut z, &mut product)?;
        residual = zip((&x, &product)).sum(|(x, product)| (x - product) * (x - product))?.sqrt();
        let [along, square] = zip((&x, &z)).sum(|(x, z)| [x * z, z * z])?;
        let scale = 1.0 / square.sqrt();
        zip((&mut x, &z)).for_each(|(x, z)| *x = scale * z)?;
        zeta = shift + 1.0 / along;
        progress.set(solve);
    }
    let seconds = job.all_reduce(began.elapsed().as_secs_f64(), Max)?;
    drop(progress);

    let verified = (zeta / published - 1.0_f64).abs() <= 1e-10;
    if job.rank() == 0 {
        println!("{}\n\nNAS CG class {class:?}", job.cluster());
        println!("residual {residual:.1e}\nzeta {zeta:.13}");
        println!("seconds {seconds:.6}\n{}", if verified { "verified" } else { "FAILED" });
    }
    if verified { Ok(()) } else { Err(Error::user(format!("the published zeta is {published}"))) }
}

/// `n` sparse vectors, draw for draw as NASA makes them. Each has `nonzeros` random entries, and
/// then 1/2 at its own index.
fn random_vectors(n: usize, nonzeros: usize) -> Vec<Row> {
    let mut state: u64 = 314_159_265;
    let mut draw = || {
        state = state.wrapping_mul(5_u64.pow(13)) % (1 << 46);
        state as f64 / (1_u64 << 46) as f64
    };
    draw();
    let vector = |own: usize| {
        let mut entries = Row::new();
        while entries.len() < nonzeros {
            let (value, index) = (draw(), (draw() * n.next_power_of_two() as f64) as usize);
            if index < n && entries.iter().all(|&(taken, _)| taken != index) {
                entries.push((index, value));
            }
        }
        entries.retain(|&(index, _)| index != own);
        entries.push((own, 0.5));
        entries
    };
    (0..n).map(vector).collect()
}

/// Some rows of the sum of the vectors' outer products, whose weights fall from 1 to `FLOOR`, with
/// `FLOOR - shift` added to the diagonal.
fn matrix_rows(vectors: &[Row], shift: f64, wanted: Range<usize>) -> Vec<Row> {
    const FLOOR: f64 = 0.1;
    let mut terms = vec![Vec::new(); wanted.len()];
    for (number, vector) in vectors.iter().enumerate() {
        let weight = libm::pow(FLOOR, number as f64 / vectors.len() as f64);
        for &(row, value) in vector.iter().filter(|(row, _)| wanted.contains(row)) {
            terms[row - wanted.start].push((weight * value, vector));
        }
    }
    let add_up = |(terms, row): (Vec<(f64, &Row)>, usize)| {
        let mut entries = vec![(row, FLOOR - shift)];
        for (scale, vector) in terms {
            entries.extend(vector.iter().map(|&(column, value)| (column, scale * value)));
        }
        entries.sort_by_key(|&(column, _)| column);
        let columns = entries.chunk_by(|one, next| one.0 == next.0);
        columns.map(|same| (same[0].0, same.iter().map(|(_, value)| value).sum())).collect()
    };
    terms.into_par_iter().zip(wanted).map(add_up).collect()
}
