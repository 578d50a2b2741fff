//! Says, once, who waits for whom when every rank has been waiting for long.
//!
//! This is a notice and not an error, because another thread of some rank may still send. Each
//! rank that is stalled tells the lowest rank that has not left, and that one speaks.
//!
//! The exception is a wait that keeps Rayon jobs from running, since Rayon chose their order and
//! the program could not. If no thread of any rank computes either, the job fails.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::control::Control;
use super::progress::Blocked;
use super::queues::ANY;
use super::state::State;
use crate::error::{Error, notice};
use crate::node::read_process_cpu_time;

/// How many ranks, and how many of each one's peers, the notice names.
const MOST_NAMED: usize = 16;

/// A rank that leaves may end others' waits, and this is the longest that they get to say so.
const SETTLING: Duration = Duration::from_secs(5);

/// A process is idle if it uses less than one part in so many of a CPU.
const IDLE_RATIO: u32 = 50;

/// One rank's report to the rank that speaks.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Stall {
    description: String,
    /// No thread computes, and no wait has begun lately or has a timeout.
    is_idle: bool,
    may_block_rayon_jobs: bool,
}

/// The rank's activity up to `time`.
struct Sample {
    time: Instant,
    cpu_time: Option<Duration>,
    waits_begun: u32,
    /// Since the sample before.
    was_idle: bool,
}

#[derive(Default)]
pub(super) struct Stalls {
    /// The rank that knows of this one's stall, and what it knows.
    reported: Option<(usize, Stall)>,
    last_sample: Option<Sample>,
    /// On the rank that speaks: what each stalled rank waits for.
    waits: BTreeMap<usize, Stall>,
    /// How many ranks were last seen to have left, and since when.
    departed: Option<(usize, Instant)>,
    was_said: bool,
}

impl State {
    pub(super) fn watch_for_stall(&mut self, now: Instant) {
        // A wait for the last bytes of ranks that have left ends by itself.
        let is_present = |&peer: &usize| peer == ANY || self.absence(peer).is_none();
        let waits = self.blocked.iter().map(|(_, it)| it);
        let oldest = waits.filter(|it| it.peers.iter().any(is_present)).min_by_key(|it| it.since);
        let Some(blocked) = oldest.filter(|it| now >= it.since + self.config.stall_notice) else {
            return;
        };
        let (rank, description) = (self.config.rank, self.describe(blocked));
        let may_block_rayon_jobs = self.blocked.iter().any(|(_, it)| it.may_block_rayon_jobs);
        let is_idle = self.sample_idleness(now) && !self.blocked.iter().any(|it| it.1.has_timeout);
        let wait = Stall { description, is_idle, may_block_rayon_jobs };
        let speaker = (0..rank).find(|&peer| self.absence(peer).is_none()).unwrap_or(rank);
        if speaker == rank {
            self.stalls.waits.insert(rank, wait);
            self.speak_if_all_wait(now);
        } else if self.stalls.reported.as_ref().is_none_or(|it| (it.0, &it.1) != (speaker, &wait)) {
            self.stalls.reported = Some((speaker, wait.clone()));
            self.tell(speaker, &Control::Stalled(Some(wait)));
        }
    }

    /// Whether the rank was idle between its last two samples.
    fn sample_idleness(&mut self, now: Instant) -> bool {
        let last = self.stalls.last_sample.as_ref();
        let period = self.config.stall_notice.min(SETTLING);
        if let Some(last) = last.filter(|last| now < last.time + period) {
            return last.was_idle;
        }
        let (cpu_time, waits_begun) =
            (read_process_cpu_time(), self.signals.waits_begun.load(Relaxed));
        let was_idle = last.is_some_and(|last| {
            let used = cpu_time.zip(last.cpu_time).map(|(new, old)| new.saturating_sub(old));
            waits_begun == last.waits_begun
                && used.is_some_and(|used| used * IDLE_RATIO < now - last.time)
        });
        self.stalls.last_sample = Some(Sample { time: now, cpu_time, waits_begun, was_idle });
        was_idle
    }

    pub(super) fn end_stall(&mut self) {
        self.stalls.waits.remove(&self.config.rank);
        self.stalls.last_sample = None;
        if let Some((speaker, _)) = self.stalls.reported.take() {
            self.tell(speaker, &Control::Stalled(None));
        }
    }

    pub(super) fn on_stalled(&mut self, peer: usize, wait: Option<Stall>) {
        match wait {
            Some(wait) => self.stalls.waits.insert(peer, wait),
            None => self.stalls.waits.remove(&peer),
        };
    }

    fn speak_if_all_wait(&mut self, now: Instant) {
        let waits = || self.stalls.waits.values();
        let is_deadlock = waits().all(|it| it.is_idle) && waits().any(|it| it.may_block_rayon_jobs);
        if self.stalls.was_said && !is_deadlock {
            return;
        }
        let is_unknown =
            |peer: &usize| !self.stalls.waits.contains_key(peer) && self.absence(*peer).is_none();
        let unknown: Vec<usize> =
            (0..self.neighbours.len()).filter(is_unknown).take(MOST_NAMED).collect();
        if !unknown.is_empty() {
            // They compute, or they have left. A link tells which.
            return unknown.into_iter().for_each(|peer| self.transport.connect(peer));
        }
        let count = (0..self.neighbours.len()).filter_map(|peer| self.absence(peer)).count();
        self.stalls.departed.take_if(|(before, _)| *before != count);
        let (_, since) = *self.stalls.departed.get_or_insert((count, now));
        if count > 0 && now < since + self.config.stall_notice.min(SETTLING) {
            return;
        }
        self.stalls.was_said = true;
        let waits = self.stalls.waits.values().map(|it| it.description.clone());
        let list = abridged(waits, "\n  ");
        if is_deadlock {
            return self.fail_with(&Error::user(format!(
                "blocking calls in Rayon jobs deadlock, because ranks run those jobs in different \
                 orders; make concurrent calls from threads, which may each use `install`:\n  {list}"
            )));
        }
        notice(format_args!(
            "every rank has been waiting for {:?}:\n  {list}",
            self.config.stall_notice
        ));
    }

    fn describe(&self, blocked: &Blocked) -> String {
        let mut peers = blocked.peers.to_vec();
        peers.sort_unstable();
        peers.dedup();
        let name = |peer| {
            if peer == ANY { "any rank".to_owned() } else { self.config.peer(peer).to_string() }
        };
        let peers = abridged(peers.into_iter().map(name), ", ");
        format!("{} waits in {} for {peers}", self.config.me(), blocked.operation)
    }
}

fn abridged(items: impl ExactSizeIterator<Item = String>, separator: &str) -> String {
    let left_out = items.len().saturating_sub(MOST_NAMED);
    let rest = (left_out > 0).then(|| format!("and {left_out} more"));
    items.take(MOST_NAMED).chain(rest).collect::<Vec<_>>().join(separator)
}
