//! Times calls for a trace, and brings the ranks' records to rank 0.
//!
//! A record travels as its rank leaves, so a trace needs no call that every rank must make. Rank 0
//! says goodbye as usual, and so nobody waits for it in vain, but it is only seen off by a rank that
//! has sent its record.

use std::time::{Duration, Instant};

use super::Endpoint;
use super::liveness::Presence;
use super::state::State;
use super::transfer::Cursor;
use crate::trace::Record;
use crate::wire::{Call, Class, Key, MAX_CHUNK, decode_value, encode_value};

pub(super) const RECORDS: Key = Key { class: Class::Message, context: u64::MAX, tag: 0 };

/// Reading the clock would double the time of a call as short as this.
const QUICK: Duration = Duration::from_micros(1);
/// After so many quick calls in a row, only one in [`SAMPLED`] is timed, until one waits.
const STREAK: u32 = 8;
const SAMPLED: u32 = 256;

impl Endpoint {
    /// Starts to time a call, if that is wanted.
    #[inline]
    pub(super) fn begin_timing(&self, state: &mut State) -> Option<Instant> {
        self.recorder.get()?;
        state.quick_calls = state.quick_calls.wrapping_add(1);
        (state.quick_calls <= STREAK || state.quick_calls.is_multiple_of(SAMPLED))
            .then(Instant::now)
    }

    pub(super) fn end_timing(
        &self,
        state: &mut State,
        operation: &'static str,
        began: Instant,
        waiting: Duration,
    ) {
        let ended = Instant::now();
        if let Some(recorder) = self.recorder.get().filter(|_| ended - began >= QUICK) {
            state.quick_calls = 0;
            recorder.call(operation, began, ended, waiting);
        }
    }

    /// Ends this rank's recording. Rank 0 gets its record back, and any other sends it off.
    pub(super) fn close_record(&self, state: &mut State) -> Option<Record> {
        let sent = (0..).zip(&state.neighbours).map(|(peer, it)| (peer, it.bytes_sent));
        let sent = sent.filter(|&(peer, bytes)| bytes > 0 && peer as usize != self.config.rank);
        let record = self.recorder.get().map(|recorder| recorder.take(sent.collect()));
        if self.config.rank == 0 {
            return record;
        }
        if let Some(bytes) = record.and_then(|record| encode_value("finish", &record).ok()) {
            let mut cursor = Cursor::new(0, &bytes);
            for chunk in bytes.chunks(MAX_CHUNK) {
                cursor.post(RECORDS, &Call::default(), &bytes, chunk.len(), state);
            }
        }
        if std::mem::take(&mut state.owes_record)
            && matches!(state.neighbours[0].presence, Presence::Left(_))
        {
            state.see_off(0);
        }
        None
    }
}

impl State {
    /// Whether this rank must not go before it has a link to `peer`.
    pub(super) fn awaits_record_from(&self, peer: usize) -> bool {
        self.config.is_traced
            && self.config.rank == 0
            && matches!(self.neighbours[peer].presence, Presence::Present)
    }

    /// The record that `peer` sent, if it came whole.
    pub(super) fn take_record(&mut self, peer: usize) -> Option<Record> {
        let (ticket, mut bytes) = (self.mailbox.post(RECORDS, peer, 0), Vec::new());
        self.mailbox.matched(ticket)?.drain(|piece| bytes.extend_from_slice(piece));
        decode_value(&bytes).ok()
    }
}
