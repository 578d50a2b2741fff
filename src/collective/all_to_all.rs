//! Among many ranks, small parts are routed in log P rounds (Bruck et al., 1997): in each round a
//! parcel moves on if that round's bit is set in the distance that it has left.

use std::borrow::Cow;

use rayon::prelude::*;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{FEW_RANKS, call_on, call_on_value};
use crate::cluster::Partition;
use crate::error::{Error, Result};
use crate::group::{Collective, Group};
use crate::wire::{Buffer, Call, Element, Operation, ValueBuffer, blanks};

impl Group {
    /// Sends entry `r` of `values` to rank `r`, and returns what each rank sent to this one.
    pub fn all_to_all<T: Element>(&self, values: &[T]) -> Result<Vec<T>> {
        let mut received = vec![T::BLANK; self.size()];
        let (call, parts) =
            (call_on::<T>(Operation::AllToAll).count(1), values.chunks(1).collect::<Vec<_>>());
        self.all_to_all_as(call, &parts, &mut received.chunks_mut(1).collect::<Vec<_>>())?;
        Ok(received)
    }

    /// [`all_to_all`](Self::all_to_all) with a slice of any length for each rank.
    pub fn all_to_all_slices<T: Element>(&self, parts: &[impl AsRef<[T]>]) -> Result<Vec<Vec<T>>> {
        let mut received = vec![Vec::new(); self.size()];
        self.all_to_all_into(parts, &mut received).map(|()| received)
    }

    /// Like [`all_to_all_slices`](Self::all_to_all_slices), into one [`Buffer`] for each rank.
    pub fn all_to_all_into<T: Element>(
        &self,
        parts: &[impl AsRef<[T]>],
        received: &mut [impl Buffer<T>],
    ) -> Result<()> {
        self.all_to_all_as(call_on::<T>(Operation::AllToAll), parts, received)
    }

    /// Sends each of `items` to the rank that `destination(position, item)` names, and returns the
    /// items that came to this one: rank 0's first, and each sender's in their order. The workers
    /// call `destination` once for each item.
    ///
    /// ```
    /// # ragtag::testing::cluster(&[1, 1], |job| {
    /// let mine = [[1, 2, 3], [4, 5, 6]][job.rank()];
    /// let arrived = job.all_to_all_by(&mine, |_, number| number % 2).unwrap();
    /// assert_eq!(arrived, [[2, 4, 6], [1, 3, 5]][job.rank()]);
    /// # });
    /// ```
    pub fn all_to_all_by<T: Element>(
        &self,
        items: &[T],
        destination: impl Fn(usize, &T) -> usize + Sync,
    ) -> Result<Vec<T>> {
        let ranks: Vec<_> = self.shared.pool.run_parallel(|| {
            items.par_iter().enumerate().map(|(at, item)| destination(at, item)).collect()
        });
        self.check_arguments(
            self.member("all_to_all_by", ranks.iter().copied().max().unwrap_or(0)),
        )?;
        let mut counts = vec![0; self.size()];
        ranks.iter().for_each(|&rank| counts[rank] += 1);
        // These differ from rank to rank, so they are not recorded for comparison.
        let split = |counts: &[usize]| self.cluster().partition_by_counts(self.rank(), counts);
        let leaving = split(&counts)?;
        let grouped = grouped(items, ranks, &leaving);
        let parts: Vec<_> = leaving.ranges().map(|range| &grouped[range]).collect();

        let arriving = self.check_arguments(split(&self.all_to_all(&counts)?))?;
        let (call, mut arrived) = (call_on::<T>(Operation::AllToAll), Vec::new());
        if !arrived.fit(arriving.len()) {
            let problem = format!("there is no memory for the {} items sent here", arriving.len());
            let host = self.peer(self.rank()).host.into();
            return self.collective(call, |_| Err(Error::Node { host, problem }));
        }
        self.all_to_all_as(call, &parts, &mut self.cut(call, &mut arrived, &arriving)?)?;
        Ok(arrived)
    }

    /// [`all_to_all`](Self::all_to_all) for serde values.
    pub fn all_to_all_values<V: Serialize + DeserializeOwned>(
        &self,
        values: &[V],
    ) -> Result<Vec<V>> {
        let call = call_on_value::<V>(Operation::AllToAll);
        let mut parts = self.encode_parts(call, values)?;
        let mut received = ValueBuffer::create_many(self.size());
        received[self.rank()] = ValueBuffer::from_body(std::mem::take(&mut parts[self.rank()]));
        self.collective(call, |call| {
            call.all_to_all(&parts, &mut received)?;
            call.decode_all(received)
        })
    }

    fn all_to_all_as<T: Element>(
        &self,
        call: Call,
        parts: &[impl AsRef<[T]>],
        received: &mut [impl Buffer<T>],
    ) -> Result<()> {
        self.check_one_per_rank(call, parts.len())?;
        self.check_one_per_rank(call, received.len())?;
        self.keep_own(call, parts[self.rank()].as_ref(), &mut received[self.rank()])?;
        self.collective(call, |call| call.all_to_all(parts, received))
    }
}

/// Puts each item in its rank's range of `places`. Items that are there already are not copied.
fn grouped<'a, T: Element>(items: &'a [T], ranks: Vec<usize>, places: &Partition) -> Cow<'a, [T]> {
    if ranks.is_sorted() {
        return items.into();
    }
    let mut next: Vec<_> = places.ranges().map(|range| range.start).collect();
    let mut grouped = blanks(items.len());
    for (&item, rank) in items.iter().zip(ranks) {
        grouped[next[rank]] = item;
        next[rank] += 1;
    }
    grouped.into()
}

impl Collective<'_> {
    /// Fills `received`, all but this rank's own entry.
    pub(crate) fn all_to_all<T: Element>(
        &self,
        parts: &[impl AsRef<[T]>],
        received: &mut [impl Buffer<T>],
    ) -> Result<()> {
        let (rank, size) = (self.rank(), self.size());
        let sends = || self.others().map(|to| (to, parts[to].as_ref()));
        if size <= FEW_RANKS {
            return self.exchange(sends(), self.of_others(received));
        }
        let (mut bundle, mut arrived) = (Vec::new(), Vec::new());
        sends().for_each(|(to, part)| self.pack(to, part, &mut bundle));
        for step in (0..size.next_power_of_two().ilog2()).map(|round| 1 << round) {
            let leaving =
                self.take_parcels(&mut bundle, |to| ((to + size - rank) % size) & step != 0)?;
            self.send_recv(
                Some((rank + step) % size),
                &leaving,
                Some((rank + size - step) % size),
                &mut arrived,
            )?;
            bundle.extend_from_slice(&arrived);
        }
        self.deliver(&bundle, sends(), self.of_others(received))
    }
}
