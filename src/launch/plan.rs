//! Which program runs as which rank on which node.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap, HashSet};
use std::ffi::OsString;
use std::io::{self, IsTerminal};

use super::program::Program;
use crate::bootstrap::desk::Tickets;
use crate::error::{Error, Peer, Result};
use crate::hosts::{self, Host, ThisMachine};
use crate::node::{Grant, Placement};

/// The most ranks in a job.
pub const MAX_RANKS: usize = 65_536;

/// Where a group of ranks runs.
#[derive(Clone, Debug)]
pub enum Nodes {
    /// Where the group before it runs. For the first group, that is the scheduler's allocation, or
    /// else this machine.
    Unstated,
    /// On modelled nodes with these numbers of cores.
    Simulated(Vec<usize>),
    /// On these hosts.
    Hosts(Vec<Host>),
}

/// One of the parts that `:` separates on the command line.
#[derive(Clone, Debug)]
pub struct Group {
    /// Where it runs.
    pub nodes: Nodes,
    /// How many ranks it has, if not one per node.
    pub ranks: Option<usize>,
    /// What it runs.
    pub program: Program,
}

/// A real or modelled node, whose cores its ranks split.
#[derive(Debug)]
pub(super) struct Node {
    pub(super) name: String,
    /// The host to log in to, unless it is on this machine.
    pub(super) login: Option<Host>,
    pub(super) simulated_cores: Option<usize>,
    /// The sum of the host lists' counts, or `None` if one of them gives it all of its cores.
    slots: Option<usize>,
    pub(super) grant: Grant,
    pub(super) ranks: Vec<usize>,
}

impl Node {
    /// The most cores to use.
    pub(super) fn cap(&self) -> Option<usize> {
        self.slots.filter(|&slots| slots > 0)
    }
}

/// A computer that has ranks: a host to log in to, or this one with all of its nodes.
#[derive(Debug)]
pub(super) struct Machine {
    pub(super) name: String,
    pub(super) login: Option<Host>,
    pub(super) ranks: Vec<usize>,
}

/// Indexes into a plan's lists.
#[derive(Clone, Copy, Debug)]
pub(super) struct Rank {
    pub(super) node: usize,
    pub(super) machine: usize,
    pub(super) program: usize,
}

/// A whole job, laid out.
#[derive(Debug, Default)]
pub struct Plan {
    pub(super) nodes: Vec<Node>,
    pub(super) machines: Vec<Machine>,
    pub(super) programs: Vec<Program>,
    pub(super) ranks: Vec<Rank>,
    /// The real nodes by their host's identity, where `None` is this machine.
    real_nodes: HashMap<Option<(String, Option<u16>)>, usize>,
}

impl Plan {
    /// Numbers the ranks group by group, and within a group node by node.
    pub fn new(groups: Vec<Group>) -> Result<Self> {
        let (mut plan, here) = (Self::default(), ThisMachine::new());
        let mut nodes = Vec::new();
        for group in groups {
            match group.nodes {
                Nodes::Unstated if !nodes.is_empty() => {}
                Nodes::Unstated => match hosts::allocated()? {
                    Some(hosts) => nodes = plan.listed_nodes(hosts, &here),
                    None => nodes = vec![plan.real_node(None, &here)],
                },
                Nodes::Simulated(counts) => {
                    nodes = counts.into_iter().map(|cores| plan.simulated_node(cores)).collect();
                }
                Nodes::Hosts(listed) => {
                    nodes = plan.listed_nodes(hosts::within_allocation(listed)?, &here)
                }
            }
            plan.add_ranks(&nodes, group.ranks.unwrap_or(nodes.len()), &here)?;
            plan.programs.push(group.program);
        }
        Ok(plan)
    }

    fn add_node(
        &mut self,
        name: String,
        login: Option<Host>,
        simulated_cores: Option<usize>,
    ) -> usize {
        let (slots, grant, ranks) = (Some(0), Grant::default(), Vec::new());
        self.nodes.push(Node { name, login, simulated_cores, slots, grant, ranks });
        self.nodes.len() - 1
    }

    fn simulated_node(&mut self, cores: usize) -> usize {
        self.add_node(format!("sim{}", self.nodes.len() + 1), None, Some(cores))
    }

    fn real_node(&mut self, login: Option<Host>, here: &ThisMachine) -> usize {
        let node =
            *self.real_nodes.entry(login.as_ref().map(Host::identity)).or_insert(self.nodes.len());
        if node == self.nodes.len() {
            self.add_node(
                login.as_ref().map_or(&here.name, |host| &host.name).clone(),
                login,
                None,
            );
        }
        node
    }

