//! Remembers why a thread panicked, so that a destructor can tell the other ranks.

use std::any::Any;
use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;

use parking_lot::Mutex;

use crate::error::Error;

/// Not per thread, since Rayon hands a worker's panic to its caller without calling the hook again.
static LAST: Mutex<String> = Mutex::new(String::new());

thread_local! {
    /// Whether the thread is inside [`catch_silently`].
    static IS_SILENT: Cell<bool> = const { Cell::new(false) };
}

/// Adds a hook in front of the one that is set. A destructor has no other way to the message.
pub(crate) fn remember() {
    static HOOK: Once = Once::new();
    // Setting a hook during a panic would panic again.
    if !std::thread::panicking() {
        HOOK.call_once(|| {
            let next = panic::take_hook();
            panic::set_hook(Box::new(move |info| {
                if IS_SILENT.get() {
                    return;
                }
                let place = info.location().map(|place| format!(" at {place}")).unwrap_or_default();
                *LAST.lock() = format!("{place}: {}", message(info.payload()));
                next(info);
            }));
        });
    }
}

/// Returns `None` if `f` panics. The hook of [`remember`] neither prints nor records that panic.
pub(crate) fn catch_silently<R>(f: impl FnOnce() -> R) -> Option<R> {
    let was_silent = IS_SILENT.replace(true);
    let result = panic::catch_unwind(AssertUnwindSafe(f));
    IS_SILENT.set(was_silent);
    result.ok()
}

/// The process's latest panic.
pub(crate) fn last() -> Error {
    Error::user(format!("it panicked{}", LAST.lock()))
}

/// The cause to report for a panic that was caught.
#[cold]
pub(crate) fn describe_panic(payload: &(dyn Any + Send)) -> Box<str> {
    format!("it panicked: {}", message(payload)).into()
}

pub(crate) fn message(payload: &(dyn Any + Send)) -> &str {
    let owned = || payload.downcast_ref::<String>().map(String::as_str);
    payload.downcast_ref::<&str>().copied().or_else(owned).unwrap_or("no message")
}
