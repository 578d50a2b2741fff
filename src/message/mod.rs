//! Messages from one rank to another.

mod request;

use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

pub use self::request::{RecvRequest, SendRequest};
use crate::endpoint::{Dispatch, Receive, Route};
use crate::error::{Error, Result};
use crate::group::Group;
use crate::wire::{Buffer, Call, Class, Element, Filler, Key, Shape, TypeCode};
use crate::wire::{ValueBuffer, encode_body};

/// A message that has begun to arrive and has not been received; see [`Group::probe`].
#[derive(Clone, Copy, Debug)]
pub struct Envelope {
    source: usize,
    shape: Shape,
}

impl Envelope {
    /// The rank that sent it.
    pub fn source(&self) -> usize {
        self.source
    }

    /// How many elements it holds, or `None` if they are not of type `T`.
    pub fn count<T: Element>(&self) -> Option<usize> {
        let count = usize::try_from(self.shape.length / T::WIRE_SIZE as u64).ok();
        count.filter(|_| self.shape.element == T::CODE)
    }
}

/// # Messages
///
/// Messages from one rank with one tag are received in the order that they were sent. A receive of
/// the wrong type or length is an error, and leaves the message for the next.
impl Group {
    /// Sends `data` to rank `to`. When this returns, the message has been accepted: it arrives
    /// even if this rank finishes at once.
    ///
    /// It waits only while the receiver is far behind, and keeps receiving meanwhile, so ranks that
    /// all send before they receive do not deadlock.
    #[inline]
    pub fn send<T: Element>(&self, to: usize, tag: u32, data: &[T]) -> Result<()> {
        self.send_on(&self.route("send", tag, T::CODE), to, data)
    }

    /// Waits for the next message from rank `from` with `tag`.
    #[inline]
    pub fn recv<T: Element>(&self, from: usize, tag: u32) -> Result<Vec<T>> {
        self.recv_vec(&self.route("recv", tag, T::CODE), Some(from)).map(|(_, data)| data)
    }

    /// Like [`recv`](Self::recv), into a buffer of exactly the message's length.
    #[inline]
    pub fn recv_into<T: Element>(&self, from: usize, tag: u32, buffer: &mut [T]) -> Result<()> {
        self.recv_on(&self.route("recv_into", tag, T::CODE), Some(from), buffer).map(drop)
    }

    /// Waits for the oldest message with `tag` from any rank. Returns that rank too.
    pub fn recv_any<T: Element>(&self, tag: u32) -> Result<(usize, Vec<T>)> {
        self.recv_vec(&self.route("recv_any", tag, T::CODE), None)
    }

    /// Like [`recv`](Self::recv), but fails with [`Error::TimedOut`] if no message has begun to
    /// arrive in time. The job can go on.
    pub fn recv_timeout<T: Element>(
        &self,
        from: usize,
        tag: u32,
        timeout: Duration,
    ) -> Result<Vec<T>> {
        let route = Route { timeout: Some(timeout), ..self.route("recv_timeout", tag, T::CODE) };
        self.recv_vec(&route, Some(from)).map(|(_, data)| data)
    }

    /// [`recv_any`](Self::recv_any) with the time limit of [`recv_timeout`](Self::recv_timeout).
    pub fn recv_any_timeout<T: Element>(
        &self,
        tag: u32,
        timeout: Duration,
    ) -> Result<(usize, Vec<T>)> {
        let route =
            Route { timeout: Some(timeout), ..self.route("recv_any_timeout", tag, T::CODE) };
        self.recv_vec(&route, None)
    }

    /// Sends `data` to rank `to` while it receives from rank `from`.
    pub fn send_recv<T: Element>(
        &self,
        to: usize,
        from: usize,
        tag: u32,
        data: &[T],
    ) -> Result<Vec<T>> {
        let mut received = Vec::new();
        self.send_recv_on(&self.route("send_recv", tag, T::CODE), to, from, data, &mut received)?;
        Ok(received)
    }

    /// Like [`send_recv`](Self::send_recv), into a buffer of exactly the message's length.
    pub fn send_recv_into<T: Element>(
        &self,
        to: usize,
        from: usize,
        tag: u32,
        data: &[T],
        buffer: &mut [T],
    ) -> Result<()> {
        self.send_recv_on(&self.route("send_recv_into", tag, T::CODE), to, from, data, buffer)
    }

    /// Sends any serde value. The receiver must name the same type.
    pub fn send_value<V: Serialize + DeserializeOwned>(
        &self,
        to: usize,
        tag: u32,
        value: &V,
    ) -> Result<()> {
        let route = self.route("send_value", tag, TypeCode::of_value::<V>());
        self.send_on(&route, to, &encode_body(route.operation, value)?)
    }

