//! Sleeps until the poller has events, without taking them.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;

use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd, poll};

use crate::transport::Sleeper;

/// An epoll descriptor is readable while it has events, so a thread can wait on it with no lock.
/// The alarm is apart from it, or another thread's polling could swallow a wake-up.
pub(super) struct PollerSleeper {
    poller: OwnedFd,
    alarm: OwnedFd,
}

impl PollerSleeper {
    pub(super) fn new(poller: &mio::Poll) -> io::Result<Self> {
        let alarm = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        Ok(Self { poller: poller.registry().as_fd().try_clone_to_owned()?, alarm })
    }
}

// An error here can only make a sleep end early, and every sleeper then looks again.
impl Sleeper for PollerSleeper {
    fn sleep(&self, at_most: Duration) {
        let mut watched = [&self.poller, &self.alarm].map(|fd| PollFd::new(fd, PollFlags::IN));
        let _ = poll(&mut watched, Timespec::try_from(at_most).ok().as_ref());
        if !watched[1].revents().is_empty() {
            let _ = rustix::io::read(&self.alarm, &mut [0; 8]);
        }
    }

    fn wake(&self) {
        let _ = rustix::io::write(&self.alarm, &1_u64.to_ne_bytes());
    }
}
