//! This rank's share of the machine that it runs on.

mod affinity;
mod allowance;
mod caller;
mod cgroup;
mod claim;
mod deputy;
mod description;
mod grant;
#[cfg(feature = "cli")]
mod occupancy;
mod pool;
mod stack;
mod team;
mod teams;
mod tenants;
#[cfg(test)]
mod tests;
mod thread_times;
mod topology;
mod worker;
mod worker_set;

use serde::{Deserialize, Serialize};

#[cfg(feature = "cli")]
pub(crate) use affinity::confine_to;
pub(crate) use affinity::{adopt_mask_of, process_cpus};
#[cfg(feature = "cli")]
pub use allowance::MAX_SIMULATED_CORES;
#[cfg(any(test, feature = "cli"))]
pub(crate) use allowance::discover;
pub(crate) use allowance::{Allowance, survey};
pub(crate) use caller::{is_rayon_job, may_block_rayon_jobs};
pub(crate) use deputy::Deputy;
pub use description::{ByteOrder, Node};
pub(crate) use grant::{Grant, Slots};
#[cfg(feature = "cli")]
pub(crate) use occupancy::occupancy;
#[cfg(feature = "cli")]
pub use occupancy::{Occupancy, Tenant};
pub(crate) use pool::Pool;
pub(crate) use stack::build_user_thread;
pub(crate) use teams::Reach;
pub(crate) use thread_times::{ThreadTimes, read_process_cpu_time};
pub(crate) use topology::Machine;
pub use worker::{Worker, worker};

use crate::error::Error;

/// Where whoever started this rank put it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Placement {
    /// This rank's number among those that split this node's cores.
    pub(crate) index: usize,
    /// How many ranks split this node's cores.
    pub(crate) sharers: usize,
    /// How many of the job's ranks run on this physical machine, modelled nodes included.
    pub(crate) ranks_on_machine: usize,
    /// Model a node with this many cores instead of reading the machine.
    pub(crate) simulated_cores: Option<usize>,
    /// The host list's cap on the whole node's cores.
    pub(crate) core_cap: Option<usize>,
    /// The name to show for the node, if not the machine's own.
    pub(crate) host: Option<String>,
    /// What a scheduler gave to the job on this node.
    pub(crate) grant: Grant,
}

impl Placement {
    /// The only rank on its machine.
    pub(crate) fn alone() -> Self {
        Self {
            index: 0,
            sharers: 1,
            ranks_on_machine: 1,
            simulated_cores: None,
            core_cap: None,
            host: None,
            grant: Grant::default(),
        }
    }

    /// The node's name in tables and errors.
    pub(crate) fn host_name(&self) -> String {
        let own = || rustix::system::uname().nodename().to_string_lossy().into_owned();
        self.host.clone().unwrap_or_else(own)
    }
}

fn node_error(host: &str, problem: impl Into<String>) -> Error {
    Error::Node { host: host.to_owned(), problem: problem.into() }
}
