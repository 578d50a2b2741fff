//! Collects a card from every rank and hands all of them back, once for each job that the ranks
//! make. A state machine without I/O.

use std::collections::HashMap;

use super::events::Exit;
use super::plan::Plan;
use crate::bootstrap::desk::{Answer, Note};
use crate::wire::encode_message;

/// No honest card comes near this.
const LONGEST_CARD: usize = 1 << 20;

/// An answer, and the ranks that wait for it.
#[derive(Debug)]
pub(super) struct Reply {
    pub(super) ranks: Vec<usize>,
    pub(super) answer: Answer,
    pub(super) bytes: Vec<u8>,
}

pub(super) struct Exchange<'a> {
    plan: &'a Plan,
    cards: Vec<Vec<u8>>,
    waiting: std::collections::BTreeSet<usize>,
    /// For each rank, the index of the exchange that it is in, or enters next.
    rounds: Vec<u64>,
    /// Why an exchange failed, by its index. A rank that fails does not wait, so others may lag.
    failed_rounds: HashMap<u64, String>,
    /// Why no exchange can succeed any more.
    refusal: Option<String>,
}

impl<'a> Exchange<'a> {
    pub(super) fn new(plan: &'a Plan) -> Self {
        let cards = vec![Vec::new(); plan.size()];
        let (waiting, failed_rounds) = Default::default();
        Self { plan, cards, waiting, rounds: vec![0; plan.size()], failed_rounds, refusal: None }
    }

    pub(super) fn hear(&mut self, rank: usize, note: Note) -> Option<Reply> {
        match note {
            Note::Piece(_) if self.cards[rank].len() > LONGEST_CARD => {
                self.refuse(|this| format!("{} sent an oversized card", this.plan.peer(rank)));
            }
            Note::Piece(piece) => self.cards[rank].extend(piece),
            Note::Waiting => _ = self.waiting.insert(rank),
            Note::Failed(reason) => {
                let reason = format!("init failed on {}: {reason}", self.plan.peer(rank));
                self.failed_rounds.entry(self.rounds[rank]).or_insert(reason);
                self.rounds[rank] += 1;
            }
            Note::Overdue if self.waiting.contains(&rank) => self.refuse(Self::who_is_missing),
            Note::Overdue | Note::Blames(_) | Note::Trace(_) => {}
        }
        self.reply()
    }

    pub(super) fn lose(&mut self, rank: usize, exit: &Exit) -> Option<Reply> {
        self.refuse(|this| format!("{} {exit} before it joined", this.plan.peer(rank)));
        self.reply()
    }

    fn refuse(&mut self, reason: impl FnOnce(&Self) -> String) {
        if self.refusal.is_none() {
            self.refusal = Some(reason(self));
        }
    }

    fn who_is_missing(&self) -> String {
        let mut missing = (0..self.plan.size()).filter(|rank| !self.waiting.contains(rank));
        let named: Vec<_> =
            missing.by_ref().take(8).map(|rank| self.plan.peer(rank).to_string()).collect();
        let others = match missing.count() {
            0 => String::new(),
            count => format!(" and {count} more"),
        };
        format!(
            "{}{others} did not call ragtag::init() in time; raise RAGTAG_TIMEOUT to wait longer",
            named.join(", ")
        )
    }

    fn reply(&mut self) -> Option<Reply> {
        let has_failed = !self.failed_rounds.is_empty() || self.refusal.is_some();
        if !has_failed && self.waiting.len() < self.plan.size() {
            return None;
        }
        // All ranks wait in one exchange, except one that has just entered an earlier, failed one.
        let round = self.waiting.iter().map(|&rank| self.rounds[rank]).min()?;
        let failure = self.failed_rounds.get(&round);
        let (answer, bytes) = match failure.or(self.refusal.as_ref()) {
            Some(reason) => (Answer::Refusal, reason.clone().into()),
            None if self.waiting.len() == self.plan.size() => {
                self.failed_rounds.clear();
                (Answer::Cards, encode_message(&self.cards))
            }
            None => return None,
        };
        let ranks: Vec<_> =
            self.waiting.extract_if(.., |&rank| self.rounds[rank] == round).collect();
        for &rank in &ranks {
            self.rounds[rank] += 1;
            self.cards[rank].clear();
        }
        Some(Reply { ranks, answer, bytes })
    }
}
