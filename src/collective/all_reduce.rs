//! In the butterfly several ranks compute the same result. The built-in operators give the same
//! bits anywhere, but a closure that calls `sin` does not, so closures are computed in one place.

use std::slice;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::operator::{Operator, Reducer, adapt_closure};
use super::{call_on, call_on_value};
use crate::error::Result;
use crate::group::Group;
use crate::wire::{Element, Operation, OperatorCode};

impl Group {
    /// Combines every rank's `value` in rank order. Every rank gets the same bits.
    ///
    /// A float sum still depends on how the work was split. For one that does not, see
    /// [`par_range`](Self::par_range).
    #[inline]
    pub fn all_reduce<T: Element>(&self, mut value: T, operator: impl Operator<T>) -> Result<T> {
        self.all_reduce_in_place(slice::from_mut(&mut value), operator).map(|()| value)
    }

    /// [`all_reduce`](Self::all_reduce) with any associative closure. It need not be commutative.
    pub fn all_reduce_with<T: Element>(
        &self,
        mut value: T,
        combine: impl Fn(T, T) -> T,
    ) -> Result<T> {
        self.all_reduce_in_place_with(slice::from_mut(&mut value), combine).map(|()| value)
    }

    /// Combines every rank's `data`, element by element, on every rank. It takes about a megabyte
    /// of extra memory, however large `data` is.
    #[inline]
    pub fn all_reduce_in_place<T: Element>(
        &self,
        data: &mut [T],
        operator: impl Operator<T>,
    ) -> Result<()> {
        self.all_reduce_by(data, Reducer::of(operator))
    }

    /// [`all_reduce_in_place`](Self::all_reduce_in_place) with any associative closure.
    pub fn all_reduce_in_place_with<T: Element>(
        &self,
        data: &mut [T],
        combine: impl Fn(T, T) -> T,
    ) -> Result<()> {
        self.all_reduce_by(data, Reducer::closure(&adapt_closure(combine)))
    }

    /// [`all_reduce_with`](Self::all_reduce_with) for serde values.
    pub fn all_reduce_value<V: Serialize + DeserializeOwned>(
        &self,
        value: V,
        combine: impl Fn(V, V) -> V,
    ) -> Result<V> {
        let call = call_on_value::<V>(Operation::AllReduce).operator(OperatorCode::Closure);
        self.reduce_user_value(call, 0, value, combine, |call, total| {
            call.broadcast_value(0, total)
        })
    }

    fn all_reduce_by<T: Element>(&self, data: &mut [T], reducer: Reducer<T>) -> Result<()> {
        let call = call_on::<T>(Operation::AllReduce).count(data.len()).operator(reducer.code);
        self.collective(call, |call| {
            if call.suits_reduce_scatter(data) {
                call.reduce_in_shares(None, data, reducer)
            } else if reducer.code == OperatorCode::Closure {
                call.reduce_up_tree(0, data, reducer)?;
                call.broadcast(0, data)
            } else {
                call.merge_everywhere(data, |local, remote, from| {
                    call.combine_operands(reducer, local, remote, from)
                })
            }
        })
    }
}
