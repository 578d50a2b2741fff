//! Records where a rank's time goes, in bounded memory.
//!
//! Only the time inside ragtag's calls is recorded, as waiting or as communicating. The rest is
//! computing.

mod track;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

pub(crate) use self::track::{Span, Track};

/// Further names share one track.
const MOST_PHASES: usize = 64;
const OTHER_PHASES: &str = "other phases";
const LONGEST_NAME: usize = 200;
/// The spans of all ranks' calls together, so that a large job's trace stays small too.
const SPANS_IN_JOB: usize = 200_000;

/// All that one rank recorded. Times are nanoseconds on rank 0's clock, since the job started.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Record {
    pub(crate) calls: Track,
    pub(crate) steals: Track,
    pub(crate) phases: BTreeMap<String, Track>,
    pub(crate) totals: Totals,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Totals {
    pub(crate) start: u64,
    pub(crate) end: u64,
    /// Items of stealing loops that ran here, and how many of them were borrowed.
    pub(crate) items: u64,
    pub(crate) stolen_items: u64,
    /// Message bytes by receiving rank.
    pub(crate) bytes_to: BTreeMap<u32, u64>,
}

pub(crate) struct Recorder {
    /// The job's start on this rank's clock.
    epoch: Instant,
    most_spans: usize,
    record: Mutex<Record>,
}

/// A phase's beginning.
pub(crate) struct Mark {
    at: Instant,
    waiting: u64,
}

impl Recorder {
    pub(crate) fn new(epoch: Instant, ranks: usize) -> Self {
        let most_spans = (SPANS_IN_JOB / ranks).clamp(256, 16_384);
        let mut recorder = Self { epoch, most_spans, record: Mutex::default() };
        recorder.record.get_mut().totals.start = recorder.time(Instant::now());
        recorder
    }

    /// Records a call that ends now, and spent `waiting` of its time with nothing to move.
    pub(crate) fn call(
        &self,
        name: &'static str,
        began: Instant,
        ended: Instant,
        waiting: Duration,
    ) {
        let span = Span::new(name, self.time(began), self.time(ended), waiting.as_nanos() as u64);
        self.record.lock().calls.add(span, self.most_spans);
    }

    pub(crate) fn steal(&self, items: usize) {
        let (now, mut record) = (self.time(Instant::now()), self.record.lock());
        record.totals.stolen_items = record.totals.stolen_items.saturating_add(items as u64);
        record.steals.add(Span::new("steal", now, now, 0), self.most_spans / 8);
    }

    pub(crate) fn items(&self, items: usize) {
        let total = &mut self.record.lock().totals.items;
        *total = total.saturating_add(items as u64);
    }

    pub(crate) fn mark(&self) -> Mark {
        Mark { at: Instant::now(), waiting: self.record.lock().calls.waiting }
    }

    /// Records a phase that ends now.
    pub(crate) fn phase(&self, name: &str, began: &Mark) {
        let (end, record) = (self.time(Instant::now()), &mut *self.record.lock());
        let span = Span::new("", self.time(began.at), end, record.calls.waiting - began.waiting);
        let name = name.char_indices().nth(LONGEST_NAME).map_or(name, |(cut, _)| &name[..cut]);
        let has_room = record.phases.len() < MOST_PHASES;
        let track = match record.phases.get_mut(name) {
            Some(track) => track,
            None if has_room => record.phases.entry(name.to_owned()).or_default(),
            None => record.phases.entry(OTHER_PHASES.to_owned()).or_default(),
        };
        track.add(span, self.most_spans / 8);
    }

    /// Ends the recording.
    pub(crate) fn take(&self, bytes_to: BTreeMap<u32, u64>) -> Record {
        let mut record = std::mem::take(&mut *self.record.lock());
        (record.totals.end, record.totals.bytes_to) = (self.time(Instant::now()), bytes_to);
        record
    }

    #[inline]
    fn time(&self, instant: Instant) -> u64 {
        instant.saturating_duration_since(self.epoch).as_nanos() as u64
    }
}
