//! Sees a sweep through: passes the agents' news to the ledger, and its decisions to the agents.

use std::time::{Duration, Instant};

use super::crew::{Crew, Event};
use super::gate::Gate;
use super::inbox::Output;
use super::ledger::{Assignment, Ledger, Verdict};
use super::place::Layout;
use super::protocol::{Attempt, News, Order, Outcome, Task};
use super::scribe::{Batch, Entry, Tray};
use super::summary::Tally;
use super::{Farm, Halt};
use crate::launch::Failure;

/// How often the foreman looks whether the scribe has caught up.
const TICK: Duration = Duration::from_millis(50);

/// How long the scribe gets to finish after a second signal.
const TICKS_IN_A_HURRY: u32 = 20;

/// How long agents get to leave, on top of their tasks' grace period.
const TIME_TO_LEAVE: Duration = Duration::from_secs(5);

/// The most events that are taken in before free slots are filled.
const EVENTS_AT_ONCE: usize = 256;

pub(super) struct Foreman<'a, 'b> {
    pub(super) farm: &'a Farm,
    pub(super) crew: Crew<'b>,
    pub(super) layout: Layout,
    pub(super) ledger: Ledger,
    pub(super) nodes: &'a mut [Tally],
    pub(super) gate: Gate,
    pub(super) state: State,
}

#[derive(Default)]
pub(super) struct State {
    batch: Batch,
    /// Once the agents have been told to leave, the time by which they must have.
    leave_by: Option<Instant>,
    failure: Option<Failure>,
    /// Whether a second signal has come.
    is_hurried: bool,
    has_trouble: bool,
    is_written: bool,
}

impl Foreman<'_, '_> {
    /// Returns when nothing runs and all is written. Gives the signal that cut the sweep short, if
    /// one did. It is an error if not all could be written, since the counts then mean little.
    pub(super) fn run(mut self, tray: Tray) -> Result<Option<Failure>, Failure> {
        for node in (0..self.nodes.len()).filter(|&node| self.nodes[node].is_lost) {
            self.ledger.lose(node);
        }
        loop {
            self.hand_out(tray.horizon(self.ledger.first_unsettled()));
            let State { batch, leave_by, is_hurried, .. } = &mut self.state;
            if !batch.entries.is_empty() || !batch.notices.is_empty() {
                batch.first_unsettled = self.ledger.first_unsettled();
                tray.put(std::mem::take(batch));
            }
            let has_left = |by| by <= Instant::now() || self.crew.present().is_empty();
            if *is_hurried || leave_by.is_some_and(has_left) {
                break;
            }
            for patience in [TICK].into_iter().chain([Duration::ZERO; EVENTS_AT_ONCE]) {
                let Some(event) = self.crew.next(patience) else { break };
                self.handle(event);
            }
        }
        drop(tray);
        self.crew.links().close();
        let mut hurried_ticks = 0;
        while !self.state.is_written && hurried_ticks < TICKS_IN_A_HURRY {
            self.crew.next(TICK).into_iter().for_each(|event| self.handle(event));
            hurried_ticks += u32::from(self.state.is_hurried);
        }
        match self.state.failure {
            Some(failure) if self.state.has_trouble || !self.state.is_written => Err(failure),
            signal => Ok(signal),
        }
    }

    fn hand_out(&mut self, horizon: u64) {
        for Assignment { slot, task: position, attempt } in self.ledger.assign(horizon) {
            let (slot, tasks) = (&self.layout.slots[slot], &self.farm.tasks);
            let task = Task {
                position,
                index: tasks.index(position),
                attempt,
                value: tasks.value(position),
            };
            self.crew.order(slot.node, &Order::Run(slot.number, task));
        }
        while let Some((node, slot)) = self.gate.admit() {
            self.crew.order(node, &Order::Copy(slot));
        }
        if self.ledger.is_over() || self.ledger.is_halted() && self.farm.halt == Some(Halt::Now) {
            self.dismiss();
        }
        self.crew.flush();
    }

    fn dismiss(&mut self) {
        if self.state.leave_by.is_none() {
            let grace = self.farm.options.settings.grace();
            self.state.leave_by = Some(Instant::now() + grace + TIME_TO_LEAVE);
            self.ledger.halt();
            self.crew.present().into_iter().for_each(|node| self.crew.order(node, &Order::Stop));
        }
    }

    fn handle(&mut self, event: Event) {
        match event {
            Event::News(node, news) => {
                news.into_iter().for_each(|(news, output)| _ = self.hear(node, news, output));
            }
            Event::Gone(..) if self.state.leave_by.is_some() => {}
            Event::Gone(node, reason) => self.lose(node, &reason),
            Event::Signal(signal) => {
                self.state.is_hurried |= self.state.failure.is_some();
                self.state.failure.get_or_insert(signal);
                self.dismiss();
            }
            Event::Trouble(trouble) => {
                if !std::mem::replace(&mut self.state.has_trouble, true) {
                    self.state.failure = Some(trouble);
                }
                self.dismiss();
            }
            Event::Written => self.state.is_written = true,
        }
    }

    /// Gives `None` for news of a slot or task that the node does not have, which is ignored.
    fn hear(&mut self, node: usize, news: News, output: Output) -> Option<()> {
        let slots = &self.layout.by_node[node];
        match news {
            News::Ended { slot, position, attempt } => {
                let (slot, succeeded) = (*slots.get(slot)?, attempt.outcome == Outcome::SUCCESS);
                let (number, verdict) = match attempt.outcome {
                    Outcome::Interrupted => {
                        (self.ledger.take_back(slot, position)?, Verdict::Again)
                    }
                    _ => self.ledger.end(slot, position, succeeded, attempt.took)?,
                };
                self.nodes[node].count(position, verdict, &attempt.outcome);
                // The task's stdout is its result, and only its last attempt has one.
                let [stdout, stderr] = output;
                let output = [stdout.filter(|_| verdict != Verdict::Again), stderr];
                self.state.batch.entries.push(Entry {
                    position,
                    slot,
                    number,
                    verdict,
                    attempt,
                    output,
                });
            }
            News::Returned { slot, position } => {
                _ = self.ledger.take_back(*slots.get(slot)?, position)
            }
            News::WantsToCopy(slot) => self.gate.arrive((node, slot)),
            News::HasCopied(slot) => self.gate.leave((node, slot)),
            News::Hello { .. } | News::Ready(_) | News::Output { .. } | News::Beat => {}
        }
        Some(())
    }

    fn lose(&mut self, node: usize, reason: &str) {
        self.nodes[node].is_lost = true;
        self.gate.lose(node);
        self.state.batch.notices.push(format!("{} was lost: {reason}", self.nodes[node].name));
        for Assignment { slot, task: position, attempt: number } in self.ledger.lose(node) {
            let attempt =
                Attempt { start: Duration::ZERO, took: Duration::ZERO, outcome: Outcome::Lost };
            let (verdict, output) = (Verdict::Again, Output::default());
            self.state.batch.entries.push(Entry {
                position,
                slot,
                number,
                verdict,
                attempt,
                output,
            });
        }
    }
}
