//! Divides a node's cores among its slots.

use crate::node::Allowance;

/// Where one slot's tasks run.
pub(super) struct Berth {
    /// By hwloc's logical index, as `ragtag cores` shows them.
    pub(super) cores: Vec<usize>,
    /// By the system's number.
    pub(super) cpus: Vec<usize>,
}

impl Berth {
    /// Groups of `size` neighbours: within one NUMA node and kind of core, as far as that goes.
    pub(super) fn divide(allowance: &Allowance, size: usize) -> Vec<Self> {
        let (mut whole, mut rest) = (Vec::new(), Vec::new());
        let workers = allowance.workers();
        for neighbours in workers.chunk_by(|a, b| (a.kind, a.numa_node) == (b.kind, b.numa_node)) {
            let (fitting, left) = neighbours.split_at(neighbours.len() / size * size);
            whole.extend_from_slice(fitting);
            rest.extend_from_slice(left);
        }
        let (workers, logical) = ([whole, rest].concat(), allowance.logical_cores());
        let berths = workers.chunks_exact(size).map(|workers| {
            let mut cores = Vec::from_iter(workers.iter().map(|worker| logical[worker.core]));
            cores.dedup();
            Self { cores, cpus: workers.iter().map(|worker| worker.cpu).collect() }
        });
        berths.collect()
    }
}
