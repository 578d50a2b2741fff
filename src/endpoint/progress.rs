//! How a caller waits.
//!
//! The first caller to wait becomes the driver: it polls the transport for a moment, and then
//! sleeps on it. That spares a hand-over between threads, which would double the time of a small
//! message. Other callers sleep until the driver announces a change, and one of them takes over
//! when it is done.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use parking_lot::MutexGuard;
use smallvec::SmallVec;

use super::awaited::Awaited;
use super::control::Control;
use super::liveness::GRACE;
use super::queues::ANY;
use super::receive::Receive;
use super::rivalry::INTERRUPTION;
use super::state::{Phase, State};
use super::{Endpoint, Route};
use crate::error::{Error, Result};
use crate::node::{ThreadTimes, is_rayon_job, may_block_rayon_jobs};
use crate::wire::Class;

/// How long the driver polls after anything has moved. Waking from sleep costs tens of
/// microseconds, so this keeps that to a few percent of any wait.
const SPIN: Duration = Duration::from_micros(500);
/// After this it gives way between turns, since the kernel may have put the peer on the same CPU.
const SELFISH_SPIN: Duration = Duration::from_micros(30);
/// Where CPUs are short, it polls for only this long, and always gives way.
const POLITE_SPIN: Duration = Duration::from_micros(100);
/// Enough for a peer to copy the longest loan.
const SPIN_WHILE_LENDING: Duration = Duration::from_millis(4);
/// While it polls one peer, the driver looks at the others this often.
const LOOK_AROUND: Duration = Duration::from_micros(50);
/// A wait this long may be a mistake, and is worth some messages to find out.
const SUSPICIOUS: Duration = Duration::from_millis(400);

pub(super) type Guard<'a> = MutexGuard<'a, State>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Driver {
    Nobody,
    Helper,
    Caller,
    SleepingCaller,
}

/// A caller that has gone to sleep.
pub(super) struct Blocked {
    pub(super) since: Instant,
    pub(super) operation: &'static str,
    pub(super) peers: SmallVec<usize, 4>,
    /// The group, if the call is a collective.
    pub(super) context: Option<u64>,
    pub(super) has_timeout: bool,
    pub(super) needs_room: bool,
    pub(super) is_beside_workers: bool,
    pub(super) is_rayon_job: bool,
    pub(super) may_block_rayon_jobs: bool,
}

/// One caller's wait.
struct Waiter {
    began: Instant,
    is_driver: bool,
    spin_until: Instant,
    blocked: Option<usize>,
    has_inquired: bool,
}

impl Endpoint {
    /// Waits until `check` awaits nothing.
    #[inline]
    pub(super) fn wait(
        &self,
        state: &mut Guard,
        route: &Route,
        receives: &mut [Receive],
        mut check: impl FnMut(&mut State, &mut [Receive], &mut Awaited),
    ) -> Result<()> {
        let (timed_from, mut awaited) = (self.begin_timing(state), Awaited::default());
        check(state, receives, &mut awaited);
        if !awaited.peers.is_empty() {
            return self.wait_in_earnest(state, route, receives, awaited, timed_from, &mut check);
        }
        // A loop accounts for its own time.
        if let Some(began) = timed_from.filter(|_| route.key.class != Class::Steal) {
            self.end_timing(state, route.operation, began, Duration::ZERO);
        }
        Ok(())
    }

    fn wait_in_earnest(
        &self,
        state: &mut Guard,
        route: &Route,
        receives: &mut [Receive],
        mut awaited: Awaited,
        timed_from: Option<Instant>,
        check: &mut dyn FnMut(&mut State, &mut [Receive], &mut Awaited),
    ) -> Result<()> {
        let waits_begun = &self.signals.waits_begun;
        waits_begun.store(waits_begun.load(Relaxed).wrapping_add(1), Relaxed);
        state.transport.flush();
        let mut now = Instant::now();
        let may_spin = !awaited.is_beside_workers && !state.rivalry.is_on(now);
        let spin = match (self.config.may_spin, awaited.is_lending) {
            (true, true) => SPIN_WHILE_LENDING,
            (true, false) => SPIN,
            (false, _) => POLITE_SPIN,
        };
        let spin = if may_spin { spin } else { Duration::ZERO };
        let (began, spin_until) = (now, now + spin);
        let mut waiter =
            Waiter { began, is_driver: false, spin_until, blocked: None, has_inquired: false };
        let mut idle = Duration::ZERO;
        let outcome = loop {
            awaited.peers.iter().for_each(|&peer| state.reach_for(peer));
            waiter.is_driver = waiter.is_driver || state.take_the_wheel();
            let focus = state.choose_focus(&awaited, now).filter(|_| now < waiter.spin_until);
            let moved = waiter.is_driver && state.progress(focus, now, receives);
            awaited = Awaited::default();
            check(state, receives, &mut awaited);
            if awaited.peers.is_empty() {
                break Ok(());
            }
            let mut next_chase = None;
            if awaited.needs_room && state.is_paused_by_any(&awaited.peers, route.key) {
                state.record_blocked(route, &awaited, &mut waiter);
                next_chase = state.chase_pauses(&awaited.peers, route.key, now);
            }
            let left = match state.time_left(route, &awaited, began, now) {
                Ok(left) => left.min(next_chase.unwrap_or(left)),
                Err(error) => break Err(error),
            };
            // Other threads' traffic can keep the driver from ever sleeping.
            if now - began >= SUSPICIOUS && !std::mem::replace(&mut waiter.has_inquired, true) {
                state.inquire(route, &awaited);
            }
            let mut has_slept = false;
            if moved || awaited.looks_again {
                waiter.spin_until = Instant::now() + spin;
                MutexGuard::bump(state);
            } else if waiter.is_driver && (focus.is_some() || now < waiter.spin_until) {
                match self.config.may_spin && now < began + SELFISH_SPIN {
                    true => MutexGuard::bump(state),
                    false => MutexGuard::unlocked(state, std::thread::yield_now),
                }
            } else {
                state.record_blocked(route, &awaited, &mut waiter);
                self.sleep(state, &waiter, left);
                has_slept = true;
            }
            let before = std::mem::replace(&mut now, Instant::now());
            if !moved && !awaited.looks_again {
                idle += now - before;
            }
            if may_spin && !has_slept && now > before + INTERRUPTION {
                state.rivalry.interrupted(now, ThreadTimes::now());
            }
        };
        if self.recorder.get().is_some() && route.key.class != Class::Steal {
            self.end_timing(state, route.operation, timed_from.unwrap_or(began), idle);
        }
        state.end_wait(&waiter, route, outcome.is_ok(), now);
        outcome
    }

