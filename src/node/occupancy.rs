//! Who occupies which core of this machine, for `ragtag cores`.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use procfs::process::Process;
use serde::{Deserialize, Serialize};

use super::claim::{LABEL, is_claimed};
use super::topology::{Core, Machine};
use super::{Placement, node_error, tenants};
use crate::error::Result;

/// The kernel counts time in hundredths of a second.
const SAMPLE: Duration = Duration::from_millis(250);

/// One core, and what runs there.
#[derive(Debug, Serialize, Deserialize)]
pub struct Occupancy {
    /// hwloc's logical index, as a rankfile has it.
    pub core: usize,
    /// The package (socket) that it lies in.
    pub package: usize,
    /// Its hardware threads, as `taskset` numbers them.
    pub cpus: Vec<usize>,
    /// The share of the time that its busiest hardware thread worked, from 0 to 1.
    pub load: f64,
    /// Whether a job has claimed it.
    pub claimed: bool,
    /// The process that says it holds the claim.
    pub holder: Option<Tenant>,
    /// Other processes with a thread that is tied to it, alone or among other cores.
    pub pinned: Vec<Tenant>,
}

/// A process.
#[derive(Debug, Serialize, Deserialize)]
pub struct Tenant {
    /// Its id.
    pub pid: i32,
    /// Its owner.
    pub user: String,
    /// Its program's name.
    pub command: String,
}

impl Tenant {
    fn find(pid: i32) -> Option<Self> {
        let process = Process::new(pid).ok()?;
        let uid = process.uid().ok()?;
        let name = uzers::get_user_by_uid(uid).map(|user| user.name().to_string_lossy().into());
        Some(Self {
            pid,
            user: name.unwrap_or_else(|| uid.to_string()),
            command: process.stat().ok()?.comm,
        })
    }
}

/// Watches every core of the real machine for a moment.
pub(crate) fn occupancy() -> Result<Vec<Occupancy>> {
    let fail = |problem: String| node_error(&Placement::alone().host_name(), problem);
    let cores = Machine::whole().map_err(|problem| fail(problem.to_string()))?.cores;
    let before = ticks()?;
    std::thread::sleep(SAMPLE);
    let after = ticks()?;
    let load = |cpu: &usize| {
        let ([idle_before, all_before], [idle, all]) = (before.get(cpu)?, after.get(cpu)?);
        let all = all.checked_sub(*all_before).filter(|&ticks| ticks > 0)?;
        Some(all.saturating_sub(idle.saturating_sub(*idle_before)) as f64 / all as f64)
    };
    let holders = holders();
    let tied: Vec<_> = tenants::threads()
        .filter_map(|(pid, thread)| Some((pid, tenants::tied_mask(&thread, &cores)?)))
        .collect();
    let describe = |core: &Core| {
        let claimed = is_claimed(core);
        let holder = holders.get(&core.id).copied().filter(|_| claimed);
        let here = tied.iter().filter(|(pid, mask)| mask.touches(core) && holder != Some(*pid));
        let pinned = BTreeSet::from_iter(here.map(|(pid, _)| *pid));
        Occupancy {
            core: core.logical,
            package: core.package,
            cpus: core.cpus.clone(),
            load: core.cpus.iter().filter_map(load).fold(0.0, f64::max),
            claimed,
            holder: holder.and_then(Tenant::find),
            pinned: pinned.into_iter().filter_map(Tenant::find).collect(),
        }
    };
    let mut rows: Vec<_> = cores.iter().map(describe).collect();
    rows.sort_by_key(|row| row.core);
    Ok(rows)
}

/// By CPU, its idle time and its whole time. procfs's reader drops the numbers, which have gaps
/// where CPUs are offline.
fn ticks() -> Result<HashMap<usize, [u64; 2]>> {
    let read = |line: &str| {
        let mut words = line.split_whitespace();
        let cpu = words.next()?.strip_prefix("cpu")?.parse().ok()?;
        // Further columns repeat time that these have counted.
        let times: Vec<u64> = words.take(8).map(|word| word.parse().ok()).collect::<Option<_>>()?;
        Some((cpu, [times.get(3..5)?.iter().sum(), times.iter().sum()]))
    };
    Ok(std::fs::read_to_string("/proc/stat")?.lines().filter_map(read).collect())
}

/// By core, the process on its label. Anyone can name a socket, with any bytes.
fn holders() -> HashMap<usize, i32> {
    let sockets = std::fs::read("/proc/net/unix").unwrap_or_default();
    let mut holders = HashMap::new();
    for line in String::from_utf8_lossy(&sockets).lines() {
        let label = line.split_once(LABEL).and_then(|(_, label)| label.split_once('/'));
        let Some((pid, cores)) = label else { continue };
        let entry = |core: &str| core.parse::<usize>().ok().zip(pid.parse::<i32>().ok());
        holders.extend(cores.split(',').filter_map(entry));
    }
    holders
}
