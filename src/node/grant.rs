//! What a scheduler has given to the job on one node.

use std::process::Command;

use serde::{Deserialize, Serialize};

use super::topology::{Core, Machine};

/// The default grants the whole node.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Grant {
    pub(crate) slots: Option<Slots>,
    /// Cores to take first if they are free, each as a package and a core within it.
    pub(crate) preferred: Vec<(usize, usize)>,
    /// The only CPUs to use, from `SGE_BINDING`.
    pub(crate) cpus: Option<Vec<usize>>,
}

/// How much of a node, but not which part.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Slots {
    Cores(usize),
    /// Slurm's CPUs: hardware threads on most clusters, and cores on some.
    Cpus(usize),
}

impl Slots {
    pub(crate) fn count(self) -> usize {
        let (Self::Cores(count) | Self::Cpus(count)) = self;
        count
    }

    /// The same unit with another count.
    pub(crate) fn map(self, f: impl FnOnce(usize) -> usize) -> Self {
        match self {
            Self::Cores(count) => Self::Cores(f(count)),
            Self::Cpus(count) => Self::Cpus(f(count)),
        }
    }
}

impl Grant {
    /// Adds a further grant on the same node.
    pub(crate) fn add(&mut self, more: Self) {
        let both = self.slots.zip(more.slots);
        self.slots = both.map(|(own, more)| own.map(|count| count.saturating_add(more.count())));
        self.preferred.extend(more.preferred);
    }

    /// How many of the machine's cores the job may use.
    pub(super) fn count_on(&self, machine: &Machine) -> Option<usize> {
        let (cores, slots) = (&machine.cores, self.slots?);
        let mut threads = 0;
        let is_needed = |core: &&Core| {
            threads += core.cpus.len();
            threads - core.cpus.len() < slots.count()
        };
        let as_threads = cores.iter().take_while(is_needed).count();
        Some(match slots {
            Slots::Cores(count) => count,
            Slots::Cpus(count) if as_threads == count || count > cores.len() => as_threads,
            // Slurm has bound the job, and to as many cores.
            Slots::Cpus(count) if count == cores.len() && count < machine.all_cores => count,
            Slots::Cpus(count) if slurm_cpus().is_some_and(|all| all <= machine.all_cores) => count,
            Slots::Cpus(_) => as_threads,
        })
    }

    pub(super) fn prefers(&self, core: &Core) -> bool {
        self.preferred.contains(&(core.package, core.in_package))
    }
}

/// How many CPUs Slurm gives this node. No variable says so, and a job of 12 CPUs on 12 cores of two
/// threads may own all of them or half.
fn slurm_cpus() -> Option<usize> {
    let mut scontrol = Command::new("scontrol");
    scontrol.args(["show", "node"]).arg(std::env::var_os("SLURMD_NODENAME")?);
    let text = String::from_utf8(scontrol.output().ok()?.stdout).ok()?;
    text.split_whitespace().find_map(|word| word.strip_prefix("CPUTot=")?.parse().ok())
}