    fn sleep(&self, state: &mut Guard, waiter: &Waiter, at_most: Duration) {
        if waiter.is_driver {
            state.driver = Driver::SleepingCaller;
            MutexGuard::unlocked(state, || self.signals.caller.sleep(at_most));
            state.driver = Driver::Caller;
        } else {
            self.signals.changed.wait_for(state, at_most);
        }
    }
}

impl State {
    fn take_the_wheel(&mut self) -> bool {
        match self.driver {
            Driver::Caller | Driver::SleepingCaller => return false,
            Driver::Helper => self.signals.helper.wake(),
            Driver::Nobody => {}
        }
        self.driver = Driver::Caller;
        true
    }

    /// Makes sure that `peer` can send to us, and that we would notice if it died.
    fn reach_for(&mut self, peer: usize) {
        if peer != ANY && !self.neighbours[peer].is_linked && peer != self.config.rank {
            self.transport.connect(peer);
        }
    }

    fn choose_focus(&mut self, awaited: &Awaited, now: Instant) -> Option<usize> {
        let &[peer] = awaited.peers.as_slice() else { return None };
        let is_alone = self.blocked.is_empty() && self.backlogged.is_empty();
        let looked_lately = now < self.clock.last_look + LOOK_AROUND;
        (peer != ANY && !awaited.needs_room && is_alone && looked_lately).then_some(peer)
    }

    /// How long the caller may sleep, or why it must stop waiting.
    fn time_left(
        &self,
        route: &Route,
        awaited: &Awaited,
        began: Instant,
        now: Instant,
    ) -> Result<Duration> {
        if let Some((_, since)) = &self.failure {
            // What a peer sent before the failure is still on its way while its link is open.
            let may_deliver = |&peer: &usize| peer == ANY || self.neighbours[peer].is_linked;
            if now >= *since + GRACE || !awaited.peers.iter().any(may_deliver) {
                self.check_usable(route.operation)?;
            }
        }
        if self.phase != Phase::Running && route.key.class != Class::Control {
            self.check_usable(route.operation)?;
        }
        // Only another thread could end a wait for this rank itself, and there may be none.
        let is_for_itself =
            |&peer: &usize| peer == self.config.rank || (peer == ANY && route.members.len() == 1);
        let own_limit = awaited.peers.iter().all(is_for_itself).then_some(self.config.timeout);
        let Some(limit) = route.timeout.or(own_limit).filter(|_| !awaited.is_committed) else {
            return Ok(self.clock.tick);
        };
        match limit.saturating_sub(now - began) {
            Duration::ZERO => {
                let awaited = awaited.peers.first().filter(|&&peer| peer != ANY);
                let awaited = awaited.map(|&peer| self.config.peer(peer));
                Err(Error::TimedOut { operation: route.operation, awaited, after: limit })
            }
            left => Ok(left.min(self.clock.tick)),
        }
    }

    fn record_blocked(&mut self, route: &Route, awaited: &Awaited, waiter: &mut Waiter) {
        let is_collective = matches!(route.key.class, Class::Collective | Class::Steal);
        let blocked = Blocked {
            since: waiter.began,
            operation: route.operation,
            peers: awaited.peers.clone(),
            context: is_collective.then_some(route.key.context),
            has_timeout: route.timeout.is_some(),
            needs_room: awaited.needs_room,
            is_beside_workers: awaited.is_beside_workers,
            is_rayon_job: is_rayon_job(),
            may_block_rayon_jobs: may_block_rayon_jobs(is_collective),
        };
        match waiter.blocked {
            Some(id) => self.blocked[id] = blocked,
            None => waiter.blocked = Some(self.blocked.insert(blocked)),
        }
    }

    /// Looks for a reason why the wait will never end.
    fn inquire(&mut self, route: &Route, awaited: &Awaited) {
        let Route { key, call, .. } = *route;
        for &peer in &awaited.peers {
            if peer == ANY {
                // Without links we would not learn that they have all left.
                route.members.iter().for_each(|&member| self.reach_for(member));
            } else if matches!(key.class, Class::Collective | Class::Steal) {
                self.tell(peer, &Control::Compare { context: key.context, number: key.tag, call });
            }
        }
    }

    fn end_wait(&mut self, waiter: &Waiter, route: &Route, was_met: bool, now: Instant) {
        if let Some(id) = waiter.blocked {
            self.blocked.remove(id);
            self.end_stall();
        }
        // A loop's coordinator times out to do periodic work, and is not polling for a message.
        if !was_met && route.timeout.is_some() && route.key.class != Class::Steal {
            self.last_miss = Some(now);
        }
        if waiter.is_driver {
            self.driver = Driver::Nobody;
            self.signals.changed.notify_all();
            self.unpark_helper();
        }
    }
}
