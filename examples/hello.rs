//! Prints the cluster's table.
//!
//!     ragtag run --simulate 4,8,12,16 target/release/examples/hello

use clap::Parser;

/// Prints each rank's host, cores and share of the work.
#[derive(Parser)]
#[command(name = "hello")]
struct Arguments {}

fn main() -> ragtag::Result<()> {
    Arguments::parse();
    let job = ragtag::init()?;
    if job.rank() == 0 {
        println!("{}", job.cluster());
    }
    job.finish()
}
