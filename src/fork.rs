//! Detects that this process is a forked copy of a rank.
//!
//! Such a child shares its parent's sockets, has none of its other threads, and may hold locks that
//! nothing will release. So its calls fail before they take a lock, and its destructors do nothing.

#![allow(unsafe_code, reason = "std has no fork handler")]

use std::sync::Once;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use crate::error::{Error, Result};

static GUARD_COUNT: AtomicUsize = AtomicUsize::new(0);
static IS_FORKED_CHILD: AtomicBool = AtomicBool::new(false);

/// Owned by state that a child must not use. A child that is forked while no guard exists can start
/// jobs of its own.
pub(crate) struct ForkGuard(());

impl ForkGuard {
    pub(crate) fn new() -> Self {
        extern "C" fn mark_child() {
            IS_FORKED_CHILD.fetch_or(GUARD_COUNT.load(Relaxed) > 0, Relaxed);
        }
        static REGISTRATION: Once = Once::new();
        REGISTRATION.call_once(|| {
            // SAFETY: the handler only uses atomics, so it is async-signal-safe.
            let code = unsafe { libc::pthread_atfork(None, None, Some(mark_child)) };
            assert_eq!(code, 0, "pthread_atfork is out of memory");
        });
        GUARD_COUNT.fetch_add(1, Relaxed);
        Self(())
    }
}

impl Drop for ForkGuard {
    fn drop(&mut self) {
        GUARD_COUNT.fetch_sub(1, Relaxed);
    }
}

#[inline]
pub(crate) fn is_forked_child() -> bool {
    IS_FORKED_CHILD.load(Relaxed)
}

#[inline]
pub(crate) fn check_not_forked(operation: &'static str) -> Result<()> {
    if is_forked_child() { Err(build_error(operation)) } else { Ok(()) }
}

/// [`check_not_forked`] for a call that cannot return an error.
#[inline]
pub(crate) fn assert_not_forked(operation: &'static str) {
    assert!(!is_forked_child(), "{}", build_error(operation));
}

#[cold]
fn build_error(operation: &'static str) -> Error {
    Error::invalid(
        operation,
        "this process was forked from a rank and cannot use ragtag; start it with \
         std::process::Command, or fork before init",
    )
}
