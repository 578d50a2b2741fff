//! Drives the real steal protocol and ledger on a virtual clock, for the tests and for
//! `benches/scale.rs`. Workers, items and the network are modelled.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::ops::Range;
use std::time::Duration;

use super::ledger::{Ledger, Lender, OWN, Share};
use super::protocol::{Load, Message, Protocol};

/// A modelled node.
#[derive(Clone, Copy, Debug)]
pub struct Node {
    /// Workers, which also set its share of the first split.
    pub cores: usize,
    /// How many times longer an item takes here.
    pub slowdown: f64,
    /// When it enters the loop.
    pub arrival: Duration,
}

/// What came of a loop.
pub struct Outcome {
    /// When the last node knew that the loop was over.
    pub time: Duration,
    /// The part of all cores' time that went into items.
    pub efficiency: f64,
    /// Messages between nodes.
    pub messages: usize,
    /// The most messages that one node received.
    pub most_received: usize,
    /// Each node's own items, in the order that their results were joined.
    pub results: Vec<Vec<Range<usize>>>,
}

enum Event {
    Tick,
    /// An item, and when it began.
    Finished(Share, Duration),
    Steal(usize, Message),
    Repayment(usize, Share, Vec<Range<usize>>),
}

struct Rank<'a> {
    node: Node,
    protocol: Protocol<'a>,
    ledger: Ledger<Vec<Range<usize>>>,
    unstarted: VecDeque<Share>,
    running: usize,
    /// The sum of the times at which the running items began.
    beginnings: Duration,
    seconds_per_item: f64,
    next_tick: Option<Duration>,
    received: usize,
    result: Vec<Range<usize>>,
    ended: Option<Duration>,
}

impl Rank<'_> {
    fn load(&self, now: Duration) -> Load {
        let mean_age = self.beginnings.checked_div(self.running as u32).map(|began| now - began);
        let seconds_per_item =
            self.seconds_per_item.max(mean_age.unwrap_or_default().as_secs_f64());
        let (unstarted, workers) =
            (self.unstarted.iter().map(|it| it.range.len()).sum(), self.node.cores);
        Load { unstarted, seconds_per_item, workers, idle_workers: workers - self.running }
    }

    fn receive(&mut self, now: Duration, from: usize, message: Message) {
        let (load, unstarted) = (self.load(now), &mut self.unstarted);
        let lend = |mut wanted: usize| {
            let take = || {
                let share = unstarted.back_mut().filter(|_| wanted > 0)?.cut_back(wanted);
                unstarted.retain(|it| !it.range.is_empty());
                wanted -= share.range.len();
                Some(share)
            };
            std::iter::from_fn(take).collect()
        };
        for Share { account, range } in
            self.protocol.receive(now - self.node.arrival, from, message, || load, lend)
        {
            self.unstarted.push_back(self.ledger.open(Lender { rank: from, account }, range));
        }
    }

    /// Returns the repayment that falls due, if any.
    fn deposit(
        &mut self,
        me: usize,
        share: Share,
        part: Vec<Range<usize>>,
    ) -> Option<(usize, Event)> {
        let settled = self.ledger.deposit(share, part, append)?;
        let Some(Lender { rank, account }) = settled.lender else {
            self.result = settled.part;
            self.protocol.settle();
            return None;
        };
        Some((rank, Event::Repayment(me, Share { account, range: settled.range }, settled.part)))
    }
}

/// Runs that touch become one, so a gap, a repeat or a wrong order stays visible.
pub fn append(runs: &mut Vec<Range<usize>>, later: Vec<Range<usize>>) {
    for run in later {
        match runs.last_mut() {
            Some(last) if last.end == run.start => last.end = run.end,
            _ => runs.push(run),
        }
    }
}

#[derive(Default)]
struct Agenda {
    due: BinaryHeap<Reverse<(Duration, usize, usize)>>,
    events: slab::Slab<(usize, Event)>,
    scheduled: usize,
}

impl Agenda {
    fn add(&mut self, when: Duration, rank: usize, event: Event) {
        self.scheduled += 1;
        self.due.push(Reverse((when, self.scheduled, self.events.insert((rank, event)))));
    }
}

