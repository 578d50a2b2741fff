//! Recognises the names of the machine that the launcher runs on.

use std::net::{IpAddr, ToSocketAddrs};

use super::{Host, Scheduler};
use crate::node::Placement;

pub(crate) struct ThisMachine {
    pub(crate) name: String,
    addresses: std::cell::OnceCell<Vec<IpAddr>>,
}

impl ThisMachine {
    pub(crate) fn new() -> Self {
        Self { name: Placement::alone().host_name(), addresses: Default::default() }
    }

    /// Whether ranks for this host need no login. A user or a port always asks for one.
    pub(crate) fn is(&self, host: &Host) -> bool {
        // Only a step has the job's cores: the launcher may be in the shell of `salloc`.
        let needs_step = host.scheduler == Some(Scheduler::Slurm);
        if host.user.is_some() || host.port.is_some() || needs_step {
            return false;
        }
        if let Ok(address) = host.name.parse() {
            return self.has(address);
        }
        let short = |name: &str| name.split('.').next().unwrap_or(name).to_ascii_lowercase();
        // Only a name that differs in its domain is looked up: others may be ssh's own aliases,
        // and a slow name server would delay every launch.
        let resolves_here = || {
            let mut found = (&*host.name, 0).to_socket_addrs().into_iter().flatten();
            found.any(|address| self.has(address.ip()))
        };
        ["localhost", &self.name, &short(&self.name)]
            .iter()
            .any(|own| host.name.eq_ignore_ascii_case(own))
            || short(&host.name) == short(&self.name) && resolves_here()
    }

    fn has(&self, address: IpAddr) -> bool {
        let list =
            || if_addrs::get_if_addrs().into_iter().flatten().map(|found| found.ip()).collect();
        address.is_loopback() || self.addresses.get_or_init(list).contains(&address)
    }
}
