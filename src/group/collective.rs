//! One collective call in progress, and the steps that algorithms are made of.

use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::Ordering::{Acquire, Release};
use std::thread;

use serde::de::DeserializeOwned;

use super::Group;
use crate::endpoint::{Dispatch, Endpoint, Receive, Route};
use crate::error::{Error, Result};
use crate::wire::{
    Buffer, Call, Class, Element, Filler, Key, Operation, PartitionDigests, Target, TypeCode,
    ValueBuffer, decode_value,
};

thread_local! {
    /// The context of the group whose loop items this thread is running.
    static ITEM_CONTEXT: Cell<Option<u64>> = const { Cell::new(None) };
}

/// Between two ranks, messages of a call are received in the order that they were sent.
pub(crate) struct Collective<'a> {
    pub(crate) group: &'a Group,
    pub(crate) route: Route<'a>,
    has_ended: bool,
}

impl Group {
    /// Runs `steps` as the group's next collective call. An error in `steps` fails the job, so
    /// check the user's arguments first, with [`Self::check_arguments`].
    #[inline]
    pub(crate) fn collective<R>(
        &self,
        call: Call,
        steps: impl FnOnce(&Collective) -> Result<R>,
    ) -> Result<R> {
        let mut collective = self.begin(call)?;
        let outcome = steps(&collective);
        let ended = collective.end(outcome.as_ref().err());
        outcome.and_then(|value| ended.map(|()| value))
    }

    /// Returns the `result` of checking the arguments of a collective call that has not begun.
    ///
    /// A refused call still takes a call number. If every rank refuses it, they stay in step and
    /// the job continues. Otherwise the calls differ, which fails the job as any mismatch does.
    #[inline]
    pub(crate) fn check_arguments<R>(&self, result: Result<R>) -> Result<R> {
        result.inspect_err(|_| self.record_refused_call())
    }

    #[cold]
    fn record_refused_call(&self) {
        // The caller gets the argument error, and its next call reports any failure of the job.
        let _ = self.collective(Call::new(Operation::Refused, TypeCode::default()), |_| Ok(()));
    }

    /// Runs `compute`, which runs a loop's items on this thread. A collective that they call is
    /// refused on every rank that runs them, so the ranks stay in step.
    pub(crate) fn run_as_items<R>(&self, compute: impl FnOnce() -> R) -> thread::Result<R> {
        let outer_context = ITEM_CONTEXT.replace(Some(self.shared.context));
        let result = panic::catch_unwind(AssertUnwindSafe(compute));
        ITEM_CONTEXT.set(outer_context);
        result
    }

    #[cold]
    fn refuse_overlapping_call(&self, operation: &'static str) -> Error {
        let reason = format!(
            "{} is already in a collective on this group; give each thread a group of its own \
             from `split`, and call none from inside a loop's item",
            self.peer(self.rank())
        );
        let error = Error::invalid(operation, reason);
        // Threads that race are refused on some ranks only, and would then pair unrelated calls.
        if ITEM_CONTEXT.get() != Some(self.shared.context) {
            self.shared.endpoint.abort(&error);
        }
        error
    }

    fn begin(&self, mut call: Call) -> Result<Collective<'_>> {
        let (shared, operation) = (&*self.shared, call.operation.name());
        crate::fork::check_not_forked(operation)?;
        if shared.is_in_call.swap(true, Acquire) {
            return Err(self.refuse_overlapping_call(operation));
        }
        call.partitions = match call.operation {
            operation if operation.is_sparse() => PartitionDigests::default(),
            // These compare each rank only with its parent, which may have made no partition.
            Operation::Broadcast | Operation::Scatter => shared.partition_log.get_digests(),
            _ => shared.partition_log.take_digests(),
        };
        let begun = shared.endpoint.begin_call(shared.context, call);
        let tag = begun.inspect_err(|_| shared.is_in_call.store(false, Release))?;
        shared.partition_log.set_paused(true);
        let key = Key { class: Class::Collective, context: shared.context, tag };
        let route = Route { operation, key, call, members: &shared.members, timeout: None };
        Ok(Collective { group: self, route, has_ended: false })
    }
}