/// Runs a loop over `0..len`. `cost` gives an item's seconds, and `latency` each message's time.
///
/// # Panics
/// If the loop never ends on some node.
pub fn simulate(
    nodes: &[Node],
    len: usize,
    cost: impl Fn(usize) -> f64,
    mut latency: impl FnMut() -> Duration,
) -> Outcome {
    let weights: Vec<f64> = nodes.iter().map(|node| node.cores as f64).collect();
    let cores: usize = nodes.iter().map(|node| node.cores).sum();
    let (mut agenda, mut ranks, mut cores_before) = (Agenda::default(), Vec::new(), 0);
    for (rank, &node) in nodes.iter().enumerate() {
        let cut = |cores_before: usize| (len as u64 * cores_before as u64 / cores as u64) as usize;
        let range = cut(cores_before)..cut(cores_before + node.cores);
        cores_before += node.cores;
        let mut protocol = Protocol::new(rank, &weights);
        let (ledger, mut unstarted) = (Ledger::new(range.clone()), VecDeque::new());
        match range.is_empty() {
            true => protocol.settle(),
            false => unstarted.push_back(Share { account: OWN, range }),
        }
        let (running, beginnings, seconds_per_item, next_tick, received, result, ended) =
            Default::default();
        ranks.push(Rank {
            node,
            protocol,
            ledger,
            unstarted,
            running,
            beginnings,
            seconds_per_item,
            next_tick,
            received,
            result,
            ended,
        });
        agenda.add(node.arrival, rank, Event::Tick);
    }
    let (mut busy, mut last_arrival) =
        (0.0, rustc_hash::FxHashMap::<(usize, usize), Duration>::default());
    while let Some(Reverse((now, _, id))) = agenda.due.pop() {
        let (me, event) = agenda.events.remove(id);
        let rank = &mut ranks[me];
        rank.received += usize::from(matches!(event, Event::Steal(..) | Event::Repayment(..)));
        let repayment = match event {
            _ if rank.ended.is_some() => continue,
            Event::Tick => {
                rank.next_tick.take_if(|due| *due <= now);
                None
            }
            Event::Steal(from, message) => {
                rank.receive(now, from, message);
                None
            }
            Event::Finished(share, began) => {
                let seconds = (now - began).as_secs_f64();
                rank.beginnings -= began;
                (rank.running, rank.seconds_per_item) =
                    (rank.running - 1, (rank.seconds_per_item + seconds) / 2.0);
                rank.deposit(me, share.clone(), vec![share.range])
            }
            Event::Repayment(from, share, part) => {
                assert!(rank.protocol.repay(from, &share), "a result came for no loan");
                rank.deposit(me, share, part)
            }
        };
        while let Some(next) = rank.unstarted.front_mut().filter(|_| rank.running < rank.node.cores)
        {
            let share = next.cut_front(1);
            rank.unstarted.retain(|it| !it.range.is_empty());
            let seconds = cost(share.range.start) * rank.node.slowdown;
            (rank.running, busy) = (rank.running + 1, busy + seconds);
            rank.beginnings += now;
            agenda.add(now + Duration::from_secs_f64(seconds), me, Event::Finished(share, now));
        }
        let next_tick =
            rank.protocol.tick(now - rank.node.arrival, rank.load(now)).map(|wait| now + wait);
        if let Some(due) = next_tick.filter(|due| rank.next_tick.is_none_or(|next| *due < next)) {
            agenda.add(*rank.next_tick.insert(due), me, Event::Tick);
        }
        let steals =
            rank.protocol.outbox.drain(..).map(|(to, message)| (to, Event::Steal(me, message)));
        for (to, event) in repayment.into_iter().chain(steals) {
            // Messages between two nodes keep their order, and wait for a node that is late.
            let arrival = last_arrival.entry((me, to)).or_insert(nodes[to].arrival);
            *arrival = (now + latency()).max(*arrival);
            agenda.add(*arrival, to, event);
        }
        rank.ended = rank.protocol.is_over().then_some(now);
    }
    let time = ranks
        .iter()
        .map(|rank| rank.ended.expect("the loop never ended on a node"))
        .max()
        .unwrap_or_default();
    Outcome {
        time,
        efficiency: busy / (time.as_secs_f64() * cores as f64),
        messages: ranks.iter().map(|rank| rank.received).sum(),
        most_received: ranks.iter().map(|rank| rank.received).max().unwrap_or(0),
        results: ranks.into_iter().map(|rank| rank.result).collect(),
    }
}
