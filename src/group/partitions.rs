//! A group's ways to split a range. Each records its result for the next collective to compare.

use super::Group;
use crate::cluster::Partition;
use crate::error::{Error, Result};

/// # Partitions
///
/// Making a partition takes no communication. If two ranks make different ones at the same place in
/// the program, the group's next collective fails with [`Error::Mismatch`](crate::Error::Mismatch).
/// If no collective connects those ranks, [`Job::finish`](crate::Job::finish) fails on at least one.
/// A rank may also make partitions that the others do not make.
impl Group {
    /// Splits `0..n` in proportion to the ranks' cores.
    #[track_caller]
    pub fn partition(&self, n: usize) -> Partition {
        self.record_partition(self.cluster().partition(self.rank(), n))
    }

    /// Splits `0..n` in proportion to `weights`, which has one entry for each rank.
    #[track_caller]
    pub fn partition_by_weights(&self, n: usize, weights: &[f64]) -> Result<Partition> {
        Ok(self.record_partition(self.cluster().partition_by_weights(self.rank(), n, weights)?))
    }

    /// Splits `0..n` so that each rank's total `cost` is in proportion to its cores. Every rank
    /// calls `cost` for every item.
    #[track_caller]
    pub fn partition_by_cost(&self, n: usize, cost: impl Fn(usize) -> f64) -> Result<Partition> {
        Ok(self.record_partition(self.cluster().partition_by_cost(self.rank(), n, cost)?))
    }

    /// Gives each rank exactly its entry of `counts`.
    #[track_caller]
    pub fn partition_by_counts(&self, counts: &[usize]) -> Result<Partition> {
        Ok(self.record_partition(self.cluster().partition_by_counts(self.rank(), counts)?))
    }

    /// Refuses a partition that was made for a group with other ranks.
    pub(crate) fn check_partition(
        &self,
        operation: &'static str,
        partition: &Partition,
    ) -> Result<()> {
        let (rank, rank_count) = (partition.get_own_rank(), partition.ranks());
        if (rank, rank_count) == (self.rank(), self.size()) {
            return Ok(());
        }
        let reason = format!(
            "the partition has {rank_count} ranks, and the group {}; this is rank {rank} of the \
             partition, and rank {} of the group",
            self.size(),
            self.rank()
        );
        Err(Error::invalid(operation, reason))
    }

    #[track_caller]
    pub(crate) fn record_partition(&self, partition: Partition) -> Partition {
        partition.record_in(Some(&self.shared.partition_log))
    }
}
