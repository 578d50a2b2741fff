//! Notices ranks that have gone, and spreads the first cause of a failure.
//!
//! A dead process closes its connections. A frozen or cut-off one stops its heartbeats, which come
//! from the helper thread and so go on however long a rank computes. Whoever notices tells every
//! rank that it is linked to, and they pass it on; start-up leaves all ranks linked in a tree.

use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::Route;
use super::calls::Clash;
use super::control::Control;
use super::queues::ANY;
use super::state::{Phase, State};
use crate::error::{Error, Fate, Peer, Result};
use crate::transport::LinkEvent;

/// How long to wait for a better explanation, or for data that is on its way, before failing.
pub(super) const GRACE: Duration = Duration::from_millis(300);
/// Causes travel in one frame.
const LONGEST_CAUSE: usize = 8 << 10;

/// Why the job cannot go on, in a form that travels.
#[derive(Clone, Serialize, Deserialize)]
pub(super) enum Fault {
    Gone(Peer, Fate),
    Mismatch([(Peer, String); 2]),
}

impl Fault {
    #[cold]
    fn to_error(&self, operation: &'static str) -> Error {
        match self.clone() {
            Self::Gone(peer, fate) => Error::PeerGone { operation, peer, fate },
            Self::Mismatch([(first, first_call), (second, second_call)]) => {
                Error::Mismatch { first, first_call, second, second_call }
            }
        }
    }
}

#[derive(Default)]
pub(super) enum Presence {
    #[default]
    Present,
    /// It said goodbye, and perhaps whose absence made it.
    Left(Option<Box<Fault>>),
    /// It has left or died, and we had no link to learn which.
    Unreachable { since: Instant, reason: String },
}

/// What has been heard from one rank.
#[derive(Default)]
pub(super) struct Pulse {
    was_heard_lately: bool,
    was_ever_heard: bool,
    silence: Duration,
}

impl Pulse {
    pub(super) fn hear(&mut self) {
        (self.was_heard_lately, self.was_ever_heard) = (true, true);
    }
}

pub(super) struct Clock {
    /// How often things that fall due are done.
    pub(super) tick: Duration,
    /// When all links were last polled.
    pub(super) last_look: Instant,
    last_tick: Instant,
    heartbeat: Duration,
    next_heartbeat: Instant,
}

impl Clock {
    pub(super) fn new(timeout: Duration) -> Self {
        let (now, heartbeat) = (Instant::now(), (timeout / 5).min(Duration::from_secs(1)));
        let tick = heartbeat.min(Duration::from_millis(100));
        Self { tick, last_look: now, last_tick: now, heartbeat, next_heartbeat: now + heartbeat }
    }
}

impl State {
    /// Fails if the job has, or if this rank has left it.
    #[inline]
    pub(super) fn check_usable(&self, operation: &'static str) -> Result<()> {
        match &self.failure {
            Some((fault, _)) => {
                self.is_failure_reported.set(true);
                Err(fault.to_error(operation))
            }
            None if self.phase == Phase::Running => Ok(()),
            None => Err(Error::invalid(operation, "the job has finished")),
        }
    }

    /// Fails if nothing more can come from `peer`, which may be `ANY`, or reach it.
    #[inline]
    pub(super) fn check_present(&mut self, route: &Route, peer: usize) -> Result<()> {
        match self.neighbours.get(peer).map(|neighbour| &neighbour.presence) {
            Some(Presence::Present) => Ok(()),
            _ => self.explain_absence(route, peer),
        }
    }

    fn explain_absence(&mut self, route: &Route, peer: usize) -> Result<()> {
        // Peers that see this rank off count as gone, and that is not their doing.
        if self.phase != Phase::Running {
            self.check_usable(route.operation)?;
        }
        let mut others = route.members.iter().filter(|&&member| member != self.config.rank);
        let absence = match peer {
            ANY => others
                .try_fold(None, |first, &member| Some(first.or(Some(self.absence(member)?))))
                .flatten(),
            _ => self.absence(peer),
        };
        let Some(absence) = absence else { return Ok(()) };
        let cause = self.failure.as_ref().map_or(absence, |(fault, _)| fault.clone());
        self.is_failure_reported.set(self.failure.is_some());
        Err(self.grievance.insert(cause).to_error(route.operation))
    }

    pub(super) fn absence(&self, peer: usize) -> Option<Fault> {
        let fate = match &self.neighbours[peer].presence {
            Presence::Left(Some(grievance)) => return Some((**grievance).clone()),
            Presence::Left(None) => Fate::Left,
            Presence::Unreachable { since, reason } if since.elapsed() >= GRACE => Fate::Lost(
                format!("it has left, or {} cannot reach it ({reason})", self.config.me()),
            ),
            _ => return None,
        };
        Some(Fault::Gone(self.config.peer(peer), fate))
    }

