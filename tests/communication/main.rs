//! Messages and collectives over real sockets. Ranks are threads, unless a test needs a process.

#[path = "../support/skip.rs"]
mod skip;
#[path = "../support/mod.rs"]
mod support;

mod collectives;
mod large;
mod messages;
mod pacing;
mod ranks;
mod resources;
mod suite;
mod threads;
mod values;

use ranks::{launch, ranks};
use support::{Run, when_rank};

#[test]
fn the_suite_passes_on_threads() {
    for size in [1, 2, 3, 5] {
        ranks(size, |job| suite::run(job).unwrap());
    }
}

#[test]
fn the_suite_passes_on_launched_ranks() {
    when_rank(|| {
        let job = ragtag::init()?;
        suite::run(&job)?;
        println!("passed");
        job.finish()
    });
    assert_eq!(launch("-n 4").finish().ok().lines("passed").len(), 4);
}
