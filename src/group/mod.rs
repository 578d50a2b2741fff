//! A set of ranks that communicate with each other. The layers above add their calls to it.

mod collective;
mod partitions;
mod scratch;
mod steal;

use std::fmt;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

pub(crate) use self::collective::Collective;
use crate::cluster::{Cluster, PartitionLog};
use crate::endpoint::Endpoint;
use crate::error::{Error, Peer, Result};
use crate::node::{Deputy, Pool};
use crate::trace::Recorder;

/// Ranks that work together: the whole [`Job`](crate::Job), or a part of it from
/// [`split`](Self::split). A job has all the methods of its group.
///
/// Ranks are numbered from 0 within each group, and one group's messages never match another's.
/// Clones are cheap and name the same group. They do not keep the job running: once it has
/// finished, their calls return an error. Dropping the last clone frees the group's unread
/// messages, and those that arrive later.
///
/// **Messages** may be sent and received by any thread. **Collectives** must be called by every
/// rank of the group, in the same order, and by one thread at a time. Ranks that disagree get
/// [`Error::Mismatch`].
#[derive(Clone)]
pub struct Group {
    pub(crate) shared: Arc<Shared>,
}

pub(crate) struct Shared {
    pub(crate) endpoint: Arc<Endpoint>,
    pub(crate) pool: Arc<Pool>,
    /// Each member's rank in the whole job, in ascending order.
    pub(crate) members: Vec<usize>,
    /// Tells this group's frames from those of others.
    pub(crate) context: u64,
    /// Each rank's fraction of the group's speed, once a loop has measured it.
    pub(crate) speeds: Mutex<Option<Vec<f64>>>,
    /// Started by the first call that needs it. Calls of one group never overlap.
    deputy: OnceLock<Deputy>,
    rank: usize,
    cluster: Cluster,
    is_in_call: AtomicBool,
    shelf: scratch::Shelf,
    partition_log: Arc<PartitionLog>,
}

impl Drop for Shared {
    fn drop(&mut self) {
        if crate::fork::is_forked_child() {
            // Their destructors would join threads that exist only in the parent.
            return std::mem::forget((
                self.endpoint.clone(),
                self.pool.clone(),
                self.deputy.take(),
            ));
        }
        self.endpoint.close_context(self.context);
        self.pool.remove_group(self.members.len());
    }
}

impl Group {
    /// `members` includes this rank, and `cluster` has their nodes.
    pub(crate) fn new(
        endpoint: Arc<Endpoint>,
        pool: Arc<Pool>,
        members: Vec<usize>,
        context: u64,
        cluster: Cluster,
    ) -> Self {
        let rank = members.partition_point(|&member| member < endpoint.config.rank);
        pool.add_group(members.len());
        let partition_log = endpoint.get_partition_log(context);
        let (speeds, deputy, is_in_call, shelf) = Default::default();
        Self {
            shared: Arc::new(Shared {
                endpoint,
                pool,
                members,
                context,
                speeds,
                deputy,
                rank,
                cluster,
                is_in_call,
                shelf,
                partition_log,
            }),
        }
    }

    /// This rank's number, from 0 to `size() - 1`.
    #[inline]
    pub fn rank(&self) -> usize {
        self.shared.rank
    }

    /// The number of ranks.
    #[inline]
    pub fn size(&self) -> usize {
        self.shared.members.len()
    }

    /// Every rank's node. Printing it gives a table.
    pub fn cluster(&self) -> &Cluster {
        &self.shared.cluster
    }

    /// Runs `f` inside the rank's pool, so that Rayon calls in it use that pool even if it is
    /// private. `f` may call collectives.
    ///
    /// Any number of threads may be inside `install` at once. Each gets workers of its own on the
    /// rank's cores, so one that waits never holds up another.
    ///
    /// # Panics
    /// If `f` does, or if the system refuses to start those workers.
    pub fn install<R: Send>(&self, f: impl FnOnce() -> R + Send) -> R {
        self.shared.pool.install(f)
    }

    /// Runs `f` with all of the rank's CPUs. Threads and processes inherit their starter's CPUs,
    /// so start them inside this when you are on a pinned worker.
    pub fn unpinned<R>(&self, f: impl FnOnce() -> R) -> R {
        self.shared.pool.unpinned(f)
    }

    /// Ends the whole job. Every rank's pending and later calls fail with this rank's name and the
    /// text of `error`. Returns `error`, for `return Err(job.abort(error))`.
    pub fn abort(&self, error: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Error {
        let error = error.into().downcast().map_or_else(Error::User, |own| *own);
        self.shared.endpoint.abort(&error);
        error
    }

    /// Runs `f`, which may wait for long, without taking a worker from the pool.
    pub(crate) fn outside_pool<R: Send>(&self, f: impl FnOnce() -> R + Send) -> Result<R> {
        let Shared { pool, deputy, .. } = &*self.shared;
        if !pool.is_current() {
            return Ok(f());
        }
        let deputy = match deputy.get() {
            Some(deputy) => deputy,
            None => {
                let started = pool.unpinned(|| Deputy::start(pool.workers()))?;
                deputy.get_or_init(|| started)
            }
        };
        Ok(deputy.run(f))
    }

    /// The number in the whole job of a rank that the user named.
    #[inline]
    pub(crate) fn member(&self, operation: &'static str, rank: usize) -> Result<usize> {
        self.shared.members.get(rank).copied().ok_or_else(|| {
            let (me, last) = (self.peer(self.rank()), self.size() - 1);
            Error::invalid(
                operation,
                format!("{me} named rank {rank}, but the ranks are 0 to {last}"),
            )
        })
    }

    /// The number in this group of a rank of the whole job.
    pub(crate) fn rank_of(&self, operation: &'static str, member: usize) -> Result<usize> {
        let stranger = |_| Error::invalid(operation, format!("rank {member} is not in this group"));
        self.shared.members.binary_search(&member).map_err(stranger)
    }

    /// Present if the job is traced.
    #[inline]
    pub(crate) fn recorder(&self) -> Option<&Recorder> {
        self.shared.endpoint.recorder.get()
    }

    pub(crate) fn peer(&self, rank: usize) -> Peer {
        self.shared.endpoint.config.peer(self.shared.members[rank])
    }
}

impl fmt::Debug for Group {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Group").field("rank", &self.rank()).field("size", &self.size()).finish()
    }
}
