//! Slurm's variables.

use super::{Allocation, Scheduler, variable};
use crate::error::Result;
use crate::hosts::{MAX_HOSTS, Parsed, entry, range};
use crate::node::{Grant, Slots};

const NODES: &str = "SLURM_JOB_NODELIST";
const CPUS: &str = "SLURM_JOB_CPUS_PER_NODE";

pub(super) fn read() -> Result<Option<Allocation>> {
    let Some(list) = variable::text(NODES) else { return Ok(None) };
    let names = names(&list).map_err(|problem| {
        variable::invalid(NODES, format!("a list such as n[01-04],m7 ({problem})"))
    })?;
    let slots = match variable::text(CPUS) {
        // A shell that was attached to a running job knows only its nodes.
        None => vec![None; names.len()],
        Some(text) => counts(&text, names.len()).ok_or_else(|| {
            let nodes = format!("each of the {} nodes in {NODES}", names.len());
            variable::invalid(CPUS, format!("a list such as 8(x2),40, with a count for {nodes}"))
        })?,
    };
    let grants = slots.into_iter().map(|slots| Grant { slots, ..Grant::default() });
    Ok(Some(Allocation::new(Scheduler::Slurm, names.into_iter().zip(grants).collect())))
}

/// The CPUs of this step, or of this batch script, on this node.
pub(super) fn cpus_on_node() -> Result<Option<Slots>> {
    // An MPI launcher's own step holds only its daemons, while the ranks may use the whole job's.
    if ["OMPI_COMM_WORLD_SIZE", "MPI_LOCALNRANKS"]
        .into_iter()
        .any(|it| variable::text(it).is_some())
    {
        return Ok(None);
    }
    Ok(variable::count("SLURM_CPUS_ON_NODE")?.map(Slots::Cpus))
}

fn names(list: &str) -> Parsed<Vec<String>> {
    let mut names = Vec::new();
    for pattern in range::split_list(list).flat_map(str::split_whitespace) {
        for name in range::expand(pattern)? {
            names.push(entry::plain_name(&name)?);
        }
        if names.len() > MAX_HOSTS {
            return Err(range::too_many_hosts());
        }
    }
    if names.is_empty() { Err("no host is listed".into()) } else { Ok(names) }
}

/// Reads `8(x2),40`, which must have exactly `nodes` counts.
fn counts(text: &str, nodes: usize) -> Option<Vec<Option<Slots>>> {
    let mut counts = Vec::new();
    for item in text.split(',').map(str::trim) {
        let repeated = item.strip_suffix(')').and_then(|item| item.split_once("(x"));
        let (count, times) = repeated.unwrap_or((item, "1"));
        let times = entry::count(times).ok().filter(|&times| times <= nodes - counts.len())?;
        counts.resize(counts.len() + times, Some(Slots::Cpus(entry::count(count).ok()?)));
    }
    (counts.len() == nodes).then_some(counts)
}
