//! Sends from, and receives into, a caller's own memory. Every blocking message and every step of
//! a collective is one transfer.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::Endpoint;
use super::awaited::Awaited;
use super::loans::{Borrowing, Loans};
use super::queues::ANY;
use super::receive::Receive;
use super::state::State;
use crate::error::{Error, Result};
use crate::fork::check_not_forked;
use crate::wire::{
    BIG_ENDIAN, Call, Class, HEADER_LEN, Header, Key, MAX_CHUNK, Shape, Source, TypeCode,
};

/// A sender that the socket never stops must still let go after so many bytes, to hear a pause or
/// a failure and to let heartbeats and other threads through.
const TURN: usize = 16 * MAX_CHUNK;

/// What the messages of one operation have in common.
#[derive(Clone, Copy)]
pub(crate) struct Route<'a> {
    /// The public call, for errors.
    pub(crate) operation: &'static str,
    pub(crate) key: Key,
    /// For the user's own messages, only its element type is set.
    pub(crate) call: Call,
    /// The ranks that "any rank" stands for.
    pub(crate) members: &'a [usize],
    /// How long to wait for a message to begin.
    pub(crate) timeout: Option<Duration>,
}

impl Route<'_> {
    pub(super) fn checked_element(&self) -> TypeCode {
        if self.key.class == Class::Message { self.call.element } else { TypeCode::default() }
    }
}

/// A message to send from borrowed memory.
pub(crate) struct Dispatch<'a> {
    source: &'a dyn Source,
    pub(super) cursor: Cursor,
}

impl<'a> Dispatch<'a> {
    #[inline]
    pub(crate) fn new(to: usize, source: &'a dyn Source) -> Self {
        Self { source, cursor: Cursor::new(to, source) }
    }
}

/// Why [`Cursor::pump`] stopped.
#[derive(PartialEq, Eq)]
pub(super) enum Pumped {
    All,
    NoRoom,
    /// There is room, so no event will come: pump again soon.
    TurnIsOver,
}

/// How far a message has been handed to the transport.
pub(super) struct Cursor {
    pub(super) to: usize,
    length: u64,
    sent: u64,
    /// Given with the first frame, which fixes the message's place in the order.
    sequence: Option<u32>,
    is_done: bool,
    /// Queued sends with a lower id and the same key go first. Set by the first attempt to send.
    queue_id: Option<u64>,
    pub(super) loans: Loans,
}

impl Cursor {
    #[inline]
    pub(super) fn new(to: usize, source: &dyn Source) -> Self {
        let (length, loans) = (source.shape().length, Loans::default());
        Self { to, length, sent: 0, sequence: None, is_done: false, queue_id: None, loans }
    }

    /// Posts a header alone if nothing has gone yet, so that no later message overtakes this one.
    fn hold_place(&mut self, key: Key, call: &Call, source: &dyn Source, state: &mut State) {
        if self.sequence.is_none() {
            self.post(key, call, source, 0, state);
        }
    }

    /// Whether a send with `key` that was started before this one is still queued.
    #[inline]
    pub(super) fn is_behind_queue(&mut self, key: Key, state: &State) -> bool {
        let queue = &state.neighbours[self.to].queued;
        !queue.is_empty() && self.sequence.is_none() && {
            let own_id = *self.queue_id.get_or_insert(queue.get_next_id());
            queue.get_oldest_id(key).is_some_and(|id| id < own_id)
        }
    }

    /// Posts frames while there is room.
    #[inline]
    pub(super) fn pump(
        &mut self,
        key: Key,
        call: &Call,
        source: &dyn Source,
        state: &mut State,
    ) -> Pumped {
        while !self.is_done {
            let rest = self.length - self.sent;
            let chunk = self.loans.next_chunk(&mut *state.transport, self.to, source, rest);
            let has_room = match self.to == state.config.rank {
                true => state.failure.is_none(),
                false => state.transport.has_room(self.to, chunk),
            };
            if !has_room || !state.neighbours[self.to].pace.may_send(key) {
                return Pumped::NoRoom;
            }
            // A job of one rank has no helper to go on with a send to itself.
            if self.to != state.config.rank {
                let sent = &mut state.neighbours[self.to].pace.sent_this_turn;
                if *sent > TURN {
                    *sent = 0;
                    return Pumped::TurnIsOver;
                }
                *sent += HEADER_LEN + chunk;
            }
            self.post(key, call, source, chunk, state);
        }
        Pumped::All
    }

