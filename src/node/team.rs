//! Short steps on the pool, with a fixed share for each worker.
//!
//! A step is a tree of `rayon::join`s with one leaf for each share. A leaf takes the share of the
//! worker that it finds itself on, and another only if that one is gone. So a worker meets the same
//! memory in every step, yet no step waits for a worker that is busy or blocked elsewhere. Borrows,
//! panics and nesting are Rayon's business.
//!
//! What makes Rayon slow for short steps is that its workers fall asleep within microseconds. Here
//! they linger instead: between steps they run a job that keeps looking for Rayon work of any kind,
//! and within a step they watch for the other half of their join. Both are bounded in time.

use std::cell::Cell;
use std::hint::spin_loop;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::{Duration, Instant};

use crossbeam_utils::CachePadded;
use parking_lot::Mutex;
use rayon::Yield;

use super::Pool;
use super::caller::record_call;

/// Covers the collective between two steps. After a longer pause, waking up is a small part of it.
const SPIN: Duration = Duration::from_millis(1);
/// Rayon may start the lingering on top of a job that waits, and that job must get its turn again.
const LONGEST_LINGER: Duration = Duration::from_millis(50);

thread_local! {
    /// Whether this thread is in a step or lingers, so that more lingering would only hold it up.
    static IS_ENGAGED: Cell<bool> = const { Cell::new(false) };
}

pub(super) struct Team {
    may_spin: bool,
    /// For each worker, the lingering jobs that it has been sent and has not ended.
    calls: Arc<[AtomicUsize]>,
}

enum Share<P, R> {
    Waiting(P),
    Taken,
    Done(R),
}

impl Team {
    pub(super) fn new(worker_count: usize, may_spin: bool) -> Self {
        Self { may_spin, calls: (0..worker_count).map(|_| AtomicUsize::new(0)).collect() }
    }

    /// Has every worker but the calling one linger, unless all do already.
    fn muster(&self) {
        let leader = rayon::current_thread_index();
        let mut calls = self.calls.iter().enumerate();
        if calls.all(|(worker, calls)| Some(worker) == leader || calls.load(Relaxed) > 0) {
            return;
        }
        let calls = self.calls.clone();
        calls.iter().for_each(|calls| _ = calls.fetch_add(1, Relaxed));
        rayon::spawn_broadcast(move |worker| {
            if Some(worker.index()) != leader && !IS_ENGAGED.get() {
                linger();
            }
            calls[worker.index()].fetch_sub(1, Relaxed);
        });
    }
}

impl Pool {
    /// Runs `work` on each of `parts`, the first on worker 0 and so on, and returns the results in
    /// order. A lone part runs on the calling thread.
    #[inline]
    pub(crate) fn step<P: Send, R: Send>(
        &self,
        parts: impl ExactSizeIterator<Item = P>,
        work: impl Fn(P) -> R + Sync,
    ) -> Vec<R> {
        if parts.len() <= 1 {
            return parts.map(work).collect();
        }
        let shares: Vec<_> =
            parts.map(|part| CachePadded::new(Mutex::new(Share::Waiting(part)))).collect();
        self.fork(shares.len(), &|| {
            let own = rayon::current_thread_index().unwrap_or(0) % shares.len();
            let mut in_turn = shares[own..].iter().chain(&shares[..own]);
            let found = in_turn.find_map(|share| Some((share, share.lock().take()?)));
            let (share, part) = found.expect("there is a share for every leaf");
            let result = work(part);
            *share.lock() = Share::Done(result);
        });
        let result = |share: CachePadded<Mutex<_>>| match share.into_inner().into_inner() {
            Share::Done(result) => result,
            _ => unreachable!("every leaf has returned"),
        };
        shares.into_iter().map(result).collect()
    }

    fn fork(&self, leaves: usize, leaf: &(dyn Fn() + Sync)) {
        let Some(set) = self.get_current_set().filter(|_| !record_call()) else {
            // The caller needs a core between steps, so no worker may hold on to one.
            return self.with_shared_set(|set| set.run(|| fork(leaves, leaf, false)));
        };
        if set.team.may_spin {
            set.team.muster();
        }
        fork(leaves, leaf, set.team.may_spin);
    }
}

impl<P, R> Share<P, R> {
    fn take(&mut self) -> Option<P> {
        match std::mem::replace(self, Self::Taken) {
            Self::Waiting(part) => return Some(part),
            other => *self = other,
        }
        None
    }
}

fn fork(leaves: usize, leaf: &(dyn Fn() + Sync), may_spin: bool) {
    let _engaged = Engaged::begin();
    if leaves == 1 {
        return leaf();
    }
    let is_running = CachePadded::new(AtomicBool::new(false));
    let own_half = || {
        fork(leaves / 2, leaf, may_spin);
        if may_spin && is_running.load(Relaxed) {
            let began = Instant::now();
            while is_running.load(Relaxed) && began.elapsed() < SPIN {
                spin_loop();
            }
        }
    };
    let other_half = || {
        is_running.store(true, Relaxed);
        fork(leaves - leaves / 2, leaf, may_spin);
        is_running.store(false, Relaxed);
    };
    rayon::join(own_half, other_half);
}

fn linger() {
    let _engaged = Engaged::begin();
    let began = Instant::now();
    let mut last_work = began;
    loop {
        let has_worked = rayon::yield_now() == Some(Yield::Executed);
        let now = Instant::now();
        if has_worked {
            last_work = now;
        }
        if now - last_work > SPIN || now - began > LONGEST_LINGER {
            return;
        }
        spin_loop();
    }
}

/// Holds what [`IS_ENGAGED`] was before.
struct Engaged(bool);

impl Engaged {
    fn begin() -> Self {
        Self(IS_ENGAGED.replace(true))
    }
}

impl Drop for Engaged {
    fn drop(&mut self) {
        IS_ENGAGED.set(self.0);
    }
}
