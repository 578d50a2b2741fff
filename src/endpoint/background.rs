//! Sends and receives that go on while their caller does something else.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use super::mailbox::Ticket;
use super::queues::ANY;
use super::receive::Receive;
use super::state::{Neighbour, State};
use super::transfer::{Cursor, Pumped};
use super::{Endpoint, Route};
use crate::error::Result;
use crate::fork::check_not_forked;
use crate::wire::{Call, Class, Source, Target};

pub(super) struct QueuedSend {
    call: Call,
    source: Arc<dyn Source + Send + Sync>,
    cursor: Cursor,
    is_sent: Arc<AtomicBool>,
}

/// A send that has been started.
pub(crate) struct PendingSend {
    to: usize,
    /// `None` if it was never queued.
    is_sent: Option<Arc<AtomicBool>>,
}

/// A posted receive. It must be taken or withdrawn.
pub(crate) struct PendingReceive {
    from: usize,
    ticket: Ticket,
}

impl Endpoint {
    /// The endpoint lets go of `source` when all of it has been sent.
    pub(crate) fn start_send(
        &self,
        route: &Route,
        to: usize,
        source: Arc<dyn Source + Send + Sync>,
    ) -> Result<PendingSend> {
        check_not_forked(route.operation)?;
        let state = &mut *self.state.lock();
        state.check_usable(route.operation)?;
        state.check_present(route, to)?;
        let (Route { key, call, .. }, mut cursor) = (*route, Cursor::new(to, &*source));
        let pumped = match cursor.is_behind_queue(key, state) {
            true => Pumped::NoRoom,
            false => cursor.pump(key, &call, &*source, state),
        };
        if pumped == Pumped::All {
            return Ok(PendingSend { to, is_sent: None });
        }
        let (neighbour, is_sent) = (&mut state.neighbours[to], Arc::<AtomicBool>::default());
        neighbour.has_mail |= key.class != Class::Steal;
        if !state.backlogged.contains(&to) {
            state.backlogged.push(to);
        }
        neighbour.queued.push(key, QueuedSend { call, source, cursor, is_sent: is_sent.clone() });
        if pumped == Pumped::TurnIsOver {
            state.announce();
            state.rouse_helper();
        }
        state.hurry_helper();
        Ok(PendingSend { to, is_sent: Some(is_sent) })
    }

    pub(crate) fn await_send(&self, route: &Route, send: &PendingSend) -> Result<()> {
        check_not_forked(route.operation)?;
        let mut outcome = Ok(());
        self.wait(&mut self.state.lock(), route, &mut [], |state, _, awaited| {
            if send.is_sent.as_ref().is_some_and(|is_sent| !is_sent.load(Relaxed)) {
                outcome = state.check_present(route, send.to);
                if outcome.is_ok() {
                    awaited.room_at(send.to);
                }
            }
        })?;
        outcome
    }

    pub(crate) fn start_receive(&self, route: &Route, from: Option<usize>) -> PendingReceive {
        let (state, from) = (&mut *self.state.lock(), from.unwrap_or(ANY));
        let ticket = state.mailbox.post(route.key, from, 0);
        match state.mailbox.matched(ticket).map(|message| message.source) {
            Some(source) => {
                state.relieve(source, route.key);
                state.allow_route(source, route);
            }
            None => state.allow_route(from, route),
        }
        PendingReceive { from, ticket }
    }

    /// Waits until the whole message has come, without taking it.
    pub(crate) fn await_receive(&self, route: &Route, receive: &PendingReceive) -> Result<()> {
        check_not_forked(route.operation)?;
        let mut outcome = Ok(());
        self.wait(&mut self.state.lock(), route, &mut [], |state, _, awaited| {
            let from = match state.mailbox.matched(receive.ticket) {
                Some(message) if message.missing == 0 => return,
                Some(message) => message.source,
                None => receive.from,
            };
            outcome = state.check_present(route, from);
            if outcome.is_ok() {
                state.allow_route(from, route);
                awaited.message_from(from);
            }
        })?;
        outcome
    }

    /// Waits for the message and moves it to `target`. Returns who sent it.
    pub(crate) fn take_receive(
        &self,
        route: &Route,
        receive: PendingReceive,
        target: &mut dyn Target,
    ) -> Result<usize> {
        let mut receives = [Receive::new(Some(receive.from), target).posted(receive.ticket, route)];
        self.transfer(route, &mut [], &mut receives)?;
        Ok(receives[0].source())
    }

    pub(crate) fn withdraw_receive(&self, receive: PendingReceive) {
        let mut state = self.state.lock();
        state.mailbox.withdraw(receive.ticket);
        state.announce();
    }
}

impl State {
    /// Moves the queued sends on, and says whether any ended or could go further.
    pub(super) fn pump_queued(&mut self) -> bool {
        let mut moved = false;
        let mut backlogged = std::mem::take(&mut self.backlogged);
        backlogged.retain(|&peer| {
            loop {
                let Neighbour { queued, pace, .. } = &mut self.neighbours[peer];
                let Some((key, id, mut send)) = queued.pop(|key| pace.may_send(key)) else {
                    return !queued.is_empty();
                };
                let pumped = send.cursor.pump(key, &send.call, &*send.source, self);
                moved |= pumped != Pumped::NoRoom;
                if pumped != Pumped::All {
                    self.neighbours[peer].queued.put_back(key, id, send);
                    return true;
                }
                send.is_sent.store(true, Relaxed);
            }
        });
        self.backlogged = backlogged;
        moved
    }
}
