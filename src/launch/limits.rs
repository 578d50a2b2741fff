//! The limit on open files of the launcher and its agents.
//!
//! They raise their own soft limit when they must. Their children start with the user's, since a
//! program that calls `select` relies on it.

use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::LazyLock;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::Failure;

/// Descriptors for logs, FIFOs and the pipes of a child that is being started.
const SPARE_DESCRIPTORS: usize = 24;

/// Below this, a node's shell cannot save descriptors for its redirections, and fails or hangs.
const MIN_SOFT_LIMIT: u64 = 24;

/// Every function here reads this before it changes the limit.
static INITIAL_LIMIT: LazyLock<Rlimit> = LazyLock::new(|| {
    let limit = getrlimit(Resource::Nofile);
    Rlimit { current: limit.current.map(|current| current.max(MIN_SOFT_LIMIT)), ..limit }
});

/// Raises the soft limit to the hard limit.
pub(crate) fn raise_file_limit() -> std::io::Result<()> {
    Ok(setrlimit(Resource::Nofile, Rlimit { current: INITIAL_LIMIT.maximum, ..*INITIAL_LIMIT })?)
}

/// Lets the process open `required` more files, and `transient` more if the hard limit allows.
/// Sets the user's soft limit if that suffices, so that [`restore_file_limit`] costs nothing.
pub(crate) fn reserve_descriptors(required: usize, transient: usize) -> Result<(), Failure> {
    raise_file_limit()?;
    let open_count = std::fs::read_dir("/proc/self/fd").map_or(0, Iterator::count);
    let total = (open_count + required + SPARE_DESCRIPTORS) as u64;
    if let Some(hard_limit) = INITIAL_LIMIT.maximum.filter(|&limit| limit < total) {
        return Err(Failure::new(format!(
            "this job needs {total} open files, more than `ulimit -Hn` allows ({hard_limit})"
        )));
    }
    if INITIAL_LIMIT.current.is_none_or(|limit| limit >= total + transient as u64) {
        setrlimit(Resource::Nofile, *INITIAL_LIMIT).map_err(std::io::Error::from)?;
    }
    Ok(())
}

/// Makes `command` start with the user's limit.
#[allow(unsafe_code, reason = "process set-up")]
pub(crate) fn restore_file_limit(command: &mut Command) -> &mut Command {
    let limit = *INITIAL_LIMIT;
    // A hook makes the standard library use `fork`, which is slower than `posix_spawn`.
    if getrlimit(Resource::Nofile) != limit {
        // SAFETY: the hook makes one system call, and neither allocates nor locks.
        unsafe { command.pre_exec(move || Ok(setrlimit(Resource::Nofile, limit)?)) };
    }
    command
}