    /// Receives what [`send_value`](Self::send_value) sent.
    pub fn recv_value<V: DeserializeOwned>(&self, from: usize, tag: u32) -> Result<V> {
        self.recv_serde("recv_value", Some(from), tag).map(|(_, value)| value)
    }

    /// Receives the oldest value with `tag` from any rank. Returns that rank too.
    pub fn recv_any_value<V: DeserializeOwned>(&self, tag: u32) -> Result<(usize, V)> {
        self.recv_serde("recv_any_value", None, tag)
    }

    /// Waits for a message with `tag` from rank `from`, or from any rank if that is `None`, and
    /// describes it without receiving it.
    pub fn probe(&self, from: Option<usize>, tag: u32) -> Result<Envelope> {
        self.probe_on(&self.route("probe", tag, TypeCode::default()), from)
    }

    /// Like [`probe`](Self::probe), but gives `None` at once if there is no such message yet.
    pub fn try_probe(&self, from: Option<usize>, tag: u32) -> Result<Option<Envelope>> {
        let route = self.route("try_probe", tag, TypeCode::default());
        unless_timed_out(self.probe_on(&Route { timeout: Some(Duration::ZERO), ..route }, from))
    }

    #[inline]
    fn route(&self, operation: &'static str, tag: u32, element: TypeCode) -> Route<'_> {
        let key = Key { class: Class::Message, context: self.shared.context, tag: tag.into() };
        let call = Call { element, ..Call::default() };
        Route { operation, key, call, members: &self.shared.members, timeout: None }
    }

    #[inline]
    fn source(&self, route: &Route, from: Option<usize>) -> Result<Option<usize>> {
        from.map(|from| self.member(route.operation, from)).transpose()
    }

    #[inline]
    fn send_on<T: Element>(&self, route: &Route, to: usize, data: &[T]) -> Result<()> {
        let send = Dispatch::new(self.member(route.operation, to)?, &data);
        self.shared.endpoint.transfer(route, &mut [send], &mut [])
    }

    #[inline]
    fn recv_on<T: Element, B: Buffer<T> + ?Sized>(
        &self,
        route: &Route,
        from: Option<usize>,
        buffer: &mut B,
    ) -> Result<usize> {
        let mut filler = Filler::new(buffer);
        let mut receives = [Receive::new(self.source(route, from)?, &mut filler)];
        self.shared.endpoint.transfer(route, &mut [], &mut receives)?;
        from.map_or_else(|| self.rank_of(route.operation, receives[0].source()), Ok)
    }

    #[inline]
    fn recv_vec<T: Element>(&self, route: &Route, from: Option<usize>) -> Result<(usize, Vec<T>)> {
        let mut data = Vec::new();
        Ok((self.recv_on(route, from, &mut data)?, data))
    }

    fn send_recv_on<T: Element, B: Buffer<T> + ?Sized>(
        &self,
        route: &Route,
        to: usize,
        from: usize,
        data: &[T],
        buffer: &mut B,
    ) -> Result<()> {
        let mut filler = Filler::new(buffer);
        let send = Dispatch::new(self.member(route.operation, to)?, &data);
        let receive = Receive::new(self.source(route, Some(from))?, &mut filler);
        self.shared.endpoint.transfer(route, &mut [send], &mut [receive])
    }

    fn recv_serde<V: DeserializeOwned>(
        &self,
        operation: &'static str,
        from: Option<usize>,
        tag: u32,
    ) -> Result<(usize, V)> {
        let route = self.route(operation, tag, TypeCode::of_value::<V>());
        let mut buffer = ValueBuffer::default();
        let from = self.recv_on(&route, from, &mut buffer)?;
        let byte_count = buffer.as_ref().len();
        let value = buffer.decode().map_err(|expected| {
            let sent = format!("{byte_count} bytes with tag {tag}");
            Error::WrongMessage {
                operation,
                from: self.peer(from),
                to: self.peer(self.rank()),
                sent,
                expected,
            }
        })?;
        Ok((from, value))
    }

    fn probe_on(&self, route: &Route, from: Option<usize>) -> Result<Envelope> {
        let (source, shape) = self.shared.endpoint.probe(route, self.source(route, from)?)?;
        Ok(Envelope { source: self.rank_of(route.operation, source)?, shape })
    }
}

fn unless_timed_out<T>(outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(Error::TimedOut { .. }) => Ok(None),
        outcome => outcome.map(Some),
    }
}
