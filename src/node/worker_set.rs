//! One Rayon pool with a worker for each of the rank's cores.

use std::error::Error as _;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::thread::JoinHandle;

use parking_lot::RwLock;
use rayon::{BroadcastContext, Scope, ThreadBuilder, ThreadPool, ThreadPoolBuilder};

use super::affinity::{Mask, pin_to};
use super::caller::{Role, SetState, register_worker};
use super::team::Team;
use super::worker::{CURRENT, PoolId, SetId};
use super::{Worker, build_user_thread, node_error};
use crate::error::{Error, Result};

/// What all worker sets of a pool have in common.
pub(super) struct SetConfig {
    pub(super) pool_id: PoolId,
    pub(super) host: String,
    pub(super) workers: Vec<Worker>,
    pub(super) mask: Option<Mask>,
    pub(super) may_spin: bool,
    /// The number of the rank's groups that have more than one member.
    pub(super) group_count: Arc<AtomicUsize>,
}

/// Rayon has no handle to its global pool. So the methods of that set must not be called on a
/// worker of another Rayon pool, where Rayon's free functions mean that pool.
pub(super) struct WorkerSet {
    /// `None` for Rayon's global pool.
    rayon_pool: Option<ThreadPool>,
    threads: Vec<JoinHandle<()>>,
    state: Arc<SetState>,
    pub(super) team: Team,
    /// Locked exclusively for an `install`, and shared for loops and steps.
    pub(super) lease: RwLock<()>,
    /// The spare set with the next index.
    pub(super) next: OnceLock<Box<WorkerSet>>,
}

impl WorkerSet {
    /// Starts the workers, and returns whether all are pinned. Each pins itself, so the caller's
    /// mask stays as it is.
    pub(super) fn start(config: &SetConfig, index: usize) -> Result<(Self, bool)> {
        let SetConfig { pool_id, workers, mask, .. } = config;
        let (id, mut threads) = (SetId { pool_id: *pool_id, index }, Vec::new());
        let group_count = config.group_count.clone();
        let state = Arc::new(SetState { group_count, has_concurrent_calls: false.into() });
        let (report, reports) = crossbeam_channel::unbounded();
        let spawn = |thread: ThreadBuilder| {
            let (worker, mask) = (workers[thread.index()], *mask);
            let (report, state) = (report.clone(), state.clone());
            let run = move || {
                register_worker(state);
                let _ = report.send(settle(id, worker, mask));
                thread.run();
            };
            let name = format!("ragtag-{}", worker.index);
            threads.push(build_user_thread(name, workers.len() * (index + 1)).spawn(run)?);
            Ok(())
        };
        let builder = ThreadPoolBuilder::new().num_threads(workers.len()).spawn_handler(spawn);
        let built = match (pool_id, index) {
            (None, 0) => builder.build_global().map(|()| None),
            _ => builder.build().map(Some),
        };
        let rayon_pool = built.map_err(|error| match error.source() {
            Some(cause) => {
                node_error(&config.host, format!("cannot start {} workers: {cause}", workers.len()))
            }
            None => Error::GlobalPoolInUse,
        })?;
        let is_pinned = workers.iter().all(|worker| worker.pinned)
            && reports.iter().take(workers.len()).all(|pinned| pinned);
        let (team, lease, next) =
            (Team::new(workers.len(), config.may_spin), RwLock::new(()), OnceLock::new());
        Ok((Self { rayon_pool, threads, state, team, lease, next }, is_pinned))
    }

    /// This set and the spare sets after it.
    pub(super) fn iter(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |set| set.next.get().map(Box::as_ref))
    }

    /// Runs `f` on a worker.
    pub(super) fn run<R: Send>(&self, f: impl FnOnce() -> R + Send) -> R {
        match &self.rayon_pool {
            Some(pool) => pool.install(f),
            None => rayon::scope(|_| f()),
        }
    }

    /// Runs the closure of an `install`. The caller holds the exclusive lease.
    pub(super) fn install<R: Send>(&self, f: impl FnOnce() -> R + Send) -> R {
        self.state.has_concurrent_calls.store(false, Relaxed);
        self.run(|| Role::Install.run_with(f))
    }

    /// Runs `f` on the calling thread. What it spawns runs on the workers.
    pub(super) fn in_place_scope<'scope, R>(&self, f: impl FnOnce(&Scope<'scope>) -> R) -> R {
        match &self.rayon_pool {
            Some(pool) => pool.in_place_scope(f),
            None => rayon::in_place_scope(f),
        }
    }

    /// Runs `f` once on every worker, and returns the results in the workers' order.
    pub(super) fn broadcast<R: Send>(
        &self,
        f: impl Fn(BroadcastContext<'_>) -> R + Sync,
    ) -> Vec<R> {
        match &self.rayon_pool {
            Some(pool) => pool.broadcast(f),
            None => rayon::broadcast(f),
        }
    }

    /// Ends the workers of this set and of the sets after it, and waits for them. The workers of
    /// Rayon's global pool never end.
    pub(super) fn join(&mut self) {
        if self.rayon_pool.take().is_some() {
            // Rayon hands a job's panic to whoever waits for the job.
            self.threads.drain(..).for_each(|thread| _ = thread.join());
        }
        self.next.get_mut().into_iter().for_each(|next| next.join());
    }
}

/// Puts the calling thread in `worker`'s place, and says whether it is now pinned.
pub(super) fn settle(set: SetId, worker: Worker, mask: Option<Mask>) -> bool {
    // Without a mask to return to, a pin would pass to every thread and child of the worker.
    let pinned = worker.pinned && mask.is_some() && pin_to(worker.cpu);
    if let (false, Some(mask)) = (pinned, mask) {
        // The thread may have inherited the pin of the one that started it.
        mask.apply();
    }
    CURRENT.set(Some((set, Worker { pinned, ..worker })));
    pinned
}
