//! Claims cores for another MPI's ranks, and names them in an Open MPI rankfile.

use std::fmt::Write;
use std::time::Duration;

use super::Nodes;
use super::agents::share;
use crate::bootstrap::take_seat;
use crate::error::{Error, Result, notice};
use crate::hosts::{self, Host, Scheduler, ThisMachine};
use crate::node::{self, Slots};
use crate::settings::Settings;

const FOR_EVER: Duration = Duration::from_secs(1 << 30);

/// The hosts that claim a core for each of their slots, in order, up to `most` slots in all.
pub fn claimants(nodes: Nodes, most: Option<usize>) -> Result<Nodes> {
    let mut hosts = match nodes {
        Nodes::Hosts(listed) => {
            hosts::within_allocation(listed)?.into_iter().map(as_listed).collect()
        }
        Nodes::Unstated => hosts::allocated()?.unwrap_or_else(|| vec![Host::localhost()]),
        Nodes::Simulated(_) => {
            return Err(Error::invalid("--simulate", "a rankfile needs real hosts"));
        }
    };
    if let Some(mut left) = most {
        for host in &mut hosts {
            let count = host.grant.slots.map_or(left, Slots::count).min(left);
            (host.grant.slots, left) = (Some(Slots::Cores(count)), left - count);
        }
        hosts.retain(|host| host.grant.slots != Some(Slots::Cores(0)));
        if left > 0 {
            return Err(Error::invalid("-n", format!("the hosts have {left} slots too few")));
        }
    }
    for host in hosts.iter_mut().filter(|host| host.grant.slots == Some(Slots::Cores(1))) {
        // Grid Engine admits one task for each slot, and mpirun's daemon needs that one.
        if !ThisMachine::new().is(host) {
            host.scheduler.take_if(|scheduler| *scheduler == Scheduler::GridEngine);
        }
    }
    Ok(Nodes::Hosts(hosts))
}

/// Here a count of 1 means one core.
fn as_listed(mut host: Host) -> Host {
    let granted = host.grant.slots.map_or(usize::MAX, Slots::count);
    let listed = host.slots.filter(|&count| count < granted);
    host.grant.slots = listed.map(Slots::Cores).or(host.grant.slots);
    host
}

/// Runs as one rank on each of the [`claimants`]. Rank 0 calls `use_rankfile` with the file's
/// text, and all hold their claims until that returns.
pub fn hold_cores(use_rankfile: impl FnOnce(&str) -> Result<()>) -> Result<()> {
    let settings = Settings::from_env()?;
    let seat = take_seat(&settings)?;
    let (rank, host) = (seat.rank, seat.placement.host_name());
    // Each core's claim is an open file.
    super::raise_file_limit()?;
    let allowance = node::discover(&settings, &seat.placement)?;
    let cores = allowance.logical_cores();
    let slots = match seat.placement.grant.slots {
        Some(Slots::Cores(count)) => count,
        _ => cores.len(),
    };
    let suffice = !allowance.node().crowded && slots <= cores.len();
    let places: Vec<Vec<usize>> = match suffice {
        true => cores.iter().map(|&core| vec![core]).collect(),
        false => {
            vec![node::survey(&seat.placement)?.cores.iter().map(|it| it.logical).collect(); slots]
        }
    };
    let hosts = share(seat, settings.timeout(), (host, suffice, places))?;
    if rank == 0 {
        let crowded = Vec::from_iter(hosts.iter().filter(|it| !it.1).map(|it| it.0.as_str()));
        if !crowded.is_empty() {
            let crowded = crowded.join(", ");
            notice(format!("too few cores are free on {crowded}, so ranks there run unpinned"));
        }
        let mut text = String::new();
        let places =
            hosts.iter().flat_map(|(host, _, places)| places.iter().map(move |it| (host, it)));
        for (rank, (host, cores)) in places.enumerate() {
            let cores = Vec::from_iter(cores.iter().map(usize::to_string)).join(",");
            let _ = writeln!(text, "rank {rank}={host} slot={cores}");
        }
        use_rankfile(&text)?;
    }
    share(take_seat(&settings)?, FOR_EVER, ()).map(drop)
}
