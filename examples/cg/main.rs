//! Conjugate gradients on a Matrix Market file. Rows are split by their nonzeros, only the entries
//! that a rank needs travel, and the solution has the same bytes on any cluster.
//!
//!     ragtag run --simulate 4,8,12,16 target/release/examples/cg matrix.mtx --out x.mtx

mod market;
mod residual;
mod solver;

use std::path::{Path, PathBuf};

use clap::Parser;
use ragtag::prelude::*;
use ragtag::{Array, Error, Result, zip};

use crate::residual::compute_true_residual;
use crate::solver::{Matrix, Row, Solver};

/// Solves A x = b for a symmetric positive definite A. Only rank 0 reads and writes files.
#[derive(Parser)]
#[command(name = "cg")]
struct Arguments {
    /// A, as a Matrix Market file that is stored as `symmetric` or as `general`.
    #[arg(value_name = "MATRIX.mtx")]
    matrix: PathBuf,
    /// b, as a Matrix Market array. By default b is A times a vector of ones.
    #[arg(long, value_name = "B.mtx")]
    rhs: Option<PathBuf>,
    /// Write x as a Matrix Market array.
    #[arg(long, value_name = "X.mtx")]
    out: Option<PathBuf>,
    /// Precondition with A's diagonal.
    #[arg(long)]
    jacobi: bool,
    /// Stop when |b - A x| / |b| is at most this. If rounding errors prevent that, the solve fails.
    #[arg(long, default_value = "1e-10", value_parser = parse_tolerance)]
    tolerance: f64,
    /// Give up after this many iterations. The default is 1000, and 10 more for each row.
    #[arg(long)]
    max_iterations: Option<usize>,
}

/// The true residual has about 30 correct digits, so a much smaller tolerance cannot be verified.
fn parse_tolerance(text: &str) -> Result<f64, &'static str> {
    let is_in_range = |tolerance: &f64| (1e-20..1.0).contains(tolerance);
    text.parse().ok().filter(is_in_range).ok_or("it must be at least 1e-20 and less than 1")
}

fn main() -> Result<()> {
    let arguments = Arguments::parse();
    let job = ragtag::init()?;
    // Inside the pool, the workers stay awake between steps.
    job.install(|| run(&job, &arguments))?;
    job.finish()
}

fn run(job: &Job, arguments: &Arguments) -> Result<()> {
    let all_rows = on_root(job, &arguments.matrix, market::read_matrix)?;
    let lengths: Vec<usize> =
        job.broadcast_value(0, Some(all_rows.iter().map(Vec::len).collect()))?;
    let n = lengths.len();
    let partition = job.partition_by_cost(n, |row| lengths[row] as f64)?;
    let parts = partition.ranges().map(|range| all_rows.get(range).unwrap_or_default().to_vec());
    let mut rows: Vec<Row> = job.scatter_values(0, &parts.collect::<Vec<_>>())?;
    drop(all_rows);
    // A and b are scaled towards 1, so that dot products neither overflow nor underflow. The
    // factors are powers of two, which change no mantissa.
    let a_exponent = normalise_matrix(job, &mut rows, partition.local().start)?;
    let matrix = Matrix::new(job, &partition, &rows)?;

    let row = |i: usize| rows[i - partition.local().start].iter();
    let mut b = job.vector(&partition, |i| row(i).map(|(_, value)| value).sum::<f64>())?;
    match &arguments.rhs {
        Some(path) => b.scatter(0, &on_root(job, path, |path| market::read_vector(path, n))?)?,
        None if zip(&b).reduce(Min, |&b| b == 0.0)? => return Err(indefinite("A · 1 is 0")),
        None => {}
    }
    let diagonal = |i| row(i).find(|(j, _)| *j == i).map_or(1.0, |(_, value)| *value);
    let scales = job.vector(&partition, |i| 1.0 / diagonal(i))?;
    probe(&matrix, &scales)?;

    let b_exponent = get_exponent(zip(&b).reduce(Max, |b| b.abs())?);
    scale_vector(&mut b, -b_exponent)?;
    let (mut x, iterations) = solve(&matrix, &b, arguments.jacobi.then_some(&scales), arguments)?;

    // The default b was computed from the scaled A, so A's factor cancels.
    let x_exponent = b_exponent - if arguments.rhs.is_some() { a_exponent } else { 0 };
    scale_vector(&mut x, x_exponent)?;
    // Scaling x back can overflow or underflow, so the residual is that of the final values.
    let mut scaled_x = x.clone();
    scale_vector(&mut scaled_x, -x_exponent)?;
    let residual = compute_true_residual(&matrix, &b, &mut scaled_x, &mut b.clone())?
        / b.norm()?.max(f64::MIN_POSITIVE);
    if residual.is_nan() || residual > arguments.tolerance {
        return Err(Error::user("the solution has entries outside the range of f64"));
    }
    let error = zip(&x).reduce(Max, |x| (x - 1.0).abs())?;
    if let Some(path) = &arguments.out {
        let x = x.gather(0)?.unwrap_or_default();
        on_root(job, path, |path| market::write_vector(path, &x))?;
    }
    if job.rank() == 0 {
        println!("{}\n\nrows {n}\nnonzeros {}", job.cluster(), lengths.iter().sum::<usize>());
        println!("iterations {iterations}\nresidual {residual:e}");
        if arguments.rhs.is_none() {
            println!("error {error:e}");
        }
    }
    Ok(())
}

