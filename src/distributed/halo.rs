//! Copies of the rows on either side of a rank's own.

use std::ops::Range;

use super::Array;
use super::layout::{Layout, from_origin, take_front};
use crate::error::Result;
use crate::group::Collective;
use crate::wire::{BIG_ENDIAN, Call, Element, Operation, TypeCode};

/// How many rows a stencil reaches up and down, and what lies beyond a grid's first and last row.
/// It may be wider than a rank's part, or than the whole grid.
#[derive(Clone, Copy, Debug)]
pub struct Halo<T> {
    pub(super) width: usize,
    /// `None` if the grid wraps around.
    outside: Option<T>,
}

impl<T: Element> Halo<T> {
    /// For a grid that no stencil reads.
    pub fn none() -> Self {
        Self::periodic(0)
    }

    /// `width` rows on each side. Rows beyond the grid have `outside` in every cell. Ranks that
    /// pass different values get [`Error::Mismatch`](crate::Error::Mismatch) from an exchange.
    pub fn fixed(width: usize, outside: T) -> Self {
        Self { width, outside: Some(outside) }
    }

    /// `width` rows on each side. The first row follows the last.
    pub fn periodic(width: usize) -> Self {
        Self { width, outside: None }
    }

    /// A hash of the width and the `outside` value that is the same on every architecture.
    fn compute_hash(&self) -> u64 {
        let mut bytes = vec![0; self.outside.map_or(0, |_| T::WIRE_SIZE)];
        if let Some(outside) = self.outside {
            outside.write_to(&mut bytes.as_mut_slice(), BIG_ENDIAN);
        }
        let width_hash = TypeCode::default().with_number(self.width as u64);
        bytes.into_iter().map(u64::from).fold(width_hash, TypeCode::with_number).0
    }

    /// This rank's cells on each side.
    pub(super) fn margin(&self, layout: &Layout) -> usize {
        if layout.local().is_empty() { 0 } else { self.width.saturating_mul(layout.columns) }
    }

    /// What `rank` has above and below its rows, from top to bottom.
    fn pieces(&self, layout: &Layout, rank: usize) -> [Vec<Piece<T>>; 2] {
        let (partition, width) = (&layout.partition, self.width as i128);
        let (own, rows) = (partition.range(rank), partition.len() as i128);
        [own.start as i128 - width, own.end as i128].map(|mut at| {
            let (mut pieces, end) = (Vec::new(), if own.is_empty() { at } else { at + width });
            while at < end {
                let left = (end - at) as usize;
                if let Some(value) = self.outside.filter(|_| !(0..rows).contains(&at)) {
                    let len = if at < 0 { left.min(-at as usize) } else { left };
                    pieces.push(Piece::Outside { value, len: len * layout.columns });
                    at += len as i128;
                    continue;
                }
                let row = at.rem_euclid(rows) as usize;
                let owner = partition.owner(row);
                let theirs = partition.range(owner);
                let len = left.min(theirs.end - row);
                let cells = layout.cells_of(from_origin(row..row + len, theirs.start));
                pieces.push(Piece::Rows { owner, cells });
                at += len as i128;
            }
            pieces
        })
    }
}

/// Consecutive rows of a halo that come from one place.
enum Piece<T> {
    Outside {
        value: T,
        len: usize,
    },
    /// The cells count from the owner's first.
    Rows {
        owner: usize,
        cells: Range<usize>,
    },
}

/// What one rank sends and receives to fill the halos.
pub(super) struct Border<T> {
    pub(super) halo: Halo<T>,
    /// Part of the signature of every call that exchanges the halo.
    pub(super) halo_hash: u64,
    /// Above and below.
    pieces: [Vec<Piece<T>>; 2],
    /// Each rank's are in the order of its pieces.
    sends: Vec<(usize, Range<usize>)>,
    /// The own cells whose stencils need nothing from other ranks.
    pub(super) interior: Range<usize>,
}

