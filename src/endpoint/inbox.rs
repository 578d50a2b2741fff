//! Where the transport puts what it receives.

use std::collections::VecDeque;

use super::Config;
use super::calls::{Calls, Clash, Verdict};
use super::contexts::Contexts;
use super::mailbox::{Mailbox, Owner};
use super::receive::Receive;
use super::state::Neighbour;
use super::tracing::RECORDS;
use crate::transport::{LinkEvent, Sink};
use crate::wire::{Class, FrameSink, Header, Malformed, Target};

pub(super) enum Event {
    Link(usize, LinkEvent),
    Control(usize, Vec<u8>),
    Clash(Clash),
    /// This rank holds more of the peer's messages than it should.
    Crowded(usize),
    /// The limit on unmatched bytes has been passed.
    Overflow,
    /// A collective frame came for a rank that is leaving.
    Unwanted,
}

pub(super) struct Inbox<'a, 'r> {
    pub(super) config: &'a Config,
    pub(super) mailbox: &'a mut Mailbox,
    pub(super) calls: &'a mut Calls,
    pub(super) contexts: &'a Contexts,
    pub(super) neighbours: &'a mut [Neighbour],
    pub(super) events: &'a mut VecDeque<Event>,
    pub(super) is_leaving: bool,
    /// Those of the caller that drives. Others find their bytes in the mailbox.
    pub(super) receives: &'a mut [Receive<'r>],
    pub(super) has_enough: bool,
}

impl Inbox<'_, '_> {
    #[inline]
    fn choose_owner(&mut self, peer: usize, header: &Header) -> Owner {
        let is_open = self.contexts.is_open(header.key.context);
        let verdict = match header.key.class {
            Class::Control => return Owner::Endpoint,
            Class::Message | Class::Steal if !is_open => return Owner::Bin,
            Class::Message => Verdict::Expected,
            // No call will take this frame, and leaving reports that.
            Class::Collective if !is_open => Verdict::Expected,
            Class::Collective | Class::Steal => self.calls.observe(peer, header.key, header.call),
        };
        match verdict {
            Verdict::Expected if !self.is_leaving || header.key == RECORDS => return Owner::Nobody,
            Verdict::Expected if header.key.class == Class::Collective => {
                self.events.push_back(Event::Unwanted);
            }
            Verdict::Clash(clash) => self.events.push_back(Event::Clash(clash)),
            Verdict::Expected | Verdict::Stale => {}
        }
        Owner::Bin
    }

    /// The target of `peer`'s current frame, if it is one of ours.
    #[inline]
    fn target(&mut self, peer: usize) -> Option<&mut dyn Target> {
        let Owner::Receiver(ticket) = self.mailbox.current(peer).owner else { return None };
        self.receives.get_mut(self.mailbox.slot(ticket))?.target_for(ticket, self.mailbox)
    }

    /// Counts bytes that went to a target.
    #[inline]
    fn bypassed(&mut self, peer: usize, count: usize) {
        let message = self.mailbox.current(peer);
        message.missing -= count as u64;
        self.has_enough |= message.missing == 0;
    }
}

impl FrameSink for Inbox<'_, '_> {
    fn begin(&mut self, peer: usize, header: &Header, body: &[u8]) -> Result<(), Malformed> {
        if !header.is_first {
            self.mailbox.resume(peer, header)?;
        } else if header.key.class == Class::Control && header.length != u64::from(header.chunk) {
            return Err(Malformed("a control message that is too long"));
        } else {
            let owner = self.choose_owner(peer, header);
            self.mailbox.start(peer, header, owner);
        }
        self.extend(peer, body);
        Ok(())
    }

    #[inline]
    fn extend(&mut self, peer: usize, body: &[u8]) {
        self.neighbours[peer].pulse.hear();
        if let Some(target) = self.target(peer) {
            target.write(body);
            return self.bypassed(peer, body.len());
        }
        if let Some(control) = self.mailbox.store(peer, body) {
            return self.events.push_back(Event::Control(peer, control));
        }
        if self.neighbours[peer].pace.is_crowded(self.mailbox.held_bytes_from(peer), self.config) {
            self.events.push_back(Event::Crowded(peer));
        }
        if self.mailbox.held_bytes() > self.config.unmatched_limit {
            self.events.push_back(Event::Overflow);
        }
    }
}

impl Sink for Inbox<'_, '_> {
    fn space(&mut self, peer: usize) -> Option<&mut [u8]> {
        self.target(peer)?.space()
    }

    fn filled(&mut self, peer: usize, count: usize) {
        self.neighbours[peer].pulse.hear();
        if let Some(target) = self.target(peer) {
            target.filled(count);
        }
        self.bypassed(peer, count);
    }

    fn has_enough(&self) -> bool {
        self.has_enough
    }

    fn link_changed(&mut self, peer: usize, event: LinkEvent) {
        self.events.push_back(Event::Link(peer, event));
    }
}
