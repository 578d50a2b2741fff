use std::slice;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::operator::{Operator, Reducer, adapt_closure};
use super::{call_on, call_on_value};
use crate::error::{Error, Result};
use crate::group::{Collective, Group};
use crate::wire::{Call, Element, Normalizer, Operation, OperatorCode, ValueBuffer, encode_body};

impl Group {
    /// Combines every rank's `value` in rank order. The root gets the result, and the others `None`.
    pub fn reduce<T: Element>(
        &self,
        root: usize,
        mut value: T,
        operator: impl Operator<T>,
    ) -> Result<Option<T>> {
        self.reduce_in_place(root, slice::from_mut(&mut value), operator)?;
        Ok((self.rank() == root).then_some(value))
    }

    /// [`reduce`](Self::reduce) with any associative closure.
    pub fn reduce_with<T: Element>(
        &self,
        root: usize,
        mut value: T,
        combine: impl Fn(T, T) -> T,
    ) -> Result<Option<T>> {
        self.reduce_in_place_with(root, slice::from_mut(&mut value), combine)?;
        Ok((self.rank() == root).then_some(value))
    }

    /// Combines every rank's `data`, element by element, into the root's. On the other ranks `data`
    /// is left with partial results.
    pub fn reduce_in_place<T: Element>(
        &self,
        root: usize,
        data: &mut [T],
        operator: impl Operator<T>,
    ) -> Result<()> {
        self.reduce_by(root, data, Reducer::of(operator))
    }

    /// [`reduce_in_place`](Self::reduce_in_place) with any associative closure.
    pub fn reduce_in_place_with<T: Element>(
        &self,
        root: usize,
        data: &mut [T],
        combine: impl Fn(T, T) -> T,
    ) -> Result<()> {
        self.reduce_by(root, data, Reducer::closure(&adapt_closure(combine)))
    }

    /// [`reduce_with`](Self::reduce_with) for serde values.
    pub fn reduce_value<V: Serialize + DeserializeOwned>(
        &self,
        root: usize,
        value: V,
        combine: impl Fn(V, V) -> V,
    ) -> Result<Option<V>> {
        let call = call_on_value::<V>(Operation::Reduce).operator(OperatorCode::Closure);
        self.reduce_user_value(self.rooted(call, root)?, root, value, combine, |_, total| Ok(total))
    }

    /// Reduces to `root`, and passes the result to `finish` within the same call. Every operand and
    /// the result are normalized, so it does not matter which of them travel.
    pub(super) fn reduce_user_value<V: Serialize + DeserializeOwned, R>(
        &self,
        call: Call,
        root: usize,
        value: V,
        combine: impl Fn(V, V) -> V,
        finish: impl FnOnce(&Collective, Option<V>) -> Result<R>,
    ) -> Result<R> {
        let (normalizer, operation) = (Normalizer::new(), call.operation.name());
        let normalize =
            |value| normalizer.normalize(value).map_err(|reason| Error::invalid(operation, reason));
        let value = self.check_arguments(normalize(value))?;
        self.collective(call, |call| {
            finish(call, call.try_reduce_value(root, value, |a, b| normalize(combine(a, b)))?)
        })
    }

    fn reduce_by<T: Element>(
        &self,
        root: usize,
        data: &mut [T],
        reducer: Reducer<T>,
    ) -> Result<()> {
        let call = call_on::<T>(Operation::Reduce).count(data.len()).operator(reducer.code);
        self.collective(self.rooted(call, root)?, |call| match call.suits_reduce_scatter(data) {
            true => call.reduce_in_shares(Some(root), data, reducer),
            false => call.reduce_up_tree(root, data, reducer),
        })
    }
}

impl Collective<'_> {
    pub(super) fn reduce_up_tree<T: Element>(
        &self,
        root: usize,
        data: &mut [T],
        reducer: Reducer<T>,
    ) -> Result<()> {
        self.merge_up(root, data, |local, remote, from| {
            self.combine_operands(reducer, local, remote, from)
        })
    }

    pub(crate) fn reduce_value<V: Serialize + DeserializeOwned>(
        &self,
        root: usize,
        value: V,
        combine: impl Fn(V, V) -> V,
    ) -> Result<Option<V>> {
        self.try_reduce_value(root, value, |left, right| Ok(combine(left, right)))
    }

    fn try_reduce_value<V: Serialize + DeserializeOwned>(
        &self,
        root: usize,
        mut value: V,
        combine: impl Fn(V, V) -> Result<V>,
    ) -> Result<Option<V>> {
        let tree = self.tree(root);
        for &(child, _) in tree.children.iter().rev() {
            let mut buffer = ValueBuffer::default();
            self.recv(child, &mut buffer)?;
            let remote = self.decode_body(child, buffer)?;
            value =
                if child < self.rank() { combine(remote, value) } else { combine(value, remote) }?;
        }
        let Some(parent) = tree.parent else { return Ok(Some(value)) };
        self.send(parent, &encode_body(self.route.operation, &value)?).map(|()| None)
    }
}
