//! Decides which of a machine's cores, and how much of its memory, this rank uses.

use std::collections::BTreeSet;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use super::affinity::Mask;
use super::cgroup::Limits;
use super::claim::Claim;
use super::topology::{Core, Machine};
use super::{ByteOrder, Node, Placement, Worker, node_error, tenants};
use crate::error::Result;
use crate::settings::Settings;

/// Each modelled core gets a real thread.
pub const MAX_SIMULATED_CORES: usize = 8192;

/// What this rank may use.
#[derive(Debug)]
pub(crate) struct Allowance {
    pub(super) node: Node,
    pub(super) workers: Vec<Worker>,
    pub(super) mask: Option<Mask>,
    pub(super) claim: Option<Arc<Claim>>,
    #[cfg(feature = "cli")]
    logical_cores: Vec<usize>,
    may_spin: bool,
}

/// [`survey`] and [`Allowance::of`], for a rank that need not compare its reach with others'.
#[cfg(any(test, feature = "cli"))]
pub(crate) fn discover(settings: &Settings, placement: &Placement) -> Result<Allowance> {
    Ok(Allowance::of(survey(placement)?, settings, placement))
}

/// What the cpuset, the affinity mask and the scheduler's binding leave of the rank's machine.
pub(crate) fn survey(placement: &Placement) -> Result<Machine> {
    let fail = |problem: String| node_error(&placement.host_name(), problem);
    let Placement { index, sharers, .. } = *placement;
    if index >= sharers {
        return Err(fail(format!("local rank {index} is not one of the node's {sharers} ranks")));
    }
    let mut machine = match placement.simulated_cores {
        Some(cores @ 1..=MAX_SIMULATED_CORES) => Machine::simulated(cores),
        Some(cores) => {
            let range = format!("from 1 to {MAX_SIMULATED_CORES}");
            return Err(fail(format!("a simulated node has {range} cores, not {cores}")));
        }
        None => Machine::load().map_err(|problem| fail(problem.to_string()))?,
    };
    if let Some(granted) = &placement.grant.cpus {
        machine.cores.iter_mut().for_each(|core| core.cpus.retain(|cpu| granted.contains(cpu)));
    }
    machine.cores.retain(|core| !core.cpus.is_empty());
    if machine.cores.is_empty() {
        return Err(fail("SGE_BINDING names no CPU that this process may use".into()));
    }
    Ok(machine)
}

impl Allowance {
    /// Finds the cores that are left to this rank by the CPU quota, the grant, the caps, the
    /// options and the other ranks on its node, and claims them.
    pub(crate) fn of(machine: Machine, settings: &Settings, placement: &Placement) -> Self {
        Self::new(machine, Limits::of(Path::new("/proc/self")), settings, placement)
    }

    pub(super) fn new(
        machine: Machine,
        limits: Limits,
        settings: &Settings,
        placement: &Placement,
    ) -> Self {
        let granted = placement.grant.cpus.as_ref().filter(|_| !machine.modelled);
        let mask = Mask::of_process().map(|mask| granted.map_or(mask, |cpus| mask.within(cpus)));
        let machine_cpus = machine.cores.iter().map(|core| core.cpus.len()).sum();
        let real_cpus = mask.map_or(machine_cpus, |mask| mask.cpus());
        // A quota that covers every CPU in reach never throttles.
        let quota_below = |cpus: usize| limits.quota.filter(|&quota| quota < cpus as f64);
        let quota = quota_below(machine_cpus).filter(|_| !machine.modelled);
        let most_threads = quota.map_or(usize::MAX, |quota| quota.ceil() as usize);

        let (eligible, cap) = chosen_cores(&machine, settings, placement);
        let usable = &eligible[..cap.unwrap_or(eligible.len()).min(most_threads)];
        let oversubscribed = placement.sharers > usable.len();
        let share = share_of(usable.len(), placement);
        let (parts, whole) =
            if oversubscribed { (1, placement.sharers) } else { (share.len(), usable.len()) };
        let node_weight = (usable.len() as f64).min(quota.unwrap_or(f64::INFINITY));

        let may_pin = !(machine.modelled
            || oversubscribed
            || quota.is_some()
            || settings.no_pinning == Some(true));
        let must_claim = may_pin && settings.no_claims != Some(true);
        let claim = must_claim.then(|| match cap {
            None => Claim::exactly(&usable[share.clone()]),
            Some(_) => claim_among(eligible, share.clone(), placement),
        });
        let (crowded, claim) = (matches!(claim, Some(None)), claim.flatten().map(Arc::new));
        let mine = claim.as_ref().map_or(&usable[share], |claim| claim.cores());
        let pinned = may_pin && !crowded;
        let most_workers = if settings.hardware_threads == Some(true) && !oversubscribed {
            share_of(most_threads, placement).len()
        } else {
            mine.len()
        };
        let workers = workers_on(mine, most_workers, pinned);

        let memory = node_memory(&machine, limits, placement) / whole as u64 * parts as u64;
        let distinct = |key: fn(&Core) -> usize| mine.iter().map(key).collect::<BTreeSet<_>>();
        let node = Node {
            host: placement.host_name(),
            architecture: std::env::consts::ARCH.to_owned(),
            byte_order: ByteOrder::NATIVE,
            cpu_model: machine.cpu_model.clone(),
            cores: mine.len() as u32,
            kinds: by_kind(mine).map(|cores| cores.len() as u32).collect(),
            packages: distinct(|core| core.package).len() as u32,
            numa_nodes: distinct(|core| core.numa_node).len() as u32,
            workers: workers.len() as u32,
            // A 32-bit rank cannot address all of a large machine.
            memory: memory.min(usize::MAX as u64),
            weight: settings.weight.unwrap_or(node_weight * parts as f64 / whole as f64),
            cap: cap.map(|cap| cap as u32),
            quota,
            oversubscribed,
            crowded,
            modelled: machine.modelled,
            pinned,
        };
        // A modelled node's ranks all compete for the real machine; others only within their masks.
        let rivals = if machine.modelled { placement.ranks_on_machine } else { placement.sharers };
        let may_spin = rivals <= real_cpus && quota_below(real_cpus).is_none() && !crowded;
        Self {
            node,
            workers,
            mask,
            #[cfg(feature = "cli")]
            logical_cores: mine.iter().map(|core| core.logical).collect(),
            claim,
            may_spin,
        }
    }

