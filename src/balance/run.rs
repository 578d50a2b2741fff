//! One rank's part in one loop: the workers' side.

use std::ops::Range;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Release;

use crossbeam_channel::{Receiver, Sender};
use parking_lot::Mutex;
use rayon::Scope;
use serde::{Deserialize, Serialize};

use super::crew::Crew;
use super::ending::{Ending, Stint};
use super::items::{Blame, Cause, Items};
use super::ledger::{Ledger, Settled, Share};
use crate::group::Group;
use crate::panics::describe_panic;

/// An item that failed. Of several, the loop reports the least.
#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Failure {
    pub(super) index: usize,
    pub(super) rank: usize,
    pub(super) cause: Cause,
}

pub(super) struct Run<'a, I: Items, E: Ending<I::Item>> {
    group: &'a Group,
    items: &'a I,
    pub(super) ending: &'a E,
    pub(super) crew: Crew,
    pub(super) ledger: Ledger<E::Part>,
    pub(super) settled: Receiver<Settled<E::Part>>,
    settle: Sender<Settled<E::Part>>,
    pub(super) failure: Mutex<Option<Failure>>,
    /// Tells the coordinator to look at the above, if there is a coordinator.
    pub(super) has_news: Option<AtomicBool>,
}

impl<'a, I: Items, E: Ending<I::Item>> Run<'a, I, E> {
    pub(super) fn new(
        group: &'a Group,
        items: &'a I,
        ending: &'a E,
        own: Range<usize>,
        is_coordinated: bool,
    ) -> Self {
        let (settle, settled) = crossbeam_channel::unbounded();
        let (crew, ledger) = (Crew::new(group.shared.pool.workers()), Ledger::new(own));
        let has_news = is_coordinated.then(AtomicBool::default);
        Self {
            group,
            items,
            ending,
            crew,
            ledger,
            settled,
            settle,
            failure: Mutex::new(None),
            has_news,
        }
    }

    /// Gives `share` to the workers.
    pub(super) fn start<'s>(&'s self, scope: &Scope<'s>, share: Share) {
        match share.range.is_empty() {
            true => self.deposit(share, E::Part::default()),
            false => self.hire(scope, self.crew.add(share)),
        }
    }

    /// The coordinator calls this too, so a panic in the user's `combine` is caught here.
    pub(super) fn deposit(&self, share: Share, part: E::Part) {
        let position = share.range.start;
        let append = |part: &mut _, later| self.ending.append(part, later);
        match self.group.run_as_items(|| self.ledger.deposit(share, part, append)) {
            Ok(None) => return,
            Ok(Some(settled)) => {
                self.settle.send(settled).expect("the receiver lives as long as the sender")
            }
            Err(payload) => {
                self.record_failure(self.items.index(position), describe_panic(&*payload))
            }
        }
        self.tell_coordinator();
    }

    fn record_failure(&self, index: usize, cause: Cause) {
        self.crew.cancel();
        let new = Failure { index, rank: self.group.rank(), cause };
        let mut failure = self.failure.lock();
        *failure = failure.take().into_iter().chain([new]).min();
    }

    fn hire<'s>(&'s self, scope: &Scope<'s>, slots: Vec<usize>) {
        slots.into_iter().for_each(|slot| scope.spawn(move |scope| self.work(scope, slot)));
    }

    /// One worker's job, which never blocks: Rayon may run it on top of a waiting item.
    fn work<'s>(&'s self, scope: &Scope<'s>, slot: usize) {
        let (blame, mut position) = (Blame::new(None), 0);
        let work = || self.work_until_dry(scope, slot, &blame, &mut position);
        let outcome = self.group.run_as_items(work).unwrap_or_else(|it| Err(describe_panic(&*it)));
        if let Err(cause) = outcome {
            // With no item to blame, it was the code that combines them or makes their state.
            self.record_failure(blame.get().unwrap_or_else(|| self.items.index(position)), cause);
        }
        self.tell_coordinator();
    }

    fn work_until_dry<'s>(
        &'s self,
        scope: &Scope<'s>,
        slot: usize,
        blame: &Blame,
        position: &mut usize,
    ) -> Result<(), Cause> {
        let mut state = None;
        while let Some(Share { account, range }) = self.crew.refill(slot, state.is_none()) {
            *position = range.start;
            let state = state.get_or_insert_with(|| self.items.new_state());
            let (mut part, mut last) = (E::Part::default(), None);
            while let Some(mut grain) = self.crew.next_grain(slot, last.as_ref()) {
                let (positions, stride) = (grain.positions.clone(), grain.stride());
                *position = positions.start;
                let stint = Stint {
                    positions,
                    stride,
                    should_stop: || self.crew.should_stop(&grain),
                    blame,
                };
                let stop = self.ending.extend(&mut part, self.items, state, stint)?;
                if stop < grain.positions.end {
                    self.hire(scope, self.crew.put_back(slot, &mut grain, stop));
                    self.tell_coordinator();
                }
                last = Some(grain);
            }
            if let Some(last) = last {
                self.deposit(Share { account, range: range.start..last.positions.end }, part);
            }
        }
        Ok(())
    }

    fn tell_coordinator(&self) {
        if self.has_news.as_ref().is_some_and(|has_news| !has_news.swap(true, Release)) {
            self.group.shared.endpoint.nudge();
        }
    }
}
