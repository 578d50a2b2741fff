//! Heat spreads over a square plate whose rim is kept at zero. Rows start out split by cores, and
//! move to the faster nodes. The result has the same bytes on any cluster.
//!
//!     ragtag run --simulate 4,8,12,16 target/release/examples/heat --png heat.png

use std::f64::consts::PI;
use std::path::{Path, PathBuf};
use std::time::Instant;

use clap::Parser;
use clap::builder::RangedU64ValueParser as InRange;
use ragtag::prelude::*;
use ragtag::{Array, Error, Halo, Result, Window, zip};

/// Solves the heat equation, and checks the result against the analytic solution.
#[derive(Parser)]
#[command(name = "heat")]
struct Arguments {
    /// The number of cells along each side.
    #[arg(long, default_value_t = 512, value_parser = InRange::<usize>::new().range(2..=1 << 24))]
    size: usize,
    /// Run until this many steps are done.
    #[arg(long, default_value_t = 2000)]
    steps: usize,
    /// Save to this file as the run goes on, and resume from it if it exists.
    #[arg(long, value_name = "FILE")]
    checkpoint: Option<PathBuf>,
    /// The number of steps between checkpoints.
    #[arg(long, default_value_t = 1000, value_parser = InRange::<usize>::new().range(1..))]
    every: usize,
    /// Write the result as little-endian doubles, row by row.
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    /// Draw the result.
    #[arg(long, value_name = "FILE")]
    png: Option<PathBuf>,
    /// Keep the split by cores, however fast the nodes turn out to be.
    #[arg(long)]
    by_cores: bool,
}

/// The time step over the square of the cell's width. Above 1/4 the scheme is unstable.
const RATE: f64 = 0.2;

fn main() -> Result<()> {
    let arguments = Arguments::parse();
    let job = ragtag::init()?;
    // Inside the pool, the workers stay awake between steps.
    job.install(|| run(&job, &arguments))?;
    job.finish()
}

fn run(job: &Job, arguments: &Arguments) -> Result<()> {
    let Arguments { size, steps, every, .. } = *arguments;
    let start = Analytic::after(0, size);
    let mut plate =
        job.grid(&job.partition(size), size, Halo::fixed(1, 0.0), |i, j| start.at(i, j))?;
    let done: usize = match &arguments.checkpoint {
        Some(path) => job.load_if_exists(path, &mut [("plate", &mut plate)])?.unwrap_or(0),
        None => 0,
    };
    if done > steps {
        return Err(Error::user(format!("the checkpoint is at step {done}, past --steps {steps}")));
    }
    if job.rank() == 0 {
        println!("{}\n\nfrom step {done}", job.cluster());
    }

    let mut balancer = job.balancer(plate.partition());
    let mut progress = job.progress_bar("heat", steps - done);
    job.barrier()?;
    let began = Instant::now();
    let mut next_plate = plate.clone();
    for step in done + 1..=steps {
        // `diffuse` writes every cell, so two grids can alternate. That spares the copy in `step`.
        let busy = plate.stencil(&mut next_plate, |_, old, new| diffuse(old, new))?;
        std::mem::swap(&mut plate, &mut next_plate);
        if let Some(better) = if arguments.by_cores { None } else { balancer.step(busy)? } {
            plate.migrate(&better)?;
            next_plate = plate.clone();
        }
        if let Some(path) = arguments.checkpoint.as_ref().filter(|_| step % every == 0) {
            job.save(path, &step, &[("plate", &plate)])?;
        }
        progress.set(step - done);
    }
    let seconds = job.all_reduce(began.elapsed().as_secs_f64(), Max)?;
    drop(progress);

    if let Some(path) = &arguments.out {
        plate.write(path)?;
    }
    if let Some(path) = &arguments.png {
        draw(&plate, path)?;
    }
    let exact = Analytic::after(steps, size);
    let error = zip(&plate)
        .enumerate()
        .reduce(Max, |(at, u)| (u - exact.at(at / size, at % size)).abs())?;
    let norm = plate.norm()?;
    if job.rank() == 0 {
        println!("rows {:?}\nseconds {seconds:.6}", plate.partition().counts());
        println!("norm {norm:e}\nerror {error:e}");
    }
    if error.is_nan() || error > exact.tolerance {
        return Err(Error::user(format!("the error should be below {:e}", exact.tolerance)));
    }
    if job.rank() == 0 {
        println!("verified");
    }
    Ok(())
}