    /// This rank's row of the table. `pinned` is the intention: [`Pool::is_pinned`] has the result.
    ///
    /// [`Pool::is_pinned`]: super::Pool::is_pinned
    pub(crate) fn node(&self) -> Node {
        self.node.clone()
    }

    /// This rank's cores, by hwloc's logical index.
    #[cfg(feature = "cli")]
    pub(crate) fn logical_cores(&self) -> &[usize] {
        &self.logical_cores
    }

    /// A worker for each of this rank's cores, or of their hardware threads.
    #[cfg(feature = "cli")]
    pub(crate) fn workers(&self) -> &[Worker] {
        &self.workers
    }

    /// Lets other jobs have all cores but those with these logical indexes.
    #[cfg(feature = "cli")]
    pub(crate) fn keep_claims_on(&mut self, logical: &[usize]) {
        let Some(claim) = &self.claim else { return };
        let kept = claim.cores().iter().filter(|core| logical.contains(&core.logical));
        let kept = Vec::from_iter(kept.cloned());
        if kept.len() < claim.cores().len() {
            self.claim = None;
            self.claim = Claim::exactly(&kept).map(Arc::new);
        }
    }

    /// Whether a waiting thread can spin without taking CPU time from a rank that needs it.
    pub(crate) fn may_spin(&self) -> bool {
        self.may_spin
    }
}

/// Claims as many of `cores` as `share` has, and those very ones if none are better.
fn claim_among(cores: &[Core], share: Range<usize>, placement: &Placement) -> Option<Claim> {
    let busy = tenants::busy_cpus(cores);
    let is_busy = |core: &Core| core.cpus.iter().any(|cpu| busy.contains(cpu));
    let cost = |core: &Core| (!placement.grant.prefers(core), is_busy(core), core.kind);
    Claim::cheapest(cores, share.len(), share.start, cost)
}

/// The cores that the node's ranks choose from, and how many they may take if not all.
fn chosen_cores<'a>(
    machine: &'a Machine,
    settings: &Settings,
    placement: &Placement,
) -> (&'a [Core], Option<usize>) {
    let (mut cores, granted) = (&machine.cores[..], placement.grant.count_on(machine));
    if settings.fast_cores == Some(true) {
        cores = by_kind(cores).next().unwrap_or(cores);
    }
    let cap = settings.cores.into_iter().chain(placement.core_cap).chain(granted).min();
    let cap = cap.map(|cap| cap.max(1)).filter(|&cap| cap < cores.len());
    (cores, cap)
}

/// This rank's run of `count` things. Where there are too few, ranks double up on single ones.
fn share_of(count: usize, placement: &Placement) -> Range<usize> {
    let Placement { index, sharers, .. } = *placement;
    if sharers > count {
        return index % count..index % count + 1;
    }
    let start = |index: usize| index * (count / sharers) + index.min(count % sharers);
    start(index)..start(index + 1)
}

/// One worker for each core, then one for each further hardware thread, up to `most` in all.
fn workers_on(cores: &[Core], most: usize, pinned: bool) -> Vec<Worker> {
    let mut spare = most - cores.len();
    let mut workers = Vec::new();
    let kinds = by_kind(cores).enumerate();
    let cores = kinds.flat_map(|(kind, cores)| cores.iter().map(move |core| (kind, core)));
    for (core, (kind, &Core { ref cpus, numa_node, .. })) in cores.enumerate() {
        let extra = spare.min(cpus.len() - 1);
        spare -= extra;
        for &cpu in &cpus[..=extra] {
            workers.push(Worker { index: workers.len(), cpu, core, kind, numa_node, pinned });
        }
    }
    workers
}

/// The bytes that the node's ranks have between them.
fn node_memory(machine: &Machine, limits: Limits, placement: &Placement) -> u64 {
    let limited = |bytes: u64| bytes.min(limits.memory.unwrap_or(u64::MAX));
    match machine.memory {
        Some(bytes) if machine.modelled => bytes,
        Some(bytes) => limited(bytes),
        // Nodes that are only a number of cores divide the real machine's memory.
        None => {
            let system = rustix::system::sysinfo();
            let bytes = (system.totalram as u128 * u128::from(system.mem_unit)) as u64;
            let ranks = placement.ranks_on_machine.max(placement.sharers);
            limited(bytes) / ranks as u64 * placement.sharers as u64
        }
    }
}

fn by_kind(cores: &[Core]) -> impl Iterator<Item = &[Core]> {
    cores.chunk_by(|a, b| a.kind == b.kind)
}
