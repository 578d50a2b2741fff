//! The nodes that a scheduler has given to the job that this process runs in.

mod grid_engine;
mod node_lists;
mod slurm;

use std::collections::HashMap;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::{Host, Parsed, read_text, variable};
use crate::error::{Error, Result};
use crate::node::{Grant, Placement, Slots};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Scheduler {
    Slurm,
    GridEngine,
    Pbs,
    Lsf,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Allocation {
    scheduler: Scheduler,
    /// Each host once, in the scheduler's order.
    nodes: Vec<(String, Grant)>,
}

impl Allocation {
    /// Gives `None` outside a scheduler's job.
    pub(crate) fn from_env() -> Result<Option<Self>> {
        // Slurm comes first, because it can imitate the variables of PBS.
        let readers = [slurm::read, grid_engine::read, node_lists::read_pbs, node_lists::read_lsf];
        readers.into_iter().find_map(|read| read().transpose()).transpose()
    }

    /// Adds up the slots of a host that is named more than once.
    fn new(scheduler: Scheduler, entries: Vec<(String, Grant)>) -> Self {
        let (mut nodes, mut positions) = (Vec::<(String, Grant)>::new(), HashMap::new());
        for (name, grant) in entries {
            let position = *positions.entry(name.to_ascii_lowercase()).or_insert(nodes.len());
            match nodes.get_mut(position) {
                Some((_, known)) => known.add(grant),
                None => nodes.push((name, grant)),
            }
        }
        Self { scheduler, nodes }
    }

    /// Schedulers, users and machines may each give a name with or without its domain.
    fn find(&self, host: &str) -> Option<&(String, Grant)> {
        let is_short_for = |short: &str, long: &str| {
            long.split_once('.').is_some_and(|(first, _)| first.eq_ignore_ascii_case(short))
        };
        let is_like = |name: &str| is_short_for(name, host) || is_short_for(host, name);
        let nodes = || self.nodes.iter();
        let exact = nodes().find(|(name, _)| name.eq_ignore_ascii_case(host));
        exact.or_else(|| nodes().find(|(name, _)| is_like(name)))
    }

    /// Gives a rank that does not yet know its slots those of its host.
    pub(crate) fn apply(&self, placement: &mut Placement) {
        if let (None, Some((_, grant))) = (placement.grant.slots, self.find(&placement.host_name()))
        {
            placement.grant = Grant { cpus: placement.grant.cpus.take(), ..grant.clone() };
        }
    }

    fn host(&self, (name, grant): &(String, Grant)) -> Host {
        let (slots, scheduler) = (grant.slots.map(Slots::count), Some(self.scheduler));
        Host { name: name.clone(), slots, scheduler, grant: grant.clone(), ..Host::localhost() }
    }
}

/// The hosts of the allocation that this process runs in, if there is one.
pub fn allocated() -> Result<Option<Vec<Host>>> {
    let hosts = |all: Allocation| all.nodes.iter().map(|node| all.host(node)).collect();
    Ok(Allocation::from_env()?.map(hosts))
}

/// Ties those of the user's hosts that lie in the current allocation to its scheduler and grants.
pub(crate) fn within_allocation(mut hosts: Vec<Host>) -> Result<Vec<Host>> {
    let Some(allocation) = Allocation::from_env()? else { return Ok(hosts) };
    let is_plain = |host: &Host| host.user.is_none() && host.port.is_none();
    for host in hosts.iter_mut().filter(|host| is_plain(host) && host.grant.slots.is_none()) {
        if let Some(node) = allocation.find(&host.name) {
            *host = Host { slots: host.slots, ..allocation.host(node) };
        }
    }
    Ok(hosts)
}

/// Adds what a scheduler has told this very process about its node.
pub(crate) fn apply_own_grant(grant: &mut Grant) -> Result<()> {
    grant.cpus = grid_engine::binding()?;
    grant.slots = grant.slots.or(slurm::cpus_on_node()?);
    Ok(())
}

/// Parses each line that is not blank in the file that a variable names.
fn read_lines<T>(name: &str, path: &str, parse: impl Fn(&str) -> Parsed<T>) -> Result<Vec<T>> {
    let fail = |problem| Error::File { path: path.into(), problem: format!("{name}: {problem}") };
    let text = read_text(Path::new(path)).map_err(fail)?;
    let lines = text.lines().flat_map(|line| line.split('\r')).map(str::trim).zip(1..);
    let entries = lines.filter(|(line, _)| !line.is_empty() && !line.starts_with('#'));
    let entries = entries.map(|(line, at)| parse(line).map_err(|it| format!("line {at}: {it}")));
    match entries.collect::<Parsed<Vec<T>>>().map_err(fail)? {
        entries if entries.is_empty() => Err(fail("no host is listed".into())),
        entries => Ok(entries),
    }
}

fn cores(count: usize) -> Grant {
    Grant { slots: Some(Slots::Cores(count)), ..Grant::default() }
}
