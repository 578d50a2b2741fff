//! What the endpoint's lock guards.

use std::cell::Cell;
use std::collections::VecDeque;
use std::io;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{Arc, OnceLock};
use std::thread::Thread;
use std::time::Instant;

use parking_lot::Condvar;
use slab::Slab;

use super::Config;
use super::background::QueuedSend;
use super::calls::Calls;
use super::contexts::Contexts;
use super::inbox::{Event, Inbox};
use super::liveness::{Clock, Fault, Presence, Pulse};
use super::mailbox::Mailbox;
use super::pacing::Pace;
use super::progress::{Blocked, Driver};
use super::receive::Receive;
use super::rivalry::Rivalry;
use super::send_queue::SendQueue;
use super::stall::Stalls;
use crate::transport::{Sleeper, Transport};
use crate::wire::{FrameSink, Header};

/// How threads get each other's attention without the lock.
pub(super) struct Signals {
    /// For callers that wait while another drives.
    pub(super) changed: Condvar,
    pub(super) caller: Box<dyn Sleeper>,
    pub(super) helper: Box<dyn Sleeper>,
    pub(super) helper_thread: OnceLock<Thread>,
    /// Counts waits, so that the helper can see from afar that callers are at work.
    pub(super) waits_begun: AtomicU32,
    /// Frames have been gathered, and the helper must see that they leave.
    pub(super) flush_is_due: AtomicBool,
}

impl Signals {
    pub(super) fn new(transport: &dyn Transport) -> io::Result<Self> {
        Ok(Self {
            changed: Condvar::new(),
            caller: transport.sleeper()?,
            helper: transport.sleeper()?,
            helper_thread: OnceLock::new(),
            waits_begun: AtomicU32::new(0),
            flush_is_due: AtomicBool::new(false),
        })
    }
}

/// What is known about one other rank.
#[derive(Default)]
pub(super) struct Neighbour {
    pub(super) presence: Presence,
    pub(super) pulse: Pulse,
    pub(super) pace: Pace,
    pub(super) is_linked: bool,
    /// Something that must arrive has been posted to it.
    pub(super) has_mail: bool,
    pub(super) was_told_goodbye: bool,
    pub(super) next_sequence: u32,
    pub(super) bytes_sent: u64,
    pub(super) queued: SendQueue<QueuedSend>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Phase {
    Running,
    Leaving,
    Left,
}

pub(super) struct State {
    pub(super) config: Arc<Config>,
    pub(super) signals: Arc<Signals>,
    pub(super) transport: Box<dyn Transport>,
    pub(super) mailbox: Mailbox,
    pub(super) calls: Calls,
    pub(super) contexts: Contexts,
    pub(super) neighbours: Vec<Neighbour>,
    pub(super) phase: Phase,
    pub(super) driver: Driver,
    pub(super) helper_is_parked: bool,
    /// The callers that have gone to sleep.
    pub(super) blocked: Slab<Blocked>,
    /// When a caller last asked for something without waiting, and did not get it.
    pub(super) last_miss: Option<Instant>,
    /// How many chases this rank has started.
    pub(super) chase_count: u32,
    pub(super) rivalry: Rivalry,
    /// The first cause of the job's failure, and when it became known here.
    pub(super) failure: Option<(Fault, Instant)>,
    pub(super) is_failure_reported: Cell<bool>,
    /// The last absence that made a call fail, which is likely why this rank will leave.
    pub(super) grievance: Option<Fault>,
    /// Ranks that are leaving, and wait until their collective frames have been checked.
    pub(super) leavers: Vec<usize>,
    /// Ranks that have queued sends.
    pub(super) backlogged: Vec<usize>,
    pub(super) clock: Clock,
    pub(super) stalls: Stalls,
    /// Rank 0 waits for this rank's part of the trace.
    pub(super) owes_record: bool,
    /// Calls since the last that was worth tracing.
    pub(super) quick_calls: u32,
    /// What the inbox found and could not act on, since the transport was in use.
    pub(super) events: VecDeque<Event>,
    /// For elements whose memory is not their wire form.
    pub(super) scratch: Vec<u8>,
}

impl State {
    pub(super) fn new(
        config: Arc<Config>,
        transport: Box<dyn Transport>,
        signals: Arc<Signals>,
    ) -> Self {
        let size = config.hosts.len();
        Self {
            signals,
            transport,
            mailbox: Mailbox::new(size),
            calls: Calls::new(config.rank),
            contexts: Contexts::default(),
            neighbours: (0..size).map(|_| Neighbour::default()).collect(),
            phase: Phase::Running,
            driver: Driver::Nobody,
            helper_is_parked: false,
            blocked: Slab::new(),
            last_miss: None,
            chase_count: 0,
            rivalry: Rivalry::default(),
            failure: None,
            is_failure_reported: Cell::new(false),
            grievance: None,
            leavers: Vec::new(),
            backlogged: Vec::new(),
            clock: Clock::new(config.shortest_timeout),
            stalls: Stalls::default(),
            owes_record: config.is_traced && config.rank != 0,
            quick_calls: 0,
            events: VecDeque::new(),
            scratch: Vec::new(),
            config,
        }
    }

    /// Moves what can move, and says whether anything did. Bodies for `receives` go straight to
    /// their targets.
    pub(super) fn progress(
        &mut self,
        focus: Option<usize>,
        now: Instant,
        receives: &mut [Receive],
    ) -> bool {
        let (transport, mut inbox) = self.inbox(receives);
        let mut moved = transport.progress(focus, now, &mut inbox);
        self.handle_events();
        if !self.backlogged.is_empty() {
            moved |= self.pump_queued();
        }
        if focus.is_none() {
            self.keep_time(now);
        }
        if moved {
            self.announce();
        }
        moved
    }

    /// Delivers a frame that this rank sends to itself.
    pub(super) fn loop_back(&mut self, header: &Header, body: &[u8]) {
        let rank = self.config.rank;
        self.inbox(&mut []).1.begin(rank, header, body).expect("our own frames are well formed");
        self.handle_events();
        self.announce();
    }

    /// Makes every waiting caller look again.
    pub(super) fn announce(&mut self) {
        self.signals.changed.notify_all();
        if self.driver == Driver::SleepingCaller {
            self.driver = Driver::Caller;
            self.signals.caller.wake();
        }
    }

    fn inbox<'a, 'r>(
        &'a mut self,
        receives: &'a mut [Receive<'r>],
    ) -> (&'a mut dyn Transport, Inbox<'a, 'r>) {
        let inbox = Inbox {
            config: &self.config,
            mailbox: &mut self.mailbox,
            calls: &mut self.calls,
            contexts: &self.contexts,
            neighbours: &mut self.neighbours,
            events: &mut self.events,
            is_leaving: self.phase != Phase::Running,
            receives,
            has_enough: false,
        };
        (&mut *self.transport, inbox)
    }

    fn handle_events(&mut self) {
        while let Some(event) = self.events.pop_front() {
            match event {
                Event::Link(peer, event) => self.on_link_event(peer, event),
                Event::Control(peer, bytes) => self.on_control(peer, &bytes),
                Event::Clash(clash) => self.fail_on(clash),
                Event::Crowded(peer) => self.pause(peer),
                Event::Overflow => self.fail_on_overflow(),
                Event::Unwanted => self.fail_on_leaving_early(),
            }
        }
    }
}
