//! The rank's workers, and which of them run a call.
//!
//! A Rayon worker that waits runs other jobs on top of the waiting one, which cannot resume until
//! they return. If two ranks stack two blocking jobs in opposite orders, they deadlock. They also
//! deadlock if every worker blocks while a job that another rank needs has not started.
//!
//! So a pool is a list of [`WorkerSet`]s on the same cores, and blocking jobs are kept apart:
//!
//! - Each `install` in progress has a set to itself.
//! - Loops and steps from other threads share a set that no `install` holds.
//! - A loop or step on a worker runs on that worker's set, unless other jobs there may block. Then
//!   it runs on a later set, and the worker waits without running jobs. Waits lead only to later
//!   sets, so they form no cycle.
//!
//! A program with one thread uses only the first set. The others start on demand. Jobs that a
//! program's own Rayon calls stack can still deadlock, and the endpoint turns that into an error.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Once};
use std::thread::{self, ThreadId};

use rayon::{BroadcastContext, Scope};

use super::caller::{Role, has_pending_jobs, probe_for_concurrent_calls, record_call};
use super::claim::Claim;
use super::worker::{CURRENT, SetId};
use super::worker_set::{SetConfig, WorkerSet, settle};
use super::{Allowance, Worker, build_user_thread};
use crate::error::{Result, notice};
use crate::fork::assert_not_forked;

/// Its first set is Rayon's global pool, or a private one that ends when this is dropped.
pub(crate) struct Pool {
    config: SetConfig,
    first_set: WorkerSet,
    init_thread: ThreadId,
    pinned: bool,
    claim: Option<Arc<Claim>>,
}

impl Pool {
    /// Starts the first set of workers.
    pub(crate) fn start(allowance: &Allowance, private: bool) -> Result<Self> {
        static NEXT_ID: AtomicUsize = AtomicUsize::new(0);
        let Allowance { mask, workers, node, .. } = allowance;
        let config = SetConfig {
            pool_id: private.then(|| NEXT_ID.fetch_add(1, Relaxed)),
            host: node.host.clone(),
            workers: workers.clone(),
            mask: *mask,
            may_spin: allowance.may_spin() && !node.modelled && !node.oversubscribed,
            group_count: Arc::default(),
        };
        let (first_set, is_pinned) = WorkerSet::start(&config, 0)?;
        let (pinned, init_thread) = (node.pinned && is_pinned, thread::current().id());
        let claim = allowance.claim.clone().filter(|_| pinned);
        let mut pool = Self { config, first_set, init_thread, pinned, claim };
        if node.pinned && !pinned {
            let id = SetId { pool_id: pool.config.pool_id, index: 0 };
            pool.config.workers.iter_mut().for_each(|worker| worker.pinned = false);
            pool.broadcast(|me| settle(id, Worker { pinned: false, ..workers[me.index()] }, *mask));
            static SAID: Once = Once::new();
            let host = &node.host;
            SAID.call_once(|| notice(format!("{host} refuses pinning, so workers run unpinned")));
        }
        Ok(pool)
    }

    /// The number of workers in each set.
    pub(crate) fn workers(&self) -> usize {
        self.config.workers.len()
    }

    /// Whether every worker is pinned. If not, none is.
    pub(crate) fn is_pinned(&self) -> bool {
        self.pinned
    }

    /// Whether the calling thread is one of the workers.
    pub(crate) fn is_current(&self) -> bool {
        self.get_current_index().is_some()
    }

    /// Counts a group of `size` ranks. Calls can block each other only if several groups exist.
    pub(crate) fn add_group(&self, size: usize) {
        self.config.group_count.fetch_add(usize::from(size > 1), Relaxed);
    }

    pub(crate) fn remove_group(&self, size: usize) {
        self.config.group_count.fetch_sub(usize::from(size > 1), Relaxed);
    }

    /// Runs `f`, which may block, on a worker.
    pub(crate) fn install<R: Send>(&self, f: impl FnOnce() -> R + Send) -> R {
        if self.is_current() {
            return f();
        }
        // Any thread's Rayon jobs enter the global pool with no lease, so `f` could run on top of
        // them. If only one thread installs there, no two ranks stack in opposite orders.
        let skips_global_pool = self.config.pool_id.is_none()
            && self.config.group_count.load(Relaxed) > 1
            && thread::current().id() != self.init_thread;
        self.run_outside_rayon(|| {
            let (set, _lease) = self.lease_set(skips_global_pool.into(), |it| it.lease.try_write());
            set.install(f)
        })
    }

