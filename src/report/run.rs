//! A trace, added up by rank. Times are in seconds.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::cluster::Cluster;
use crate::job::trace_file::{Category, Event, OtherData, TraceFile};
use crate::node::Node;
use crate::trace::Totals;

pub(super) struct Run {
    pub(super) cluster: Cluster,
    pub(super) ranks: Vec<Rank>,
    pub(super) seconds: f64,
    /// By name.
    pub(super) phases: BTreeMap<String, Phase>,
}

pub(super) struct Rank {
    pub(super) name: String,
    pub(super) node: Node,
    /// `None` if the rank's record never came.
    pub(super) totals: Option<Totals>,
    pub(super) calls: Vec<Stretch>,
    pub(super) steals: Vec<Stretch>,
    /// The time spent waiting in each call, by its name.
    pub(super) waits: BTreeMap<String, f64>,
}

/// One event or several.
pub(super) struct Stretch {
    pub(super) time: Range<f64>,
    pub(super) count: u64,
    pub(super) waiting: f64,
    pub(super) active: f64,
}

#[derive(Default)]
pub(super) struct Phase {
    pub(super) count: u64,
    /// The time inside it on each rank that has it, and the part of that spent waiting.
    pub(super) by_rank: BTreeMap<usize, (f64, f64)>,
}

impl Run {
    pub(super) fn new(file: TraceFile<Event>) -> Result<Self, String> {
        let OtherData { nodes, totals, .. } = file.other_data;
        if nodes.is_empty() || nodes.len() != totals.len() {
            return Err("the trace's table of nodes is damaged".to_owned());
        }
        let rank = |(rank, (node, totals)): (usize, (&Node, _))| {
            let (name, (calls, steals, waits)) =
                (format!("rank {rank} ({})", node.host), Default::default());
            Rank { name, node: node.clone(), totals, calls, steals, waits }
        };
        let mut ranks: Vec<Rank> = nodes.iter().zip(totals).enumerate().map(rank).collect();
        let mut phases = BTreeMap::<String, Phase>::new();
        for event in file.trace_events {
            let Event::Complete { name, cat, pid, ts, dur, args, .. } = event else { continue };
            let rank = ranks
                .get_mut(pid)
                .ok_or(format!("an event is of rank {pid}, which the trace lacks"))?;
            let (waiting, active) = (args.waiting_us / 1e6, args.active_us / 1e6);
            let stretch =
                Stretch { time: ts / 1e6..(ts + dur) / 1e6, count: args.count, waiting, active };
            match cat {
                Category::Call => {
                    *rank.waits.entry(name.into_owned()).or_default() += waiting;
                    rank.calls.push(stretch);
                }
                Category::Steal => rank.steals.push(stretch),
                Category::Phase => {
                    let phase = phases.entry(name.into_owned()).or_default();
                    let (inside, waited) = phase.by_rank.entry(pid).or_default();
                    (*inside, *waited) = (*inside + waiting + active, *waited + waiting);
                    phase.count = phase.count.saturating_add(args.count);
                }
            }
        }
        let seconds = ranks.iter().map(|rank| rank.life().end).fold(1e-6, f64::max);
        Ok(Self { cluster: Cluster::new(nodes), ranks, seconds, phases })
    }

    /// The part of all cores' time that `seconds` of each rank come to.
    pub(super) fn part_of_core_time(&self, seconds: impl Fn(&Rank) -> f64) -> f64 {
        let recorded = || self.ranks.iter().filter(|rank| rank.totals.is_some());
        let whole: f64 = recorded().map(|rank| rank.cores() * self.seconds).sum();
        recorded().map(|rank| rank.cores() * seconds(rank)).sum::<f64>() / whole
    }

    /// Each rank's fraction of the sum of `amount`, unless that is 0.
    pub(super) fn shares(&self, amount: impl Fn(&Rank) -> f64) -> Option<Vec<f64>> {
        let total: f64 = self.ranks.iter().map(&amount).sum();
        (total > 0.0).then(|| self.ranks.iter().map(|rank| amount(rank) / total).collect())
    }
}

impl Rank {
    pub(super) fn cores(&self) -> f64 {
        f64::from(self.node.cores)
    }

    /// From its start to its finish.
    pub(super) fn life(&self) -> Range<f64> {
        self.totals.as_ref().map_or(0.0..0.0, |it| it.start as f64 / 1e9..it.end as f64 / 1e9)
    }

    pub(super) fn waiting(&self) -> f64 {
        self.calls.iter().map(|call| call.waiting).sum()
    }

    pub(super) fn communicating(&self) -> f64 {
        self.calls.iter().map(|call| call.active).sum()
    }

    pub(super) fn computing(&self) -> f64 {
        (self.life().end - self.life().start - self.waiting() - self.communicating()).max(0.0)
    }

    pub(super) fn total(&self, amount: impl Fn(&Totals) -> u64) -> u64 {
        self.totals.as_ref().map_or(0, amount)
    }

    pub(super) fn bytes_sent(&self) -> u64 {
        self.total(|it| it.bytes_to.values().fold(0, |sum, &bytes| bytes.saturating_add(sum)))
    }
}
