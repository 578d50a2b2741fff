//! Stops callers from spinning while other processes want their core.
//!
//! The kernel gives a thread that spins its share of the core in slices of milliseconds, and its
//! peers stall between them. A thread that sleeps gets the core soon after each message.

use std::time::{Duration, Instant};

use crate::node::ThreadTimes;

/// A turn of polling that takes this long was probably interrupted.
pub(super) const INTERRUPTION: Duration = Duration::from_millis(1);
/// Spinning stops for this many times the time that was lost, so a passing rival costs little.
const BACK_OFF: u32 = 8;
const LONGEST_BACK_OFF: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Rivalry {
    at_last_interruption: Option<ThreadTimes>,
    lasts_until: Option<Instant>,
}

impl Rivalry {
    pub(super) fn is_on(&self, now: Instant) -> bool {
        self.lasts_until.is_some_and(|until| now < until)
    }

    /// Page faults and hypervisors interrupt too, so the kernel's count in `times` decides.
    pub(super) fn interrupted(&mut self, now: Instant, times: Option<ThreadTimes>) {
        let before = std::mem::replace(&mut self.at_last_interruption, times);
        let spent = times.zip(before).and_then(|(times, before)| times.since(before));
        if let Some(spent) = spent.filter(|it| it.queueing > it.running / 2) {
            self.lasts_until = Some(now + LONGEST_BACK_OFF.min(spent.queueing * BACK_OFF));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_time_lost_to_other_threads_stops_the_spinning_and_not_for_long() {
        let (mut rivalry, now, ms) = (Rivalry::default(), Instant::now(), Duration::from_millis);
        let mut is_on_after = |running, queueing, later| {
            let thread = std::thread::current().id();
            let times = ThreadTimes { thread, running: ms(running), queueing: ms(queueing) };
            rivalry.interrupted(now, Some(times));
            rivalry.is_on(now + ms(later))
        };
        assert!(!is_on_after(10, 500, 0), "what came before the first is unknown");
        assert!(!is_on_after(110, 502, 0));
        assert!(is_on_after(113, 511, 70));
        assert!(!is_on_after(116, 520, 80));
        assert!(!is_on_after(200, 100_000, 1000));
    }
}
