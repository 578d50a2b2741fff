//! Classifies the thread that makes a ragtag call: the closure of an `install`, another Rayon job,
//! or neither. [`Pool`](super::Pool) explains why that matters.

use std::cell::{Cell, OnceCell};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::{Duration, Instant};

/// Idle workers answer a probe well within this, even on a loaded machine.
const PROBE_TIMEOUT: Duration = Duration::from_secs(1);
const PROBE_INTERVAL: Duration = Duration::from_micros(200);

/// What the workers of one set share.
pub(super) struct SetState {
    /// The number of the rank's groups that have more than one member.
    pub(super) group_count: Arc<AtomicUsize>,
    /// Since the current `install` began, a Rayon job other than its closure has made a call.
    pub(super) has_concurrent_calls: AtomicBool,
}

thread_local! {
    /// Present on a worker.
    static SET_STATE: OnceCell<Arc<SetState>> = const { OnceCell::new() };
    static ROLE: Cell<Role> = const { Cell::new(Role::Default) };
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    /// On a worker, a Rayon job.
    Default,
    /// A worker that runs the closure of an `install`.
    Install,
    /// A thread that makes a call for a blocked Rayon job, beside calls on other groups.
    Proxy,
}

impl Role {
    /// Gives the calling thread this role until `f` returns or panics.
    #[inline]
    pub(super) fn run_with<R>(self, f: impl FnOnce() -> R) -> R {
        struct Restore(Role);
        impl Drop for Restore {
            fn drop(&mut self) {
                ROLE.set(self.0);
            }
        }
        let _restore = Restore(ROLE.replace(self));
        f()
    }
}

pub(super) fn register_worker(state: Arc<SetState>) {
    SET_STATE.with(|cell| _ = cell.set(state));
}

/// Reads the state of the calling worker's set, if collectives on several groups are possible.
#[inline]
fn check_set_state(check: impl FnOnce(&SetState) -> bool) -> bool {
    SET_STATE
        .with(|cell| cell.get().is_some_and(|it| it.group_count.load(Relaxed) > 1 && check(it)))
}

/// Records that the caller makes a collective call or a step. Returns whether other Rayon jobs of
/// its set may make calls on other groups meanwhile.
#[inline]
pub(super) fn record_call() -> bool {
    check_set_state(|state| {
        if ROLE.get() != Role::Install || has_pending_jobs() {
            state.has_concurrent_calls.store(true, Relaxed);
        }
        state.has_concurrent_calls.load(Relaxed)
    })
}

/// Like [`record_call`], but also finds stolen jobs that have not made their first call: it waits
/// until every other worker has been idle, or one has made a call.
pub(super) fn probe_for_concurrent_calls() -> bool {
    check_set_state(|state| {
        if record_call() {
            return true;
        }
        let (sender, idle_workers) = crossbeam_channel::unbounded();
        rayon::spawn_broadcast(move |_| _ = sender.send(()));
        let deadline = Instant::now() + PROBE_TIMEOUT;
        let mut busy_count = rayon::current_num_threads() - 1;
        while busy_count > 0 && !state.has_concurrent_calls.load(Relaxed) {
            match idle_workers.recv_timeout(PROBE_INTERVAL) {
                Ok(()) => busy_count -= 1,
                Err(_) if Instant::now() < deadline => {}
                Err(_) => state.has_concurrent_calls.store(true, Relaxed),
            }
        }
        state.has_concurrent_calls.load(Relaxed)
    })
}

/// Whether the caller is a worker whose deque holds jobs that no worker has started.
#[inline]
pub(super) fn has_pending_jobs() -> bool {
    rayon_core::current_thread_has_pending_tasks() == Some(true)
}

/// Whether the caller is on a worker and not the closure of an `install`, as a loop's item is.
pub(crate) fn is_rayon_job() -> bool {
    super::worker().is_some() && ROLE.get() != Role::Install
}

/// Whether a wait of the caller may keep a Rayon job from starting or resuming.
pub(crate) fn may_block_rayon_jobs(is_collective: bool) -> bool {
    ROLE.get() == Role::Proxy
        || super::worker().is_some() && has_pending_jobs()
        || is_collective && record_call()
}
