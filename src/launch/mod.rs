//! Starts a job's ranks and sees them through. This is the inside of the `ragtag` command, and no
//! part of the library's stable interface.

mod agents;
mod describe;
mod events;
mod exchange;
mod limits;
mod links;
mod local;
mod output;
mod pipes;
mod plan;
mod private_folder;
mod program;
mod rankfile;
mod reach;
mod remote;
mod subreaper;
mod supervise;

use std::cell::RefCell;
use std::ffi::OsString;
use std::io;
use std::path::PathBuf;

pub use self::agents::survey;
use self::events::Events;
pub(crate) use self::limits::{raise_file_limit, reserve_descriptors, restore_file_limit};
pub(crate) use self::links::{Heard, Links, Tap, downlink, link};
use self::local::Local;
pub(crate) use self::local::{WARDEN_NAME, check_here};
use self::output::Console;
pub(crate) use self::output::Outlet;
pub(crate) use self::pipes::Pipes;
pub use self::plan::{Group, MAX_RANKS, Nodes, Plan};
pub(crate) use self::private_folder::PrivateFolder;
pub use self::program::{Executable, Program, fill_in};
pub(crate) use self::program::{architecture, has_folder, name_of_copy};
pub use self::rankfile::{claimants, hold_cores};
pub use self::reach::test_reach;
use self::remote::Remote;
use self::supervise::supervise;
use crate::bootstrap::desk::REPORT_VARIABLE;
pub use crate::bootstrap::foreign::is_rank;
use crate::error::{Error, notice};
use crate::hosts::Host;
pub use crate::node::{MAX_SIMULATED_CORES, Occupancy, Tenant};
use crate::report::Page;
use crate::settings::Settings;

/// How to run a job, apart from where and what.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// The launcher reads the timeout, the grace period and the ssh command.
    pub settings: Settings,
    /// Start each line of output with its rank and host.
    pub tag_output: bool,
    /// Copy the programs, and these files, to the nodes.
    pub stage: Option<Vec<PathBuf>>,
    /// For a farm, its tasks' program, arguments and input files, which the plan does not show.
    pub task_words: Vec<OsString>,
    /// A shell command that one node of each kind runs first.
    pub build: Option<OsString>,
    /// Draw the job's trace as this page. The ranks need [`report_variable`].
    pub report: Option<PathBuf>,
}

/// Why a launch did not succeed.
#[derive(Debug)]
pub struct Failure {
    /// The status for the launcher to exit with.
    pub status: u8,
    /// What to tell the user, a line each.
    pub problems: Vec<String>,
}

impl Failure {
    /// A failure with the general status, 1.
    pub fn new(problem: impl Into<String>) -> Self {
        Self { status: 1, problems: vec![problem.into()] }
    }

    /// Whoever sent the signal needs no explanation.
    pub(crate) fn signalled(signal: i32) -> Self {
        Self { status: 128 | signal as u8, problems: Vec::new() }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::new(error.to_string())
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::new(error.to_string())
    }
}

/// What every part of one launch refers to.
struct Context<'a> {
    plan: &'a Plan,
    options: &'a Options,
    events: Events,
    console: Console,
    secret: [u8; 32],
    /// What rank 0 has handed in.
    trace: RefCell<Vec<u8>>,
}

impl<'a> Context<'a> {
    fn new(plan: &'a Plan, options: &'a Options) -> Result<Self, Failure> {
        let events = Events::new()?;
        let console = Console::new(plan.size(), options.tag_output, events.sender.clone());
        let context = Self {
            plan,
            options,
            events,
            console,
            secret: random_bytes()?,
            trace: RefCell::default(),
        };
        // A local rank has two pipes and a login three. Each can have one more file open briefly.
        let (count, pipe_count) =
            if context.is_local() { (plan.size(), 2) } else { (plan.machines.len(), 3) };
        reserve_descriptors(count * pipe_count, count)?;
        Ok(context)
    }

    /// Whether the launcher can start every rank by itself.
    fn is_local(&self) -> bool {
        self.plan.machines.iter().all(|machine| machine.login.is_none()) && !self.needs_kinds()
    }

    fn needs_kinds(&self) -> bool {
        let has_kind = |program: &Program| matches!(&program.executable, Executable::Named(path) if path.to_string_lossy().contains("{kind}"));
        self.options.build.is_some() || self.plan.programs.iter().any(has_kind)
    }
}

/// Runs a job to its end. It takes over the process's signals and children.
pub fn run(plan: &Plan, options: &Options) -> Result<(), Failure> {
    let context = Context::new(plan, options)?;
    let page = options.report.as_deref().map(Page::create).transpose()?;
    let outcome = if context.is_local() {
        supervise(&context, &mut Local::start(&context, true)?)
    } else {
        supervise(&context, &mut Remote::start(&context)?)
    };
    if outcome.as_ref().is_err_and(|failure| !failure.problems.is_empty()) {
        context.console.end_line();
    }
    let Some(page) = page else { return outcome };
    let trace = context.trace.take();
    if trace.is_empty() {
        outcome?;
        return Err(Failure::new(
            "there is no report, since rank 0 made no ragtag job, or never left it",
        ));
    }
    let drawn = page.draw(&trace, "the job's trace".as_ref()).map(|verdict| {
        context.console.end_line();
        notice(verdict);
    });
    outcome.and(drawn.map_err(Failure::from))
}

/// What tells the ranks that the launcher wants their trace.
pub fn report_variable() -> (OsString, OsString) {
    (REPORT_VARIABLE.into(), "1".into())
}

/// One machine's result in a [`check`].
pub struct Finding {
    /// Its name.
    pub name: String,
    /// How to name it in another plan.
    pub host: Host,
    /// What keeps it from running its ranks, and what to do about that.
    pub problem: Option<String>,
}

/// Tries every machine's login and programs, and starts no rank.
pub fn check(plan: &Plan, options: &Options) -> Result<Vec<Finding>, Failure> {
    let mut problems = remote::check(&Context::new(plan, options)?)?;
    let machines = plan.machines.iter().enumerate();
    Ok(machines
        .map(|(at, machine)| Finding {
            name: machine.name.clone(),
            host: machine.login.clone().unwrap_or_else(Host::localhost),
            problem: problems.remove(&at),
        })
        .collect())
}

fn random_bytes() -> io::Result<[u8; 32]> {
    let mut bytes = [0; 32];
    getrandom::fill(&mut bytes)?;
    Ok(bytes)
}

/// Whether a shell can set a variable of this name.
pub fn is_variable_name(name: &std::ffi::OsStr) -> bool {
    let bytes = name.as_encoded_bytes();
    bytes.first().is_some_and(|first| !first.is_ascii_digit())
        && bytes.iter().all(|&byte| byte.is_ascii_alphanumeric() || byte == b'_')
}