/// One row's step. Zipped slices need no bounds checks, so the loop vectorises.
fn diffuse(old: Window<f64>, new: &mut [f64]) {
    let next = |up: f64, down: f64, [left, own, right]: [f64; 3]| {
        (1.0 - 4.0 * RATE) * own + RATE * ((up + down) + (left + right))
    };
    let (up, own, down, last) = (old.row(-1), old.row(0), old.row(1), new.len() - 1);
    new[0] = next(up[0], down[0], [0.0, own[0], own[1]]);
    for (((new, up), down), own) in
        new[1..].iter_mut().zip(&up[1..]).zip(&down[1..]).zip(own.windows(3))
    {
        *new = next(*up, *down, [own[0], own[1], own[2]]);
    }
    new[last] = next(up[last], down[last], [own[last - 1], own[last], 0.0]);
}

/// A sum of standing waves, each of which keeps its shape as it fades. It uses `libm`, whose sines
/// have the same bits on every machine.
struct Analytic {
    /// Each wave's factors for the rows and for the columns.
    waves: Vec<[Vec<f64>; 2]>,
    /// How far the scheme may be from this solution.
    tolerance: f64,
}

impl Analytic {
    /// Each wave's height at the start, and its half-periods down and across.
    const WAVES: [(f64, [f64; 2]); 3] = [(0.5, [1.0, 1.0]), (0.3, [2.0, 3.0]), (0.2, [7.0, 4.0])];

    fn after(steps: usize, size: usize) -> Self {
        let steps = steps as f64;
        let mut solution = Self { waves: Vec::new(), tolerance: f64::EPSILON * (steps + 16.0) };
        for (height, periods) in Self::WAVES {
            let [down, across] = periods.map(|it| it * PI / (size + 1) as f64);
            let fading = libm::exp(-RATE * (down * down + across * across) * steps);
            let per_step = 1.0 - 2.0 * RATE * (2.0 - libm::cos(down) - libm::cos(across));
            solution.tolerance += height * (libm::pow(per_step, steps) - fading).abs();
            let sines = |scale: f64, angle: f64| {
                (1..=size).map(|cell| scale * libm::sin(angle * cell as f64)).collect()
            };
            solution.waves.push([sines(height * fading, down), sines(1.0, across)]);
        }
        solution
    }

    fn at(&self, row: usize, column: usize) -> f64 {
        self.waves.iter().map(|[down, across]| down[row] * across[column]).sum()
    }
}

/// Red is warmer than the rim, and blue is colder.
fn draw(plate: &Array<f64>, path: &Path) -> Result<()> {
    let peak = zip(plate).reduce(Max, |u| u.abs())?;
    let mut picture =
        plate.group().grid(plate.partition(), plate.columns(), Halo::none(), |_, _| [0; 3])?;
    zip((&mut picture, plate)).for_each(|(pixel, u)| {
        let pale = (255.0 * (1.0 - u.abs() / peak)) as u8;
        *pixel = if *u > 0.0 { [255, pale, pale] } else { [pale, pale, 255] };
    })?;
    let Some(pixels) = picture.gather(0)? else { return Ok(()) };
    let (side, mut encoded) = (plate.rows() as u32, Vec::new());
    let mut encoder = png::Encoder::new(&mut encoded, side, side);
    encoder.set_color(png::ColorType::Rgb);
    let mut writer = encoder.write_header().map_err(Error::user)?;
    writer.write_image_data(pixels.as_flattened()).map_err(Error::user)?;
    writer.finish().map_err(Error::user)?;
    ragtag::replace_file(path, encoded)
}
