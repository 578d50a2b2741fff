//! Waiting for MPI, which can only be polled. Naps grow while nothing moves.

use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

use crate::transport::Sleeper;

const NAP_STEP: Duration = Duration::from_micros(10);
/// The longest nap has this many steps.
const MOST_STEPS: u32 = 100;
/// How long [`poll`] tries before it first gives way.
const SPIN: Duration = Duration::from_micros(200);
/// And before its first nap. A long body moves only while MPI is polled, and shows no progress.
const STAY_AWAKE: Duration = Duration::from_millis(5);

/// The naps since anything last moved.
#[derive(Default)]
pub(super) struct Idleness(AtomicU32);

impl Idleness {
    #[inline]
    pub(super) fn end(&self) {
        self.0.store(0, Relaxed);
    }

    fn next_nap(&self) -> Duration {
        let steps = (self.0.load(Relaxed) + 1).min(MOST_STEPS);
        self.0.store(steps, Relaxed);
        NAP_STEP * steps
    }
}

/// Says whether `is_done` came true within `patience`. That counts only naps, so that a job which
/// a scheduler suspends and resumes does not run out of it.
pub(super) fn poll(mut patience: Option<Duration>, mut is_done: impl FnMut() -> bool) -> bool {
    let (began, idleness) = (Instant::now(), Idleness::default());
    while !is_done() {
        if patience == Some(Duration::ZERO) {
            return false;
        } else if began.elapsed() > STAY_AWAKE {
            let nap = idleness.next_nap();
            std::thread::sleep(nap);
            patience = patience.map(|left| left.saturating_sub(nap));
        } else if began.elapsed() > SPIN {
            std::thread::yield_now();
        }
    }
    true
}

pub(super) struct Napper {
    idleness: Arc<Idleness>,
    is_woken: Mutex<bool>,
    alarm: Condvar,
}

impl Napper {
    pub(super) fn new(idleness: Arc<Idleness>) -> Self {
        Self { idleness, is_woken: Mutex::new(false), alarm: Condvar::new() }
    }
}

impl Sleeper for Napper {
    fn sleep(&self, at_most: Duration) {
        let mut is_woken = self.is_woken.lock();
        if !*is_woken {
            self.alarm.wait_for(&mut is_woken, self.idleness.next_nap().min(at_most));
        }
        *is_woken = false;
    }

    fn wake(&self) {
        *self.is_woken.lock() = true;
        self.alarm.notify_one();
    }
}
