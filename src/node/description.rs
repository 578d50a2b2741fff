//! What a rank tells the others about itself.

use std::fmt;

use serde::{Deserialize, Serialize};

/// One rank's share of a machine: a row of the [`Cluster`](crate::Cluster) table.
///
/// The counts describe what the rank uses, which may be less than the machine has.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Node {
    /// The machine's name.
    pub host: String,
    /// The architecture that the rank's program was built for, such as `x86_64`.
    pub architecture: String,
    /// The byte order of the rank's program.
    pub byte_order: ByteOrder,
    /// The CPU's name, where the system gives one.
    pub cpu_model: Option<String>,
    /// Physical cores, at least 1.
    pub cores: u32,
    /// The cores counted by kind, fastest first: `[6, 8]` for 6 performance and 8 efficiency cores.
    pub kinds: Vec<u32>,
    /// The packages (sockets) that the cores lie in.
    pub packages: u32,
    /// The NUMA nodes that the cores lie in.
    pub numa_nodes: u32,
    /// Threads in the rank's pool, at least 1.
    pub workers: u32,
    /// The rank's share of the machine's memory, or of its cgroup's limit, in bytes.
    pub memory: u64,
    /// The rank's weight in a split, in cores.
    pub weight: f64,
    /// The user's or the host list's cap on the machine's cores, if it left some of them unused.
    pub cap: Option<u32>,
    /// The cgroup's CPU quota, in CPUs, if it is less than the CPUs that the rank may run on.
    pub quota: Option<f64>,
    /// Whether the machine has more ranks than cores, so that this rank's one core is shared.
    pub oversubscribed: bool,
    /// Whether other jobs had claimed too many of the machine's cores, so that this rank is not
    /// pinned.
    pub crowded: bool,
    /// Whether the cores come from a model and not from the machine.
    pub modelled: bool,
    /// Whether each worker is pinned to its CPU.
    pub pinned: bool,
}

/// The order of a number's bytes in memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ByteOrder {
    /// The least significant byte comes first.
    Little,
    /// The most significant byte comes first.
    Big,
}

impl ByteOrder {
    /// The order of this program.
    pub const NATIVE: Self = if cfg!(target_endian = "big") { Self::Big } else { Self::Little };
}

impl fmt::Display for ByteOrder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Little => "little-endian",
            Self::Big => "big-endian",
        })
    }
}
