//! The farm's agents, one on each node, and which of them are still there.

use std::time::{Duration, Instant};

use crossbeam_channel::Receiver;

use super::inbox::{Mail, Output};
use super::protocol::{News, Order, encode};
use crate::launch::{Failure, Heard, Links};

/// Silence is counted in looks, not by the clock, so a suspended farm blames no node.
const LOOKS_PER_TIMEOUT: u32 = 10;

pub(super) enum Event {
    News(usize, Vec<(News, Output)>),
    /// An agent has left or was lost, for this reason. Nothing more comes from it.
    Gone(usize, String),
    Signal(Failure),
    /// Something cannot be written.
    Trouble(Failure),
    /// The scribe has finished.
    Written,
}

#[derive(Default)]
struct Agent {
    unsent: Vec<u8>,
    silent_looks: u32,
    is_gone: bool,
}

pub(super) struct Crew<'a> {
    links: Links<'a>,
    mail: Receiver<Mail>,
    agents: Vec<Agent>,
    look_period: Duration,
    next_look: Instant,
    silent: Vec<usize>,
}

impl<'a> Crew<'a> {
    pub(super) fn new(
        links: Links<'a>,
        mail: Receiver<Mail>,
        size: usize,
        timeout: Duration,
    ) -> Self {
        let agents = (0..size).map(|_| Agent::default()).collect();
        let look_period = timeout / LOOKS_PER_TIMEOUT;
        let next_look = Instant::now() + look_period;
        Self { links, mail, agents, look_period, next_look, silent: Vec::new() }
    }

    pub(super) fn links(&mut self) -> &mut Links<'a> {
        &mut self.links
    }

    pub(super) fn present(&self) -> Vec<usize> {
        (0..self.agents.len()).filter(|&node| !self.agents[node].is_gone).collect()
    }

    /// The order leaves with the next [`Self::flush`].
    pub(super) fn order(&mut self, node: usize, order: &Order) {
        encode(order, &mut self.agents[node].unsent);
    }

    pub(super) fn flush(&mut self) {
        for (node, agent) in self.agents.iter_mut().enumerate() {
            if !agent.unsent.is_empty() {
                self.links.send(node, &std::mem::take(&mut agent.unsent));
            }
        }
    }

    /// The next event, or `None` if there is none within `patience`, and at times sooner.
    pub(super) fn next(&mut self, patience: Duration) -> Option<Event> {
        self.look();
        let (node, reason) = match self.silent.pop() {
            Some(node) => (node, "it has been silent for RAGTAG_TIMEOUT".into()),
            None => match self.links.next(&self.mail, patience.min(self.look_period))? {
                Heard::Mail(Mail::News(node, news)) => {
                    self.agents[node].silent_looks = 0;
                    return (!self.agents[node].is_gone).then_some(Event::News(node, news));
                }
                Heard::Mail(Mail::Written) => return Some(Event::Written),
                Heard::Mail(Mail::Trouble(failure)) => return Some(Event::Trouble(failure)),
                Heard::Interrupt(failure) => return Some(Event::Signal(failure)),
                Heard::Mail(Mail::Garbled(node)) => (node, "what it sent makes no sense".into()),
                Heard::Gone(node, reason) => (node, reason),
            },
        };
        if std::mem::replace(&mut self.agents[node].is_gone, true) {
            return None;
        }
        // It may only be frozen, and must not go on when it thaws.
        self.order(node, &Order::Stop);
        Some(Event::Gone(node, reason))
    }

    fn look(&mut self) {
        if Instant::now() < self.next_look {
            return;
        }
        self.next_look = Instant::now() + self.look_period;
        for (node, agent) in self.agents.iter_mut().enumerate().filter(|(_, it)| !it.is_gone) {
            agent.silent_looks += 1;
            if agent.silent_looks > LOOKS_PER_TIMEOUT {
                self.silent.push(node);
            }
        }
    }
}
