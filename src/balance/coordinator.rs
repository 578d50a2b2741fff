//! Runs the steal protocol beside a rank's workers.
//!
//! It runs on a thread outside the pool, where no item can hold it up: the caller's, or a deputy's
//! or proxy's if the caller is a worker. That thread sleeps on the transport, so a steal is answered
//! within a wake-up however busy the pool is.

use std::sync::atomic::Ordering::Acquire;
use std::time::{Duration, Instant};

use rayon::Scope;
use serde::{Deserialize, Serialize};

use super::crew::Crew;
use super::ending::Ending;
use super::items::Items;
use super::ledger::{Lender, Settled, Share};
use super::progress::Progress;
use super::protocol::{Message, Protocol};
use super::run::Run;
use crate::error::Result;
use crate::group::Collective;
use crate::wire::encode_value;

/// A loop that ends this soon would spend most of its time on waking a sleeping coordinator.
const BRIEF_LOOP: Duration = Duration::from_micros(50);

#[derive(Serialize, Deserialize)]
enum Letter<P> {
    Steal(Message),
    /// The result of a loan.
    Repayment(Share, P),
    /// How many items the sender has computed, for the progress bar.
    Done(usize),
}

pub(super) struct Coordinator<'a, 's, I: Items, E: Ending<I::Item>> {
    pub(super) call: &'a Collective<'a>,
    pub(super) run: &'s Run<'s, I, E>,
    pub(super) scope: &'a Scope<'s>,
    pub(super) protocol: Protocol<'a>,
    /// All the loop's positions.
    pub(super) len: usize,
    /// Without this, ranges stay where they are.
    pub(super) may_steal: bool,
    pub(super) progress: Option<Progress>,
}

/// However the coordinator ends, the workers must not go on.
struct CancelOnDrop<'a>(&'a Crew);

impl Drop for CancelOnDrop<'_> {
    fn drop(&mut self) {
        self.0.cancel();
    }
}

impl<I: Items, E: Ending<I::Item>> Coordinator<'_, '_, I, E> {
    /// Returns the result of this rank's own range, unless an item failed somewhere.
    pub(super) fn coordinate(mut self) -> Result<Option<E::Part>> {
        let (run, began, mut own) = (self.run, Instant::now(), None);
        let _cancel = CancelOnDrop(&run.crew);
        let Some(has_news) = &run.has_news else { return Ok(None) };
        // The workers need every core, so this gives way to them instead of spinning.
        while !has_news.load(Acquire) && began.elapsed() < BRIEF_LOOP {
            std::thread::yield_now();
        }
        loop {
            if has_news.swap(false, Acquire) {
                self.take_news(&mut own)?;
            }
            let now = Instant::now();
            let load = run.crew.load(now);
            let next_tick = self.may_steal.then(|| self.protocol.tick(now - began, load)).flatten();
            let next_report = self.report_progress(now)?;
            run.crew.set_hungry_ranks(self.protocol.has_hungry_ranks());
            for (to, message) in std::mem::take(&mut self.protocol.outbox) {
                self.post(to, &Letter::Steal(message))?;
            }
            if self.protocol.is_over() {
                return Ok(own);
            }
            // Waking up now and then while items run also shows that this rank is not stalled.
            let is_working = load.idle_workers < load.workers;
            let timeout = [next_tick, next_report, is_working.then_some(Progress::INTERVAL)];
            let timeout = timeout.into_iter().flatten().min();
            if let Some((from, bytes)) =
                self.call.await_steal(self.protocol.awaited(), timeout, has_news, is_working)?
            {
                self.read(began.elapsed(), from, &bytes)?;
            }
        }
    }

    fn take_news(&mut self, own: &mut Option<E::Part>) -> Result<()> {
        if self.run.failure.lock().is_some() {
            self.protocol.cancel();
        }
        for Settled { lender, range, part } in self.run.settled.try_iter() {
            match lender {
                Some(Lender { rank, account }) => {
                    self.post(rank, &Letter::Repayment(Share { account, range }, part))?
                }
                None => {
                    *own = Some(part);
                    self.protocol.settle();
                }
            }
        }
        Ok(())
    }

    fn read(&mut self, age: Duration, from: usize, bytes: &[u8]) -> Result<()> {
        let (run, call) = (self.run, self.call);
        let nonsense = |share: &Share| {
            call.misfit(from, format!("items {:?}", share.range), "a loan of this loop".into())
        };
        match call.decode(from, bytes)? {
            Letter::Steal(message) => {
                let load = || run.crew.load(Instant::now());
                for share in
                    self.protocol.receive(age, from, message, load, |wanted| run.crew.lend(wanted))
                {
                    if share.range.is_empty() || share.range.end > self.len {
                        return Err(nonsense(&share));
                    }
                    call.group.recorder().inspect(|recorder| recorder.steal(share.range.len()));
                    run.start(
                        self.scope,
                        run.ledger.open(Lender { rank: from, account: share.account }, share.range),
                    );
                }
                if self.protocol.is_cancelled() {
                    run.crew.cancel();
                }
            }
            Letter::Repayment(share, part) if self.protocol.repay(from, &share) => {
                run.deposit(share, part)
            }
            Letter::Repayment(share, _) => return Err(nonsense(&share)),
            Letter::Done(count) => self.progress.iter_mut().for_each(|it| it.update(from, count)),
        }
        Ok(())
    }

    /// Returns how soon the next report is due.
    fn report_progress(&mut self, now: Instant) -> Result<Option<Duration>> {
        let Some(progress) = &mut self.progress else { return Ok(None) };
        let Some(count) = progress.due(now, || self.run.crew.tally().0) else { return Ok(None) };
        match self.call.rank() {
            0 => progress.update(0, count),
            _ => self.post(0, &Letter::Done(count))?,
        }
        Ok(Some(Progress::INTERVAL))
    }

    fn post(&self, to: usize, letter: &Letter<E::Part>) -> Result<()> {
        self.call.post_steal(to, encode_value(self.call.route.operation, letter)?)
    }
}
