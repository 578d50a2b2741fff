//! Traces, and the page that `ragtag report` draws from them.

mod output;
mod page;
#[path = "../support/skip.rs"]
mod skip;
#[path = "../support/mod.rs"]
mod support;
mod trace;

use std::path::Path;
use std::thread::sleep;
use std::time::Duration;

use ragtag::Job;

const ODD_NAME: &str = "<script>document.title='run'</script> & \"quoted\"";

/// Runs `f` on traced ranks.
fn traced(path: &Path, cores: &[usize], f: impl Fn(&Job) + Sync) {
    ragtag::testing::cluster_with(Job::builder().trace(path.to_str().unwrap()), cores, f);
}

/// Rank 1 is slow, gets 8,000 bytes from rank 0, and keeps the others waiting in a barrier.
fn lopsided(job: &Job) {
    let phase = job.phase(ODD_NAME);
    match job.rank() {
        0 => job.send(1, 0, &[0_u64; 1000]).unwrap(),
        1 => sleep(Duration::from_millis(1500)),
        _ => {}
    }
    job.barrier().unwrap();
    drop(phase);
    job.par_range(0..300)
        .for_each(|index| sleep(Duration::from_millis(u64::from(index < 75))))
        .unwrap();
}
