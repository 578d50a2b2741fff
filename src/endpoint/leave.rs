//! Leaving the job without losing what was sent.
//!
//! Closing a socket that has unread bytes resets it, and throws away what is still in flight. So a
//! leaver says goodbye on each link, behind all its data, and reads on. The peer answers and closes
//! its half, the leaver closes its own, and only the end of the stream ends the link. The peer's
//! helper can do all that, so nobody waits for a rank that computes. The exception is a leaver
//! that wants to hear of mismatches: it waits until its collective frames have been used.

use super::awaited::Awaited;
use super::calls::Verdict;
use super::control::Control;
use super::liveness::{Fault, Presence};
use super::state::{Phase, State};
use super::tracing::RECORDS;
use super::{Endpoint, Route};
use crate::error::{Fate, Result};
use crate::trace::Record;
use crate::wire::{Call, Key, PartitionDigests};

/// How a rank left.
pub(crate) struct Departure {
    /// The job's failure, if any.
    pub(crate) outcome: Result<()>,
    /// The rank to blame for that, or for this rank's going.
    pub(crate) blame: Option<usize>,
    /// On rank 0 of a traced job, each rank's record.
    pub(crate) records: Vec<Option<Record>>,
}

impl Endpoint {
    /// Leaves, and stops the helper.
    pub(crate) fn leave(&self, wants_verdict: bool) -> Departure {
        let mut state = self.state.lock();
        state.begin_to_leave();
        let partitions = self.partition_log.take_digests();
        state.compare_final_partitions(self.config.rank, partitions);
        let own_record = self.close_record(&mut state);
        let (key, call) = (Key::default(), Call::default());
        let route = Route { operation: "finish", key, call, members: &[], timeout: None };
        // The only error is the job's failure, which is read below.
        let _ = self.wait(&mut state, &route, &mut [], |state, _, awaited| {
            (0..state.neighbours.len())
                .for_each(|peer| state.part_from(peer, wants_verdict, partitions, awaited));
        });
        let failure = state.failure.as_ref().map(|(fault, _)| fault);
        let outcome = failure.map_or(Ok(()), |_| state.check_usable(route.operation));
        let blame = state.blame();
        let mut records = Vec::from_iter(own_record.map(Some));
        if !records.is_empty() {
            records.extend((1..state.neighbours.len()).map(|peer| state.take_record(peer)));
        }
        state.phase = Phase::Left;
        state.transport.shut_down();
        state.announce();
        state.rouse_helper();
        drop(state);
        self.join_helper();
        Departure { outcome, blame, records }
    }

    fn join_helper(&self) {
        if let Some(helper) = self.helper.lock().take() {
            helper.thread().unpark();
            // A panic there has been printed, and there is nothing left to tell.
            let _ = helper.join();
        }
    }
}

impl State {
    fn begin_to_leave(&mut self) {
        self.phase = Phase::Leaving;
        self.announce();
        // A message that has begun to arrive would otherwise grow up to the unmatched limit.
        self.mailbox.discard_messages(|context| context != RECORDS.context);
        for peer in 0..self.neighbours.len() {
            self.resume(peer);
            if self.mailbox.holds_collective_from(peer) {
                self.fail_on_leaving_early();
            }
        }
        self.release_leavers();
    }

    pub(super) fn fail_on_leaving_early(&mut self) {
        let own_fault = Fault::Gone(self.config.me(), Fate::Left);
        self.fail(self.grievance.clone().unwrap_or(own_fault));
    }

    fn part_from(
        &mut self,
        peer: usize,
        wants_verdict: bool,
        partitions: PartitionDigests,
        awaited: &mut Awaited,
    ) {
        let awaits_record = self.awaits_record_from(peer);
        let neighbour = &mut self.neighbours[peer];
        let has_left = matches!(neighbour.presence, Presence::Left(_));
        if !neighbour.is_linked {
            // Mail for a rank that cannot be reached ends in the job's failure.
            if (neighbour.has_mail || awaits_record)
                && !has_left
                && peer != self.config.rank
                && self.failure.is_none()
            {
                awaited.room_at(peer);
            }
        } else if !neighbour.queued.is_empty() {
            awaited.room_at(peer);
        } else {
            awaited.message_from(peer);
            if !std::mem::replace(&mut neighbour.was_told_goodbye, true) && !has_left {
                self.tell(
                    peer,
                    &Control::Goodbye {
                        grievance: self.grievance.clone(),
                        wants_verdict,
                        partitions,
                    },
                );
            }
        }
    }

    /// Compares the `partitions` with which `rank` leaves with those of the earlier leavers. They
    /// count as a call that never begins, in a context that has no other calls.
    pub(super) fn compare_final_partitions(&mut self, rank: usize, partitions: PartitionDigests) {
        let call = Call { partitions, ..Call::default() };
        if let Verdict::Clash(clash) = self.calls.observe(rank, RECORDS, call) {
            self.fail_on(clash);
        }
    }

    pub(super) fn on_goodbye(
        &mut self,
        peer: usize,
        grievance: Option<Fault>,
        wants_verdict: bool,
    ) {
        let neighbour = &mut self.neighbours[peer];
        neighbour.presence = Presence::Left(grievance.map(Box::new));
        neighbour.queued.clear();
        if wants_verdict && self.mailbox.holds_collective_from(peer) {
            self.leavers.push(peer);
        } else {
            self.see_off(peer);
        }
    }

    pub(super) fn on_farewell(&mut self, peer: usize) {
        self.neighbours[peer].presence = Presence::Left(None);
        self.transport.close(peer);
    }

    /// Answers the leavers whose collective frames have all been used.
    #[inline]
    pub(super) fn release_leavers(&mut self) {
        for peer in std::mem::take(&mut self.leavers) {
            match self.mailbox.holds_collective_from(peer) {
                true => self.leavers.push(peer),
                false => self.see_off(peer),
            }
        }
    }

    pub(super) fn see_off(&mut self, peer: usize) {
        if peer == 0 && self.owes_record {
            return;
        }
        if !self.neighbours[peer].was_told_goodbye {
            self.tell(peer, &Control::Farewell);
        }
        self.transport.close(peer);
    }
}
