//! Sends and receives that go on while the rank computes.

use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use super::unless_timed_out;
use crate::endpoint::{PendingReceive, PendingSend, Route};
use crate::error::Result;
use crate::fork::{check_not_forked, is_forked_child};
use crate::group::Group;
use crate::wire::{Element, Filler};

/// # Messages that do not block
///
/// They go on while the pool computes, and keep their place in the order of all messages.
impl Group {
    /// Starts to send `data` to rank `to`.
    pub fn start_send<T: Element>(
        &self,
        to: usize,
        tag: u32,
        data: Vec<T>,
    ) -> Result<SendRequest<T>> {
        let (route, data) = (self.route("start_send", tag, T::CODE), Arc::new(data));
        let to = self.member(route.operation, to)?;
        let pending = self.shared.endpoint.start_send(&route, to, data.clone())?;
        Ok(SendRequest { group: self.clone(), tag, data, pending })
    }

    /// Starts to receive the next message from rank `from` with `tag`.
    pub fn start_recv<T: Element>(&self, from: usize, tag: u32) -> Result<RecvRequest<T>> {
        self.start_receive(Some(from), tag)
    }

    /// Starts to receive the next message with `tag` from any rank.
    pub fn start_recv_any<T: Element>(&self, tag: u32) -> Result<RecvRequest<T>> {
        self.start_receive(None, tag)
    }

    fn start_receive<T: Element>(&self, from: Option<usize>, tag: u32) -> Result<RecvRequest<T>> {
        let route = self.route("start_recv", tag, T::CODE);
        check_not_forked(route.operation)?;
        let pending = self.shared.endpoint.start_receive(&route, self.source(&route, from)?);
        Ok(RecvRequest { group: self.clone(), tag, pending: Some(pending), element: PhantomData })
    }
}

/// A send from [`Group::start_send`]. If it is dropped, the message still goes.
pub struct SendRequest<T> {
    group: Group,
    tag: u32,
    data: Arc<Vec<T>>,
    pending: PendingSend,
}

impl<T: Element> SendRequest<T> {
    /// Waits until the message has been accepted, and gives the buffer back.
    pub fn wait(self) -> Result<Vec<T>> {
        self.wait_for(None)?;
        Ok(Arc::unwrap_or_clone(self.data))
    }

    /// Whether [`wait`](Self::wait) would return at once.
    pub fn is_done(&self) -> Result<bool> {
        self.is_done_within(Duration::ZERO)
    }

    /// Waits at most `timeout`, and says whether [`wait`](Self::wait) would now return at once.
    pub fn is_done_within(&self, timeout: Duration) -> Result<bool> {
        Ok(unless_timed_out(self.wait_for(Some(timeout)))?.is_some())
    }

    fn wait_for(&self, timeout: Option<Duration>) -> Result<()> {
        let route = Route { timeout, ..self.group.route("start_send", self.tag, T::CODE) };
        self.group.shared.endpoint.await_send(&route, &self.pending)
    }
}

/// A receive from [`Group::start_recv`]. If it is dropped, its message is left for the next.
#[must_use = "dropping a request withdraws it"]
pub struct RecvRequest<T> {
    group: Group,
    tag: u32,
    pending: Option<PendingReceive>,
    element: PhantomData<T>,
}

impl<T: Element> RecvRequest<T> {
    /// Waits for the message.
    pub fn wait(self) -> Result<Vec<T>> {
        self.wait_with_source().map(|(_, data)| data)
    }

    /// Waits for the message, and returns the rank that sent it too.
    pub fn wait_with_source(mut self) -> Result<(usize, Vec<T>)> {
        let pending = self.pending.take().expect("only this and `drop` take the receive");
        let (route, mut data) = (self.route(None), Vec::new());
        let source = self.group.shared.endpoint.take_receive(
            &route,
            pending,
            &mut Filler::new(&mut data),
        )?;
        Ok((self.group.rank_of(route.operation, source)?, data))
    }

    /// Whether [`wait`](Self::wait) would return at once.
    pub fn is_done(&self) -> Result<bool> {
        self.is_done_within(Duration::ZERO)
    }

    /// Waits at most `timeout`, and says whether [`wait`](Self::wait) would now return at once.
    pub fn is_done_within(&self, timeout: Duration) -> Result<bool> {
        let (route, endpoint) = (self.route(Some(timeout)), &self.group.shared.endpoint);
        let outcome = self.pending.iter().try_for_each(|it| endpoint.await_receive(&route, it));
        Ok(unless_timed_out(outcome)?.is_some())
    }

    fn route(&self, timeout: Option<Duration>) -> Route<'_> {
        Route { timeout, ..self.group.route("start_recv", self.tag, T::CODE) }
    }
}

impl<T> Drop for RecvRequest<T> {
    fn drop(&mut self) {
        if let Some(pending) = self.pending.take()
            && !is_forked_child()
        {
            self.group.shared.endpoint.withdraw_receive(pending);
        }
    }
}
