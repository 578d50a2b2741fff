//! Finds a pause that deadlocks: the receiver waits, perhaps through other ranks, for the sender.
//!
//! A paused sender sends a chase to its receiver, and each rank forwards it to the ranks that it
//! waits for (Chandy, Misra and Haas, 1983). If the chase returns to the paused send, the sender
//! reports the cycle, and [`pacing`](super::pacing) on the receiver decides when to resume it.

use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::control::Control;
use super::progress::Blocked;
use super::queues::ANY;
use super::state::State;
use crate::wire::Key;

/// A chase finds no wait on a rank that is still spinning, so the first retries come soon.
const FIRST_INTERVAL: Duration = Duration::from_micros(250);

/// The weakest dependency in a cycle.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) enum CycleKind {
    /// Every call waits with no timeout.
    Blocked,
    /// A call polls or has a timeout.
    Polling,
    /// A rank is awaited in a collective that it has entered, and another of its threads waits.
    /// The collective depends on that thread only if user code inside the call does.
    Unlikely,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Cycle {
    pub(super) kind: CycleKind,
    /// The duration of the youngest wait that has no timeout, apart from the paused send.
    pub(super) age: Duration,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Chase {
    /// The paused sender.
    pub(super) origin: usize,
    pub(super) receiver: usize,
    pub(super) number: u32,
    /// The group of the collective in which the previous rank waits, if it waits in one.
    pub(super) context: Option<u64>,
    /// What the path so far would be as a cycle.
    pub(super) cycle: Cycle,
}

/// What this rank keeps about one peer's chases, and about its own chases to that peer.
#[derive(Default)]
pub(super) struct ChaseState {
    next_start: Option<Instant>,
    interval: Duration,
    /// The number of the peer's last chase that came by.
    last_number: u32,
    /// The forms in which that chase has been forwarded.
    forwarded: Vec<(CycleKind, Option<u64>)>,
}

impl ChaseState {
    pub(super) fn restart(&mut self) {
        (self.next_start, self.interval) = (None, Duration::ZERO);
    }

    /// An older chase is dropped too: its sender retries.
    fn is_new_chase(&mut self, number: u32, form: (CycleKind, Option<u64>)) -> bool {
        if number.wrapping_sub(self.last_number) as i32 > 0 {
            self.last_number = number;
            self.forwarded.clear();
        }
        let is_new = number == self.last_number && !self.forwarded.contains(&form);
        self.forwarded.extend(is_new.then_some(form));
        is_new
    }
}

impl State {
    pub(super) fn is_paused_by_any(&self, peers: &[usize], key: Key) -> bool {
        peers.iter().filter_map(|&peer| self.neighbours.get(peer)).any(|it| !it.pace.may_send(key))
    }

    /// Starts a chase, if one is due, at each of `peers` that has paused `key`. Returns the time
    /// until the next is due, or `None` if no peer has paused `key`.
    pub(super) fn chase_pauses(
        &mut self,
        peers: &[usize],
        key: Key,
        now: Instant,
    ) -> Option<Duration> {
        let (origin, mut next_start) = (self.config.rank, None);
        for &receiver in peers {
            let Some(neighbour) = self.neighbours.get_mut(receiver) else { continue };
            if neighbour.pace.may_send(key) {
                continue;
            }
            let state = &mut neighbour.pace.chase;
            let is_due = state.next_start.is_none_or(|start| now >= start);
            if is_due {
                state.interval = (2 * state.interval).clamp(FIRST_INTERVAL, self.clock.tick);
                state.next_start = Some(now + state.interval);
            }
            next_start = next_start.into_iter().chain(state.next_start).min();
            if is_due {
                self.chase_count = self.chase_count.wrapping_add(1);
                let cycle = Cycle { kind: CycleKind::Blocked, age: Duration::MAX };
                let chase =
                    Chase { origin, receiver, number: self.chase_count, context: None, cycle };
                self.tell(receiver, &Control::Chase(chase));
            }
        }
        next_start.map(|start| start - now)
    }

    pub(super) fn on_chase(&mut self, chase: Chase) {
        let Chase { origin, receiver, number, context, cycle } = chase;
        // A collective that this rank has not entered may be any thread's next call.
        let entered_context = context.filter(|&context| self.calls.is_in_call(context));
        let state = &mut self.neighbours[origin].pace.chase;
        if !state.is_new_chase(number, (cycle.kind, entered_context)) {
            return;
        }
        let (rank, now) = (self.config.rank, Instant::now());
        let mut messages = Vec::new();
        for (_, wait) in self.blocked.iter().filter(|(_, wait)| !wait.is_beside_workers) {
            let kind = cycle.kind.max(classify_wait(wait, entered_context));
            if rank == origin && wait.needs_room && wait.peers.contains(&receiver) {
                messages.push((receiver, Control::Cycle(Cycle { kind, ..cycle })));
            }
            let age = if wait.has_timeout { cycle.age } else { cycle.age.min(now - wait.since) };
            let chase = Chase { context: wait.context, cycle: Cycle { kind, age }, ..chase };
            let targets = wait.peers.iter().map(|&peer| if peer == ANY { origin } else { peer });
            messages.extend(targets.map(|peer| (peer, Control::Chase(chase))));
        }
        // A caller that polls may be waiting for any rank.
        if self.last_miss.is_some_and(|miss| now - miss < 10 * self.clock.tick) {
            let kind = entered_context.map_or(CycleKind::Polling, |_| CycleKind::Unlikely);
            let cycle = Cycle { kind: cycle.kind.max(kind), ..cycle };
            messages.push(match rank == origin {
                true => (receiver, Control::Cycle(cycle)),
                false => (origin, Control::Chase(Chase { context: None, cycle, ..chase })),
            });
        }
        messages.iter().for_each(|(peer, control)| self.tell(*peer, control));
    }
}

/// How surely a rank that waits for this one depends on `wait`.
fn classify_wait(wait: &Blocked, entered_context: Option<u64>) -> CycleKind {
    // A Rayon job may be an item of the collective.
    if entered_context.is_some() && wait.context != entered_context && !wait.is_rayon_job {
        CycleKind::Unlikely
    } else if wait.has_timeout {
        CycleKind::Polling
    } else {
        CycleKind::Blocked
    }
}

#[test]
fn chases_that_follow_each_other_round_a_circle_pass_once() {
    let mut state = ChaseState { last_number: u32::MAX - 1, ..ChaseState::default() };
    let form = (CycleKind::Unlikely, None);
    let passed = [u32::MAX, 0, u32::MAX, 0].map(|number| state.is_new_chase(number, form));
    assert_eq!(passed, [true, true, false, false]);
    assert!(state.is_new_chase(0, (CycleKind::Blocked, None)));
}
