//! Moves cuts onto block boundaries and within each rank's capacity.

/// What the cuts of `0..n` must satisfy.
pub(super) struct Bounds<'a> {
    pub(super) n: usize,
    /// Every cut is a multiple of this, or is `n`.
    pub(super) block: usize,
    /// The most items that each rank can take.
    pub(super) capacities: &'a [usize],
}

impl Bounds<'_> {
    /// For each cut, the least that lets the ranks after it hold the rest. The items fit if the
    /// first of these is 0.
    pub(super) fn earliest_cuts(&self) -> Vec<usize> {
        let mut cuts = vec![self.n; self.capacities.len() + 1];
        for (rank, &capacity) in self.capacities.iter().enumerate().rev() {
            cuts[rank] = self.round_up(cuts[rank + 1].saturating_sub(capacity));
        }
        cuts
    }

    /// The allowed cuts nearest to `wanted`, given that the items fit.
    pub(super) fn nearest(&self, wanted: &[usize]) -> Vec<usize> {
        let mut cuts = self.earliest_cuts();
        for (rank, &capacity) in self.capacities.iter().enumerate() {
            let (start, wanted) = (cuts[rank], wanted[rank + 1]);
            let (down, up) = (self.round_down(wanted), self.round_up(wanted));
            let nearest = if up - wanted < wanted - down { up } else { down };
            let latest = self.round_down(start.saturating_add(capacity));
            cuts[rank + 1] = nearest.max(start).max(cuts[rank + 1]).min(latest);
        }
        cuts
    }

    fn round_down(&self, cut: usize) -> usize {
        if cut >= self.n { self.n } else { cut - cut % self.block }
    }

    fn round_up(&self, cut: usize) -> usize {
        cut.checked_next_multiple_of(self.block).map_or(self.n, |cut| cut.min(self.n))
    }
}
