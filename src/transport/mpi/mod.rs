//! Frames over MPI, and so over whatever fabric MPI drives.
//!
//! A rank keeps one receive posted for all peers. A small frame is one MPI message. A large one is
//! its header, followed by its body on a second communicator, so that the body goes from the
//! sender's slice to the receiver's with no copy of ours.
//!
//! MPI has no connections, so links are made of messages. A rank's first message to a peer opens a
//! link, and each side ends its half with [`Tag::End`]. MPI also drops nothing, so a rank that has
//! left [lingers](Fabric::linger) and answers latecomers, until all have left.

mod calls;
mod fabric;
mod nap;
mod toll;

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

pub(crate) use self::calls::{Communicator, finalize, is_running, start, thread_level};
use self::calls::{Guarded, Tag};
use self::fabric::Fabric;
use self::nap::{Idleness, Napper};
use self::toll::Toll;
use super::{Lender, Loan, Sink, Sleeper, Transport};
use crate::wire::Header;

/// A handle to a job's [`Fabric`].
#[derive(Clone)]
pub(crate) struct Mpi {
    fabric: Arc<Guarded<Fabric>>,
    idleness: Arc<Idleness>,
    frames: Communicator,
    /// By peer.
    tolls: Vec<Toll>,
}

impl Mpi {
    /// Every rank of `frames` must call this. It is a duplicate, which the job frees.
    pub(crate) fn new(frames: Communicator, timeout: Duration) -> Self {
        let (bodies, tolls) = (frames.duplicate(), vec![Toll::default(); frames.size]);
        let fabric = Guarded::new(|lock| Fabric::new(lock, frames.clone(), bodies, timeout));
        Self { fabric: Arc::new(fabric), idleness: Arc::default(), frames, tolls }
    }

    /// Every rank's bytes. It blocks, and is for use before any frame is sent.
    pub(crate) fn all_gather(&self, mine: &[u8]) -> Vec<Vec<u8>> {
        self.frames.all_gather(mine)
    }

    /// Waits until every rank has left, or for `patience`. Says whether all have.
    pub(crate) fn linger(&self, patience: Option<Duration>) -> bool {
        nap::poll(patience, || self.fabric.with(Fabric::linger))
    }
}

impl Transport for Mpi {
    fn connect(&mut self, peer: usize) {
        self.fabric.with(|fabric, lock| fabric.greet(lock, peer));
    }

    fn post(&mut self, peer: usize, header: &Header, body: &[u8], _: bool) -> bool {
        self.idleness.end();
        let toll = &mut self.tolls[peer];
        self.fabric.with(|fabric, lock| {
            if toll.is_inline(body.len()) {
                return fabric.send(lock, peer, Tag::Frame, [&header.encode(), body]);
            }
            toll.time(|| fabric.send(lock, peer, Tag::Header, [&header.encode(), &[]]));
            fabric.send(lock, peer, Tag::Body, [body, &[]]);
        });
        false
    }

    fn has_room(&self, peer: usize, length: usize) -> bool {
        self.fabric.with(|fabric, _| fabric.has_room(peer, length))
    }

    fn flush(&mut self) {}

    fn progress(&mut self, _: Option<usize>, _: Instant, sink: &mut dyn Sink) -> bool {
        let moved = self.fabric.with(|fabric, lock| fabric.progress(lock, sink));
        if moved {
            self.idleness.end();
        }
        moved
    }

    fn close(&mut self, peer: usize) {
        self.fabric.with(|fabric, lock| fabric.close(lock, peer));
    }

    fn sever(&mut self, peer: usize) {
        self.fabric.with(|fabric, lock| fabric.sever(lock, peer));
    }

    fn shut_down(&mut self) {
        self.fabric.with(Fabric::shut_down);
    }

    fn sleeper(&self) -> io::Result<Box<dyn Sleeper>> {
        Ok(Box::new(Napper::new(self.idleness.clone())))
    }

    fn lender(&mut self, peer: usize, length: usize) -> Option<&mut dyn Lender> {
        (peer != self.frames.rank && !self.tolls[peer].is_inline(length)).then_some(self)
    }

    fn is_lent(&self, peer: usize, loan: Loan) -> bool {
        self.fabric.with(|fabric, lock| fabric.is_lent(lock, peer, loan))
    }
}

#[allow(unsafe_code, reason = "MPI reads the body after the call")]
impl Lender for Mpi {
    unsafe fn lend(&mut self, peer: usize, header: &Header, body: &[u8]) -> Loan {
        self.idleness.end();
        let toll = &mut self.tolls[peer];
        self.fabric.with(|fabric, lock| {
            toll.time(|| fabric.send(lock, peer, Tag::Header, [&header.encode(), &[]]));
            // SAFETY: the caller keeps `body` for as long as the loan lasts.
            unsafe { fabric.lend(lock, peer, body) }
        })
    }
}
