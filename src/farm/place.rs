//! The places that users name, and the slots that they mean.

use std::fmt;
use std::str::FromStr;

use super::ledger::Takers;
use super::protocol::Duty;
use super::tasks::Tasks;
use crate::launch::Plan;

/// `HOST` or `HOST:CORE`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Place {
    host: Box<str>,
    core: Option<usize>,
}

impl FromStr for Place {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let is_address = text.trim_matches(['[', ']']).parse::<std::net::Ipv6Addr>().is_ok();
        let (host, core) = match text.rsplit_once(':').filter(|_| !is_address) {
            Some((host, core)) => (host, Some(core.parse())),
            None => (text, None),
        };
        let core = core.transpose().map_err(|_| format!("{text:?} is not HOST or HOST:CORE"))?;
        Ok(Self { host: host.trim_matches(['[', ']']).into(), core })
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "--on {}", self.host.escape_debug())?;
        self.core.map_or(Ok(()), |core| write!(f, ":{core}"))
    }
}

/// Each place that the sweep names, with its node.
pub(super) struct Places<'a> {
    common: Vec<(usize, &'a Place)>,
    /// With the task's position and its line's number.
    of_tasks: Vec<(usize, &'a Place, u64, usize)>,
}

impl<'a> Places<'a> {
    /// Refuses an unknown host.
    pub(super) fn new(plan: &Plan, common: &'a [Place], tasks: &'a Tasks) -> Result<Self, String> {
        let ranks = plan.ranks_by_name();
        let node = |place: &Place| {
            let node = ranks.get(&place.host.to_ascii_lowercase()).copied();
            node.ok_or_else(|| format!("{place}: the farm has no such host; list it with --host"))
        };
        let of_task = |(task, place, line): &'a (u64, Place, usize)| {
            Ok((node(place).map_err(|it| format!("line {line}: {it}"))?, place, *task, *line))
        };
        Ok(Self {
            common: common.iter().map(|it| Ok((node(it)?, it))).collect::<Result<_, String>>()?,
            of_tasks: tasks.places().iter().map(of_task).collect::<Result<_, String>>()?,
        })
    }
}

/// The cores of one task.
pub(super) struct Slot {
    pub(super) node: usize,
    /// Its number within the node.
    pub(super) number: usize,
    pub(super) cores: Vec<usize>,
    /// Whether it takes tasks that have no place of their own.
    pub(super) is_common: bool,
    pub(super) duty: Duty,
}

/// All slots of a farm: every node's first, then every node's second, and so on.
pub(super) struct Layout {
    pub(super) slots: Vec<Slot>,
    /// Indexes into `slots`, by node and number.
    pub(super) by_node: Vec<Vec<usize>>,
    pub(super) placed: Vec<(u64, Takers)>,
}

impl Layout {
    /// `offers` has each node's slots. Refuses a place that is not among them.
    pub(super) fn new(
        offers: Vec<Vec<Vec<usize>>>,
        places: &Places,
        count: u64,
    ) -> Result<Self, String> {
        let mut by_node = vec![Vec::new(); offers.len()];
        let mut slots = Vec::new();
        for (node, offer) in offers.into_iter().enumerate() {
            let slot = |(number, cores)| Slot {
                node,
                number,
                cores,
                is_common: false,
                duty: Duty::Unused,
            };
            slots.extend(offer.into_iter().enumerate().map(slot));
        }
        slots.sort_by_key(|slot| slot.number);
        slots.iter().enumerate().for_each(|(at, slot)| by_node[slot.node].push(at));
        let mut layout = Self { slots, by_node, placed: Vec::new() };
        for &(node, place, task, line) in &places.of_tasks {
            let takers = layout.engage(node, place, false);
            layout.placed.push((task, takers.map_err(|it| format!("line {line}: {it}"))?));
        }
        for &(node, place) in &places.common {
            layout.engage(node, place, true)?;
        }
        if places.common.is_empty() && (layout.placed.len() as u64) < count {
            layout.slots.iter_mut().for_each(|slot| slot.engage(Duty::Used, true));
        }
        Ok(layout)
    }

    fn engage(&mut self, node: usize, place: &Place, is_common: bool) -> Result<Takers, String> {
        let own = &self.by_node[node];
        if own.is_empty() {
            return Err(format!("{place}: that host is down, or has too few cores for a task"));
        }
        let Some(core) = place.core else {
            own.iter().for_each(|&at| self.slots[at].engage(Duty::Used, is_common));
            return Ok(Takers::Node(node));
        };
        let Some(&at) = own.iter().find(|&&at| self.slots[at].cores.contains(&core)) else {
            let cores = Vec::from_iter(own.iter().flat_map(|&at| &self.slots[at].cores).copied());
            return Err(format!("{place}: no such core; the farm has {} there", core_list(&cores)));
        };
        self.slots[at].engage(Duty::Named, is_common);
        Ok(Takers::Slot(at))
    }
}

impl Slot {
    fn engage(&mut self, duty: Duty, is_common: bool) {
        self.duty = self.duty.max(duty);
        self.is_common |= is_common;
    }
}

/// With commas between, as `taskset -c` takes them.
pub(super) fn core_list(cores: &[usize]) -> String {
    Vec::from_iter(cores.iter().map(usize::to_string)).join(",")
}
