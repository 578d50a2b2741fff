//! A running job: the facade over everything else.

mod build_id;
mod builder;
mod open_files;
mod start;
pub(crate) mod trace_file;
mod tracing;

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

use parking_lot::Mutex;

pub use self::builder::Builder;
use self::open_files::FileReservation;
pub(crate) use self::start::Startup;
use self::tracing::Destination;
pub use self::tracing::Phase;
use crate::bootstrap::Starter;
use crate::endpoint::{Departure, Endpoint};
use crate::error::{Error, Result};
use crate::fork::{check_not_forked, is_forked_child};
use crate::group::Group;

/// Joins the job that this process was started in, or makes a job of one rank.
///
/// It finds the node's cores, makes Rayon's global pool one pinned worker for each, connects to
/// the other ranks and learns their cores. Call it before any other use of Rayon. For options, see
/// [`Job::builder`].
///
/// A process can make several jobs. Every rank must then make its calls in the same order, from
/// the same thread, and one at a time; otherwise they fail. A call that fails on one rank fails on
/// all.
///
/// It raises the soft limit on open files if the job's sockets need that. In a child that is forked
/// afterwards, calls on the job return errors, and dropping it has no effect.
pub fn init() -> Result<Job> {
    Job::builder().init()
}

/// Makes a job of the ranks of a communicator, in a program that has started MPI itself. Each of
/// those ranks must call it.
///
/// MPI must run at `MPI_THREAD_MULTIPLE`, which it does not if [`init`] started it, and the job
/// must end before MPI is finalized. The job talks on duplicates, so the program can go on using
/// `communicator`, or free it.
#[cfg(feature = "mpi")]
pub fn embed(communicator: &impl mpi::topology::Communicator) -> Result<Job> {
    Job::builder().embed(communicator)
}

/// This rank's membership of a job. It dereferences to the [`Group`] of all ranks, which has the
/// messages, collectives and loops.
///
/// Dropping a job leaves it as [`finish`](Self::finish) does, without the report. It panics if the
/// ranks' collectives did not match and no call has returned that error, or if the trace cannot be
/// written. During a panic it aborts the job instead, and tells the other ranks the panic's message.
pub struct Job {
    /// Dropped first, since frames that arrive while leaving are checked against `world`'s calls.
    membership: Membership,
    world: Group,
}

impl Job {
    /// Options for [`init`].
    pub fn builder() -> Builder {
        Builder::default()
    }

    /// Delivers what was sent, and leaves. Returns an error if the job has failed, or if the other
    /// ranks' last collective calls did not match this one's.
    ///
    /// It is no barrier: it waits only for ranks that have yet to use what this one sent them in a
    /// collective.
    pub fn finish(mut self) -> Result<()> {
        check_not_forked("finish")?;
        self.membership.leave(true)
    }

    /// Leaves as dropping does, but never panics.
    pub(crate) fn leave_ignoring_failure(mut self) {
        let _ = self.membership.leave(false);
    }
}

impl Deref for Job {
    type Target = Group;

    fn deref(&self) -> &Group {
        &self.world
    }
}

impl fmt::Debug for Job {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Job").field(&self.world).finish()
    }
}

/// What has to be left in good order, however far start-up got.
struct Membership {
    endpoint: Option<Arc<Endpoint>>,
    trace: Option<Destination>,
    files: Option<FileReservation>,
    /// The lock only makes `Job` `Sync`.
    starter: Mutex<Option<Box<dyn Starter>>>,
}

impl Membership {
    fn new(starter: Option<Box<dyn Starter>>) -> Self {
        Self { endpoint: None, trace: None, files: None, starter: Mutex::new(starter) }
    }

    fn leave(&mut self, wants_verdict: bool) -> Result<()> {
        let left = self.endpoint.take().map(|endpoint| endpoint.leave(wants_verdict));
        let Departure { outcome, blame, records } =
            left.unwrap_or(Departure { outcome: Ok(()), blame: None, records: Vec::new() });
        let trace = self.trace.take().filter(|_| !records.is_empty());
        let written =
            trace.map_or(Ok(()), |trace| trace.write(&records, self.starter.get_mut().as_mut()));
        if let Some(mut starter) = self.starter.get_mut().take() {
            match outcome {
                Ok(()) => starter.leave(blame),
                Err(_) => starter.leave_failed_job(blame),
            }
        }
        outcome.and(written)
    }
}

impl Drop for Membership {
    fn drop(&mut self) {
        if is_forked_child() {
            return std::mem::forget(std::mem::replace(self, Self::new(None)));
        }
        let is_panicking = std::thread::panicking();
        if let Some(endpoint) = self.endpoint.as_ref().filter(|_| is_panicking) {
            endpoint.abort(&crate::panics::last());
        }
        let is_reported = self.endpoint.as_ref().is_some_and(|it| it.has_reported_failure());
        // Other failures leave no wrong result or missing file. Whoever wants them calls `finish`.
        if let Err(error @ (Error::Mismatch { .. } | Error::File { .. })) = self.leave(false) {
            assert!(is_reported || is_panicking, "{error}");
        }
    }
}
