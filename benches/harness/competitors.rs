//! Processes that take three quarters of one CPU from the rank that runs on it.

use std::path::{Path, PathBuf};
use std::process::{Child, Stdio};
use std::time::Duration;
use std::{hint, io, thread};

use super::Result;

/// The speed that is left to a rank beside the competitors.
pub const SPEED_LEFT: f64 = 1.0 / (COUNT + 1) as f64;
const COUNT: usize = 3;
/// What tells a suite's binary to be a competitor.
pub(super) const COMPETE: &str = "compete";

/// They end when this is dropped, or when the driver dies.
pub struct Competitors(Vec<Child>);

impl Competitors {
    /// They begin at once.
    pub fn on(cpu: usize) -> Result<Self> {
        Self::after(cpu, Path::new("/"), 0.0)
    }

    /// They begin `delay` seconds after the file `cue` comes to exist.
    pub fn after(cpu: usize, cue: &Path, delay: f64) -> Result<Self> {
        let mut command = super::on_cpus(&[cpu], &super::this_program()?);
        command.arg(COMPETE).arg(cue).arg(delay.to_string());
        let mut competitors = Self(Vec::new());
        for _ in 0..COUNT {
            competitors.0.push(command.stdin(Stdio::piped()).spawn()?);
        }
        Ok(competitors)
    }
}

impl Drop for Competitors {
    fn drop(&mut self) {
        for child in &mut self.0 {
            let _ = child.kill().and_then(|()| child.wait());
        }
    }
}

/// Spins until standard input closes.
pub(super) fn compete(cue: PathBuf, delay: Duration) -> Result<()> {
    thread::spawn(move || {
        while !cue.exists() {
            thread::sleep(Duration::from_millis(5));
        }
        thread::sleep(delay);
        loop {
            hint::black_box(());
        }
    });
    io::read_to_string(io::stdin())?;
    Ok(())
}
