//! Runs any program over many inputs, one task on each core. This is the inside of `ragtag farm`,
//! and no part of the library's stable interface.
//!
//! The launcher starts an *agent* on each node, and the farm talks to it through the login itself,
//! so nodes need no route to the farm or to each other. The `foreman` hands out what the `ledger`
//! decides, and the `scribe` writes output and log.

mod agent;
mod crew;
mod foreman;
mod gate;
mod inbox;
mod ledger;
#[cfg(test)]
mod ledger_tests;
mod log;
mod muster;
mod place;
mod protocol;
mod recipe;
mod scribe;
mod spool;
mod summary;
mod task_set;
mod tasks;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

pub use self::agent::serve;
use self::crew::Crew;
use self::foreman::Foreman;
use self::gate::Gate;
use self::inbox::Inbox;
use self::ledger::Ledger;
pub use self::ledger::Limits;
use self::log::Log;
pub use self::place::Place;
use self::place::Places;
pub use self::recipe::Recipe;
use self::scribe::Scribe;
use self::spool::Spool;
use self::summary::{Summary, Tally};
use self::task_set::TaskSet;
pub use self::tasks::{Entries, List, Range, Tasks};
use crate::error::notice;
use crate::launch::{self, Failure, Options, Plan, has_folder};

/// What becomes of running tasks when one has failed for good. No new one starts either way.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Halt {
    /// Let them finish.
    Soon,
    /// End them.
    Now,
}

/// A sweep, and how to run it.
#[derive(Debug)]
pub struct Farm {
    /// Its tasks.
    pub tasks: Arc<Tasks>,
    /// What each of them does.
    pub recipe: Recipe,
    /// Where tasks with no place of their own run. If it is empty, they run anywhere.
    pub places: Vec<Place>,
    /// How many cores each task gets.
    pub cores_per_task: usize,
    /// How many tasks may run, and how often.
    pub limits: Limits,
    /// The most tasks that copy files at once.
    pub transfers: usize,
    /// Whether a failure ends the sweep.
    pub halt: Option<Halt>,
    /// The log to write and to resume from.
    pub log: Option<PathBuf>,
    /// Whether output is in the tasks' order.
    pub keep_order: bool,
    /// Whether to leave out the progress bar, and the summary of a success.
    pub quiet: bool,
    /// For the launcher.
    pub options: Options,
}

impl Farm {
    /// The last arguments of the program that calls [`serve`] on each node.
    pub fn agent_arguments(&self) -> [OsString; 2] {
        [protocol::VERSION.to_string().into(), self.cores_per_task.to_string().into()]
    }

    /// Runs the sweep on a plan that has one agent for each node.
    pub fn run(mut self, plan: &Plan) -> Result<(), Failure> {
        let start = Instant::now();
        self.recipe.fit_to(&self.tasks).map_err(Failure::new)?;
        let program = self.staged_program().map(PathBuf::from);
        self.options.stage.iter_mut().for_each(|paths| paths.extend(program.clone()));
        let Recipe { words, stdin, inputs, .. } = &self.recipe;
        self.options.task_words = words.iter().chain(stdin).chain(inputs).cloned().collect();
        let places = Places::new(plan, &self.places, &self.tasks).map_err(Failure::new)?;
        let log = self.log.as_ref().map(|path| Log::open(path, &self.tasks, &self.recipe));
        let (log, done) = log.transpose().map_err(Failure::new)?.unzip();
        let done = done.unwrap_or_default();
        let (skipped, mut nodes) = (done.len(), Vec::new());
        let mut signal = None;
        if skipped < self.tasks.count() {
            nodes.extend((0..plan.size()).map(|rank| Tally::new(plan.peer(rank).host)));
            signal = self.sweep(plan, &places, log, done, &mut nodes)?;
        }
        let summary = Summary { tasks: &self.tasks, nodes: &nodes, skipped, took: start.elapsed() };
        if !(self.quiet && summary.is_success()) {
            notice(summary.text());
        }
        signal.map_or(Ok(()), Err)?;
        if summary.is_success() { Ok(()) } else { Err(Failure { status: 1, problems: Vec::new() }) }
    }

    /// Gives the signal that cut the sweep short, if one did.
    fn sweep(
        &self,
        plan: &Plan,
        places: &Places,
        mut log: Option<Log>,
        done: TaskSet,
        nodes: &mut [Tally],
    ) -> Result<Option<Failure>, Failure> {
        let (sender, mail) = crossbeam_channel::unbounded();
        let (spool, post) = (Spool::default(), sender.clone());
        let tap = Arc::new(move |node| {
            let mut inbox = Inbox::new(node, spool.clone(), post.clone());
            Box::new(move |bytes: &[u8]| inbox.push(bytes)) as launch::Tap
        });
        launch::link(plan, &self.options, tap, |links| {
            let outlets = links.outlets();
            let mut crew = Crew::new(links, mail, nodes.len(), self.options.settings.timeout());
            let layout = muster::muster(self, plan, places, &mut crew, nodes)?;
            // Only now, so that a command which was refused can be put right and keep its log's name.
            log.iter_mut().try_for_each(|log| log.write(false)).map_err(Failure::new)?;
            let (count, to_do) = (self.tasks.count(), self.tasks.count() - done.len());
            let slots = Vec::from_iter(layout.slots.iter().map(|it| (it.node, it.is_common)));
            let ledger =
                Ledger::new(self.limits, &slots, count, done, layout.placed.iter().copied());
            let places =
                layout.slots.iter().map(|it| (nodes[it.node].name.clone(), it.cores.clone()));
            let scribe =
                Scribe::new(self.tasks.clone(), places.collect(), log, self.keep_order, outlets);
            let tray = scribe.start((!self.quiet).then_some(to_do), sender)?;
            let (gate, state) = (Gate::new(self.transfers), Default::default());
            Foreman { farm: self, crew, layout, ledger, nodes, gate, state }.run(tray)
        })
    }

    /// The program, if it is to be copied to the nodes.
    fn staged_program(&self) -> Option<&Path> {
        let program = self.recipe.words.first().filter(|it| !recipe::has_braces(it)).map(Path::new);
        program.filter(|path| self.options.stage.is_some() && has_folder(path))
    }
}
