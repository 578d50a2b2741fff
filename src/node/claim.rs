//! Claims on cores, which keep the jobs of one node apart.
//!
//! A claim is a socket bound to the core's name in Linux's abstract namespace. Binding is atomic
//! and never waits, the name goes when the process does, and there is no file that another user
//! could remove or lock. A second socket, the *label*, says in its name who holds which cores.

use std::collections::BTreeSet;
use std::io;
use std::net::Shutdown;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};

use super::topology::Core;

/// Starts a label's name, which goes on with `PID/CORE,CORE,…`.
pub(super) const LABEL: &str = "ragtag/holder/";

/// A socket's name has at most 107 bytes.
const CORES_PER_LABEL: usize = 16;

/// Cores that other jobs keep off until this is dropped.
#[derive(Debug, Default)]
pub(crate) struct Claim {
    cores: Vec<Core>,
    sockets: Vec<UnixDatagram>,
}

impl Claim {
    /// Claims all of these cores, or none.
    pub(crate) fn exactly(cores: &[Core]) -> Option<Self> {
        let mut claim = Self::default();
        cores.iter().all(|core| claim.add(core)).then(|| claim.labelled())
    }

    /// Claims `count` of `cores`, or none: those of the lowest `cost`, and of equals, neighbours
    /// that begin nearest to `cores[near]`.
    pub(crate) fn cheapest<C: Ord>(
        cores: &[Core],
        count: usize,
        near: usize,
        cost: impl Fn(&Core) -> C,
    ) -> Option<Self> {
        let mut free: Vec<usize> = (0..cores.len()).filter(|&at| !is_claimed(&cores[at])).collect();
        let mut claim = Self::default();
        // Another job may take a core between the look and the claim.
        while claim.cores.len() < count {
            for at in choose(cores, &free, count - claim.cores.len(), near, &cost)? {
                free.retain(|&other| other != at);
                claim.add(&cores[at]);
            }
        }
        Some(claim.labelled())
    }

    /// The cores: the fastest kind first, and neighbours together.
    pub(crate) fn cores(&self) -> &[Core] {
        &self.cores
    }

    fn add(&mut self, core: &Core) -> bool {
        let Ok(socket) = hold(&name_of(core)) else { return false };
        self.sockets.push(socket);
        self.cores.push(core.clone());
        true
    }

    fn labelled(mut self) -> Self {
        self.cores.sort_by_key(|core| (core.kind, core.logical));
        for cores in self.cores.chunks(CORES_PER_LABEL) {
            let ids: Vec<_> = cores.iter().map(|core| core.id.to_string()).collect();
            // Without its label a claim still holds.
            self.sockets.extend(hold(&format!("{LABEL}{}/{}", std::process::id(), ids.join(","))));
        }
        self
    }
}

/// Looks without taking, so that looking cannot make a claim fail.
pub(super) fn is_claimed(core: &Core) -> bool {
    let address = SocketAddr::from_abstract_name(name_of(core));
    address.and_then(|address| UnixDatagram::unbound()?.connect_addr(&address)).is_ok()
}

fn name_of(core: &Core) -> String {
    format!("ragtag/core/{}", core.id)
}

fn hold(name: &str) -> io::Result<UnixDatagram> {
    let socket = UnixDatagram::bind_addr(&SocketAddr::from_abstract_name(name)?)?;
    socket.shutdown(Shutdown::Read)?;
    Ok(socket)
}

/// The best `count` of `free`, which holds rising indexes into `cores`.
pub(super) fn choose<C: Ord>(
    cores: &[Core],
    free: &[usize],
    count: usize,
    near: usize,
    cost: impl Fn(&Core) -> C,
) -> Option<Vec<usize>> {
    let cost = |at: usize| cost(&cores[at]);
    let mut by_cost = free.to_vec();
    by_cost.sort_by_cached_key(|&at| cost(at));
    let limit = cost(*by_cost.get(count.checked_sub(1)?)?);
    let [sure, tied] = [std::cmp::Ordering::Less, std::cmp::Ordering::Equal].map(|order| {
        Vec::from_iter(by_cost.iter().copied().filter(|&at| cost(at).cmp(&limit) == order))
    });
    let spread = |run: &&[usize]| {
        let all = || sure.iter().chain(*run);
        let distinct =
            |key: fn(&Core) -> usize| BTreeSet::from_iter(all().map(|&at| key(&cores[at]))).len();
        let span = all().max().zip(all().min()).map(|(last, first)| last - first);
        (distinct(|it| it.package), distinct(|it| it.numa_node), span, run[0].abs_diff(near))
    };
    let run = tied.windows(count - sure.len()).min_by_key(spread)?;
    Some([&sure, run].concat())
}
