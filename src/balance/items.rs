//! What a loop computes at each position: a range, and the adaptors that were put on it.

use std::cell::Cell;
use std::fmt::Display;

use crate::error::Result;
use crate::group::Collective;

/// The items of a [`ParRange`](crate::ParRange). You never implement this, and need it only to
/// write a function that takes or returns a loop.
pub trait Items: Sync {
    /// What each position gives.
    type Item;

    /// What one worker keeps from item to item.
    #[doc(hidden)]
    type State;

    #[doc(hidden)]
    fn new_state(&self) -> Self::State;

    /// Exchanges with other ranks what has to be known before the items run.
    #[doc(hidden)]
    fn prepare(&self, call: LoopCall) -> Result<()>;

    /// The user's index for a position.
    #[doc(hidden)]
    fn index(&self, at: usize) -> usize;

    #[doc(hidden)]
    fn compute(
        &self,
        state: &mut Self::State,
        at: usize,
        blame: &Blame,
    ) -> Result<Self::Item, Cause>;

    /// Computes an item, and leaves its index in `blame` if it fails or panics.
    #[doc(hidden)]
    #[inline(always)]
    fn get(&self, state: &mut Self::State, at: usize, blame: &Blame) -> Result<Self::Item, Cause> {
        let suspect = Suspect { index: self.index(at), blame };
        let item = self.compute(state, at, blame)?;
        std::mem::forget(suspect);
        Ok(item)
    }
}

/// The collective call that a loop runs in. The wrapper lets the public trait name it.
#[derive(Clone, Copy)]
pub struct LoopCall<'a>(pub(super) &'a Collective<'a>);

/// The text of an item's error.
pub type Cause = Box<str>;

/// The index of the item that failed.
pub type Blame = Cell<Option<usize>>;

/// Dropped only on the way out of a failure, so it costs a good item nothing.
pub(super) struct Suspect<'a> {
    pub(super) index: usize,
    pub(super) blame: &'a Blame,
}

impl Drop for Suspect<'_> {
    #[inline]
    fn drop(&mut self) {
        // Inside a fold, the item comes before its block.
        self.blame.set(self.blame.get().or(Some(self.index)));
    }
}

#[cold]
pub(super) fn cause(error: impl Display) -> Cause {
    error.to_string().into()
}

pub struct Indices {
    pub(super) start: usize,
}

impl Items for Indices {
    type Item = usize;
    type State = ();

    fn new_state(&self) {}

    fn prepare(&self, _: LoopCall) -> Result<()> {
        Ok(())
    }

    #[inline]
    fn index(&self, at: usize) -> usize {
        self.start + at
    }

    #[inline]
    fn compute(&self, (): &mut (), at: usize, _: &Blame) -> Result<usize, Cause> {
        Ok(self.index(at))
    }
}

/// Every kind of `map`: with a state or none, and fallible or not.
pub(super) struct Map<I, S, F> {
    pub(super) inner: I,
    pub(super) init: S,
    pub(super) map: F,
}

impl<I, S, F, State, T> Items for Map<I, S, F>
where
    I: Items,
    S: Fn() -> State + Sync,
    F: Fn(&mut State, I::Item) -> Result<T, Cause> + Sync,
{
    type Item = T;
    type State = (I::State, State);

    fn new_state(&self) -> Self::State {
        (self.inner.new_state(), (self.init)())
    }

    fn prepare(&self, call: LoopCall) -> Result<()> {
        self.inner.prepare(call)
    }

    #[inline]
    fn index(&self, at: usize) -> usize {
        self.inner.index(at)
    }

    #[inline(always)]
    fn compute(
        &self,
        (inner, own): &mut Self::State,
        at: usize,
        blame: &Blame,
    ) -> Result<T, Cause> {
        (self.map)(own, self.inner.compute(inner, at, blame)?)
    }
}
