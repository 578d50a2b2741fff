//! Work for the end of the process. A launcher's connection and MPI can be closed only once, and
//! only then is it known that no further job needs them.

#![allow(unsafe_code, reason = "process set-up")]

use std::ffi::c_int;

use parking_lot::Mutex;

/// Work, after the process that asked for it, which a forked child is not.
type Task = (u32, fn());

static TASKS: Mutex<Vec<Task>> = Mutex::new(Vec::new());

unsafe extern "C" {
    safe fn atexit(handler: extern "C" fn()) -> c_int;
}

/// Runs `task` when the process exits, before the exit handlers of libraries loaded so far.
pub(super) fn at_exit(task: fn()) {
    extern "C" fn run_latest() {
        let latest = TASKS.lock().pop();
        if let Some((_, task)) = latest.filter(|(pid, _)| *pid == std::process::id()) {
            task();
        }
    }
    TASKS.lock().push((std::process::id(), task));
    atexit(run_latest);
}
