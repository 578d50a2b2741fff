//! Puts the results of a rank's ranges together as they come in.
//!
//! A rank has an account for its own range, and one for each range that it borrowed. An account is
//! settled when all of its range has been computed, here or by whoever borrowed from it, and the
//! result then goes back to the lender. Neighbouring results are joined at once, so there are only
//! about as many as there are workers and loans.

use std::collections::BTreeMap;
use std::ops::Range;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

/// The account of a rank's own range.
pub(super) const OWN: usize = 0;

/// Positions that belong to one account.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Share {
    pub(super) account: usize,
    pub(super) range: Range<usize>,
}

impl Share {
    pub(super) fn cut_front(&mut self, len: usize) -> Self {
        let start = self.range.start;
        self.range.start += len;
        Self { account: self.account, range: start..start + len }
    }

    pub(super) fn cut_back(&mut self, most: usize) -> Self {
        let end = self.range.end;
        self.range.end -= most.min(self.range.len());
        Self { account: self.account, range: self.range.end..end }
    }
}

/// Who lent a range, and from which of its accounts.
#[derive(Clone, Copy)]
pub(super) struct Lender {
    pub(super) rank: usize,
    pub(super) account: usize,
}

pub(super) struct Settled<P> {
    /// `None` for the rank's own range.
    pub(super) lender: Option<Lender>,
    pub(super) range: Range<usize>,
    pub(super) part: P,
}

struct Account<P> {
    lender: Option<Lender>,
    range: Range<usize>,
    /// Each run's end and result, by its start.
    runs: BTreeMap<usize, (usize, P)>,
}

pub(super) struct Ledger<P>(Mutex<slab::Slab<Account<P>>>);

impl<P> Ledger<P> {
    pub(super) fn new(own: Range<usize>) -> Self {
        let own = Account { lender: None, range: own, runs: BTreeMap::new() };
        Self(Mutex::new([(OWN, own)].into_iter().collect()))
    }

    pub(super) fn open(&self, lender: Lender, range: Range<usize>) -> Share {
        let account = Account { lender: Some(lender), range: range.clone(), runs: BTreeMap::new() };
        Share { account: self.0.lock().insert(account), range }
    }

    /// Books the result of `share`. `append` is user code, and runs with no lock held.
    pub(super) fn deposit(
        &self,
        share: Share,
        mut part: P,
        append: impl Fn(&mut P, P),
    ) -> Option<Settled<P>> {
        let Share { account: number, mut range } = share;
        loop {
            let mut accounts = self.0.lock();
            let account = &mut accounts[number];
            if account.range == range {
                return Some(Settled { lender: accounts.remove(number).lender, range, part });
            }
            let before = account.runs.range(..range.start).next_back();
            let before =
                before.filter(|(_, (end, _))| *end == range.start).map(|(&start, _)| start);
            let earlier = before.and_then(|start| account.runs.remove_entry(&start));
            let later = account.runs.remove(&range.end);
            if earlier.is_none() && later.is_none() {
                account.runs.insert(range.start, (range.end, part));
                return None;
            }
            drop(accounts);
            if let Some((start, (_, mut earlier))) = earlier {
                append(&mut earlier, part);
                (range.start, part) = (start, earlier);
            }
            if let Some((end, later)) = later {
                append(&mut part, later);
                range.end = end;
            }
        }
    }
}
