//! The links of one job, and the sends that are under way on them.

#![allow(unsafe_code, reason = "MPI reads a message after the call that sends it")]

use std::collections::VecDeque;
use std::mem::{replace, take};
use std::time::{Duration, Instant};

use super::calls::{Communicator, Inlet, Lock, Request, Tag};
use super::toll::LONGEST_INLINE_BODY;
use crate::transport::{LONGEST_LOAN, LinkEvent, Loan, Sink};
use crate::wire::{HEADER_LEN, Header, MAX_CHUNK, Malformed};

/// How much may be on its way to one peer.
const MOST_SENDS: usize = 256;
const MOST_BYTES: usize = 8 * MAX_CHUNK;
const MOST_SPARES: usize = 32;
/// Receiving stops for a turn after this many messages, so that heartbeats can leave.
const MESSAGES_PER_TURN: usize = 32;

struct Sending {
    request: Request,
    length: usize,
    /// Empty if the bytes are lent.
    copy: Vec<u8>,
}

#[derive(Default)]
struct Link {
    is_open: bool,
    has_sent_end: bool,
    has_heard_end: bool,
    /// From then on the endpoint hears nothing of this peer.
    down_since: Option<Instant>,
    sendings: VecDeque<Sending>,
    bytes_under_way: usize,
    sends_ended: u64,
}

impl Drop for Link {
    fn drop(&mut self) {
        // After a failure MPI may still be reading these.
        self.sendings.drain(..).for_each(std::mem::forget);
    }
}

pub(super) struct Fabric {
    frames: Communicator,
    /// Apart from `frames`, where the inlet would match them.
    bodies: Communicator,
    inlet: Inlet,
    links: Vec<Link>,
    /// The peers that have sends under way.
    sending: Vec<usize>,
    /// Links that the endpoint has yet to hear of.
    opened: Vec<usize>,
    spares: Vec<Vec<u8>>,
    /// The sender and length of a body whose header has come. Nothing is received before it.
    announced: Option<(usize, usize)>,
    /// For a body that has no receiver's memory to go to.
    staging: Vec<u8>,
    timeout: Duration,
    is_shut_down: bool,
    last_barrier: Option<Request>,
    is_freed: bool,
}

impl Fabric {
    pub(super) fn new(
        lock: &Lock,
        frames: Communicator,
        bodies: Communicator,
        timeout: Duration,
    ) -> Self {
        Self {
            inlet: Inlet::new(lock, &frames, HEADER_LEN + LONGEST_INLINE_BODY),
            links: (0..frames.size).map(|_| Link::default()).collect(),
            frames,
            bodies,
            sending: Vec::new(),
            opened: Vec::new(),
            spares: Vec::new(),
            announced: None,
            staging: vec![0; LONGEST_LOAN],
            timeout,
            is_shut_down: false,
            last_barrier: None,
            is_freed: false,
        }
    }

    pub(super) fn greet(&mut self, lock: &Lock, peer: usize) {
        if !self.links[peer].is_open {
            self.send(lock, peer, Tag::Frame, [&[], &[]]);
        }
    }

    fn may_send(&self, peer: usize) -> bool {
        !self.links[peer].has_sent_end && !self.is_shut_down
    }

    pub(super) fn has_room(&self, peer: usize, length: usize) -> bool {
        let Link { sendings, bytes_under_way, .. } = &self.links[peer];
        let fits = bytes_under_way + length <= MOST_BYTES.max(2 * length);
        self.may_send(peer) && sendings.len() < MOST_SENDS && fits
    }

    #[inline]
    pub(super) fn send(&mut self, lock: &Lock, peer: usize, tag: Tag, parts: [&[u8]; 2]) {
        if self.links[peer].has_sent_end || self.is_shut_down && tag != Tag::End {
            return;
        }
        let mut copy = self.spares.pop().unwrap_or_default();
        parts.iter().for_each(|part| copy.extend_from_slice(part));
        let on = if tag == Tag::Body { &self.bodies } else { &self.frames };
        // SAFETY: the copy is kept, and its bytes do not move, until the request has ended.
        let request = unsafe { on.start_send(lock, peer, tag, &copy) };
        self.track(peer, Sending { request, length: copy.len(), copy });
    }

    /// # Safety
    /// `body` must stay as it is while [`Self::is_lent`] says so.
    pub(super) unsafe fn lend(&mut self, lock: &Lock, peer: usize, body: &[u8]) -> Loan {
        if self.may_send(peer) {
            // SAFETY: the caller's promise.
            let request = unsafe { self.bodies.start_send(lock, peer, Tag::Body, body) };
            self.track(peer, Sending { request, length: body.len(), copy: Vec::new() });
        }
        Loan(self.links[peer].sends_ended + self.links[peer].sendings.len() as u64)
    }

    pub(super) fn is_lent(&mut self, lock: &Lock, peer: usize, Loan(number): Loan) -> bool {
        let link = &self.links[peer];
        let is_lent = link.sends_ended < number;
        if is_lent && link.down_since.is_some_and(|since| since.elapsed() > self.timeout) {
            self.frames.abandon(lock, peer);
        }
        is_lent
    }

    #[inline]
    fn track(&mut self, peer: usize, sending: Sending) {
        let link = &mut self.links[peer];
        if !replace(&mut link.is_open, true) {
            self.opened.push(peer);
        }
        if link.sendings.is_empty() {
            self.sending.push(peer);
        }
        link.bytes_under_way += sending.length;
        link.sendings.push_back(sending);
    }