    #[inline]
    pub(super) fn post(
        &mut self,
        key: Key,
        call: &Call,
        source: &dyn Source,
        chunk: usize,
        state: &mut State,
    ) {
        let neighbour = &mut state.neighbours[self.to];
        neighbour.has_mail |= key.class != Class::Steal;
        neighbour.bytes_sent += chunk as u64;
        let is_first = self.sequence.is_none();
        let sequence = *self.sequence.get_or_insert_with(|| {
            neighbour.next_sequence = neighbour.next_sequence.wrapping_add(1);
            neighbour.next_sequence
        });
        let (length, big_endian) = (self.length, BIG_ENDIAN);
        let header = Header {
            key,
            sequence,
            is_first,
            chunk: chunk as u32,
            call: *call,
            length,
            big_endian,
        };
        let range = self.sent..self.sent + chunk as u64;
        (self.sent, self.is_done) = (range.end, range.end == length);
        if self.to == state.config.rank {
            return state.loop_back(&header, source.bytes(range, &mut Vec::new()));
        }
        if self.loans.offer(&mut *state.transport, self.to, &header, source, range.start) {
            return;
        }
        let body = source.bytes(range, &mut state.scratch);
        let was_gathered =
            state.transport.post(self.to, &header, body, key.class == Class::Message);
        if was_gathered && !state.signals.flush_is_due.load(Relaxed) {
            state.signals.flush_is_due.store(true, Relaxed);
            state.rouse_helper();
        }
    }
}

impl Endpoint {
    /// Runs all the sends and receives at once, and returns when all are done. After an error,
    /// messages that have begun are still completed, so that no peer is left with half of one.
    pub(crate) fn transfer(
        &self,
        route: &Route,
        sends: &mut [Dispatch],
        receives: &mut [Receive],
    ) -> Result<()> {
        check_not_forked(route.operation)?;
        let Borrowing { state, sends } = &mut Borrowing::new(self.state.lock(), sends);
        // What arrived before a failure can still be received.
        if !sends.is_empty() {
            state.check_usable(route.operation)?;
        }
        let mut outcome = Ok(());
        let waited = self.wait(state, route, receives, |state, receives, awaited| {
            // Sends go first, since the peer is waiting and we are not reading yet.
            let count = sends.len();
            for (nth, send) in (1..).zip(sends.iter_mut()).filter(|(_, it)| !it.cursor.is_done) {
                if let Err(error) = advance_send(send, nth == count, route, state, awaited) {
                    send.cursor.is_done = true;
                    keep_first(&mut outcome, error);
                }
            }
            for Cursor { to, loans, .. } in sends.iter_mut().map(|send| &mut send.cursor) {
                if outcome.is_ok() && loans.are_out(&*state.transport, *to) {
                    awaited.room_at(*to);
                    (awaited.is_committed, awaited.is_lending) = (true, true);
                }
            }
            for (slot, receive) in receives.iter_mut().enumerate().filter(|(_, it)| !it.is_done()) {
                // A call that fails leaves its message for the next.
                if outcome.is_err() && !receive.has_begun() {
                    receive.cancel(&mut state.mailbox);
                    continue;
                }
                receive.post(slot, route, &mut state.mailbox);
                if let Err(error) = advance_receive(receive, route, state, awaited) {
                    receive.cancel(&mut state.mailbox);
                    keep_first(&mut outcome, error);
                    awaited.look_again();
                }
            }
        });
        if waited.is_err() {
            receives.iter_mut().for_each(|receive| receive.cancel(&mut state.mailbox));
        }
        // A message that this call gave up may now be another thread's.
        outcome.and(waited).inspect_err(|_| state.announce())
    }

    /// Waits until a message is there to be received, and returns who sent it.
    pub(crate) fn probe(&self, route: &Route, from: Option<usize>) -> Result<(usize, Shape)> {
        check_not_forked(route.operation)?;
        let from = from.unwrap_or(ANY);
        let mut outcome = None;
        self.wait(&mut self.state.lock(), route, &mut [], |state, _, awaited| {
            let found = state.mailbox.peek(route.key, from).map(|it| Ok((it.source, it.shape)));
            outcome = found.or_else(|| state.check_present(route, from).err().map(Err));
            if outcome.is_none() {
                state.allow_route(from, route);
                awaited.message_from(from);
            }
        })?;
        outcome.expect("a wait ends well only when nothing is awaited")
    }
}

fn keep_first(outcome: &mut Result<()>, error: Error) {
    if outcome.is_ok() {
        *outcome = Err(error);
    }
}

#[inline]
fn advance_send(
    send: &mut Dispatch,
    is_last: bool,
    route: &Route,
    state: &mut State,
    awaited: &mut Awaited,
) -> Result<()> {
    state.check_present(route, send.cursor.to)?;
    // Only a lone send can be behind the queue, since collectives queue none.
    let pumped = match send.cursor.is_behind_queue(route.key, state) {
        true => Pumped::NoRoom,
        false => send.cursor.pump(route.key, &route.call, send.source, state),
    };
    if pumped != Pumped::All {
        if !is_last {
            send.cursor.hold_place(route.key, &route.call, send.source, state);
        }
        awaited.room_at(send.cursor.to);
        awaited.is_committed = true;
        if pumped == Pumped::TurnIsOver || send.cursor.is_done {
            awaited.look_again();
        }
    }
    Ok(())
}

#[inline]
fn advance_receive(
    receive: &mut Receive,
    route: &Route,
    state: &mut State,
    awaited: &mut Awaited,
) -> Result<()> {
    receive.advance(route, state)?;
    if !receive.is_done() {
        state.check_present(route, receive.from)?;
        state.allow_route(receive.from, route);
        awaited.message_from(receive.from);
        awaited.is_committed |= receive.has_begun();
    }
    Ok(())
}
