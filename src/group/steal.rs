//! A loop's own traffic, which comes unasked and from anyone.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use super::Collective;
use crate::endpoint::{Receive, Route};
use crate::error::Result;
use crate::wire::{Class, Filler, Key};

impl Collective<'_> {
    /// Never waits.
    pub(crate) fn post_steal(&self, to: usize, bytes: Vec<u8>) -> Result<()> {
        self.endpoint()
            .start_send(&self.steal_route(), self.route.members[to], Arc::new(bytes))
            .map(drop)
    }

    /// The next message and its sender, unless `timeout` or news from the workers come first.
    pub(crate) fn await_steal(
        &self,
        needed: usize,
        timeout: Option<Duration>,
        has_news: &AtomicBool,
        is_beside_workers: bool,
    ) -> Result<Option<(usize, Vec<u8>)>> {
        let (route, needed, mut bytes) =
            (self.steal_route(), self.route.members[needed], Vec::new());
        let source = self.endpoint().await_steal(
            &Route { timeout, ..route },
            needed,
            has_news,
            is_beside_workers,
        )?;
        let Some(source) = source else { return Ok(None) };
        self.endpoint().transfer(
            &route,
            &mut [],
            &mut [Receive::new(Some(source), &mut Filler::new(&mut bytes))],
        )?;
        Ok(Some((self.group.rank_of(route.operation, source)?, bytes)))
    }

    fn steal_route(&self) -> Route<'_> {
        Route { key: Key { class: Class::Steal, ..self.route.key }, ..self.route }
    }
}
