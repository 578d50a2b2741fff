//! The closing summary: what each node did, and which tasks failed there.

use std::fmt::Write;
use std::time::Duration;

use super::ledger::Verdict;
use super::protocol::Outcome;
use super::tasks::Tasks;

/// How many of a node's failed tasks are named. The log has all.
const MOST_NAMED: usize = 100;

#[derive(Default)]
pub(super) struct Tally {
    pub(super) name: Box<str>,
    pub(super) cores: usize,
    pub(super) is_lost: bool,
    succeeded: u64,
    failed: u64,
    named: Vec<(u64, Outcome)>,
}

impl Tally {
    pub(super) fn new(name: Box<str>) -> Self {
        Self { name, ..Self::default() }
    }

    pub(super) fn count(&mut self, position: u64, verdict: Verdict, outcome: &Outcome) {
        self.succeeded += u64::from(verdict == Verdict::Succeeded);
        self.failed += u64::from(verdict == Verdict::Failed);
        if verdict == Verdict::Failed && self.named.len() < MOST_NAMED {
            let at = self.named.partition_point(|(other, _)| *other < position);
            self.named.insert(at, (position, outcome.clone()));
        }
    }
}

pub(super) struct Summary<'a> {
    pub(super) tasks: &'a Tasks,
    pub(super) nodes: &'a [Tally],
    /// How many tasks had succeeded in earlier runs.
    pub(super) skipped: u64,
    pub(super) took: Duration,
}

impl Summary<'_> {
    fn total(&self, field: fn(&Tally) -> u64) -> u64 {
        self.nodes.iter().map(field).sum()
    }

    pub(super) fn is_success(&self) -> bool {
        self.skipped + self.total(|it| it.succeeded) == self.tasks.count()
    }

    /// Without a final newline.
    pub(super) fn text(&self) -> String {
        let (succeeded, failed) = (self.total(|it| it.succeeded), self.total(|it| it.failed));
        let count = self.tasks.count();
        let mut text =
            format!("{succeeded} of {count} tasks succeeded in {:.1} s", self.took.as_secs_f64());
        let left = count - self.skipped - succeeded - failed;
        for (count, what) in
            [(self.skipped, "done before"), (failed, "failed"), (left, "left to do")]
        {
            if count > 0 {
                let _ = write!(text, ", {count} {what}");
            }
        }
        let width = self.nodes.iter().map(|it| it.name.chars().count()).fold(4, usize::max);
        if !self.nodes.is_empty() {
            let _ = write!(text, "\n  {:width$}  cores  succeeded  failed", "host");
        }
        for Tally { name, cores, is_lost, succeeded, failed, named } in self.nodes {
            let lost = if *is_lost { "  lost" } else { "" };
            let _ = write!(text, "\n  {name:width$}  {cores:5}  {succeeded:9}  {failed:6}{lost}");
            for (position, outcome) in named {
                let outcome = outcome.to_string().replace(char::is_control, " ");
                let _ = write!(text, "\n    task {}: {outcome}", self.name_of(*position));
            }
            if *failed > named.len() as u64 {
                let _ = write!(text, "\n    and {} more", failed - named.len() as u64);
            }
        }
        text
    }

    fn name_of(&self, position: u64) -> String {
        let value = self.tasks.value(position).to_string_lossy().replace(char::is_control, " ");
        match self.tasks {
            Tasks::Range(_) => value,
            Tasks::List(_) => format!("{} ({value:.200})", self.tasks.index(position)),
        }
    }
}
