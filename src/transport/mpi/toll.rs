//! Decides which bodies travel with their headers.
//!
//! A body that goes apart costs a second message, and saves two copies. Over shared memory or RDMA
//! a message is as cheap as copying a few kilobytes, but over TCP it is a system call.

use std::time::{Duration, Instant};

/// With a header, these stay within what MPIs send at once: 4 KiB, and 64 KiB over TCP.
const LONGEST_IF_CHEAP: usize = 3840;
pub(super) const LONGEST_INLINE_BODY: usize = 63 << 10;

const CHEAP: Duration = Duration::from_nanos(1200);
/// A link is dear if none of this many headers left cheaply.
const TRIALS: u8 = 8;

/// What a message to one peer costs.
#[derive(Clone, Copy, Default)]
pub(super) struct Toll {
    is_cheap: bool,
    trials: u8,
}

impl Toll {
    #[inline]
    pub(super) fn is_inline(&self, length: usize) -> bool {
        length <= if self.trials == TRIALS { LONGEST_INLINE_BODY } else { LONGEST_IF_CHEAP }
    }

    /// Runs `send`, which sends a header alone.
    #[inline]
    pub(super) fn time(&mut self, send: impl FnOnce()) {
        let began = (!self.is_cheap).then(Instant::now);
        send();
        self.is_cheap = began.is_none_or(|began| began.elapsed() < CHEAP);
        self.trials = if self.is_cheap { 0 } else { TRIALS.min(self.trials + 1) };
    }
}
