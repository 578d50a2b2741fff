//! Slows a sender that runs ahead of its receiver, but never into a deadlock.
//!
//! A rank keeps reading whatever comes, since heartbeats and awaited messages may lie behind
//! others. Each time that it holds another window of one peer's messages, it asks that peer to
//! pause. It resumes the peer when it has received most of them. Meanwhile it allows only the keys
//! that it waits for, and a loop's steal messages, which it reads at once.
//!
//! The awaited message may still be one that the sender sends only after its paused send returns.
//! [`chase`](super::chase) finds such cycles, and the receiver then resumes the sender for another
//! window. With threads or polling, an apparent cycle can also end by itself. So near the unmatched
//! limit, where resuming may fail the job, a cycle must first persist for some time.

use std::time::{Duration, Instant};

use rustc_hash::FxHashSet;

use super::chase::{ChaseState, Cycle, CycleKind};
use super::control::Control;
use super::queues::ANY;
use super::state::State;
use super::{Config, Route};
use crate::error::Error;
use crate::wire::{Class, Key};

/// What may still arrive from a peer after it is asked to pause: a turn, and two socket buffers.
const IN_FLIGHT_BYTES: u64 = 32 << 20;
/// Bounds the memory of a pause during which ever new keys are awaited.
const MAX_ALLOWED_KEYS: usize = 1024;
/// A receiver that polls, and receives nothing for this long, may need what the pause holds up.
const POLLING_DELAY: Duration = Duration::from_millis(200);
/// The time between windows for a cycle that most likely is none.
const UNLIKELY_DELAY: Duration = Duration::from_secs(5);
/// How long a cycle of blocked calls must persist near the limit, unless `stall_notice` is less.
const BLOCKED_DELAY: Duration = Duration::from_secs(10);

/// A pause of one direction of a link. The sender and the receiver each keep a copy.
#[derive(Default)]
struct Pause {
    is_active: bool,
    allowed_keys: FxHashSet<Key>,
}

impl Pause {
    fn reset(&mut self, is_active: bool) {
        self.is_active = is_active;
        self.allowed_keys.clear();
    }

    #[inline]
    fn allows(&self, key: Key) -> bool {
        !self.is_active || key.class == Class::Steal || self.allowed_keys.contains(&widen_key(key))
    }
}

/// One entry allows all collectives of a group, so that each call does not cost a round trip.
fn widen_key(key: Key) -> Key {
    if key.class == Class::Collective { Key { tag: 0, ..key } } else { key }
}

#[derive(Default)]
pub(super) struct Pace {
    /// Bytes posted to the peer since a sender last let go; see `TURN`.
    pub(super) sent_this_turn: usize,
    pub(super) chase: ChaseState,
    /// What the peer has asked of this rank.
    outgoing: Pause,
    /// What this rank has asked of the peer.
    incoming: Pause,
    /// How many of the peer's bytes we held when we last asked.
    mark: u64,
    /// When a cycle was first reported, since this rank last received a paused key from the peer.
    cycle_since: Option<Instant>,
    /// That cycle has persisted near the limit, so further windows need no delay.
    is_cycle_confirmed: bool,
}

fn window(config: &Config) -> u64 {
    (config.unmatched_limit / 4 / config.hosts.len() as u64).clamp(64 << 10, 16 << 20)
}

impl Pace {
    /// Whether `held` has grown by another window.
    #[inline]
    pub(super) fn is_crowded(&mut self, held: u64, config: &Config) -> bool {
        let growth = held.saturating_sub(self.mark);
        let is_crowded = growth > 64 << 10 && growth > window(config);
        self.mark = if is_crowded { held } else { self.mark.min(held) };
        is_crowded
    }

    /// Whether the peer accepts frames with `key`.
    #[inline]
    pub(super) fn may_send(&self, key: Key) -> bool {
        self.outgoing.allows(key)
    }
}

impl State {
    pub(super) fn pause(&mut self, peer: usize) {
        // Far from the limit, a send to this rank itself would be resumed at once.
        if peer != self.config.rank || self.is_near_limit(peer) {
            self.neighbours[peer].pace.incoming.reset(true);
            self.tell(peer, &Control::Pause);
        }
    }

    pub(super) fn resume(&mut self, peer: usize) {
        if self.neighbours[peer].pace.incoming.is_active {
            self.neighbours[peer].pace.incoming.reset(false);
            self.tell(peer, &Control::Resume);
        }
    }