impl<T: Element> Border<T> {
    pub(super) fn new(layout: &Layout, halo: Halo<T>) -> Self {
        let (rank, len) = (layout.group.rank(), layout.local().len());
        let mut sends = Vec::new();
        for to in (0..layout.group.size()).filter(|&to| to != rank && len > 0) {
            for piece in halo.pieces(layout, to).into_iter().flatten() {
                match piece {
                    Piece::Rows { owner, cells } if owner == rank => sends.push((to, cells)),
                    _ => {}
                }
            }
        }
        let pieces = halo.pieces(layout, rank);
        let is_remote = |piece: &_| matches!(piece, Piece::Rows { owner, .. } if *owner != rank);
        let [top, bottom] = pieces.each_ref().map(|side| match side.iter().any(is_remote) {
            true => halo.margin(layout).min(len),
            false => 0,
        });
        let interior = top..top.max(len - bottom);
        Self { halo, halo_hash: halo.compute_hash(), pieces, sends, interior }
    }

    /// Sends the `own` cells that other ranks need, and fills the parts of `margins` that need no
    /// other rank.
    pub(super) fn send_halo(
        &self,
        call: &Collective,
        own: &[T],
        margins: [&mut [T]; 2],
    ) -> Result<()> {
        if !self.sends.is_empty() {
            let sends = self.sends.iter().map(|(to, cells)| (*to, &own[cells.clone()]));
            call.exchange::<T, [T]>(sends, [])?;
        }
        for (piece, destination) in self.places(margins) {
            match piece {
                Piece::Outside { value, .. } => destination.fill(*value),
                Piece::Rows { owner, cells } if *owner == call.rank() => {
                    destination.copy_from_slice(&own[cells.clone()]);
                }
                Piece::Rows { .. } => {}
            }
        }
        Ok(())
    }

    /// Fills the rest of `margins`.
    pub(super) fn receive_halo(&self, call: &Collective, margins: [&mut [T]; 2]) -> Result<()> {
        let receives = self.places(margins).filter_map(|(piece, destination)| match *piece {
            Piece::Rows { owner, .. } if owner != call.rank() => Some((owner, destination)),
            _ => None,
        });
        call.exchange([], receives)
    }
}

impl<T: Element> Array<T> {
    /// Brings the halo up to date, for [`window`](Self::window). [`step`](Self::step) and
    /// [`stencil`](Self::stencil) need no such call: they exchange it while they compute.
    pub fn exchange_halo(&mut self) -> Result<()> {
        self.group().clone().collective(self.halo_call(), |call| {
            self.send_halo(call)?;
            self.receive_halo(call)
        })
    }

    pub(super) fn halo_call(&self) -> Call {
        self.layout.call(Operation::Halo, T::CODE, self.border.halo_hash)
    }

    pub(super) fn send_halo(&mut self, call: &Collective) -> Result<()> {
        let (own, margins) = self.store.split_margins();
        self.border.send_halo(call, own, margins)
    }

    /// Completes the exchange that [`Self::send_halo`] began.
    pub(super) fn receive_halo(&mut self, call: &Collective) -> Result<()> {
        self.border.receive_halo(call, self.store.split_margins().1)?;
        self.store.mark_margins_current();
        Ok(())
    }
}

impl<T> Border<T> {
    /// Each piece, with its place in the margins.
    fn places<'a>(
        &'a self,
        margins: [&'a mut [T]; 2],
    ) -> impl Iterator<Item = (&'a Piece<T>, &'a mut [T])> {
        self.pieces.iter().zip(margins).flat_map(|(side, mut rest)| {
            side.iter().map(move |piece| match piece {
                Piece::Outside { len, .. } => (piece, take_front(&mut rest, *len)),
                Piece::Rows { cells, .. } => (piece, take_front(&mut rest, cells.len())),
            })
        })
    }
}
