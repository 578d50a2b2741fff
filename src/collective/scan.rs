//! Small data doubles its distance in each round (Hillis and Steele, 1986). Large data goes down
//! the chain of ranks in segments. So does small data where the chain, which takes the fewest
//! messages, is hardly longer, or where the ranks must take turns on their cores anyway.

use std::slice;

use super::operator::{Operator, Reducer, adapt_closure};
use super::{FEW_RANKS, SEGMENT, call_on, elements_in, wire_size};
use crate::error::Result;
use crate::group::{Collective, Group};
use crate::wire::{Element, Operation};

/// A chain needs a segment for each rank to keep them all busy, and shorter ones do not pay.
const SHORTEST_SEGMENT: usize = 32 << 10;

impl Group {
    /// Combines the values of ranks 0 up to and including this one.
    pub fn scan<T: Element>(&self, mut value: T, operator: impl Operator<T>) -> Result<T> {
        self.scan_in_place(slice::from_mut(&mut value), operator).map(|()| value)
    }

    /// [`scan`](Self::scan) with any associative closure.
    pub fn scan_with<T: Element>(&self, mut value: T, combine: impl Fn(T, T) -> T) -> Result<T> {
        self.scan_in_place_with(slice::from_mut(&mut value), combine).map(|()| value)
    }

    /// [`scan`](Self::scan) for each element of `data`.
    pub fn scan_in_place<T: Element>(
        &self,
        data: &mut [T],
        operator: impl Operator<T>,
    ) -> Result<()> {
        self.scan_by(data, Reducer::of(operator), None)
    }

    /// [`scan_in_place`](Self::scan_in_place) with any associative closure.
    pub fn scan_in_place_with<T: Element>(
        &self,
        data: &mut [T],
        combine: impl Fn(T, T) -> T,
    ) -> Result<()> {
        self.scan_by(data, Reducer::closure(&adapt_closure(combine)), None)
    }

    /// Combines the values of the ranks before this one. Rank 0 gets the operator's identity, so
    /// with [`Sum`](crate::Sum) a count becomes an offset.
    pub fn exclusive_scan<T: Element>(
        &self,
        mut value: T,
        operator: impl Operator<T>,
    ) -> Result<T> {
        self.exclusive_scan_in_place(slice::from_mut(&mut value), operator).map(|()| value)
    }

    /// [`exclusive_scan`](Self::exclusive_scan) with any associative closure.
    pub fn exclusive_scan_with<T: Element>(
        &self,
        mut value: T,
        identity: T,
        combine: impl Fn(T, T) -> T,
    ) -> Result<T> {
        self.exclusive_scan_in_place_with(slice::from_mut(&mut value), identity, combine)
            .map(|()| value)
    }

    /// [`exclusive_scan`](Self::exclusive_scan) for each element of `data`.
    pub fn exclusive_scan_in_place<T: Element, O: Operator<T>>(
        &self,
        data: &mut [T],
        operator: O,
    ) -> Result<()> {
        self.scan_by(data, Reducer::of(operator), Some(O::IDENTITY))
    }

    /// [`exclusive_scan_in_place`](Self::exclusive_scan_in_place) with any associative closure.
    pub fn exclusive_scan_in_place_with<T: Element>(
        &self,
        data: &mut [T],
        identity: T,
        combine: impl Fn(T, T) -> T,
    ) -> Result<()> {
        self.scan_by(data, Reducer::closure(&adapt_closure(combine)), Some(identity))
    }

    /// With an `identity` the scan is exclusive.
    fn scan_by<T: Element>(
        &self,
        data: &mut [T],
        reducer: Reducer<T>,
        identity: Option<T>,
    ) -> Result<()> {
        let operation = if identity.is_some() { Operation::ExclusiveScan } else { Operation::Scan };
        let call = call_on::<T>(operation).count(data.len()).operator(reducer.code);
        self.collective(call, |call| {
            let is_large = wire_size(data) >= (SHORTEST_SEGMENT * self.size()) as u64;
            match is_large || call.suits_short_chain() {
                true => call.scan_down_chain(data, reducer, identity.is_some())?,
                false => call.scan_by_doubling(data, reducer, identity.is_some())?,
            }
            if let (0, Some(identity)) = (self.rank(), identity) {
                data.fill(identity);
            }
            Ok(())
        })
    }
}

impl Collective<'_> {
    fn suits_short_chain(&self) -> bool {
        let nodes = self.group.cluster().nodes();
        nodes.len() <= 4 || nodes.len() <= FEW_RANKS && nodes.iter().all(|it| it.oversubscribed)
    }

    /// The ranks `distance` before and after this one, among those from `first` on.
    fn neighbours(&self, first: usize, distance: usize) -> (Option<usize>, Option<usize>) {
        let is_in = |rank: &usize| self.rank() >= first && (first..self.size()).contains(rank);
        (
            self.rank().checked_sub(distance).filter(is_in),
            Some(self.rank() + distance).filter(is_in),
        )
    }

    fn scan_by_doubling<T: Element>(
        &self,
        data: &mut [T],
        reducer: Reducer<T>,
        is_exclusive: bool,
    ) -> Result<()> {
        let mut scratch = self.group.borrow_scratch::<T>();
        scratch.resize(data.len(), T::BLANK);
        let earlier = scratch.as_mut_slice();
        if is_exclusive {
            let (before, after) = self.neighbours(0, 1);
            self.send_recv(after, data, before, earlier)?;
            data.copy_from_slice(earlier);
        }
        for round in 0..self.size().next_power_of_two().ilog2() {
            let (before, after) = self.neighbours(usize::from(is_exclusive), 1 << round);
            self.send_recv(after, data, before, earlier)?;
            if let Some(before) = before {
                self.combine_operands(reducer, data, earlier, before)?;
            }
        }
        Ok(())
    }

    fn scan_down_chain<T: Element>(
        &self,
        data: &mut [T],
        reducer: Reducer<T>,
        is_exclusive: bool,
    ) -> Result<()> {
        let (before, after) = self.neighbours(0, 1);
        let mut scratch = self.group.borrow_scratch::<T>();
        let [shortest, longest] = [SHORTEST_SEGMENT, SEGMENT / 2].map(elements_in::<T>);
        let segment_len = data.len().div_ceil(self.size()).clamp(shortest, longest);
        scratch.resize(segment_len.min(data.len()), T::BLANK);
        for segment in data.chunks_mut(segment_len) {
            if let (true, Some(before), None) = (is_exclusive, before, after) {
                self.recv(before, segment)?;
                continue;
            }
            let earlier = &mut scratch[..segment.len()];
            if let Some(before) = before {
                self.recv(before, earlier)?;
                self.combine_operands(reducer, segment, earlier, before)?;
            }
            after.map_or(Ok(()), |after| self.send(after, segment))?;
            if is_exclusive && before.is_some() {
                segment.copy_from_slice(earlier);
            }
        }
        Ok(())
    }
}
