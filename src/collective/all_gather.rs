use std::borrow::Cow;
use std::slice;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{call_on, call_on_value};
use crate::cluster::Partition;
use crate::error::Result;
use crate::group::{Collective, Group};
use crate::wire::{Buffer, Element, Operation, ValueBuffer, encode_body};

/// Up to this many ranks the butterfly saves no messages.
const VERY_FEW_RANKS: usize = 3;

impl Group {
    /// Gives every rank every rank's `value`, in rank order.
    pub fn all_gather<T: Element>(&self, value: T) -> Result<Vec<T>> {
        self.collective(call_on::<T>(Operation::AllGather).count(1), |call| {
            call.all_gather_one(value)
        })
    }

    /// Gives every rank every rank's `data`, whatever their lengths.
    pub fn all_gather_slices<T: Element>(&self, data: &[T]) -> Result<Vec<Vec<T>>> {
        let mut parts = vec![Vec::new(); self.size()];
        self.all_gather_into(data, &mut parts).map(|()| parts)
    }

    /// Like [`all_gather_slices`](Self::all_gather_slices), into one [`Buffer`] for each rank.
    pub fn all_gather_into<T: Element>(
        &self,
        data: &[T],
        parts: &mut [impl Buffer<T>],
    ) -> Result<()> {
        let call = call_on::<T>(Operation::AllGather);
        self.check_one_per_rank(call, parts.len())?;
        self.keep_own(call, data, &mut parts[self.rank()])?;
        self.collective(call, |call| call.all_gather(data, parts))
    }

    /// Completes `whole` on every rank, when each has filled its own range of it.
    pub fn all_gather_partitioned<T: Element>(
        &self,
        whole: &mut [T],
        partition: &Partition,
    ) -> Result<()> {
        let call = self.create_partitioned_call::<T>(Operation::AllGather, partition)?;
        let mut parts = self.cut(call, whole, partition)?;
        let own = std::mem::take(&mut parts[self.rank()]);
        self.collective(call, |call| call.all_gather(own, &mut parts))
    }

    /// [`all_gather`](Self::all_gather) for serde values.
    pub fn all_gather_values<V: Serialize + DeserializeOwned>(&self, value: &V) -> Result<Vec<V>> {
        let call = call_on_value::<V>(Operation::AllGather);
        let body = self.encode_argument(call, value)?;
        self.collective(call, |call| call.all_gather_bodies(body))
    }
}

impl Collective<'_> {
    pub(crate) fn all_gather_one<T: Element>(&self, value: T) -> Result<Vec<T>> {
        let mut all = vec![value; self.size()];
        self.all_gather(slice::from_ref(&value), &mut all.chunks_mut(1).collect::<Vec<_>>())?;
        Ok(all)
    }

    pub(crate) fn all_gather_values<V: Serialize + DeserializeOwned>(
        &self,
        value: &V,
    ) -> Result<Vec<V>> {
        self.all_gather_bodies(encode_body(self.route.operation, value)?)
    }

    fn all_gather_bodies<V: DeserializeOwned>(&self, body: Cow<[u8]>) -> Result<Vec<V>> {
        let mut parts = ValueBuffer::create_many(self.size());
        self.all_gather(&body, &mut parts)?;
        parts[self.rank()] = ValueBuffer::from_body(body);
        self.decode_all(parts)
    }

    /// Fills `parts`, all but this rank's own.
    pub(crate) fn all_gather<T: Element>(
        &self,
        data: &[T],
        parts: &mut [impl Buffer<T>],
    ) -> Result<()> {
        let (sends, receives) = (self.others().map(|to| (to, data)), self.of_others(parts));
        if self.size() <= VERY_FEW_RANKS {
            return self.exchange(sends, receives);
        }
        let mut bundle = Vec::new();
        self.pack(0, data, &mut bundle);
        self.merge_everywhere(&mut bundle, |local, remote, _| {
            local.extend_from_slice(remote);
            Ok(())
        })?;
        self.deliver(&bundle, sends, receives)
    }
}
