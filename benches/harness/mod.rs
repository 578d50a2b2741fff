//! What the suites share. A suite's binary has two parts: a driver, which runs the sides in turn
//! and prints tables, and the rank program that the driver starts under `ragtag run`.
//!
//! A suite names its cases, such as `broadcast/8B/n4`, and its sides, such as ragtag and each MPI.
//! [`Bench::measure`] runs those that the command line selects, and [`compare`] prints the result.

mod child;
mod competitors;
mod mpi;
mod options;
mod rounds;
mod table;
mod timing;

use std::cell::{Cell, OnceCell};
use std::env;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

pub use anyhow::{Context, Result, bail, ensure};
use clap::Parser;

pub use self::child::{Output, on_cpus};
pub use self::competitors::{Competitors, SPEED_LEFT};
pub use self::mpi::{Fabric, Mpi, Placement};
pub use self::options::Options;
pub use self::rounds::{Role, Row, Side};
pub use self::table::{Target, compare, duration, print_table};
pub use self::timing::{time_per_call, time_ranks};

/// The first argument of a suite's binary when it runs as a child of its driver.
const AS_CHILD: &str = "--child";

/// A suite's `main`. `child` gets the arguments that the driver adds to [`this_program`].
pub fn main(drive: fn(&Bench) -> Result<()>, child: fn(&[&str]) -> Result<()>) -> Result<()> {
    let words: Vec<String> = env::args().skip(1).collect();
    match words.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        [AS_CHILD, competitors::COMPETE, cue, delay] => {
            return competitors::compete(cue.into(), Duration::from_secs_f64(delay.parse()?));
        }
        [AS_CHILD, ref arguments @ ..] => return child(arguments),
        _ => {}
    }
    let bench = Bench {
        options: Options::parse(),
        cpus: one_cpu_of_each_core()?,
        mpis: OnceCell::new(),
        runs: Cell::new(0),
        failures: Cell::new(0),
    };
    drive(&bench)?;
    if bench.runs.get() == 0 && !bench.options.list {
        eprintln!("Nothing in this suite matches. `--list` names its cases and sides.");
    }
    ensure!(bench.failures.get() == 0, "{} of the runs failed", bench.failures.get());
    Ok(())
}

/// One run of a suite's driver.
pub struct Bench {
    /// The command line.
    pub options: Options,
    /// One CPU of each usable physical core.
    pub cpus: Vec<usize>,
    mpis: OnceCell<Vec<Mpi>>,
    runs: Cell<usize>,
    failures: Cell<usize>,
}

impl Bench {
    /// The MPIs of this machine.
    pub fn mpis(&self) -> Result<&[Mpi]> {
        if let Some(mpis) = self.mpis.get() {
            return Ok(mpis);
        }
        let found = Mpi::find_all(self)?;
        Ok(self.mpis.get_or_init(|| found))
    }

    /// A core for each of `ranks` ranks, if there are enough.
    pub fn placement(&self, ranks: usize) -> Placement {
        if ranks <= self.cpus.len() { Placement::CoreEach } else { Placement::Crowded }
    }

    /// CPUs of two different cores.
    pub fn two_cpus(&self) -> Result<[usize; 2]> {
        self.cpus.first_chunk().copied().context("this benchmark needs two cores")
    }

    /// Builds one of the crate's examples for this CPU, as the twins are, and returns its path.
    pub fn example(&self, name: &str) -> Result<PathBuf> {
        let profile = if cfg!(debug_assertions) { "dev" } else { "release" };
        let mut cargo = Command::new(env!("CARGO"));
        cargo.args(["rustc", "--message-format=json", "--profile", profile, "--example", name]);
        cargo.args(["--", "-Ctarget-cpu=native"]);
        let output = self.run(cargo.current_dir(env!("CARGO_MANIFEST_DIR")))?;
        let path = output.text.lines().rev().find_map(|line| {
            let message: serde_json::Value = serde_json::from_str(line).ok()?;
            message["executable"].as_str().map(PathBuf::from)
        });
        path.with_context(|| format!("cargo built no example {name}"))
    }
}

/// `ragtag run` with `flags`. Add the program and its arguments.
pub fn ragtag_run(flags: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_ragtag"));
    command.arg("run").args(flags);
    command
}

/// This suite's binary as a child. Add its arguments.
pub fn this_program() -> Result<Command> {
    let mut command = Command::new(env::current_exe()?);
    command.arg(AS_CHILD);
    Ok(command)
}

/// This suite's binary under `ragtag run` with `flags`. Add its arguments.
pub fn ragtag_ranks(flags: &[&str]) -> Result<Command> {
    Ok(child::wrap(ragtag_run(flags), &this_program()?))
}

fn one_cpu_of_each_core() -> Result<Vec<usize>> {
    let job = ragtag::Job::builder().private_pool().init()?;
    let workers = job.install(|| rayon::broadcast(|_| ragtag::worker()));
    Ok(workers.into_iter().flatten().map(|worker| worker.cpu).collect())
}