    /// Runs `f`, which makes Rayon calls and does not block, on a worker.
    #[inline]
    pub(crate) fn run_parallel<R: Send>(&self, f: impl FnOnce() -> R + Send) -> R {
        match self.is_current() && !record_call() {
            true => f(),
            false => self.with_shared_set(|set| set.run(f)),
        }
    }

    /// Runs `f` on the calling thread or on a proxy for it. What `f` spawns runs on the workers.
    pub(crate) fn in_place_scope<'scope, R: Send>(
        &self,
        f: impl FnOnce(&Scope<'scope>) -> R + Send,
    ) -> R {
        // A pending job, such as the other half of a `join`, may block in a receive.
        match self.is_current() && !probe_for_concurrent_calls() && !has_pending_jobs() {
            true => Role::Default.run_with(|| rayon::in_place_scope(f)),
            false => self.with_shared_set(|set| set.in_place_scope(f)),
        }
    }

    /// Runs `f` once on every worker of the first set, and returns the results in their order.
    pub(crate) fn broadcast<R: Send>(
        &self,
        f: impl Fn(BroadcastContext<'_>) -> R + Sync,
    ) -> Vec<R> {
        self.run_outside_rayon(|| self.first_set.broadcast(&f))
    }

    /// Runs `f` on the calling thread with the rank's whole mask, which what it starts inherits.
    pub(crate) fn unpinned<R>(&self, f: impl FnOnce() -> R) -> R {
        match self.config.mask {
            Some(mask) => mask.during(f),
            None => f(),
        }
    }

    /// The calling worker's set.
    #[inline]
    pub(super) fn get_current_set(&self) -> Option<&WorkerSet> {
        self.first_set.iter().nth(self.get_current_index()?)
    }

    #[inline]
    fn get_current_index(&self) -> Option<usize> {
        let (id, _) = CURRENT.get()?;
        (id.pool_id == self.config.pool_id).then_some(id.index)
    }

    /// Calls `f`, off any worker, with a set that no `install` holds and that is after the caller's.
    pub(super) fn with_shared_set<R: Send>(&self, f: impl FnOnce(&WorkerSet) -> R + Send) -> R {
        let first_index = self.get_current_index().map_or(0, |index| index + 1);
        self.run_outside_rayon(|| {
            let (set, _lease) = self.lease_set(first_index, |set| set.lease.try_read());
            f(set)
        })
    }

    /// The first set from `first_index` on that `try_lock` can lease. Starts one if there is none.
    fn lease_set<'a, L>(
        &'a self,
        first_index: usize,
        try_lock: impl Fn(&'a WorkerSet) -> Option<L>,
    ) -> (&'a WorkerSet, L) {
        loop {
            let (mut last_set, mut set_count) = (&self.first_set, 0);
            for set in self.first_set.iter() {
                if set_count >= first_index
                    && let Some(lease) = try_lock(set)
                {
                    return (set, lease);
                }
                (last_set, set_count) = (set, set_count + 1);
            }
            // `install` and steps cannot return an error.
            last_set.next.get_or_init(|| match WorkerSet::start(&self.config, set_count) {
                Ok((set, _)) => Box::new(set),
                Err(error) => panic!("{error}"),
            });
        }
    }

    /// Runs `f` on a thread that is in no Rayon pool, so that its waits run no jobs. A worker of
    /// any pool starts such a thread and joins it.
    fn run_outside_rayon<R: Send>(&self, f: impl FnOnce() -> R + Send) -> R {
        assert_not_forked("a parallel call");
        if rayon::current_thread_index().is_none() {
            return f();
        }
        let role = if record_call() { Role::Proxy } else { Role::Default };
        let result = thread::scope(|scope| {
            let builder = build_user_thread("ragtag-proxy", self.workers());
            let proxy = self.unpinned(|| builder.spawn_scoped(scope, || role.run_with(f)));
            proxy.unwrap_or_else(|error| panic!("cannot start a thread: {error}")).join()
        });
        result.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        if self.config.pool_id.is_none() {
            // The global pool's workers stay on their cores for as long as the process lives.
            std::mem::forget(self.claim.take());
        }
        // A worker cannot wait for itself, or for the others, which may be waiting for its job.
        if !self.is_current() {
            self.first_set.join();
        }
    }
}
