//! Recursive doubling (Thakur, Rabenseifner and Gropp, 2005): in each round a rank swaps all that
//! it has with a partner twice as far away.

use crate::error::Result;
use crate::group::Collective;
use crate::wire::{Buffer, Element};

impl Collective<'_> {
    /// Merges every rank's `mine`, in rank order, on every rank. `merge` also learns who sent the
    /// other side, and so which of the two comes first.
    ///
    /// Where the size is no power of two, the first ranks pair up, and one plays for both.
    #[inline]
    pub(crate) fn merge_everywhere<T: Element, B: Buffer<T> + ?Sized>(
        &self,
        mine: &mut B,
        mut merge: impl FnMut(&mut B, &[T], usize) -> Result<()>,
    ) -> Result<()> {
        let (rank, players) = (self.rank(), 1 << self.size().ilog2());
        let pairs = self.size() - players;
        let is_paired = rank < 2 * pairs;
        if is_paired && rank % 2 == 1 {
            self.send(rank - 1, mine.as_ref())?;
            return self.recv(rank - 1, mine);
        }
        let mut theirs = self.group.borrow_scratch::<T>();
        if is_paired {
            self.recv(rank + 1, &mut *theirs)?;
            merge(mine, &theirs, rank + 1)?;
        }
        let seat = if is_paired { rank / 2 } else { rank - pairs };
        for round in 0..players.ilog2() {
            let their_seat = seat ^ (1 << round);
            let partner = their_seat + their_seat.min(pairs);
            self.send_recv(Some(partner), mine.as_ref(), Some(partner), &mut *theirs)?;
            merge(mine, &theirs, partner)?;
        }
        if is_paired { self.send(rank + 1, mine.as_ref()) } else { Ok(()) }
    }
}