impl Collective<'_> {
    pub(crate) fn rank(&self) -> usize {
        self.group.rank()
    }

    pub(crate) fn size(&self) -> usize {
        self.group.size()
    }

    /// The other ranks, starting with the next, so that not everyone turns to rank 0 first.
    pub(crate) fn others(&self) -> impl Iterator<Item = usize> + use<> {
        (self.rank() + 1..self.size()).chain(0..self.rank())
    }

    pub(crate) fn send<T: Element>(&self, to: usize, data: &[T]) -> Result<()> {
        self.endpoint().transfer(
            &self.route,
            &mut [Dispatch::new(self.route.members[to], &data)],
            &mut [],
        )
    }

    pub(crate) fn recv<T: Element, B: Buffer<T> + ?Sized>(
        &self,
        from: usize,
        buffer: &mut B,
    ) -> Result<()> {
        self.recv_target(from, &mut Filler::new(buffer))
    }

    pub(crate) fn recv_target(&self, from: usize, target: &mut dyn Target) -> Result<()> {
        let receive = Receive::new(Some(self.route.members[from]), target);
        self.endpoint().transfer(&self.route, &mut [], &mut [receive])
    }

    /// Sends and receives at once. Either side may be absent.
    #[inline]
    pub(crate) fn send_recv<T: Element, B: Buffer<T> + ?Sized>(
        &self,
        to: Option<usize>,
        data: &[T],
        from: Option<usize>,
        buffer: &mut B,
    ) -> Result<()> {
        let (members, mut filler) = (self.route.members, Filler::new(buffer));
        let mut send = to.map(|to| Dispatch::new(members[to], &data));
        let mut receive = from.map(|from| Receive::new(Some(members[from]), &mut filler));
        self.endpoint().transfer(&self.route, send.as_mut_slice(), receive.as_mut_slice())
    }

    /// Runs any number of sends and receives at once.
    pub(crate) fn exchange<'d, 'b, T: Element, B: Buffer<T> + ?Sized + 'b>(
        &self,
        sends: impl IntoIterator<Item = (usize, &'d [T])>,
        receives: impl IntoIterator<Item = (usize, &'b mut B)>,
    ) -> Result<()> {
        let members = self.route.members;
        let sources: Vec<_> = sends.into_iter().collect();
        let mut fillers: Vec<_> =
            receives.into_iter().map(|(from, it)| (from, Filler::new(it))).collect();
        let mut sends: Vec<_> =
            sources.iter().map(|(to, data)| Dispatch::new(members[*to], data)).collect();
        let mut receives: Vec<_> =
            fillers.iter_mut().map(|(from, it)| Receive::new(Some(members[*from]), it)).collect();
        self.endpoint().transfer(&self.route, &mut sends, &mut receives)
    }

    /// Reads a serde value that came from rank `from`, as [`encode_value`](crate::wire::encode_value)
    /// wrote it.
    pub(crate) fn decode<V: DeserializeOwned>(&self, from: usize, bytes: &[u8]) -> Result<V> {
        decode_value(bytes)
            .map_err(|expected| self.misfit(from, format!("{} bytes", bytes.len()), expected))
    }

    /// Takes the value out of a `buffer` that rank `from` filled.
    pub(crate) fn decode_body<V: DeserializeOwned>(
        &self,
        from: usize,
        buffer: ValueBuffer<V>,
    ) -> Result<V> {
        let byte_count = buffer.as_ref().len();
        buffer
            .decode()
            .map_err(|expected| self.misfit(from, format!("{byte_count} bytes"), expected))
    }

    /// The error for data from rank `from` that is not what this rank needs.
    pub(crate) fn misfit(&self, from: usize, sent: String, expected: String) -> Error {
        let (from, to) = (self.group.peer(from), self.group.peer(self.rank()));
        Error::WrongMessage { operation: self.route.operation, from, to, sent, expected }
    }

    pub(crate) fn endpoint(&self) -> &Endpoint {
        &self.group.shared.endpoint
    }

    fn end(&mut self, error: Option<&Error>) -> Result<()> {
        self.has_ended = true;
        let ended = self.endpoint().end_call(self.route.key, error);
        self.group.shared.partition_log.set_paused(false);
        self.group.shared.is_in_call.store(false, Release);
        ended
    }
}

impl Drop for Collective<'_> {
    fn drop(&mut self) {
        if !self.has_ended {
            let _ = self.end(Some(&crate::panics::last()));
        }
    }
}
