use std::borrow::Cow;
use std::{iter, slice};

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{FEW_RANKS, call_on, call_on_value};
use crate::cluster::Partition;
use crate::error::Result;
use crate::group::{Collective, Group};
use crate::wire::{Buffer, Call, Element, Operation, ValueBuffer};

impl Group {
    /// Gives the root every rank's `value`, in rank order, and the other ranks `None`.
    pub fn gather<T: Element>(&self, root: usize, value: T) -> Result<Option<Vec<T>>> {
        let mut all = vec![value; if self.rank() == root { self.size() } else { 0 }];
        let call = call_on::<T>(Operation::Gather).count(1);
        self.gather_as(
            call,
            root,
            slice::from_ref(&value),
            &mut all.chunks_mut(1).collect::<Vec<_>>(),
        )?;
        Ok((self.rank() == root).then_some(all))
    }

    /// Gives the root every rank's `data`, whatever their lengths, and the other ranks `None`.
    pub fn gather_slices<T: Element>(
        &self,
        root: usize,
        data: &[T],
    ) -> Result<Option<Vec<Vec<T>>>> {
        let mut parts = vec![Vec::new(); if self.rank() == root { self.size() } else { 0 }];
        self.gather_into(root, data, &mut parts)?;
        Ok((self.rank() == root).then_some(parts))
    }

    /// Like [`gather_slices`](Self::gather_slices), into one [`Buffer`] for each rank. Only the
    /// root's `parts` are used.
    pub fn gather_into<T: Element>(
        &self,
        root: usize,
        data: &[T],
        parts: &mut [impl Buffer<T>],
    ) -> Result<()> {
        self.gather_as(call_on::<T>(Operation::Gather), root, data, parts)
    }

    /// Puts each rank's `data` in its range of the root's `whole`. Only the root's `whole` is used.
    pub fn gather_partitioned<T: Element>(
        &self,
        root: usize,
        data: &[T],
        whole: &mut [T],
        partition: &Partition,
    ) -> Result<()> {
        let call = self.create_partitioned_call::<T>(Operation::Gather, partition)?;
        let mut parts =
            if self.rank() == root { self.cut(call, whole, partition)? } else { Vec::new() };
        self.gather_as(call, root, data, &mut parts)
    }

    /// [`gather`](Self::gather) for serde values.
    pub fn gather_values<V: Serialize + DeserializeOwned>(
        &self,
        root: usize,
        value: &V,
    ) -> Result<Option<Vec<V>>> {
        let call = self.rooted(call_on_value::<V>(Operation::Gather), root)?;
        let body = self.encode_argument(call, value)?;
        self.collective(call, |call| call.gather_bodies(root, body))
    }

    fn gather_as<T: Element>(
        &self,
        call: Call,
        root: usize,
        data: &[T],
        parts: &mut [impl Buffer<T>],
    ) -> Result<()> {
        let call = self.rooted(call, root)?;
        if self.rank() == root {
            self.check_one_per_rank(call, parts.len())?;
            self.keep_own(call, data, &mut parts[root])?;
        }
        self.collective(call, |call| call.gather(root, data, parts))
    }
}

impl Collective<'_> {
    fn gather_bodies<V: DeserializeOwned>(
        &self,
        root: usize,
        body: Cow<[u8]>,
    ) -> Result<Option<Vec<V>>> {
        let mut parts = ValueBuffer::create_many(if self.rank() == root { self.size() } else { 0 });
        self.gather(root, &body, &mut parts)?;
        let Some(own) = parts.get_mut(root) else { return Ok(None) };
        *own = ValueBuffer::from_body(body);
        self.decode_all(parts).map(Some)
    }

    /// Fills the root's `parts`, all but its own.
    pub(crate) fn gather<T: Element>(
        &self,
        root: usize,
        data: &[T],
        parts: &mut [impl Buffer<T>],
    ) -> Result<()> {
        let is_root = self.rank() == root;
        let sends = iter::once((root, data)).filter(|_| !is_root);
        let receives = self.of_others(parts).filter(|_| is_root);
        if self.size() <= FEW_RANKS {
            return self.exchange(sends, receives);
        }
        let mut bundle = Vec::new();
        sends.clone().for_each(|(to, part)| self.pack(to, part, &mut bundle));
        self.merge_up(root, &mut bundle, |local, remote, _| {
            local.extend_from_slice(remote);
            Ok(())
        })?;
        self.deliver(&bundle, sends, receives)
    }
}
