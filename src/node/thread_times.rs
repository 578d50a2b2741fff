//! The time that a thread has lost to other processes, as Linux counts it.

use std::thread::{self, ThreadId};
use std::time::Duration;

/// The calling thread's times so far.
#[derive(Clone, Copy)]
pub(crate) struct ThreadTimes {
    pub(crate) thread: ThreadId,
    pub(crate) running: Duration,
    /// Ready to run, while others had its CPU.
    pub(crate) queueing: Duration,
}

impl ThreadTimes {
    /// `None` on a kernel that keeps no count.
    pub(crate) fn now() -> Option<Self> {
        let counts = std::fs::read_to_string("/proc/thread-self/schedstat").ok()?;
        let mut times = counts.split(' ').map_while(|it| it.parse().ok()).map(Duration::from_nanos);
        Some(Self {
            thread: thread::current().id(),
            running: times.next()?,
            queueing: times.next()?,
        })
    }

    /// `None` if `earlier` is another thread's.
    pub(crate) fn since(self, earlier: Self) -> Option<Self> {
        let running = self.running.checked_sub(earlier.running)?;
        let queueing = self.queueing.checked_sub(earlier.queueing)?;
        (self.thread == earlier.thread).then_some(Self { running, queueing, ..self })
    }
}

/// The CPU time of all threads of this process so far.
pub(crate) fn read_process_cpu_time() -> Option<Duration> {
    let stat = procfs::process::Process::myself().ok()?.stat().ok()?;
    Some(Duration::from_millis((stat.utime + stat.stime) * 1000 / procfs::ticks_per_second()))
}
