//! What a pool's thread knows about its own place.

use std::cell::Cell;

/// A thread of a job's pool, and the core that it was started for.
///
/// A worker that is not pinned may run anywhere in the rank's mask. On a modelled node the numbers
/// are the model's. Threads that use the pool at once may get further workers on the same cores,
/// so two running workers can have the same `index`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Worker {
    /// The worker's number in its pool, as from [`rayon::current_thread_index`].
    pub index: usize,
    /// The system's number for its hardware thread, as `taskset` uses it.
    pub cpu: usize,
    /// The number of its core among the rank's cores, from 0.
    pub core: usize,
    /// The kind of that core, as an index into [`Node::kinds`](crate::Node::kinds).
    pub kind: usize,
    /// The system's number for that core's NUMA node, as `numactl` uses it. If that node is
    /// offline or outside the cpuset, this is one that the rank can use.
    pub numa_node: usize,
    /// Whether the worker is pinned to `cpu`.
    pub pinned: bool,
}

/// Tells pools apart. `None` is Rayon's global pool.
pub(super) type PoolId = Option<usize>;

/// Tells worker sets apart.
#[derive(Clone, Copy)]
pub(super) struct SetId {
    pub(super) pool_id: PoolId,
    /// The set's index in its pool.
    pub(super) index: usize,
}

thread_local! {
    pub(super) static CURRENT: Cell<Option<(SetId, Worker)>> = const { Cell::new(None) };
}

/// The worker that runs the caller, or `None` on a thread that is not in a job's pool.
pub fn worker() -> Option<Worker> {
    CURRENT.get().map(|(_, worker)| worker)
}
