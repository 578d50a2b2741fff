//! The thread that keeps a rank responsive while its callers compute.
//!
//! It must stay off the transport while callers use it: a second thread that wakes for every
//! message doubles their time. So it rests, and takes over only after a whole rest in which no
//! caller began to wait. Behind a caller that waits for long, it parks until that one is done.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use parking_lot::MutexGuard;

use super::Endpoint;
use super::progress::{Driver, Guard};
use super::state::{Phase, State};

/// Also the longest that a gathered frame stays behind.
const REST: Duration = Duration::from_millis(1);

pub(super) fn spawn(endpoint: Arc<Endpoint>) -> io::Result<JoinHandle<()>> {
    let signals = endpoint.signals.clone();
    let handle =
        thread::Builder::new().name("ragtag-helper".into()).spawn(move || endpoint.help())?;
    signals.helper_thread.get_or_init(|| handle.thread().clone());
    Ok(handle)
}

impl Endpoint {
    fn help(&self) {
        let signals = &self.signals;
        loop {
            let waits_before = signals.waits_begun.load(Relaxed);
            thread::park_timeout(REST);
            let callers_are_active = signals.waits_begun.load(Relaxed) != waits_before;
            if callers_are_active && !signals.flush_is_due.load(Relaxed) {
                continue;
            }
            let mut state = self.state.lock();
            state.flush_gathered();
            match state.driver {
                _ if state.phase == Phase::Left => return,
                _ if callers_are_active => {}
                Driver::Nobody => self.drive(&mut state),
                _ => {
                    state.helper_is_parked = true;
                    MutexGuard::unlocked(&mut state, thread::park);
                    state.helper_is_parked = false;
                }
            }
            if state.phase == Phase::Left {
                return;
            }
        }
    }

    /// Serves the transport until a caller takes it.
    fn drive(&self, state: &mut Guard) {
        state.driver = Driver::Helper;
        let mut flush_at = None;
        while state.driver == Driver::Helper && state.phase != Phase::Left {
            let now = Instant::now();
            if flush_at.take_if(|due| now >= *due).is_some() {
                state.flush_gathered();
            }
            if self.signals.flush_is_due.load(Relaxed) {
                flush_at.get_or_insert(now + REST);
            }
            if state.progress(None, now, &mut []) {
                MutexGuard::bump(state);
                continue;
            }
            let at_most = flush_at.map_or(state.clock.tick, |due| due - now);
            MutexGuard::unlocked(state, || self.signals.helper.sleep(at_most));
        }
    }
}

impl State {
    fn flush_gathered(&mut self) {
        if self.signals.flush_is_due.swap(false, Relaxed) {
            self.transport.flush();
        }
    }

    /// Ends any sleep of the helper that may be longer than a rest.
    pub(super) fn rouse_helper(&mut self) {
        if self.driver == Driver::Helper {
            self.signals.helper.wake();
        }
        self.unpark_helper();
    }

    pub(super) fn unpark_helper(&mut self) {
        if std::mem::take(&mut self.helper_is_parked) {
            self.hurry_helper();
        }
    }

    /// Cuts the helper's rest short.
    pub(super) fn hurry_helper(&self) {
        if let Some(thread) = self.signals.helper_thread.get() {
            thread.unpark();
        }
    }
}