    pub(super) fn blame(&self) -> Option<usize> {
        let failure = self.failure.as_ref().map(|(fault, _)| fault);
        let Fault::Gone(peer, _) = failure.or(self.grievance.as_ref())? else { return None };
        Some(peer.rank).filter(|&rank| rank != self.config.rank && rank < self.neighbours.len())
    }

    pub(super) fn fail(&mut self, fault: Fault) {
        if self.failure.is_some() {
            return;
        }
        self.failure = Some((fault, Instant::now()));
        (0..self.neighbours.len()).for_each(|peer| self.spread_failure(peer));
        self.announce();
    }

    fn spread_failure(&mut self, peer: usize) {
        let Some((fault, _)) = &self.failure else { return };
        self.neighbours[peer].queued.clear();
        if self.neighbours[peer].is_linked {
            self.tell(peer, &Control::Failure(fault.clone()));
            self.transport.close(peer);
        }
    }

    /// Fails the job because of an error on this rank, or of the cause behind it.
    pub(super) fn fail_with(&mut self, error: &Error) {
        self.fail(match error {
            Error::PeerGone { peer, fate, .. } => Fault::Gone(peer.clone(), fate.clone()),
            _ => {
                let cause = error.to_string().chars().take(LONGEST_CAUSE).collect();
                Fault::Gone(self.config.me(), Fate::Aborted(cause))
            }
        });
    }

    pub(super) fn fail_on(&mut self, mut clash: Clash) {
        clash.sort_by_key(|&(rank, _)| rank);
        self.fail(Fault::Mismatch(clash.map(|(rank, call)| {
            let call =
                call.map_or_else(|| "another collective".to_owned(), |call| call.to_string());
            (self.config.peer(rank), call)
        })));
    }

    pub(super) fn on_link_event(&mut self, peer: usize, event: LinkEvent) {
        let neighbour = &mut self.neighbours[peer];
        neighbour.is_linked = matches!(event, LinkEvent::Up);
        match event {
            LinkEvent::Up => {
                neighbour.presence = Presence::Present;
                self.spread_failure(peer);
            }
            _ if matches!(neighbour.presence, Presence::Left(_)) => {}
            LinkEvent::Down(reason) if neighbour.pulse.was_ever_heard => {
                self.fail(Fault::Gone(self.config.peer(peer), Fate::Lost(reason)));
            }
            // A rank that was leaving as we dialled may never have seen this link.
            LinkEvent::Down(reason) | LinkEvent::Unreachable(reason) => {
                neighbour.presence = Presence::Unreachable { since: Instant::now(), reason };
            }
        }
    }

    /// Does what falls due with time. All links have just been polled.
    pub(super) fn keep_time(&mut self, now: Instant) {
        let clock = &mut self.clock;
        clock.last_look = now;
        if now < clock.last_tick + clock.tick {
            return;
        }
        // Time in which this rank was itself stopped is not its peers' silence.
        let elapsed = (now - clock.last_tick).min(2 * clock.tick);
        let beats = now >= clock.next_heartbeat;
        clock.last_tick = now;
        if beats {
            clock.next_heartbeat = now + clock.heartbeat;
        }
        for peer in 0..self.neighbours.len() {
            let neighbour = &self.neighbours[peer];
            if neighbour.is_linked {
                self.take_pulse(peer, elapsed, beats);
            } else if neighbour.has_mail
                && matches!(neighbour.presence, Presence::Unreachable { .. })
            {
                self.absence(peer).into_iter().for_each(|fault| self.fail(fault));
            }
        }
        self.watch_for_stall(now);
    }

    fn take_pulse(&mut self, peer: usize, elapsed: Duration, beats: bool) {
        let pulse = &mut self.neighbours[peer].pulse;
        let was_heard = std::mem::take(&mut pulse.was_heard_lately);
        pulse.silence = if was_heard { Duration::ZERO } else { pulse.silence + elapsed };
        if pulse.silence >= self.config.timeout {
            pulse.was_ever_heard = true;
            let reason = format!(
                "it has been silent for {:?}, so it is frozen or cut off (RAGTAG_TIMEOUT sets that time)",
                self.config.timeout
            );
            self.transport.sever(peer);
            self.on_link_event(peer, LinkEvent::Down(reason));
        } else if beats {
            self.tell(peer, &Control::Heartbeat);
        }
    }
}