    /// Lets `from`, which may be `ANY`, send what `route` waits for, even if it is paused.
    #[inline]
    pub(super) fn allow_route(&mut self, from: usize, route: &Route) {
        if from != ANY {
            self.allow_key(from, route.key);
        } else if self.mailbox.held_bytes() > 0 {
            route.members.iter().for_each(|&peer| self.allow_key(peer, route.key));
        }
    }

    #[inline]
    fn allow_key(&mut self, peer: usize, key: Key) {
        if self.neighbours[peer].pace.incoming.allows(key) {
            return;
        }
        if self.neighbours[peer].pace.incoming.allowed_keys.len() >= MAX_ALLOWED_KEYS {
            // Other waiting callers allow their keys again.
            self.pause(peer);
            self.announce();
        }
        self.neighbours[peer].pace.incoming.allowed_keys.insert(widen_key(key));
        self.tell(peer, &Control::Allow(key));
    }

    /// Accounts for a message with `key` that has been received from `peer`.
    #[inline]
    pub(super) fn relieve(&mut self, peer: usize, key: Key) {
        let pace = &mut self.neighbours[peer].pace;
        if !pace.incoming.allows(key) {
            (pace.cycle_since, pace.is_cycle_confirmed) = (None, false);
        }
        self.resume_if_drained(peer);
    }

    /// Resumes `peer` once most of what caused its pause is gone.
    #[inline]
    pub(super) fn resume_if_drained(&mut self, peer: usize) {
        let pace = &mut self.neighbours[peer].pace;
        if (pace.incoming.is_active || pace.cycle_since.is_some())
            && self.mailbox.held_bytes_from(peer) < window(&self.config) / 2
        {
            (pace.cycle_since, pace.is_cycle_confirmed) = (None, false);
            self.resume(peer);
        }
    }

    pub(super) fn on_pause(&mut self, peer: usize) {
        let pace = &mut self.neighbours[peer].pace;
        pace.outgoing.reset(true);
        pace.chase.restart();
    }

    pub(super) fn on_resume(&mut self, peer: usize) {
        self.neighbours[peer].pace.outgoing.reset(false);
        self.neighbours[peer].queued.resume_all();
    }

    pub(super) fn on_allow(&mut self, peer: usize, key: Key) {
        self.neighbours[peer].pace.outgoing.allowed_keys.insert(widen_key(key));
        self.neighbours[peer].queued.resume_key(key);
    }

    /// Resumes `peer` if the cycle that it has found is old enough.
    pub(super) fn on_cycle(&mut self, peer: usize, Cycle { kind, age }: Cycle) {
        let (is_near_limit, stall_notice) = (self.is_near_limit(peer), self.config.stall_notice);
        let pace = &mut self.neighbours[peer].pace;
        if !pace.incoming.is_active {
            return;
        }
        let delay = match (kind, is_near_limit) {
            (CycleKind::Unlikely, false) => UNLIKELY_DELAY,
            (CycleKind::Unlikely, true) => return,
            _ if pace.is_cycle_confirmed => Duration::ZERO,
            (CycleKind::Blocked, false) => Duration::ZERO,
            (CycleKind::Blocked, true) => BLOCKED_DELAY.min(stall_notice),
            (CycleKind::Polling, false) => POLLING_DELAY,
            (CycleKind::Polling, true) => stall_notice,
        };
        if pace.cycle_since.get_or_insert_with(Instant::now).elapsed().min(age) >= delay {
            pace.is_cycle_confirmed = is_near_limit;
            pace.cycle_since.take_if(|_| kind == CycleKind::Unlikely);
            self.resume(peer);
        }
    }

    /// Whether another window from `peer`, with the bytes in flight, could exceed the limit.
    fn is_near_limit(&self, peer: usize) -> bool {
        let (limit, window) = (self.config.unmatched_limit, window(&self.config));
        let paused_count = self.neighbours.iter().filter(|it| it.pace.incoming.is_active).count();
        let in_flight = match peer == self.config.rank {
            true => window,
            false => (paused_count as u64 * IN_FLIGHT_BYTES).min(limit / 2),
        };
        self.mailbox.held_bytes() + window + in_flight > limit
    }

    pub(super) fn fail_on_overflow(&mut self) {
        if self.failure.is_some() {
            return;
        }
        let most =
            (0..self.neighbours.len()).max_by_key(|&peer| self.mailbox.held_bytes_from(peer));
        self.fail_with(&Error::user(format!(
            "it holds more than {} bytes of messages that it has not asked for, most of them from \
             {}; receive them sooner, or raise RAGTAG_UNMATCHED_LIMIT",
            self.config.unmatched_limit,
            self.config.peer(most.unwrap_or(0))
        )));
    }
}
