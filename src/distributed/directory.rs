//! Finds numbers in a long sorted list by their high bits, which spares a binary search most of its
//! cache misses.

/// For a list of fewer than 2³² distinct numbers.
pub(super) struct Directory<'a> {
    sorted: &'a [usize],
    shift: u32,
    /// Where each bucket starts in the list, and where the last one ends.
    starts: Vec<u32>,
}

impl<'a> Directory<'a> {
    /// There are about as many buckets as numbers.
    pub(super) fn of(sorted: &'a [usize]) -> Self {
        let largest = sorted.last().copied().unwrap_or(0);
        let shift = (largest / sorted.len().max(2)).checked_ilog2().map_or(0, |bits| bits + 1);
        let mut starts = vec![0; (largest >> shift) + 2];
        sorted.iter().for_each(|number| starts[(number >> shift) + 1] += 1);
        (1..starts.len()).for_each(|bucket| starts[bucket] += starts[bucket - 1]);
        Self { sorted, shift, starts }
    }

    /// Where a number of the list stands.
    #[inline]
    pub(super) fn position(&self, number: usize) -> usize {
        let [start, end] = [0, 1].map(|next| self.starts[(number >> self.shift) + next] as usize);
        start + self.sorted[start..end].partition_point(|&it| it < number)
    }
}

#[test]
fn every_number_is_found_however_they_are_spread() {
    let clustered = (0..40).chain(1 << 30..(1 << 30) + 40).collect();
    let spread = (0..500).map(|it| it * it).collect();
    for list in [vec![], vec![0], vec![usize::MAX], (0..64).collect(), clustered, spread] {
        let directory = Directory::of(&list);
        assert!(directory.starts.len() <= list.len() + 3);
        assert!(list.iter().map(|&number| directory.position(number)).eq(0..list.len()));
    }
}
