//! Draws part of the Mandelbrot set with four ways of sharing its rows, and times each. Rows that
//! cross the set cost hundreds of times more than those outside it.
//!
//!     ragtag run -n 2 target/release/examples/mandelbrot --out mandelbrot.png

use std::path::PathBuf;
use std::time::Instant;

use clap::Parser;
use ragtag::Partition;

/// Draws the Mandelbrot set, split equally, by cores, by stealing and by measured speed.
#[derive(Parser)]
#[command(name = "mandelbrot")]
struct Arguments {
    /// The picture's width and height, in pixels.
    #[arg(long, default_value_t = 1200, value_parser = clap::value_parser!(u32).range(1..=30_000))]
    size: u32,
    /// The most iterations for one pixel.
    #[arg(long, default_value_t = 1000)]
    iterations: u32,
    /// The PNG file that rank 0 writes.
    #[arg(long, default_value = "mandelbrot.png")]
    out: PathBuf,
}

/// Each row's red, green and blue bytes.
type Picture = Vec<Vec<u8>>;
/// Gives rank 0 the picture.
type Strategy<'a> = &'a dyn Fn() -> ragtag::Result<Option<Picture>>;

fn main() -> ragtag::Result<()> {
    let Arguments { size, iterations, out } = Arguments::parse();
    let job = ragtag::init()?;
    let (rows, draw) = (size as usize, |row| draw_row(row, size, iterations));

    let split = |partition: Partition| {
        job.par_partition(&partition).progress("split").map(draw).collect_on(0)
    };
    let strategies: [(&str, Strategy); 4] = [
        ("equal", &|| split(job.partition_by_weights(rows, &vec![1.0; job.size()])?)),
        ("by cores", &|| split(job.partition(rows))),
        ("stealing", &|| job.par_range(0..rows).progress("stealing").map(draw).collect_on(0)),
        // The stealing loop has just taught the job each rank's speed.
        ("measured", &|| split(job.measured_partition(rows))),
    ];
    let mut results = Vec::new();
    for (name, strategy) in strategies {
        job.barrier()?;
        let (start, _phase) = (Instant::now(), job.phase(name));
        results.extend(strategy()?.map(|picture| (name, start.elapsed().as_secs_f64(), picture)));
    }

    if let Some((_, equal_seconds, first)) = results.first() {
        println!("{}\n\nstrategy   seconds  against equal", job.cluster());
        for (name, seconds, picture) in &results {
            println!("{name:<10} {seconds:>7.3}  {:>12.2}×", equal_seconds / seconds);
            if picture != first {
                return Err(ragtag::Error::user(format!("the picture by \"{name}\" differs")));
            }
        }
        ragtag::replace_file(&out, encode_png(size, first).map_err(ragtag::Error::user)?)?;
        println!("\nwrote {}", out.display());
    }
    job.finish()
}

/// The view is the set's upper half and a little more, so that the lower rows are the costly ones.
fn draw_row(row: usize, size: u32, iterations: u32) -> Vec<u8> {
    let step = 1.9 / f64::from(size);
    let imaginary = 1.5 - step * row as f64;
    let pixel =
        |column| match escape_time(-1.45 + step * f64::from(column), imaginary, iterations) {
            Some(time) => [40.0, 24.0, 8.0]
                .map(|half| (255.0 * f64::from(time) / (f64::from(time) + half)) as u8),
            None => [0; 3],
        };
    (0..size).flat_map(pixel).collect()
}

fn escape_time(real: f64, imaginary: f64, iterations: u32) -> Option<u32> {
    let (mut x, mut y) = (0.0, 0.0);
    (0..iterations).find(|_| {
        (x, y) = (x * x - y * y + real, 2.0 * x * y + imaginary);
        x * x + y * y > 4.0
    })
}

fn encode_png(size: u32, picture: &Picture) -> Result<Vec<u8>, png::EncodingError> {
    let mut encoded = Vec::new();
    let mut encoder = png::Encoder::new(&mut encoded, size, size);
    encoder.set_color(png::ColorType::Rgb);
    let mut writer = encoder.write_header()?;
    writer.write_image_data(&picture.concat())?;
    writer.finish()?;
    Ok(encoded)
}
