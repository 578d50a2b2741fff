//! Data goes down the tree whole, or down a chain in segments when there are enough of those to
//! keep every link busy. Only the root knows the length, so for the chain it first sends an empty
//! message down the tree, and then the length.

use std::slice;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{SEGMENT, call_on, call_on_value, elements_in, wire_size};
use crate::error::Result;
use crate::group::{Collective, Group};
use crate::wire::{
    Buffer, Element, Filler, Normalizer, Operation, Shape, Target, ValueBuffer, encode_body,
};

impl Group {
    /// Gives every rank the root's `value`.
    pub fn broadcast<T: Element>(&self, root: usize, mut value: T) -> Result<T> {
        let call = self.rooted(call_on::<T>(Operation::Broadcast).count(1), root)?;
        self.collective(call, |call| call.broadcast(root, slice::from_mut(&mut value)))?;
        Ok(value)
    }

    /// Gives every rank the root's `data`. A `Vec` takes the root's length; a slice must have it.
    pub fn broadcast_in_place<T: Element, B: Buffer<T> + ?Sized>(
        &self,
        root: usize,
        data: &mut B,
    ) -> Result<()> {
        let call = self.rooted(call_on::<T>(Operation::Broadcast), root)?;
        self.collective(call, |call| call.broadcast(root, data))
    }

    /// Gives every rank the root's serde value. The other ranks pass `None`.
    pub fn broadcast_value<V: Serialize + DeserializeOwned>(
        &self,
        root: usize,
        value: Option<V>,
    ) -> Result<V> {
        let call = self.rooted(call_on_value::<V>(Operation::Broadcast), root)?;
        if self.rank() != root {
            return self.collective(call, |call| call.broadcast_value(root, None));
        }
        let Some(value) = value else {
            return self.refuse_call(call, format!("the root, {}, gave no value", self.peer(root)));
        };
        let mut buffer = ValueBuffer::from_body(self.encode_argument(call, &value)?);
        let received = self.collective(call, |call| {
            call.broadcast(root, &mut buffer)?;
            // The root gets what the other ranks get.
            let is_lossless = Normalizer::<V>::new().is_lossless();
            (!is_lossless).then(|| call.decode_body(root, buffer)).transpose()
        })?;
        Ok(received.unwrap_or(value))
    }
}

impl Collective<'_> {
    /// Only the root has a value, which it gets back as it is.
    pub(crate) fn broadcast_value<V: Serialize + DeserializeOwned>(
        &self,
        root: usize,
        value: Option<V>,
    ) -> Result<V> {
        let Some(value) = value else {
            let mut buffer = ValueBuffer::default();
            self.broadcast(root, &mut buffer)?;
            return self.decode_body(root, buffer);
        };
        if self.size() > 1 {
            let body = encode_body(self.route.operation, &value)?;
            self.broadcast(root, &mut ValueBuffer::<V>::from_body(body))?;
        }
        Ok(value)
    }

    pub(crate) fn broadcast<T: Element, B: Buffer<T> + ?Sized>(
        &self,
        root: usize,
        data: &mut B,
    ) -> Result<()> {
        let tree = self.tree(root);
        let pass_on =
            |data: &[T]| tree.children.iter().try_for_each(|(child, _)| self.send(*child, data));
        let is_whole = match tree.parent {
            None => !data.as_ref().is_empty() && !self.suits_chain(data.as_ref()),
            Some(parent) => {
                let mut target = UnlessEmpty { inner: Filler::new(data), is_empty: false };
                self.recv_target(parent, &mut target)?;
                !target.is_empty
            }
        };
        if is_whole {
            return pass_on(data.as_ref());
        }
        pass_on(&[])?;
        let mut count = [data.as_ref().len()];
        tree.parent.map_or(Ok(()), |parent| self.recv(parent, &mut count))?;
        tree.children.iter().try_for_each(|(child, _)| self.send(*child, &count))?;
        if !data.fit(count[0]) {
            let sent = format!("{} × {}", count[0], T::CODE);
            return Err(self.misfit(root, sent, data.expectation()));
        }
        self.pipe_down_chain(root, data.as_mut())
    }

    /// The tree takes log P times the data's time, and the chain that time once plus P segments'.
    fn suits_chain<T: Element>(&self, data: &[T]) -> bool {
        let depth = u64::from(self.size().next_power_of_two().ilog2());
        let segments = wire_size(data) / SEGMENT as u64;
        segments * depth.saturating_sub(1) > self.size() as u64
    }

    fn pipe_down_chain<T: Element>(&self, root: usize, data: &mut [T]) -> Result<()> {
        let (rank, size) = (self.rank(), self.size());
        let before = (rank != root).then_some((rank + size - 1) % size);
        let after = Some((rank + 1) % size).filter(|&next| next != root);
        let mut previous: &[T] = &[];
        for segment in data.chunks_mut(elements_in::<T>(SEGMENT)) {
            self.send_recv(after.filter(|_| !previous.is_empty()), previous, before, segment)?;
            previous = segment;
        }
        after.filter(|_| !previous.is_empty()).map_or(Ok(()), |next| self.send(next, previous))
    }
}

/// Takes an empty message without touching the buffer.
struct UnlessEmpty<T> {
    inner: T,
    is_empty: bool,
}

impl<T: Target> Target for UnlessEmpty<T> {
    fn open(&mut self, shape: Shape) -> Result<(), String> {
        self.is_empty = shape.length == 0;
        if self.is_empty { Ok(()) } else { self.inner.open(shape) }
    }

    fn write(&mut self, bytes: &[u8]) {
        self.inner.write(bytes);
    }

    fn space(&mut self) -> Option<&mut [u8]> {
        self.inner.space()
    }

    fn filled(&mut self, count: usize) {
        self.inner.filled(count);
    }

    fn close(&mut self) -> Result<(), String> {
        self.inner.close()
    }
}