    /// Two names of this machine give one node.
    fn listed_nodes(&mut self, hosts: Vec<Host>, here: &ThisMachine) -> Vec<usize> {
        let mut seen = HashSet::new();
        let mut nodes = Vec::new();
        for host in hosts {
            // A count of 1 is how people write "one rank here", so it caps nothing.
            let count = host.slots.filter(|&count| count > 1);
            let grant = host.grant.clone();
            let node = self.real_node((!here.is(&host)).then_some(host), here);
            if grant.slots.is_some() {
                self.nodes[node].grant = grant;
            }
            if seen.insert(node) {
                nodes.push(node);
            }
            let known = &mut self.nodes[node].slots;
            *known = known.zip(count).map(|(known, count)| known.saturating_add(count));
        }
        nodes
    }

    /// Gives each rank to the node with the fewest ranks per slot, so every node gets one first.
    fn add_ranks(&mut self, nodes: &[usize], count: usize, here: &ThisMachine) -> Result<()> {
        if count > MAX_RANKS - self.ranks.len() {
            return Err(Error::startup(format!("a job can have at most {MAX_RANKS} ranks")));
        }
        let mut shares = vec![0; nodes.len()];
        let load = |at: usize, share: usize| {
            let node = &self.nodes[nodes[at]];
            let slots = node.simulated_cores.or(node.cap()).unwrap_or(1) as u128;
            Reverse(((((node.ranks.len() + share) as u128) << 64) / slots, at))
        };
        let mut by_load: BinaryHeap<_> = (0..nodes.len()).map(|at| load(at, 0)).collect();
        for _ in 0..count {
            let Some(Reverse((_, at))) = by_load.pop() else { break };
            shares[at] += 1;
            by_load.push(load(at, shares[at]));
        }
        for (&node, share) in nodes.iter().zip(shares).filter(|(_, share)| *share > 0) {
            let machine = self.machine_of(node, here);
            for _ in 0..share {
                self.nodes[node].ranks.push(self.ranks.len());
                self.machines[machine].ranks.push(self.ranks.len());
                self.ranks.push(Rank { node, machine, program: self.programs.len() });
            }
        }
        Ok(())
    }

    fn machine_of(&mut self, node: usize, here: &ThisMachine) -> usize {
        let Node { name, login, ranks, .. } = &self.nodes[node];
        let known = match login {
            Some(_) => ranks.first().map(|&rank| self.ranks[rank].machine),
            None => self.machines.iter().position(|machine| machine.login.is_none()),
        };
        known.unwrap_or_else(|| {
            let name = if login.is_some() { name } else { &here.name }.clone();
            self.machines.push(Machine { name, login: login.clone(), ranks: Vec::new() });
            self.machines.len() - 1
        })
    }

    pub(crate) fn size(&self) -> usize {
        self.ranks.len()
    }

    pub(crate) fn peer(&self, rank: usize) -> Peer {
        Peer { rank, host: self.nodes[self.ranks[rank].node].name.as_str().into() }
    }

    /// Whether a rank is started through a login.
    pub(crate) fn is_remote(&self, rank: usize) -> bool {
        self.nodes[self.ranks[rank].node].login.is_some()
    }

    /// Each node's first rank, by its name in lower case, with and without its domain.
    pub(crate) fn ranks_by_name(&self) -> HashMap<String, usize> {
        let nodes = || self.nodes.iter().rev().filter_map(|it| Some((it, *it.ranks.first()?)));
        let aliases = nodes().flat_map(|(node, rank)| {
            let is_here = node.login.is_none() && node.simulated_cores.is_none();
            let short = node.name.split_once('.').map(|it| it.0);
            let short = short.filter(|name| name.parse::<u8>().is_err());
            short.into_iter().chain(is_here.then_some("localhost")).map(move |name| (name, rank))
        });
        let names = aliases.chain(nodes().map(|(node, rank)| (node.name.as_str(), rank)));
        names.map(|(name, rank)| (name.to_ascii_lowercase(), rank)).collect()
    }

    pub(super) fn program(&self, rank: usize) -> &Program {
        &self.programs[self.ranks[rank].program]
    }

    /// The variables that tell any program where it stands.
    pub(super) fn rank_variables(&self, rank: usize) -> [(OsString, OsString); 3] {
        [
            ("RAGTAG_RANK", rank),
            ("RAGTAG_SIZE", self.size()),
            ("RAGTAG_TERMINAL", io::stderr().is_terminal().into()),
        ]
        .map(|(name, value)| (name.into(), value.to_string().into()))
    }

    pub(super) fn tickets(&self, machine: &Machine, secret: [u8; 32]) -> Tickets {
        let place = |&rank: &usize| {
            let node = &self.nodes[self.ranks[rank].node];
            let placement = Placement {
                index: node.ranks.partition_point(|&other| other < rank),
                sharers: node.ranks.len(),
                ranks_on_machine: machine.ranks.len(),
                simulated_cores: node.simulated_cores,
                core_cap: node.cap(),
                host: Some(node.name.clone()),
                grant: node.grant.clone(),
            };
            (rank, placement)
        };
        Tickets { secret, size: self.size(), placements: machine.ranks.iter().map(place).collect() }
    }
}
