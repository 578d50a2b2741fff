//! What every transport and every architecture must pass. Each case is a function of a `&Job` of
//! any size, so ranks that are threads and ranks that were launched can both run it.

mod collectives;
mod loops;
mod messages;
#[path = "../model.rs"]
pub mod model;
#[path = "../../support/pairwise.rs"]
mod pairwise;

use ragtag::{Job, Result};

pub type Check = fn(&Job) -> Result<()>;

/// Runs every case. Each leaves no message behind.
pub fn run(job: &Job) -> Result<()> {
    let mut cases = messages::CASES.iter().chain(collectives::CASES).chain(loops::CASES);
    cases.try_for_each(|case| case(job).and_then(|()| job.barrier()))
}
