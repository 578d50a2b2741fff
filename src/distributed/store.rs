//! The memory of one rank's part of an array.

use std::mem::MaybeUninit;
use std::ops::Range;

use super::layout::Layout;
use crate::error::{Error, Result};
use crate::pages::prefer_huge_pages;
use crate::wire::{Buffer, Element, comes_zeroed};

pub(super) const CACHE_LINE: usize = 64;
const PAGE: usize = 4096;

/// A rank's own cells, which start on a cache line, between margins for copies of other cells.
pub(super) struct Store<T> {
    memory: Vec<T>,
    own: Range<usize>,
    /// The own cells with their margins.
    whole: Range<usize>,
    /// Whether the margins were filled after the own cells were last borrowed mutably.
    are_margins_current: bool,
}

impl<T: Element> Store<T> {
    /// The system puts a page near the core that first writes to it, so the caller must leave the
    /// first write of the own cells to the workers.
    pub(super) fn blank(layout: &Layout, [before, after]: [usize; 2]) -> Result<Self> {
        let (len, size) = (layout.local().len(), size_of::<T>().max(1));
        let slack = CACHE_LINE / size;
        let total = [before, after, slack].into_iter().fold(len, usize::saturating_add);
        let mut memory = layout.blank_cells(if comes_zeroed::<T>() { total } else { 0 })?;
        if !comes_zeroed::<T>() {
            memory.try_reserve_exact(total).map_err(|_| layout.no_memory::<T>(total))?;
            prefer_huge_pages(memory.spare_capacity_mut());
            layout.step(&mut memory.spare_capacity_mut()[before..][..len], |_, share| {
                let one_in_each_page = share.iter_mut().step_by((PAGE / size).max(1));
                one_in_each_page.for_each(|cell| *cell = MaybeUninit::new(T::BLANK));
            });
            memory.resize(total, T::BLANK);
        }
        let is_aligned = |&at: &usize| memory[at..].as_ptr().addr() % CACHE_LINE == 0;
        let start = (before..before + slack).find(is_aligned).unwrap_or(before);
        let (own, whole) = (start..start + len, start - before..start + len + after);
        Ok(Self { memory, own, whole, are_margins_current: false })
    }

    /// A copy of the own cells, with blank margins of another size.
    pub(super) fn with_margins(&self, layout: &Layout, margins: [usize; 2]) -> Result<Self> {
        let mut copy = Self::blank(layout, margins)?;
        layout.step((copy.own_mut(), self.own()), |_, (new, old)| new.copy_from_slice(old));
        Ok(copy)
    }

    #[inline]
    pub(super) fn own(&self) -> &[T] {
        &self.memory[self.own.clone()]
    }

    /// This is the only mutable access to the own cells, so every write invalidates the margins.
    #[inline]
    pub(super) fn own_mut(&mut self) -> &mut [T] {
        self.are_margins_current = false;
        &mut self.memory[self.own.clone()]
    }

    #[inline]
    pub(super) fn whole(&self) -> &[T] {
        &self.memory[self.whole.clone()]
    }

    #[inline]
    pub(super) fn are_margins_current(&self) -> bool {
        self.are_margins_current
    }

    /// The own cells, and the margins before and after them. The margins are invalid until
    /// [`Self::mark_margins_current`].
    pub(super) fn split_margins(&mut self) -> (&[T], [&mut [T]; 2]) {
        self.are_margins_current = false;
        let (before, rest) =
            self.memory[self.whole.clone()].split_at_mut(self.own.start - self.whole.start);
        let (own, after) = rest.split_at_mut(self.own.len());
        (own, [before, after])
    }

    pub(super) fn mark_margins_current(&mut self) {
        self.are_margins_current = true;
    }
}

impl Layout {
    pub(super) fn blank_cells<T: Element>(&self, len: usize) -> Result<Vec<T>> {
        let mut cells = Vec::new();
        if cells.fit(len) { Ok(cells) } else { Err(self.no_memory::<T>(len)) }
    }

    fn no_memory<T>(&self, len: usize) -> Error {
        let problem = format!("there is no memory for {len} cells of {} bytes", size_of::<T>());
        Error::Node { host: self.group.peer(self.group.rank()).host.into(), problem }
    }
}