/// The base-2 exponent of `value`, or 0 for 0.
fn get_exponent(value: f64) -> i32 {
    libm::frexp(value).1
}

/// Multiplies `vector` by 2^`exponent`.
fn scale_vector(vector: &mut Array<f64>, exponent: i32) -> Result<()> {
    zip(vector).for_each(|entry| *entry = libm::scalbn(*entry, exponent))
}

/// Divides this rank's `rows` by the power of two that centres A's diagonal on 1, and returns its
/// exponent.
fn normalise_matrix(job: &Job, rows: &mut [Row], first_row: usize) -> Result<i32> {
    let diagonal = rows.iter().zip(first_row..).flat_map(|(row, i)| {
        row.iter().filter(move |(j, _)| *j == i).map(|(_, value)| get_exponent(*value))
    });
    let min_exponent = job.all_reduce(diagonal.clone().min().unwrap_or(i32::MAX), Min)?;
    let max_exponent = job.all_reduce(diagonal.max().unwrap_or(i32::MIN), Max)?;
    let exponent = min_exponent.midpoint(max_exponent);
    rows.iter_mut().flatten().for_each(|(_, value)| *value = libm::scalbn(*value, -exponent));
    Ok(exponent)
}

/// Returns an x whose true residual is within the tolerance, and the number of iterations.
///
/// The solver's own residual keeps falling when the true one no longer does. So whenever the solver
/// converges and x is not accurate enough, it restarts on the true residual to find a correction.
fn solve(
    matrix: &Matrix,
    b: &Array<f64>,
    scales: Option<&Array<f64>>,
    arguments: &Arguments,
) -> Result<(Array<f64>, usize)> {
    let (tolerance, b_norm) = (arguments.tolerance, b.norm()?.max(f64::MIN_POSITIVE));
    let max_iterations = arguments.max_iterations.unwrap_or(b.rows().saturating_mul(10) + 1000);
    let mut progress = b.group().progress_bar("cg", 100);
    let (mut x, mut r) = (b.group().vector(b.partition(), |_| 0.0)?, b.clone());
    let (mut iterations, mut target) = (0, tolerance);
    let (mut min_residual, mut previous_residual) = (1.0_f64, f64::INFINITY);
    loop {
        let mut solver = Solver::new(matrix, &r, scales)?;
        while solver.residual / b_norm > target && iterations < max_iterations {
            checked_step(&mut solver)?;
            iterations += 1;
            min_residual = min_residual.min(solver.residual / b_norm);
            progress.set((100.0 * min_residual.log(tolerance)) as usize);
        }
        zip((&mut x, &solver.x)).for_each(|(x, correction)| *x += correction)?;
        let residual = compute_true_residual(matrix, b, &mut x, &mut r)? / b_norm;
        if residual <= tolerance {
            return Ok((x, iterations));
        }
        let is_improving = residual < previous_residual;
        if iterations == max_iterations || !is_improving {
            let cause = if is_improving { "--max-iterations" } else { "rounding errors" };
            return Err(Error::user(format!(
                "the solve did not converge: the true residual is {residual:.1e} after \
                 {iterations} iterations, and {cause} kept it above --tolerance {tolerance:e}"
            )));
        }
        // Aim below the tolerance, since adding the correction to x rounds again.
        (previous_residual, target) = (residual, tolerance / 2.0);
    }
}

fn checked_step(solver: &mut Solver) -> Result<()> {
    match solver.step()? {
        curvature if curvature <= 0.0 => {
            Err(indefinite(&format!("some p · A p is {curvature:.1e}")))
        }
        _ if solver.residual.is_finite() => Ok(()),
        _ => Err(Error::user("the solve did not converge: its numbers overflowed")),
    }
}

/// A solve sees only the part of A that b reaches, and a regular b such as A · 1 can miss the part
/// that is not positive definite. A few steps from an irregular one look everywhere.
fn probe(matrix: &Matrix, scales: &Array<f64>) -> Result<()> {
    let mut b = scales.clone();
    zip(&mut b)
        .enumerate()
        .for_each(|(i, b)| *b = libm::sin((i as f64 + 1.0).powi(2)) / b.sqrt())?;
    let mut solver = Solver::new(matrix, &b, Some(scales))?;
    let small = 1e-10 * solver.residual;
    for _ in 0..100 {
        if solver.residual > small {
            checked_step(&mut solver)?;
        }
    }
    Ok(())
}

fn indefinite(evidence: &str) -> Error {
    Error::user(format!("the matrix is not positive definite: {evidence}"))
}

/// Has rank 0 work on a file. Every rank gets its error, and the others get an empty result.
fn on_root<T: Default>(
    job: &Job,
    path: &Path,
    work: impl FnOnce(&Path) -> Result<T, String>,
) -> Result<T> {
    let outcome = if job.rank() == 0 { work(path) } else { Ok(T::default()) };
    match job.broadcast_value(0, Some(outcome.as_ref().err().cloned()))? {
        Some(problem) => Err(Error::File { path: path.into(), problem }),
        None => Ok(outcome.unwrap_or_default()),
    }
}
