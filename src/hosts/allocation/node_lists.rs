//! The node lists of PBS and LSF.

use super::{Allocation, Scheduler, cores, read_lines, variable};
use crate::error::Result;
use crate::hosts::{Parsed, entry};
use crate::node::Slots;

pub(super) fn read_pbs() -> Result<Option<Allocation>> {
    let Some(mut allocation) = line_per_slot(Scheduler::Pbs, "PBS_NODEFILE")? else {
        return Ok(None);
    };
    // A line is an MPI process, and a chunk of many CPUs has only one by default.
    let per_line = variable::count("NCPUS")?.unwrap_or(1);
    for (_, grant) in &mut allocation.nodes {
        grant.slots = grant.slots.map(|lines| Slots::Cores(lines.count().max(per_line)));
    }
    Ok(Some(allocation))
}

pub(super) fn read_lsf() -> Result<Option<Allocation>> {
    const HOSTS: &str = "LSB_MCPU_HOSTS";
    let Some(text) = variable::text(HOSTS) else {
        return line_per_slot(Scheduler::Lsf, "LSB_DJOB_HOSTFILE");
    };
    let pair = |words: &[&str]| match words {
        [host, slots] => Ok((entry::plain_name(host)?, cores(entry::count(slots)?))),
        _ => Err("the last host has no count".into()),
    };
    let words: Vec<_> = text.split_whitespace().collect();
    let entries = words.chunks(2).map(pair).collect::<Parsed<_>>().map_err(|problem| {
        variable::invalid(HOSTS, format!("pairs of a host and its slots ({problem})"))
    })?;
    Ok(Some(Allocation::new(Scheduler::Lsf, entries)))
}

fn line_per_slot(scheduler: Scheduler, name: &str) -> Result<Option<Allocation>> {
    let Some(path) = variable::text(name) else { return Ok(None) };
    let entries = read_lines(name, &path, |line| Ok((entry::plain_name(line)?, cores(1))))?;
    Ok(Some(Allocation::new(scheduler, entries)))
}
