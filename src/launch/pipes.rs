//! Reading from children, and from the launcher's own stdin.

use std::io::{self, IsTerminal, Read};
use std::os::fd::OwnedFd;
use std::process::Child;
use std::time::{Duration, Instant};

use rustix::buffer::spare_capacity;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;

/// A child's stdout and stderr, in that order.
pub(crate) struct Pipes {
    open: [Option<OwnedFd>; 2],
    buffer: Vec<u8>,
}

impl Pipes {
    pub(crate) fn of(child: &mut Child) -> Self {
        let open = [child.stdout.take().map(Into::into), child.stderr.take().map(Into::into)];
        Self { open, buffer: Vec::with_capacity(64 << 10) }
    }

    pub(crate) fn are_open(&self) -> bool {
        self.open.iter().any(Option::is_some)
    }

    /// Waits for bytes and hands them to `take` with their pipe's index. Says whether anything
    /// happened before the deadline.
    pub(crate) fn read(
        &mut self,
        deadline: Option<Instant>,
        mut take: impl FnMut(usize, &[u8]),
    ) -> bool {
        let left = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
        let left = left.and_then(|left| Timespec::try_from(left).ok());
        let mut polled: Vec<_> =
            self.open.iter().flatten().map(|fd| PollFd::new(fd, PollFlags::IN)).collect();
        if poll(&mut polled, left.as_ref()) == Ok(0) {
            return false;
        }
        let ready: Vec<_> = polled.iter().map(|fd| !fd.revents().is_empty()).collect();
        let open = self.open.iter_mut().enumerate().filter(|(_, pipe)| pipe.is_some());
        for ((index, pipe), _) in open.zip(ready).filter(|(_, ready)| *ready) {
            let Some(fd) = pipe else { continue };
            self.buffer.clear();
            match rustix::io::read(fd, spare_capacity(&mut self.buffer)) {
                Ok(1..) => take(index, &self.buffer),
                Err(Errno::INTR) => {}
                Ok(0) | Err(_) => *pipe = None,
            }
        }
        true
    }
}

/// Hands the launcher's stdin to `take` on a new thread, until `take` returns false.
/// The end of stdin is an empty slice.
pub(super) fn forward_stdin(
    mut take: impl FnMut(&[u8]) -> bool + Send + 'static,
) -> io::Result<()> {
    spawn_thread(move || {
        let mut stdin = io::stdin();
        let mut buffer = vec![0; 1 << 20];
        loop {
            let _ = poll(&mut [PollFd::new(&stdin, PollFlags::IN)], None);
            // Reading a terminal from the background would stop the launcher, and no event says
            // when it is back in the foreground.
            let foreground = || rustix::termios::tcgetpgrp(&stdin);
            if stdin.is_terminal() && foreground().is_ok_and(|id| id != rustix::process::getpgrp())
            {
                std::thread::sleep(Duration::from_millis(200));
                continue;
            }
            match stdin.read(&mut buffer) {
                Ok(count @ 1..) if take(&buffer[..count]) => {}
                Ok(1..) => return,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Ok(0) | Err(_) => {
                    take(&[]);
                    return;
                }
            }
        }
    })
}

/// Starts a thread that nobody joins. Running out of threads is an error, not a panic.
pub(super) fn spawn_thread(work: impl FnOnce() + Send + 'static) -> io::Result<()> {
    std::thread::Builder::new().stack_size(256 << 10).spawn(work).map(drop)
}
