//! Finds ranks that make different collective calls. A state machine without I/O.
//!
//! Every frame of a collective carries its call and that call's number in the group. A frame for a
//! call that this rank has made is checked as it arrives; one that is early is checked when the
//! call begins. So no receive ever sees a frame of the wrong call, and agreeing costs no message.
//! Ranks that only wait for each other send no frames, and compare their calls after a while.

use std::collections::{BTreeMap, VecDeque};

use rustc_hash::FxHashMap;

use crate::wire::{Call, Class, Key};

/// A rank that has run further ahead than this has sent frames that give any mismatch away.
const REMEMBERED: usize = 256;

/// Two ranks and their calls. A call is `None` if it has been forgotten.
pub(super) type Clash = [(usize, Option<Call>); 2];

pub(super) enum Verdict {
    Expected,
    /// It agrees, but its call is over.
    Stale,
    Clash(Clash),
}

#[derive(Default)]
struct History {
    /// How many calls have begun.
    begun: u64,
    is_in_call: bool,
    recent: VecDeque<Call>,
    /// The first rank seen in each call that has not begun here.
    early: BTreeMap<u64, (usize, Call)>,
}

pub(super) struct Calls {
    rank: usize,
    by_context: FxHashMap<u64, History>,
}

impl Calls {
    pub(super) fn new(rank: usize) -> Self {
        Self { rank, by_context: FxHashMap::default() }
    }

    /// Returns the call's number.
    pub(super) fn begin(&mut self, context: u64, call: Call) -> (u64, Option<Clash>) {
        let history = self.by_context.entry(context).or_default();
        let number = history.begun;
        (history.begun, history.is_in_call) = (number + 1, true);
        history.recent.truncate(REMEMBERED - 1);
        let mut merged = call;
        let clash = history.early.remove(&number).and_then(|(peer, early_call)| {
            let [local, remote] = *merged.merge(&early_call).err()?;
            Some([(peer, Some(remote)), (self.rank, Some(local))])
        });
        history.recent.push_front(merged);
        (number, clash)
    }

    pub(super) fn end(&mut self, context: u64) {
        self.by_context.entry(context).or_default().is_in_call = false;
    }

    pub(super) fn is_in_call(&self, context: u64) -> bool {
        self.by_context.get(&context).is_some_and(|history| history.is_in_call)
    }

    pub(super) fn forget(&mut self, context: u64) {
        self.by_context.remove(&context);
    }

    /// Takes note that `peer` made `call` as call number `key.tag`.
    pub(super) fn observe(&mut self, peer: usize, key: Key, call: Call) -> Verdict {
        let history = self.by_context.entry(key.context).or_default();
        let clash = |rank, [known, remote]: [Call; 2]| {
            Verdict::Clash([(peer, Some(remote)), (rank, Some(known))])
        };
        if key.tag >= history.begun {
            let (first_peer, known) = history.early.entry(key.tag).or_insert((peer, call));
            return known
                .merge(&call)
                .err()
                .map_or(Verdict::Expected, |it| clash(*first_peer, *it));
        }
        let age = history.begun - 1 - key.tag;
        let mut known = usize::try_from(age).ok().and_then(|age| history.recent.get_mut(age));
        match known.as_mut().map(|known| known.merge(&call)) {
            Some(Err(calls)) => clash(self.rank, *calls),
            _ if age == 0 && history.is_in_call => Verdict::Expected,
            // Had we made the same call, we would have waited for this frame.
            _ if key.class == Class::Collective => {
                Verdict::Clash([(peer, Some(call)), (self.rank, known.copied())])
            }
            _ => Verdict::Stale,
        }
    }
}
