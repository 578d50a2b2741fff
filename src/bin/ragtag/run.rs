//! `ragtag run`.

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::PathBuf;

use clap::{ArgAction, Args, ValueHint};
use ragtag::launch::{self, Executable, Failure, Options, Plan, Program};
use ragtag::settings::Settings;

use crate::flags::{Environment, SettingFlags, Where};

/// Settings that describe a group's nodes, which later groups therefore do not inherit.
const PER_GROUP: [&str; 2] = ["RAGTAG_CORES", "RAGTAG_WEIGHT"];

/// One group of ranks.
#[derive(Args)]
#[command(
    override_usage = "ragtag run [OPTIONS] PROGRAM [ARGS]... [: [OPTIONS] PROGRAM [ARGS]...]..."
)]
pub struct Run {
    /// The program and its arguments. {arch} in its path becomes each node's `uname -m`. A lone `:`
    /// starts the next group of ranks.
    #[arg(value_name = "PROGRAM", required = true, trailing_var_arg = true)]
    #[arg(value_hint = ValueHint::CommandWithArguments)]
    command: Vec<OsString>,

    /// Copy the program to the nodes, and with =PATH,... also these files and folders.
    #[arg(long, value_name = "PATH", num_args = 0..=1, require_equals = true)]
    #[arg(value_delimiter = ',', action = ArgAction::Append)]
    stage: Option<Vec<PathBuf>>,

    /// Run this shell command first, on one node of each kind. It may hold {arch} and {kind}.
    #[arg(long, value_name = "CMD")]
    build: Option<OsString>,

    /// Start each line of output with its rank and host.
    #[arg(long)]
    tag_output: bool,

    /// Write a page that shows where the time went.
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,

    /// Show the plan, and start nothing.
    #[arg(long)]
    dry_run: bool,

    #[command(flatten)]
    place: Where,

    #[command(flatten)]
    settings: SettingFlags,
}

/// Runs the groups as one job.
pub fn execute(runs: &[Run]) -> Result<(), Failure> {
    let mut options = Options { settings: Settings::from_env()?, ..Options::default() };
    let mut reports = runs.iter().filter_map(|run| run.report.clone());
    options.report = reports.next();
    if reports.next().is_some() {
        return Err(Failure::new("--report is given twice; one page covers all groups"));
    }
    let mut inherited = Environment::new();
    let mut groups = Vec::new();
    for run in runs {
        let mut env = [inherited.clone(), run.settings.apply(&mut options.settings)?].concat();
        if groups.is_empty() {
            env.extend(options.report.is_some().then(launch::report_variable));
            // Each kind of node gets its own build, which may have the same path as the others.
            let has_build = runs.iter().any(|run| run.build.is_some());
            env.extend(has_build.then(|| ("RAGTAG_MIXED_BUILDS".into(), "1".into())));
            inherited.clone_from(&env);
            inherited.retain(|(name, _)| !PER_GROUP.iter().any(|own| name == own));
        }
        let executable = Executable::Named(run.command[0].clone().into());
        groups.push(run.place.group(Program { executable, args: run.command[1..].into(), env })?);
        options.tag_output |= run.tag_output;
        if let Some(paths) = &run.stage {
            options.stage.get_or_insert_default().extend_from_slice(paths);
        }
        if run.build.is_some() && std::mem::replace(&mut options.build, run.build.clone()).is_some()
        {
            return Err(Failure::new("--build is given twice; one command builds for all groups"));
        }
    }
    let plan = Plan::new(groups)?;
    if runs.iter().any(|run| run.dry_run) {
        return Ok(show(&plan, &options)?);
    }
    launch::run(&plan, &options)
}

fn show(plan: &Plan, options: &Options) -> io::Result<()> {
    let mut out = io::stdout().lock();
    write!(out, "{plan}")?;
    if let Some(words) = &options.settings.ssh {
        writeln!(out, "ssh: {}", words.join(" "))?;
    }
    if let Some(paths) = &options.stage {
        let paths: String = paths.iter().map(|path| format!(", {}", path.display())).collect();
        writeln!(out, "stage: the program{paths}")?;
    }
    if let Some(command) = &options.build {
        writeln!(out, "build, once per kind of node: {}", command.to_string_lossy())?;
    }
    Ok(())
}
