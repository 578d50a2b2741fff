//! Carries frames between ranks, and says when a peer has gone. It knows nothing of what frames
//! mean.
//!
//! No method of [`Transport`] blocks, so the endpoint can keep it under one lock. Blocking is the
//! job of a [`Sleeper`], which needs no lock. The exception is MPI, which waits for the body of a
//! frame whose header has come.

#[cfg(feature = "mpi")]
pub(crate) mod mpi;
pub(crate) mod tcp;

use std::io;
use std::time::{Duration, Instant};

use crate::wire::{FrameSink, Header};

pub(crate) trait Transport: Send {
    /// Starts to open the link to `peer`, unless that was done before.
    fn connect(&mut self, peer: usize);

    /// Accepts a frame, and sends as much as it can at once. Frames to a peer arrive in order.
    /// With `may_gather` the frame may instead stay behind until [`Self::flush`], and the result
    /// says whether it did.
    fn post(&mut self, peer: usize, header: &Header, body: &[u8], may_gather: bool) -> bool;

    /// Whether a frame of `length` bytes should be posted now, or wait for those before it. A
    /// link that can send no more never has room, so that its sender waits to learn why.
    fn has_room(&self, peer: usize, length: usize) -> bool;

    /// Sends the frames that were gathered.
    fn flush(&mut self);

    /// Moves what can move, and says whether anything did. With `focus` it may look at only that
    /// peer, which is quicker.
    fn progress(&mut self, focus: Option<usize>, now: Instant, sink: &mut dyn Sink) -> bool;

    /// Sends what was posted to `peer`, and then the end of the stream. Receiving goes on until
    /// the peer has done the same.
    fn close(&mut self, peer: usize);

    /// Drops the link to `peer` at once, with no event.
    fn sever(&mut self, peer: usize);

    /// Closes every link and listener.
    fn shut_down(&mut self);

    /// A new way to wait for this transport.
    fn sleeper(&self) -> io::Result<Box<dyn Sleeper>>;

    /// A way to send a body of this length without a copy, if that is worth it.
    fn lender(&mut self, _peer: usize, _length: usize) -> Option<&mut dyn Lender> {
        None
    }

    /// Whether the body of this loan, or of one before it, is still being read.
    fn is_lent(&self, _peer: usize, _loan: Loan) -> bool {
        false
    }
}

/// The longest chunk that is lent. Each costs a round trip, and none needs memory of ours.
pub(crate) const LONGEST_LOAN: usize = 4 << 20;

pub(crate) trait Lender {
    /// Posts a frame whose body the transport goes on reading after the call.
    ///
    /// # Safety
    /// `body` must stay as it is for as long as [`Transport::is_lent`] says so.
    #[allow(unsafe_code, reason = "the reader is MPI")]
    unsafe fn lend(&mut self, peer: usize, header: &Header, body: &[u8]) -> Loan;
}

#[derive(Clone, Copy)]
#[cfg_attr(not(feature = "mpi"), allow(dead_code, reason = "only MPI borrows"))]
pub(crate) struct Loan(u64);

/// Lets one thread at a time sleep until [`Transport::progress`] may have something to do.
pub(crate) trait Sleeper: Send + Sync {
    fn sleep(&self, at_most: Duration);

    /// Ends the current sleep, or else the next.
    fn wake(&self);
}

/// Takes what a transport receives.
pub(crate) trait Sink: FrameSink {
    /// Memory that the rest of `peer`'s current frame may be read straight into.
    fn space(&mut self, peer: usize) -> Option<&mut [u8]>;

    /// Counts bytes that were read into [`Self::space`].
    fn filled(&mut self, peer: usize, count: usize);

    /// Whether the caller has something to act on. What is read past that point has no receive
    /// waiting for it, and would be copied twice.
    fn has_enough(&self) -> bool;

    fn link_changed(&mut self, peer: usize, event: LinkEvent);
}

#[derive(Debug)]
pub(crate) enum LinkEvent {
    Up,
    /// The link was up, and all that it carried has been delivered.
    Down(String),
    /// The peer cannot be dialled. It may still dial us.
    Unreachable(String),
}
