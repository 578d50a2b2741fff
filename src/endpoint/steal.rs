//! The wait of a loop's coordinator, which other ranks and its own workers can both end.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use super::queues::ANY;
use super::{Endpoint, Route};
use crate::error::{Error, Result};

impl Endpoint {
    /// Waits for a message from any rank, and returns who sent it. Returns `None` at the route's
    /// timeout, or when `has_news` is set and [`Self::nudge`] follows. Fails if `needed` goes.
    pub(crate) fn await_steal(
        &self,
        route: &Route,
        needed: usize,
        has_news: &AtomicBool,
        is_beside_workers: bool,
    ) -> Result<Option<usize>> {
        let mut outcome = Ok(None);
        let waited = self.wait(&mut self.state.lock(), route, &mut [], |state, _, awaited| {
            outcome = match state.mailbox.peek(route.key, ANY) {
                Some(message) => Ok(Some(message.source)),
                None => state.check_present(route, needed).map(|()| None),
            };
            if matches!(outcome, Ok(None)) && !has_news.load(Relaxed) {
                awaited.message_from(needed);
                awaited.is_beside_workers = is_beside_workers;
            }
        });
        match waited {
            Ok(()) | Err(Error::TimedOut { .. }) => outcome,
            Err(error) => Err(error),
        }
    }

    /// Makes waiting callers look again.
    pub(crate) fn nudge(&self) {
        self.state.lock().announce();
    }
}
