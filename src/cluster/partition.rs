//! A split of `0..n` into one range for each rank.

use std::fmt;
use std::ops::Range;
use std::panic::Location;
use std::sync::Arc;

use super::cost::Profile;
use super::fit::Bounds;
use super::weights::Weights;
use super::{Cluster, PartitionLog};
use crate::error::{Error, Result};
use crate::node::Node;
use crate::wire::TypeCode;

/// A split of `0..n` into one contiguous range for each rank, in rank order. A range may be empty.
///
/// Every rank computes the same cuts without communication. [`aligned`](Self::aligned) and
/// [`within_memory`](Self::within_memory) refine any partition, in either order. Clones are cheap,
/// and two partitions are equal when their cuts are.
#[derive(Clone)]
pub struct Partition {
    rank: usize,
    cuts: Arc<[usize]>,
    block: usize,
    bytes_per_item: u64,
    origin: Arc<Origin>,
    /// Where refinements are recorded, so that the ranks compare those too.
    log: Option<Arc<PartitionLog>>,
}

/// The split before any refinement. Refinements start from here, so their order does not matter.
struct Origin {
    cuts: Arc<[usize]>,
    weights: Weights,
    profile: Option<Profile>,
    nodes: Arc<[Node]>,
}

impl Partition {
    pub(super) fn new(
        cluster: &Cluster,
        rank: usize,
        cuts: Vec<usize>,
        weights: Weights,
        profile: Option<Profile>,
    ) -> Self {
        let cuts: Arc<[usize]> = cuts.into();
        let origin = Origin { cuts: cuts.clone(), weights, profile, nodes: cluster.nodes.clone() };
        Self { rank, cuts, block: 1, bytes_per_item: 0, origin: Arc::new(origin), log: None }
    }

    /// Records that the caller's location made this partition.
    #[track_caller]
    pub(crate) fn record_in(self, log: Option<&Arc<PartitionLog>>) -> Self {
        if let Some(log) = log {
            log.record(Location::caller(), self.mix_into(TypeCode::default()).0);
        }
        Self { log: log.cloned(), ..self }
    }

    /// Adds the cuts to a hash.
    pub(crate) fn mix_into(&self, code: TypeCode) -> TypeCode {
        self.cuts.iter().fold(code, |code, &cut| code.with_number(cut as u64))
    }

    /// The rank that made it, numbered in its group.
    pub(crate) fn get_own_rank(&self) -> usize {
        self.rank
    }

    /// This rank's items.
    pub fn local(&self) -> Range<usize> {
        self.range(self.rank)
    }

    /// The items of `rank`.
    ///
    /// # Panics
    /// If there is no such rank.
    #[track_caller]
    pub fn range(&self, rank: usize) -> Range<usize> {
        assert!(rank < self.ranks(), "no rank {rank} in a partition over {} ranks", self.ranks());
        self.cuts[rank]..self.cuts[rank + 1]
    }

    /// Every rank's items, in rank order.
    pub fn ranges(&self) -> impl ExactSizeIterator<Item = Range<usize>> + DoubleEndedIterator {
        self.cuts.array_windows().map(|&[start, end]| start..end)
    }

    /// Every rank's number of items.
    pub fn counts(&self) -> Vec<usize> {
        self.ranges().map(|range| range.len()).collect()
    }

    /// The rank whose range holds `item`.
    ///
    /// # Panics
    /// If `item` is not below [`len`](Self::len).
    #[track_caller]
    pub fn owner(&self, item: usize) -> usize {
        assert!(item < self.len(), "no item {item} in a partition of {} items", self.len());
        self.cuts[1..].partition_point(|&end| end <= item)
    }

    /// The number of items on all ranks together.
    pub fn len(&self) -> usize {
        self.cuts[self.ranks()]
    }

    /// Whether no rank has an item.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The number of ranks.
    pub fn ranks(&self) -> usize {
        self.cuts.len() - 1
    }

    /// Moves each cut to the nearest multiple of `block`. Only the last block can be short.
    ///
    /// # Errors
    /// If `block` is 0, or whole blocks do not fit in the memory that was asked for.
    #[track_caller]
    pub fn aligned(&self, block: usize) -> Result<Self> {
        if block == 0 {
            return Err(Error::invalid("aligned", "the block size must be 1 or more"));
        }
        Ok(Self { block, ..self.clone() }.refined("aligned")?.record_in(self.log.as_ref()))
    }

    /// Gives no rank more items than fit in its [`Node::memory`]. The other ranks take the excess
    /// in proportion to their weights. No memory is set aside, so count in `bytes_per_item` all
    /// that grows with the items, and a margin.
    ///
    /// # Errors
    /// If the ranks cannot hold the items between them.
    #[track_caller]
    pub fn within_memory(&self, bytes_per_item: usize) -> Result<Self> {
        let capped = Self { bytes_per_item: bytes_per_item as u64, ..self.clone() };
        Ok(capped.refined("within_memory")?.record_in(self.log.as_ref()))
    }

    /// Gives this partition the alignment and the memory cap of `other`.
    pub(crate) fn refined_like(self, other: &Self) -> Result<Self> {
        let (block, bytes_per_item, log) = (other.block, other.bytes_per_item, other.log.clone());
        Self { block, bytes_per_item, log, ..self }.refined("balancer")
    }

    fn refined(mut self, operation: &'static str) -> Result<Self> {
        let Origin { cuts, weights, profile, nodes } = &*self.origin;
        let (n, block, bytes) = (self.len(), self.block, self.bytes_per_item);
        let capacity = |(node, &weight): (&Node, &u128)| match weight {
            0 => 0,
            _ => node.memory.checked_div(bytes).map_or(n, |items| items.min(n as u64) as usize),
        };
        let capacities: Vec<_> = nodes.iter().zip(weights.each()).map(capacity).collect();
        let bounds = Bounds { n, block, capacities: &capacities };

        let homeless = bounds.earliest_cuts()[0];
        if homeless > 0 {
            let blocks = if block > 1 { format!(" in blocks of {block}") } else { String::new() };
            let room = format!("the nodes' memory holds only {}{blocks}", n - homeless);
            return Err(Error::invalid(operation, format!("{n} items of {bytes} bytes: {room}")));
        }
        let fits =
            cuts.array_windows().zip(&capacities).all(|([start, end], &most)| end - start <= most);
        let wanted = match profile {
            _ if fits => cuts.to_vec(),
            Some(profile) => profile.cuts_within(weights, &capacities),
            None => weights.cuts_within(n, &capacities),
        };
        self.cuts = bounds.nearest(&wanted).into();
        Ok(self)
    }
}

impl PartialEq for Partition {
    fn eq(&self, other: &Self) -> bool {
        self.cuts == other.cuts
    }
}

impl Eq for Partition {}

impl fmt::Debug for Partition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.ranges()).finish()
    }
}
