//! Computes each row from the rows around it, while the halo is on its way.

use std::ops::Range;
use std::time::{Duration, Instant};

use super::Array;
use super::layout::{from_origin, overlap};
use crate::error::Result;
use crate::wire::Element;

/// A row of a grid, and the rows within its [`Halo`](crate::Halo)'s width.
#[derive(Clone, Copy, Debug)]
pub struct Window<'a, T> {
    /// A ring buffer of whole rows: the first follows the last.
    pub(super) cells: &'a [T],
    /// The index in `cells` of the row at offset `-width`. No row's index wraps more than once.
    pub(super) start: usize,
    pub(super) columns: usize,
    pub(super) width: usize,
}

impl<'a, T> Window<'a, T> {
    /// The row itself for 0, the one before it for -1, the one after it for 1, and so on.
    ///
    /// # Panics
    /// If that is beyond the halo's width.
    #[inline]
    #[track_caller]
    pub fn row(&self, offset: isize) -> &'a [T] {
        let width = self.width;
        assert!(offset.unsigned_abs() <= width, "row {offset} is beyond a halo of width {width}");
        let index = self.start + width.wrapping_add_signed(offset) * self.columns;
        &self.cells[index.checked_sub(self.cells.len()).unwrap_or(index)..][..self.columns]
    }
}

impl<T: Element> Array<T> {
    /// Like [`step`](Self::step), but `new` is a row of `out`, which has the same group, partition
    /// and columns. Cells that `rule` does not write keep the values that they had in `out`. Of this
    /// grid, only the halo changes: it is up to date afterwards.
    pub fn stencil<U: Element>(
        &mut self,
        out: &mut Array<U>,
        rule: impl Fn(usize, Window<T>, &mut [U]) + Sync,
    ) -> Result<Duration> {
        self.group().check_arguments(self.layout.check_same("stencil", &out.layout))?;
        self.apply(out.local_mut(), &rule)
    }

    /// One of this rank's rows and those around it, for a rule that reads several grids. Call
    /// [`exchange_halo`](Self::exchange_halo) first, and again after every change to the grid.
    /// The window shows the whole grid as it was at that exchange, whatever other ranks have
    /// written since.
    ///
    /// # Panics
    /// If another rank holds `row`. Also if the grid has a halo, and this rank's cells were created
    /// or borrowed mutably after the last `exchange_halo`, [`stencil`](Self::stencil) or
    /// [`migrate`](Self::migrate). That applies to every row, and to a job of one rank.
    #[inline]
    #[track_caller]
    pub fn window(&self, row: usize) -> Window<'_, T> {
        let (start, width) = (self.offset_of(row), self.border.halo.width);
        assert!(
            self.store.are_margins_current() || width == 0,
            "window({row}): the halo is stale; call exchange_halo after every write to the grid"
        );
        Window { cells: self.store.whole(), start, columns: self.columns(), width }
    }

    fn apply<U: Element>(
        &mut self,
        out: &mut [U],
        rule: &(impl Fn(usize, Window<T>, &mut [U]) + Sync),
    ) -> Result<Duration> {
        let interior = self.border.interior.clone();
        self.sweeps_back = !self.sweeps_back;
        let edges = [0..interior.start, interior.end..out.len()];
        self.group().clone().collective(self.halo_call(), |call| {
            self.send_halo(call)?;
            let busy = self.sweep(&[interior], out, rule);
            self.receive_halo(call)?;
            Ok(busy + self.sweep(&edges, out, rule))
        })
    }

    /// Computes these `runs` of the rank's cells, and returns how long that took.
    fn sweep<U: Element>(
        &self,
        runs: &[Range<usize>],
        out: &mut [U],
        rule: &(impl Fn(usize, Window<T>, &mut [U]) + Sync),
    ) -> Duration {
        if runs.iter().all(Range::is_empty) {
            return Duration::ZERO;
        }
        let (began, first) = (Instant::now(), self.partition().local().start);
        self.layout.step(out, |share, out| {
            let (old, columns, width) =
                (self.store.whole(), self.columns(), self.border.halo.width);
            for run in runs.iter().map(|run| overlap(run, &share)) {
                let rows = out[from_origin(run.clone(), share.start)].chunks_exact_mut(columns);
                let mut rows = rows.zip(run.start / columns..run.end / columns);
                while let Some((new, row)) =
                    if self.sweeps_back { rows.next_back() } else { rows.next() }
                {
                    let window = Window { cells: old, start: row * columns, columns, width };
                    rule(first + row, window, new);
                }
            }
        });
        began.elapsed()
    }
}
