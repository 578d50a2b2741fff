//! One rank's end of the job: matching, progress, pacing, liveness and leaving.
//!
//! All state is behind one lock, and whoever holds it may do I/O, none of which blocks. A sender
//! writes inline. A caller that must wait drives the transport itself ([`progress`]), and a helper
//! thread does so only while no caller does ([`helper`]). Nothing here runs user code.
//!
//! Ranks are numbered in the whole job. Groups translate.

mod awaited;
mod background;
mod calls;
mod chase;
mod contexts;
mod control;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzz;
mod helper;
mod inbox;
mod leave;
mod liveness;
mod loans;
mod mailbox;
mod pacing;
mod progress;
mod queues;
mod receive;
mod rivalry;
mod send_queue;
mod stall;
mod state;
mod steal;
mod tracing;
mod transfer;

use std::sync::{Arc, OnceLock};
use std::thread::JoinHandle;
use std::time::Duration;

use parking_lot::Mutex;

pub(crate) use self::background::{PendingReceive, PendingSend};
pub(crate) use self::leave::Departure;
pub(crate) use self::receive::Receive;
use self::state::{Signals, State};
pub(crate) use self::transfer::{Dispatch, Route};
use crate::cluster::PartitionLog;
use crate::error::{Error, Peer, Result};
use crate::fork::{ForkGuard, check_not_forked, is_forked_child};
use crate::trace::Recorder;
use crate::transport::Transport;
use crate::wire::{Call, Class, Key};

pub(crate) struct Config {
    pub(crate) rank: usize,
    /// Each rank's host.
    pub(crate) hosts: Vec<String>,
    pub(crate) timeout: Duration,
    /// Of all ranks' timeouts. Heartbeats must suit that one.
    pub(crate) shortest_timeout: Duration,
    pub(crate) stall_notice: Duration,
    pub(crate) unmatched_limit: u64,
    /// Whether a waiting caller may keep a CPU busy for a moment.
    pub(crate) may_spin: bool,
    /// Whether rank 0 collects a trace. All ranks agree on this.
    pub(crate) is_traced: bool,
}

impl Config {
    pub(crate) fn peer(&self, rank: usize) -> Peer {
        Peer { rank, host: self.hosts[rank].as_str().into() }
    }

    fn me(&self) -> Peer {
        self.peer(self.rank)
    }
}

pub(crate) struct Endpoint {
    pub(crate) config: Arc<Config>,
    /// Set in a traced job, once the clocks agree.
    pub(crate) recorder: OnceLock<Recorder>,
    /// That of the whole job's group.
    partition_log: Arc<PartitionLog>,
    state: Mutex<State>,
    signals: Arc<Signals>,
    helper: Mutex<Option<JoinHandle<()>>>,
    _fork_guard: ForkGuard,
}

impl Endpoint {
    /// The helper thread runs until [`Self::leave`].
    pub(crate) fn start(config: Config, transport: Box<dyn Transport>) -> Result<Arc<Self>> {
        let endpoint = Self::without_helper(config, transport)?;
        if endpoint.config.hosts.len() > 1 {
            *endpoint.helper.lock() = Some(helper::spawn(endpoint.clone())?);
        }
        Ok(endpoint)
    }

    fn without_helper(config: Config, transport: Box<dyn Transport>) -> Result<Arc<Self>> {
        let (config, signals) = (Arc::new(config), Arc::new(Signals::new(&*transport)?));
        let state = Mutex::new(State::new(config.clone(), transport, signals.clone()));
        Ok(Arc::new(Self {
            config,
            recorder: OnceLock::new(),
            partition_log: Arc::default(),
            state,
            signals,
            helper: Mutex::new(None),
            _fork_guard: ForkGuard::new(),
        }))
    }

    /// Starts a group's next collective call, and returns its number.
    pub(crate) fn begin_call(&self, context: u64, call: Call) -> Result<u64> {
        let mut state = self.state.lock();
        let (number, clash) = state.calls.begin(context, call);
        if let Some(clash) = clash {
            state.fail_on(clash);
        }
        state.check_usable(call.operation.name()).map(|()| number)
    }

    /// Ends a call. Ranks that gave up half way would be out of step for good, so an error here
    /// fails the job. Returns a mismatch that came to light meanwhile, since there may be no later
    /// call to report it.
    pub(crate) fn end_call(&self, key: Key, error: Option<&Error>) -> Result<()> {
        check_not_forked("a collective")?;
        let mut state = self.state.lock();
        state.calls.end(key.context);
        state.mailbox.discard(Key { class: Class::Steal, ..key });
        match error {
            Some(error) => state.fail_with(error),
            None => state.release_leavers(),
        }
        match state.failure {
            Some((liveness::Fault::Mismatch(_), _)) => state.check_usable("a collective"),
            _ => Ok(()),
        }
    }

    /// The other rank, if any, that is to blame for the job's failure or for a call's.
    pub(crate) fn blame(&self) -> Option<usize> {
        self.state.lock().blame()
    }

    /// Fails the job on every rank, unless it has failed already.
    pub(crate) fn abort(&self, error: &Error) {
        if !is_forked_child() {
            self.state.lock().fail_with(error);
        }
    }

    /// Whether a call has returned the job's failure.
    pub(crate) fn has_reported_failure(&self) -> bool {
        self.state.lock().is_failure_reported.get()
    }
}
