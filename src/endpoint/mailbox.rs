//! Matches messages with receives, each in the order they came, and holds what nobody has asked
//! for yet. A state machine without I/O.
//!
//! A message is matched as soon as its first frame arrives. Its receiver takes what has been
//! stored so far, and the rest can then bypass the mailbox.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;
use slab::Slab;
use smallvec::SmallVec;

use super::queues::{ANY, Entry, Queues};
use crate::wire::{Class, Header, Key, MAX_CHUNK, Malformed, Shape};

/// A body of up to this many bytes is stored without an allocation.
const INLINE_BODY_LEN: usize = 16;

/// What holding a message costs besides its body.
const OVERHEAD: u64 = (size_of::<Message>() + size_of::<Entry>()) as u64;

/// A posted receive.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Ticket(usize);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Owner {
    /// It waits for a receive, and counts against the limit.
    Nobody,
    Receiver(Ticket),
    /// The endpoint itself takes it when it is whole.
    Endpoint,
    /// Its bytes are dropped as they come.
    Bin,
}

pub(super) struct Message {
    pub(super) source: usize,
    pub(super) shape: Shape,
    pub(super) owner: Owner,
    /// Bytes that have not arrived.
    pub(super) missing: u64,
    key: Key,
    order: u64,
    /// Holds a body of a few bytes, which is common enough to spare it an allocation.
    tiny: SmallVec<u8, INLINE_BODY_LEN>,
    pieces: VecDeque<Vec<u8>>,
}

impl Message {
    /// Hands over the stored bytes, and frees them.
    #[inline]
    pub(super) fn drain(&mut self, mut take: impl FnMut(&[u8])) {
        if !self.tiny.is_empty() {
            take(&self.tiny);
            self.tiny.clear();
        }
        while let Some(piece) = self.pieces.pop_front() {
            take(&piece);
        }
    }

    #[inline]
    fn keep(&mut self, bytes: &[u8]) {
        if self.shape.length <= INLINE_BODY_LEN as u64 {
            return self.tiny.extend(bytes);
        }
        // A piece is at most a chunk, so memory follows what has come and not what was announced.
        let room = self.pieces.back().map_or(0, |last| last.capacity() - last.len());
        let (first, rest) = bytes.split_at(room.min(bytes.len()));
        if let Some(last) = self.pieces.back_mut() {
            last.extend_from_slice(first);
        }
        if !rest.is_empty() {
            let to_come = self.missing - first.len() as u64;
            let mut piece = Vec::with_capacity(to_come.min(MAX_CHUNK as u64) as usize);
            piece.extend_from_slice(rest);
            self.pieces.push_back(piece);
        }
    }

    /// Nothing is drained from a message that has no owner, so all that came is still stored.
    fn cost(&self) -> u64 {
        OVERHEAD + (self.shape.length - self.missing)
    }
}

struct Posted {
    key: Key,
    from: usize,
    order: u64,
    /// The receive's position among its caller's.
    slot: usize,
    message: Option<usize>,
}

#[derive(Clone, Default)]
struct Sender {
    /// The message that its current frame belongs to.
    current: usize,
    held_bytes: u64,
    /// Held, or matched and not yet found to fit.
    unused_collectives: usize,
}

pub(super) struct Mailbox {
    messages: Slab<Message>,
    tickets: Slab<Posted>,
    held: Queues,
    posted: Queues,
    senders: Vec<Sender>,
    /// Messages that need more frames, by sender and sequence number.
    unfinished: FxHashMap<(usize, u32), usize>,
    held_bytes: u64,
    next_order: u64,
}

impl Mailbox {
    pub(super) fn new(size: usize) -> Self {
        let (messages, tickets, held, posted, unfinished) = Default::default();
        let senders = vec![Sender::default(); size];
        Self { messages, tickets, held, posted, senders, unfinished, held_bytes: 0, next_order: 0 }
    }

    /// Starts a message with its first frame. It is offered to receives if `owner` is `Nobody`.
    #[inline]
    pub(super) fn start(&mut self, source: usize, header: &Header, owner: Owner) {
        let (key, shape, order) = (header.key, header.shape(), self.take_order());
        let (tiny, pieces) = Default::default();
        let message =
            Message { source, shape, owner, missing: shape.length, key, order, tiny, pieces };
        let id = self.messages.insert(message);
        self.senders[source].current = id;
        if u64::from(header.chunk) < header.length {
            self.unfinished.insert((source, header.sequence), id);
        }
        if owner == Owner::Nobody {
            self.senders[source].unused_collectives += usize::from(key.class == Class::Collective);
            self.offer(id);
        }
    }

    /// Goes on with a message whose next frame has come.
    pub(super) fn resume(&mut self, source: usize, header: &Header) -> Result<(), Malformed> {
        let (stray, name) = (Malformed("a frame that fits no message"), (source, header.sequence));
        let id = *self.unfinished.get(&name).ok_or(stray)?;
        if self.messages[id].missing.checked_sub(header.chunk.into()).ok_or(stray)? == 0 {
            self.unfinished.remove(&name);
        }
        self.senders[source].current = id;
        Ok(())
    }

    /// The message that `source`'s current frame belongs to.
    #[inline]
    pub(super) fn current(&mut self, source: usize) -> &mut Message {
        &mut self.messages[self.senders[source].current]
    }

