use std::{iter, slice};

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{FEW_RANKS, call_on, call_on_value};
use crate::cluster::Partition;
use crate::error::Result;
use crate::group::{Collective, Group};
use crate::wire::{Buffer, Call, Element, Operation, ValueBuffer, blanks};

/// Only the root's first argument after `root` is used. The other ranks may pass an empty one.
impl Group {
    /// Gives each rank its entry of the root's `values`.
    pub fn scatter<T: Element>(&self, root: usize, values: &[T]) -> Result<T> {
        let (mut value, parts) = (T::BLANK, values.chunks(1).collect::<Vec<_>>());
        let call = call_on::<T>(Operation::Scatter).count(1);
        self.scatter_as(call, root, &parts, slice::from_mut(&mut value)).map(|()| value)
    }

    /// Gives each rank its entry of the root's `parts`, whatever their lengths.
    pub fn scatter_slices<T: Element>(
        &self,
        root: usize,
        parts: &[impl AsRef<[T]>],
    ) -> Result<Vec<T>> {
        let mut data = Vec::new();
        self.scatter_into(root, parts, &mut data).map(|()| data)
    }

    /// Like [`scatter_slices`](Self::scatter_slices), into a [`Buffer`].
    pub fn scatter_into<T: Element, B: Buffer<T> + ?Sized>(
        &self,
        root: usize,
        parts: &[impl AsRef<[T]>],
        buffer: &mut B,
    ) -> Result<()> {
        self.scatter_as(call_on::<T>(Operation::Scatter), root, parts, buffer)
    }

    /// Gives each rank its range of the root's `whole`.
    pub fn scatter_partitioned<T: Element>(
        &self,
        root: usize,
        whole: &[T],
        partition: &Partition,
    ) -> Result<Vec<T>> {
        let call = self.create_partitioned_call::<T>(Operation::Scatter, partition)?;
        let (mut parts, mut data) = (Vec::new(), blanks(partition.local().len()));
        if self.rank() == root {
            self.check_covers(call, whole.len(), partition)?;
            parts.extend(partition.ranges().map(|range| &whole[range]));
        }
        self.scatter_as(call, root, &parts, data.as_mut_slice()).map(|()| data)
    }

    /// [`scatter`](Self::scatter) for serde values.
    pub fn scatter_values<V: Serialize + DeserializeOwned>(
        &self,
        root: usize,
        values: &[V],
    ) -> Result<V> {
        let call = self.rooted(call_on_value::<V>(Operation::Scatter), root)?;
        let mut parts = if self.rank() == root { self.encode_parts(call, values)? } else { vec![] };
        self.collective(call, |call| {
            let own_body = parts.get_mut(root).map(std::mem::take).unwrap_or_default();
            let mut buffer = ValueBuffer::from_body(own_body);
            call.scatter(root, &parts, &mut buffer)?;
            call.decode_body(root, buffer)
        })
    }

    fn scatter_as<T: Element, B: Buffer<T> + ?Sized>(
        &self,
        call: Call,
        root: usize,
        parts: &[impl AsRef<[T]>],
        buffer: &mut B,
    ) -> Result<()> {
        let call = self.rooted(call, root)?;
        if self.rank() == root {
            self.check_one_per_rank(call, parts.len())?;
            self.keep_own(call, parts[root].as_ref(), buffer)?;
        }
        self.collective(call, |call| call.scatter(root, parts, buffer))
    }
}

impl Collective<'_> {
    /// Fills `buffer` on every rank but the root.
    fn scatter<T: Element, B: Buffer<T> + ?Sized>(
        &self,
        root: usize,
        parts: &[impl AsRef<[T]>],
        buffer: &mut B,
    ) -> Result<()> {
        let is_root = self.rank() == root;
        let sends = || self.others().filter(move |_| is_root).map(|to| (to, parts[to].as_ref()));
        let receives = iter::once((root, buffer)).filter(|_| !is_root);
        if self.size() <= FEW_RANKS {
            return self.exchange(sends(), receives);
        }
        let (tree, mut bundle) = (self.tree(root), Vec::new());
        sends().for_each(|(to, part)| self.pack(to, part, &mut bundle));
        tree.parent.map_or(Ok(()), |parent| self.recv(parent, &mut bundle))?;
        for (child, below) in &tree.children {
            let theirs = self.take_parcels(&mut bundle, |to| below.contains(&to))?;
            self.send(*child, &theirs)?;
        }
        self.deliver(&bundle, sends(), receives)
    }
}
