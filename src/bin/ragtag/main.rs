//! The `ragtag` command.

mod agent;
mod agent_flags;
mod completions;
mod cores;
mod farm;
mod flags;
mod info;
mod mpirun_style;
mod rankfile;
mod report;
mod run;

use std::ffi::OsString;
use std::io::Write;
use std::process::ExitCode;

use clap::{CommandFactory, Parser};
use ragtag::launch::Failure;

/// Run programs on a cluster of unlike machines.
#[derive(Parser)]
#[command(name = "ragtag", version)]
enum Cli {
    /// Start a program on every node.
    Run(run::Run),
    /// Show the cluster that a job would get.
    Info(info::Info),
    /// Run a program over many inputs, one task on each core.
    Farm(Box<farm::Farm>),
    /// Draw a trace as a page that shows where the time went.
    Report(report::Report),
    /// Show who occupies which core, here or on listed hosts.
    Cores(cores::Cores),
    /// Claim a free core for each slot, and run a command with an Open MPI rankfile of them.
    Rankfile(rankfile::Rankfile),
    /// Print a script that makes a shell complete ragtag's subcommands and flags.
    Completions(completions::Completions),
    #[command(hide = true, subcommand)]
    Agent(agent::Agent),
}

fn main() -> ExitCode {
    let Err(failure) = dispatch(std::env::args_os().collect()) else { return ExitCode::SUCCESS };
    for problem in failure.problems {
        let _ = std::io::stderr().write_all(format!("ragtag: {problem}\n").as_bytes());
    }
    ExitCode::from(failure.status)
}

fn dispatch(words: Vec<OsString>) -> Result<(), Failure> {
    let mut lines = mpirun_style::command_lines(&Cli::command(), words).into_iter();
    match Cli::parse_from(lines.next().unwrap_or_default()) {
        Cli::Run(first) => {
            let others = lines.filter_map(|line| match Cli::parse_from(line) {
                Cli::Run(group) => Some(group),
                _ => None,
            });
            run::execute(&[first].into_iter().chain(others).collect::<Vec<_>>())
        }
        Cli::Info(info) => info.execute(),
        Cli::Farm(farm) => farm.execute(),
        Cli::Report(report) => report.execute(),
        Cli::Cores(cores) => cores.execute(),
        Cli::Rankfile(rankfile) => rankfile.execute(),
        Cli::Completions(completions) => completions.execute(&Cli::command()),
        Cli::Agent(agent) => agent.execute(),
    }
}