    /// Says whether any send has ended.
    #[inline]
    fn reap(&mut self, lock: &Lock) -> bool {
        let mut any_ended = false;
        self.sending.retain(|&peer| {
            let link = &mut self.links[peer];
            while let Some(Sending { request, length, copy }) = link.sendings.front_mut() {
                if request.test(lock).is_none() {
                    return true;
                }
                if copy.capacity() > 0 && self.spares.len() < MOST_SPARES {
                    copy.clear();
                    self.spares.push(take(copy));
                }
                link.bytes_under_way -= *length;
                link.sends_ended += 1;
                link.sendings.pop_front();
                any_ended = true;
            }
            false
        });
        any_ended
    }

    pub(super) fn progress(&mut self, lock: &Lock, sink: &mut dyn Sink) -> bool {
        if self.is_freed {
            return false;
        }
        let has_reaped = self.reap(lock);
        let mut moved = has_reaped || !self.opened.is_empty();
        self.opened.drain(..).for_each(|peer| sink.link_changed(peer, LinkEvent::Up));
        // An answer often comes with the end of a send. Its receiver must get time to ask for it.
        if has_reaped && self.announced.is_some() {
            return true;
        }
        for _ in 0..MESSAGES_PER_TURN {
            moved |= self.receive_body(lock, Some(sink));
            if sink.has_enough() || !self.receive(lock, Some(sink)) {
                break;
            }
            moved = true;
            if self.announced.is_some_and(|(peer, _)| sink.space(peer).is_none()) {
                break;
            }
        }
        moved
    }

    /// Takes the body that was announced, if there is one. Without a sink it is dropped.
    #[inline]
    fn receive_body(&mut self, lock: &Lock, sink: Option<&mut dyn Sink>) -> bool {
        let Some((peer, length)) = self.announced.take() else { return false };
        let mut sink = sink.filter(|_| self.is_heard(peer));
        let space = sink.as_mut().and_then(|sink| sink.space(peer)?.get_mut(..length));
        let is_direct = space.is_some();
        self.bodies.receive_body(lock, peer, space.unwrap_or(&mut self.staging), self.timeout);
        match sink {
            Some(sink) if is_direct => sink.filled(peer, length),
            Some(sink) => {
                self.staging[..length].chunks(MAX_CHUNK).for_each(|piece| sink.extend(peer, piece));
            }
            None => {}
        }
        true
    }

    fn is_heard(&self, peer: usize) -> bool {
        self.links[peer].down_since.is_none() && !self.is_shut_down
    }

    /// Takes one message, if there is one. Without a sink it is dropped.
    #[inline]
    fn receive(&mut self, lock: &Lock, sink: Option<&mut dyn Sink>) -> bool {
        let Some((peer, tag, bytes)) = self.inlet.poll(lock) else { return false };
        let link = &mut self.links[peer];
        let mut sink = sink.filter(|_| link.down_since.is_none() && !self.is_shut_down);
        if let (false, Some(sink)) = (replace(&mut link.is_open, true), &mut sink) {
            sink.link_changed(peer, LinkEvent::Up);
        }
        let outcome = bytes.split_first_chunk().map_or(Ok(()), |(header, body)| {
            let header = Header::decode_up_to(header, LONGEST_LOAN)?;
            self.announced = (tag == Tag::Header).then_some((peer, header.chunk as usize));
            sink.as_mut().map_or(Ok(()), |sink| sink.begin(peer, &header, body))
        });
        link.has_heard_end |= tag == Tag::End;
        let ending = match outcome {
            Err(Malformed(what)) => Some(format!("it sent {what}")),
            Ok(()) => (tag == Tag::End).then(|| "it closed its link".to_owned()),
        };
        if ending.is_some() || self.is_shut_down {
            self.sever(lock, peer);
        }
        if let Some((reason, sink)) = ending.zip(sink) {
            sink.link_changed(peer, LinkEvent::Down(reason));
        }
        true
    }

    pub(super) fn close(&mut self, lock: &Lock, peer: usize) {
        if self.links[peer].is_open {
            self.send(lock, peer, Tag::End, [&[], &[]]);
            self.links[peer].has_sent_end = true;
        }
    }

    pub(super) fn sever(&mut self, lock: &Lock, peer: usize) {
        self.close(lock, peer);
        self.links[peer].down_since.get_or_insert_with(Instant::now);
    }

    pub(super) fn shut_down(&mut self, lock: &Lock) {
        self.is_shut_down = true;
        self.opened.clear();
        (0..self.links.len()).for_each(|peer| self.sever(lock, peer));
    }

    /// One step of leaving. Says whether all ranks have left, and nothing is on its way that a
    /// later communicator could mistake for its own.
    pub(super) fn linger(&mut self, lock: &Lock) -> bool {
        if !self.is_shut_down {
            self.shut_down(lock);
        }
        self.reap(lock);
        while self.receive_body(lock, None) || self.receive(lock, None) {}
        if !self.sending.is_empty() || self.links.iter().any(|it| it.is_open && !it.has_heard_end) {
            return false;
        }
        // A rank gets here only when its peers have answered, so none opens a link afterwards.
        let barrier = self.last_barrier.get_or_insert_with(|| self.frames.start_barrier(lock));
        self.is_freed = barrier.test(lock).is_some();
        if self.is_freed {
            self.inlet.close(lock);
            self.frames.free(lock);
            self.bodies.free(lock);
        }
        self.is_freed
    }
}