    /// Keeps bytes of the current frame. Returns the body of a message for the endpoint, once it
    /// is whole.
    #[inline]
    pub(super) fn store(&mut self, source: usize, bytes: &[u8]) -> Option<Vec<u8>> {
        let id = self.senders[source].current;
        let message = &mut self.messages[id];
        if message.owner != Owner::Bin && !bytes.is_empty() {
            message.keep(bytes);
        }
        message.missing -= bytes.len() as u64;
        match message.owner {
            Owner::Nobody => {
                self.held_bytes += bytes.len() as u64;
                self.senders[source].held_bytes += bytes.len() as u64;
            }
            Owner::Bin if message.missing == 0 => drop(self.messages.remove(id)),
            Owner::Endpoint if message.missing == 0 => {
                let mut body = Vec::new();
                self.messages.remove(id).drain(|piece| body.extend_from_slice(piece));
                return Some(body);
            }
            _ => {}
        }
        None
    }

    /// Posts a receive for the next message with `key` from `from`, which may be `ANY`.
    #[inline]
    pub(super) fn post(&mut self, key: Key, from: usize, slot: usize) -> Ticket {
        let (order, message) = (self.take_order(), self.held.pop(key, from));
        let item = self.tickets.insert(Posted { key, from, order, slot, message });
        match message {
            Some(id) => self.hand_over(id, Owner::Receiver(Ticket(item))),
            None => self.posted.insert(key, from, Entry { order, item }),
        }
        Ticket(item)
    }

    pub(super) fn slot(&self, ticket: Ticket) -> usize {
        self.tickets[ticket.0].slot
    }

    #[inline]
    pub(super) fn matched(&mut self, ticket: Ticket) -> Option<&mut Message> {
        self.tickets[ticket.0].message.map(|id| &mut self.messages[id])
    }

    /// The message that a receive would get.
    pub(super) fn peek(&self, key: Key, from: usize) -> Option<&Message> {
        self.held.peek(key, from).map(|id| &self.messages[id])
    }

    /// Withdraws a receive that has taken no bytes. Its message, if any, waits for the next.
    pub(super) fn withdraw(&mut self, ticket: Ticket) {
        let Posted { key, from, order, message, .. } = self.tickets.remove(ticket.0);
        match message {
            Some(id) => self.offer(id),
            None => self.posted.remove(key, from, Entry { order, item: ticket.0 }),
        }
    }

    /// Ends a matched receive, and drops whatever it left of its message.
    #[inline]
    pub(super) fn release(&mut self, ticket: Ticket) {
        if let Some(id) = self.tickets.remove(ticket.0).message {
            self.bin(id);
        }
    }

    /// Drops the held messages with `key`.
    pub(super) fn discard(&mut self, key: Key) {
        while let Some(id) = self.held.pop(key, ANY) {
            self.hand_over(id, Owner::Bin);
            self.bin(id);
        }
    }

    /// Drops the user's own held messages in each group whose context `is_selected`.
    pub(super) fn discard_messages(&mut self, is_selected: impl Fn(u64) -> bool) {
        let is_match = |key: &Key| key.class == Class::Message && is_selected(key.context);
        for key in Vec::from_iter(self.held.iter_keys().filter(is_match)) {
            self.discard(key);
        }
    }

    pub(super) fn held_bytes(&self) -> u64 {
        self.held_bytes
    }

    pub(super) fn held_bytes_from(&self, source: usize) -> u64 {
        self.senders[source].held_bytes
    }

    pub(super) fn holds_collective_from(&self, source: usize) -> bool {
        self.senders[source].unused_collectives > 0
    }

    #[inline]
    fn bin(&mut self, id: usize) {
        let Message { source, key, .. } = self.messages[id];
        self.senders[source].unused_collectives -= usize::from(key.class == Class::Collective);
        match &mut self.messages[id] {
            Message { missing: 0, .. } => drop(self.messages.remove(id)),
            message => message.owner = Owner::Bin,
        }
    }

    /// Gives a message to the oldest receive that wants it, or else holds it.
    #[inline]
    fn offer(&mut self, id: usize) {
        let message = &mut self.messages[id];
        if let Some(ticket) = self.posted.pop(message.key, message.source) {
            message.owner = Owner::Receiver(Ticket(ticket));
            self.tickets[ticket].message = Some(id);
            return;
        }
        message.owner = Owner::Nobody;
        self.held.insert(message.key, message.source, Entry { order: message.order, item: id });
        let sender = &mut self.senders[message.source];
        self.held_bytes += message.cost();
        sender.held_bytes += message.cost();
    }

    /// Stops counting a message that has left the held queue.
    #[inline]
    fn hand_over(&mut self, id: usize, owner: Owner) {
        let message = &mut self.messages[id];
        message.owner = owner;
        let sender = &mut self.senders[message.source];
        self.held_bytes -= message.cost();
        sender.held_bytes -= message.cost();
    }

    fn take_order(&mut self) -> u64 {
        self.next_order += 1;
        self.next_order
    }
}

#[test]
fn a_message_costs_what_has_come_whatever_it_announces() {
    let mut mailbox = Mailbox::new(1);
    mailbox.start(0, &Header { chunk: 3, length: u64::MAX, ..Header::default() }, Owner::Nobody);
    mailbox.store(0, &[0; 3]);
    assert_eq!(mailbox.held_bytes(), OVERHEAD + 3);
}
