//! Calls that every rank of a group makes together, one file for each.
//!
//! Small data takes O(log P) rounds through a [`tree`] or a [`butterfly`]. Large data moves once,
//! straight from where it lies to where it belongs, or down a pipeline. `benches/collectives.rs`
//! has sizes on both sides of each switch.

mod all_gather;
mod all_reduce;
mod all_to_all;
mod barrier;
mod broadcast;
mod bundle;
mod butterfly;
mod gather;
mod operator;
mod reduce;
mod reduce_scatter;
mod scan;
mod scatter;
mod split;
mod tree;

use std::borrow::Cow;

use serde::Serialize;
use serde::de::DeserializeOwned;

pub use self::operator::{Max, Min, Operator, Product, Sum, WrappingProduct, WrappingSum};
pub(crate) use self::operator::{create_overflow_error, get_operator_code};
use crate::cluster::Partition;
use crate::error::{Error, Result};
use crate::group::{Collective, Group};
use crate::wire::{Buffer, Call, Element, Operation, TypeCode, ValueBuffer, encode_body};

/// Up to this many ranks, sending to each is quicker than passing data on through others.
const FEW_RANKS: usize = 8;
/// The bytes in one step of a pipeline. They should still be in the cache when they are passed on.
const SEGMENT: usize = 512 << 10;

/// How many elements make about `bytes`, and at least one.
fn elements_in<T: Element>(bytes: usize) -> usize {
    (bytes / T::WIRE_SIZE).max(1)
}

/// From the wire size, so that every architecture chooses the same algorithm.
fn wire_size<T: Element>(data: &[T]) -> u64 {
    data.len() as u64 * T::WIRE_SIZE as u64
}

fn call_on<T: Element>(operation: Operation) -> Call {
    Call::new(operation, T::CODE)
}

fn call_on_value<V>(operation: Operation) -> Call {
    Call::new(operation, TypeCode::of_value::<V>())
}

impl Group {
    /// Adds the user's root to `call`, if there is such a rank.
    fn rooted(&self, call: Call, root: usize) -> Result<Call> {
        self.check_arguments(self.member(call.operation.name(), root)).map(|_| call.root(root))
    }

    fn check_one_per_rank(&self, call: Call, given: usize) -> Result<()> {
        if given == self.size() {
            return Ok(());
        }
        let (me, size) = (self.peer(self.rank()), self.size());
        self.refuse_call(call, format!("{me} gave {given} parts for {size} ranks"))
    }

    #[cold]
    fn refuse_call<R>(&self, call: Call, reason: impl Into<String>) -> Result<R> {
        self.check_arguments(Err(Error::invalid(call.operation.name(), reason)))
    }

    fn encode_argument<'a, V: Serialize>(&self, call: Call, value: &'a V) -> Result<Cow<'a, [u8]>> {
        self.check_arguments(encode_body(call.operation.name(), value))
    }

    /// Encodes `values`, which has one entry for each rank.
    fn encode_parts<'a, V: Serialize>(
        &self,
        call: Call,
        values: &'a [V],
    ) -> Result<Vec<Cow<'a, [u8]>>> {
        self.check_one_per_rank(call, values.len())?;
        values.iter().map(|value| self.encode_argument(call, value)).collect()
    }

    /// The call of a collective that moves each rank's range of `partition`.
    fn create_partitioned_call<T: Element>(
        &self,
        operation: Operation,
        partition: &Partition,
    ) -> Result<Call> {
        self.check_arguments(self.check_partition(operation.name(), partition))?;
        // Recorded at this one location, it is compared even if the ranks made it at different ones.
        self.record_partition(partition.clone());
        Ok(call_on::<T>(operation))
    }

    /// Copies this rank's own part, which needs no message.
    fn keep_own<T: Element, B: Buffer<T> + ?Sized>(
        &self,
        call: Call,
        own: &[T],
        place: &mut B,
    ) -> Result<()> {
        if !place.fit(own.len()) {
            let (me, room) = (self.peer(self.rank()), place.as_ref().len());
            let problem =
                format!("{me} has {} elements for itself, and room for {room}", own.len());
            return self.refuse_call(call, problem);
        }
        place.as_mut().copy_from_slice(own);
        Ok(())
    }

    fn check_covers(&self, call: Call, len: usize, partition: &Partition) -> Result<()> {
        if len != partition.len() {
            let problem =
                format!("the slice has {len} elements, and the partition {}", partition.len());
            return self.refuse_call(call, problem);
        }
        Ok(())
    }

    /// Cuts `whole` into each rank's part.
    fn cut<'a, T>(
        &self,
        call: Call,
        mut whole: &'a mut [T],
        partition: &Partition,
    ) -> Result<Vec<&'a mut [T]>> {
        self.check_covers(call, whole.len(), partition)?;
        Ok(partition.ranges().filter_map(|range| whole.split_off_mut(..range.len())).collect())
    }
}

impl Collective<'_> {
    /// Each rank's buffer but this one's.
    fn of_others<'b, B>(
        &self,
        parts: &'b mut [B],
    ) -> impl Iterator<Item = (usize, &'b mut B)> + use<'b, B> {
        let rank = self.rank();
        parts.iter_mut().enumerate().filter(move |&(from, _)| from != rank)
    }

    /// Reads one serde value from each rank.
    fn decode_all<V: DeserializeOwned>(&self, parts: Vec<ValueBuffer<V>>) -> Result<Vec<V>> {
        parts.into_iter().enumerate().map(|(from, part)| self.decode_body(from, part)).collect()
    }
}
