//! Ensures that a rank's n-th `init` joins only the same call on the other ranks.
//!
//! Calls are matched by their order, so a call that fails still takes part in its exchange. The
//! order is unknown once a call could not do that, or once threads have raced for it. From then on
//! every `init` of the process fails, and tells the other ranks why.

use std::collections::HashMap;
use std::os::unix::ffi::OsStrExt;
use std::sync::OnceLock;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::{env, fmt, thread};

use procfs::process::Process;
use serde::{Deserialize, Serialize};

use super::hash_parts;
use crate::error::{Error, Peer, Result};

static ACTIVE_CALL_COUNT: AtomicUsize = AtomicUsize::new(0);
/// Why the order of this process's calls is unknown.
static ORDER_ERROR: OnceLock<String> = OnceLock::new();

const REMEDY: &str = "call init from one thread, or start one job and give each thread a group \
                      from `split`";

/// A call of `init` in progress.
pub(crate) struct InitCall(());

impl InitCall {
    pub(crate) fn begin() -> Self {
        if ACTIVE_CALL_COUNT.fetch_add(1, SeqCst) > 0 {
            ORDER_ERROR.get_or_init(|| format!("two threads called init at once; {REMEDY}"));
        }
        Self(())
    }

    /// Only matters in a job of several ranks.
    pub(crate) fn check_order(&self) -> Result<()> {
        ORDER_ERROR.get().map_or(Ok(()), |reason| Err(Error::startup(reason)))
    }

    /// Call this before the pool starts: a new thread briefly has its creator's name.
    pub(crate) fn identify_caller(&self) -> Caller {
        let program = env::current_exe().unwrap_or_default();
        let program_hash = hash_parts([program.file_name().unwrap_or_default().as_bytes()]);
        Caller { program_hash, thread: CallingThread::identify() }
    }
}

impl Drop for InitCall {
    fn drop(&mut self) {
        ACTIVE_CALL_COUNT.fetch_sub(1, SeqCst);
    }
}

/// Makes every later `init` fail.
pub(crate) fn record_order_error(error: &Error) {
    let reason = error.describe_startup_cause();
    ORDER_ERROR.get_or_init(|| {
        format!("an earlier init failed, so later ones cannot be matched: {reason}")
    });
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Caller {
    /// Of the executable's file name. Different programs may use different threads.
    program_hash: u64,
    thread: CallingThread,
}

/// Fails if ranks of one program called from different threads, since the scheduler then decided
/// which call came first.
pub(crate) fn check_callers<'a>(
    callers: impl Iterator<Item = (Peer, &'a Caller)>,
) -> Result<(), String> {
    let mut first_by_program = HashMap::new();
    for (peer, Caller { program_hash, thread }) in callers {
        let (first_peer, first_thread) =
            first_by_program.entry(program_hash).or_insert_with(|| (peer.clone(), thread));
        if !thread.matches(first_thread) {
            return Err(format!(
                "the ranks called init from different threads, {first_peer} from {first_thread} \
                 and {peer} from {thread}; {REMEDY}"
            ));
        }
    }
    Ok(())
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
enum CallingThread {
    Main,
    /// Any worker may run a given closure.
    RayonWorker,
    Named(String),
    /// Its position, by creation time, among the live threads that have the same kernel name.
    Unnamed {
        index: usize,
        newer_count: usize,
    },
}

impl CallingThread {
    fn identify() -> Self {
        let thread_id = rustix::thread::gettid().as_raw_pid();
        if thread_id as u32 == std::process::id() {
            Self::Main
        } else if rayon::current_thread_index().is_some() {
            Self::RayonWorker
        } else if let Some(name) = thread::current().name() {
            Self::Named(name.to_owned())
        } else {
            let tasks = Process::myself().and_then(|it| it.tasks()).into_iter().flatten().flatten();
            let mut threads: Vec<_> = tasks.filter_map(|task| task.stat().ok()).collect();
            let own_name = threads.iter().find(|it| it.pid == thread_id).map(|it| it.comm.clone());
            threads.retain(|it| Some(&it.comm) == own_name.as_ref());
            threads.sort_by_key(|it| (it.starttime, it.pid));
            let index = threads.iter().position(|it| it.pid == thread_id).unwrap_or(0);
            Self::Unnamed { index, newer_count: threads.len().saturating_sub(index + 1) }
        }
    }

    /// Pools make the number of threads depend on the node, so unnamed threads match if they have
    /// the same position from either end.
    fn matches(&self, other: &Self) -> bool {
        match (self, other) {
            (
                Self::Unnamed { index, newer_count },
                Self::Unnamed { index: other_index, newer_count: other_newer_count },
            ) => index == other_index || newer_count == other_newer_count,
            _ => self == other,
        }
    }
}

impl fmt::Display for CallingThread {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Main => write!(f, "the main thread"),
            Self::RayonWorker => write!(f, "a Rayon worker"),
            Self::Named(name) => write!(f, "thread {name:?}"),
            Self::Unnamed { index, .. } => {
                write!(f, "unnamed thread {index} (name it, if it is the same thread)")
            }
        }
    }
}
