//! Grid Engine's variables and its `PE_HOSTFILE`.

use super::{Allocation, Scheduler, cores, read_lines, variable};
use crate::error::Result;
use crate::hosts::{Parsed, entry};
use crate::node::{Grant, Placement, Slots};

const HOSTFILE: &str = "PE_HOSTFILE";
const SLOTS: &str = "NSLOTS";
const BINDING: &str = "SGE_BINDING";

pub(super) fn read() -> Result<Option<Allocation>> {
    let entries = match variable::text(HOSTFILE) {
        Some(path) => read_lines(HOSTFILE, &path, parse_line)?,
        // A job with no parallel environment has its slots on this host.
        None if variable::text("SGE_JOB_SPOOL_DIR").is_some() => {
            vec![(Placement::alone().host_name(), cores(variable::count(SLOTS)?.unwrap_or(1)))]
        }
        None => return Ok(None),
    };
    let slots = entries.iter().filter_map(|(_, grant)| grant.slots.map(Slots::count));
    let total = slots.fold(0, usize::saturating_add);
    if variable::count(SLOTS)?.is_some_and(|slots| slots != total) {
        return Err(variable::invalid(
            SLOTS,
            format!("{total}, the sum of the slots in {HOSTFILE}"),
        ));
    }
    Ok(Some(Allocation::new(Scheduler::GridEngine, entries)))
}

/// The CPUs that `-binding env` chose on this host.
pub(super) fn binding() -> Result<Option<Vec<usize>>> {
    let cpus = |text: String| {
        let cpus = text.split_whitespace().map(str::parse).collect::<Result<_, _>>();
        cpus.map_err(|_| variable::invalid(BINDING, "CPU numbers with spaces between them"))
    };
    variable::text(BINDING).map(cpus).transpose()
}

/// Reads `HOST SLOTS QUEUE CORES`.
fn parse_line(line: &str) -> Parsed<(String, Grant)> {
    let words: Vec<_> = line.split_whitespace().take(5).collect();
    let ([host, slots] | [host, slots, _] | [host, slots, _, _]) = words[..] else {
        return Err("expected a host, its slots, a queue and a binding".into());
    };
    // Without `-binding pe` the last column is the queue's `processors`, which binds nothing.
    let pair = |text: &str| {
        let (package, core) = text.split_once(',')?;
        package.parse().ok().zip(core.parse().ok())
    };
    let named = words.get(3).and_then(|column| column.split(':').map(pair).collect());
    let grant = Grant { preferred: named.unwrap_or_default(), ..cores(entry::count(slots)?) };
    Ok((entry::plain_name(host)?, grant))
}
