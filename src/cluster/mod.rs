//! The table of a job's nodes, and the splits that follow from it.

mod cost;
mod fit;
mod partition;
mod partition_log;
mod table;
#[cfg(test)]
mod tests;
mod weights;

use std::sync::Arc;

pub use partition::Partition;
pub(crate) use partition_log::PartitionLog;
use serde::ser::{Serialize, SerializeStruct, Serializer};

use self::cost::Profile;
use self::weights::Weights;
use crate::error::{Error, Result};
use crate::node::Node;

/// Every rank's node, in rank order. It is the same on all ranks, and cheap to clone.
///
/// `Display` prints a table with each rank's share of a split.
#[derive(Clone, Debug, PartialEq)]
pub struct Cluster {
    nodes: Arc<[Node]>,
    weights: Weights,
}

impl Cluster {
    /// Takes at least one node.
    pub(crate) fn new(nodes: Vec<Node>) -> Self {
        let weights: Vec<_> = nodes.iter().map(|node| node.weight).collect();
        // No rank of this crate reports an unusable weight, but a peer's bytes must not panic.
        let weights = Weights::from_floats(&weights)
            .unwrap_or_else(|_| Weights::new(nodes.iter().map(|_| 1)));
        Self { nodes: nodes.into(), weights }
    }

    /// Each rank's node.
    pub fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    /// Each rank's number of physical cores.
    pub fn core_counts(&self) -> Vec<usize> {
        self.nodes.iter().map(|node| node.cores as usize).collect()
    }

    /// The sum of [`core_counts`](Self::core_counts).
    pub fn total_cores(&self) -> usize {
        self.nodes.iter().fold(0, |total, node| total.saturating_add(node.cores as usize))
    }

    /// Each rank's fraction of a split by weight. The fractions add up to 1.
    pub fn shares(&self) -> Vec<f64> {
        self.weights.fractions().collect()
    }

    /// Splits `0..n` by the nodes' weights, as seen from `rank`.
    pub(crate) fn partition(&self, rank: usize, n: usize) -> Partition {
        self.split(rank, n, self.weights.clone())
    }

    /// Splits `0..n` by the caller's weights, one for each rank.
    pub(crate) fn partition_by_weights(
        &self,
        rank: usize,
        n: usize,
        weights: &[f64],
    ) -> Result<Partition> {
        const OPERATION: &str = "partition_by_weights";
        self.expect_one_per_rank(OPERATION, "weights", weights.len())?;
        let weights =
            Weights::from_floats(weights).map_err(|why| Error::invalid(OPERATION, why))?;
        Ok(self.split(rank, n, weights))
    }

    /// Splits `0..n` so that each rank's total cost is in proportion to its weight.
    pub(crate) fn partition_by_cost(
        &self,
        rank: usize,
        n: usize,
        cost: impl Fn(usize) -> f64,
    ) -> Result<Partition> {
        let profile =
            Profile::measure(n, &cost).map_err(|why| Error::invalid("partition_by_cost", why))?;
        let Some(profile) = profile else { return Ok(self.partition(rank, n)) };
        let cuts = profile.cuts(&self.weights, &cost);
        Ok(Partition::new(self, rank, cuts, self.weights.clone(), Some(profile)))
    }

    /// Gives each rank exactly its count of items.
    pub(crate) fn partition_by_counts(&self, rank: usize, counts: &[usize]) -> Result<Partition> {
        const OPERATION: &str = "partition_by_counts";
        self.expect_one_per_rank(OPERATION, "counts", counts.len())?;
        match counts.iter().try_fold(0_usize, |sum, &count| sum.checked_add(count)) {
            None => Err(Error::invalid(OPERATION, "the counts add up to more than usize::MAX")),
            Some(0) => Ok(self.partition(rank, 0)),
            Some(n) => Ok(self.split(rank, n, Weights::new(counts.iter().map(|&c| c as u128)))),
        }
    }

    fn split(&self, rank: usize, n: usize, weights: Weights) -> Partition {
        Partition::new(self, rank, weights.cuts(n), weights, None)
    }

    fn expect_one_per_rank(&self, operation: &'static str, what: &str, given: usize) -> Result<()> {
        let ranks = self.nodes.len();
        if given == ranks {
            return Ok(());
        }
        Err(Error::invalid(operation, format!("got {given} {what} for {ranks} ranks")))
    }
}

/// An object with `total_cores` and `nodes`. Each node has its `rank` and `share` beside the fields
/// of [`Node`].
impl Serialize for Cluster {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        #[derive(serde::Serialize)]
        struct Row<'a> {
            rank: usize,
            #[serde(flatten)]
            node: &'a Node,
            share: f64,
        }
        let rows = self.nodes.iter().zip(self.weights.fractions()).enumerate();
        let rows: Vec<_> = rows.map(|(rank, (node, share))| Row { rank, node, share }).collect();
        let mut object = serializer.serialize_struct("Cluster", 2)?;
        object.serialize_field("total_cores", &self.total_cores())?;
        object.serialize_field("nodes", &rows)?;
        object.end()
    }
}
