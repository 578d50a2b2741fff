//! `ragtag farm`.

use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Arg, ArgAction, Args, ValueHint};
use ragtag::farm::{self, Entries, Halt, Limits, List, Place, Range, Recipe, Tasks};
use ragtag::launch::{Failure, Options, Plan};

use crate::agent_flags::AgentFlags;

#[derive(Args)]
#[command(override_usage = "ragtag farm [OPTIONS] --range FIRST-LAST -- COMMAND...
       ragtag farm [OPTIONS] [--args FILE] -- COMMAND...
       ragtag farm [OPTIONS] --commands FILE")]
#[command(mut_arg("timeout", |it| it.long("node-timeout")), mut_args(hide_if_for_ranks))]
pub struct Farm {
    /// The program and its arguments. {} becomes the task's index or argument, and {arch} in the
    /// program's path each node's `uname -m`.
    #[arg(value_name = "COMMAND", trailing_var_arg = true, required_unless_present = "commands")]
    #[arg(value_hint = ValueHint::CommandWithArguments)]
    command: Vec<OsString>,

    /// One task for each index. Write 001-100 for zero padding.
    #[arg(long, value_name = "FIRST-LAST[:STEP]", group = "tasks", help_heading = "Tasks")]
    range: Option<Range>,

    /// One task for each line of this file. The default is stdin.
    #[arg(short, long, value_name = "FILE", group = "tasks", help_heading = "Tasks")]
    args: Option<PathBuf>,

    /// The arguments end in NUL bytes, and are taken exactly.
    #[arg(short = '0', long, conflicts_with_all = ["range", "commands"], help_heading = "Tasks")]
    null: bool,

    /// Run each line of this file as a shell command. `-` is stdin.
    #[arg(long, value_name = "FILE", group = "tasks", conflicts_with = "command")]
    #[arg(help_heading = "Tasks")]
    commands: Option<PathBuf>,

    #[command(flatten)]
    placement: Placement,

    #[command(flatten)]
    files: Files,

    #[command(flatten)]
    results: Results,

    #[command(flatten)]
    flags: AgentFlags,
}

#[derive(Args)]
#[command(next_help_heading = "Placement")]
struct Placement {
    /// Run only on this host or core. It can be repeated, and can start a line of a task file.
    #[arg(long, value_name = "HOST[:CORE]")]
    on: Vec<Place>,

    /// Give each task N neighbouring cores.
    #[arg(long, value_name = "N", default_value = "1")]
    cores_per_task: NonZeroUsize,

    /// Run at most N tasks at once in all.
    #[arg(short, long, value_name = "N")]
    jobs: Option<NonZeroUsize>,

    /// Run at most N tasks at once on each node.
    #[arg(long, value_name = "N")]
    jobs_per_node: Option<NonZeroUsize>,
}

#[derive(Args)]
#[command(next_help_heading = "Files, whose paths may hold {}")]
struct Files {
    /// Read each task's stdin from this file.
    #[arg(long, value_name = "PATH")]
    stdin: Option<OsString>,

    /// Write each task's stdout to this file.
    #[arg(long, value_name = "PATH")]
    stdout: Option<OsString>,

    /// Write each task's stderr to this file.
    #[arg(long, value_name = "PATH")]
    stderr: Option<OsString>,

    /// Copy this file to a scratch folder on the node, and run the task there. It can be repeated.
    #[arg(long, value_name = "PATH")]
    input: Vec<OsString>,

    /// Copy this file back from the scratch folder after a success. It can be repeated.
    #[arg(long, value_name = "PATH")]
    output: Vec<OsString>,

    /// Let at most N tasks copy at once in all.
    #[arg(long, value_name = "N", default_value = "4")]
    transfers: NonZeroUsize,

    /// Make scratch folders here instead of in each node's TMPDIR.
    #[arg(long, value_name = "FOLDER")]
    scratch: Option<OsString>,

    /// Copy the program to the nodes once, and with =PATH,... also these files and folders.
    #[arg(long, value_name = "PATH", num_args = 0..=1, require_equals = true)]
    #[arg(value_delimiter = ',', action = ArgAction::Append)]
    stage: Option<Vec<PathBuf>>,
}

#[derive(Args)]
#[command(next_help_heading = "Results")]
struct Results {
    /// Record each attempt in this file, and skip the tasks that it shows as done.
    #[arg(long, value_name = "FILE")]
    log: Option<PathBuf>,

    /// Try a failed task up to N more times.
    #[arg(long, value_name = "N", default_value_t = 0)]
    retries: u32,

    /// End an attempt that has run for this long, and count it as failed.
    #[arg(long = "timeout", value_name = "SECONDS", value_parser = seconds)]
    task_timeout: Option<Duration>,

    /// Start no more tasks once one has failed, and say what becomes of those that run.
    #[arg(long, value_name = "WHEN", num_args = 0..=1, default_missing_value = "soon")]
    halt: Option<Halt>,

    /// Print the tasks' output in their order.
    #[arg(short, long)]
    keep_order: bool,

    /// Show no progress bar, and no summary unless a task fails.
    #[arg(short, long)]
    quiet: bool,
}

/// These mean nothing to the farm, though a task that is a ragtag program gets the settings.
fn hide_if_for_ranks(flag: Arg) -> Arg {
    let for_ranks = "ranks weight stall-notice interface ports rendezvous transport trace \
                     unmatched-limit";
    let is_hidden = for_ranks.split(' ').any(|id| flag.get_id() == id);
    flag.hide(is_hidden)
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let time = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    time.filter(|time| !time.is_zero()).ok_or("it must be a number of seconds above 0")
}

impl Farm {
    pub fn execute(self) -> Result<(), Failure> {
        let (mut agents, options) = self.flags.agents(&["farm"])?;
        if agents.ranks.is_some() {
            return Err(Failure::new("-n: a farm has no ranks; limit its tasks with --jobs"));
        }
        let tasks = self.tasks().map_err(Failure::new)?.into();
        let Self { command, placement, files, results, .. } = self;
        let most = |limit: Option<NonZeroUsize>| limit.map_or(usize::MAX, usize::from);
        let farm = farm::Farm {
            tasks,
            recipe: Recipe {
                words: command,
                stdin: files.stdin,
                streams: [files.stdout, files.stderr],
                inputs: files.input,
                outputs: files.output,
                scratch: files.scratch,
                timeout: results.task_timeout,
            },
            places: placement.on,
            cores_per_task: placement.cores_per_task.into(),
            limits: Limits {
                retries: results.retries,
                halts: results.halt.is_some(),
                jobs: most(placement.jobs),
                jobs_per_node: most(placement.jobs_per_node),
            },
            transfers: files.transfers.into(),
            halt: results.halt,
            log: results.log,
            keep_order: results.keep_order,
            quiet: results.quiet,
            options: Options { stage: files.stage, ..options },
        };
        agents.program.args.extend(farm.agent_arguments());
        farm.run(&Plan::new(vec![agents])?)
    }

    fn tasks(&self) -> Result<Tasks, String> {
        let arguments = if self.null { Entries::NullTerminated } else { Entries::Arguments };
        let list = match (&self.range, &self.args, &self.commands) {
            (Some(range), ..) => return Ok(Tasks::Range(range.clone())),
            (_, Some(path), _) => List::read(path, arguments),
            (.., Some(path)) => List::read(path, Entries::Commands),
            _ if io::stdin().is_terminal() => {
                Err("name the tasks with --range, --args or --commands, or pipe in a list".into())
            }
            _ => List::read("-".as_ref(), arguments),
        };
        list.map(Tasks::List)
    }
}
