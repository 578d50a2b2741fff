//! What the job has learned about each rank's speed.

use std::time::Duration;

use crate::cluster::Partition;
use crate::group::Group;

/// Less than this on each worker says more about wake-ups than about speed.
const LONG_ENOUGH: Duration = Duration::from_millis(2);
/// How much of an estimate comes from the latest loop.
const NEWS: f64 = 0.75;

/// Items per second with all `workers` busy, or 0 if there was too little work to tell.
pub(super) fn rate((items, busy): (usize, Duration), workers: usize) -> f64 {
    let each = busy / workers as u32;
    if each < LONG_ENOUGH || items < workers { 0.0 } else { items as f64 / each.as_secs_f64() }
}

impl Group {
    /// Each rank's fraction of the group's speed, the same on every rank. It starts as the shares
    /// of the cores, and each [`par_range`](Self::par_range) of more than a few milliseconds
    /// updates it from the items that each rank got through.
    pub fn speeds(&self) -> Vec<f64> {
        self.shared.speeds.lock().clone().unwrap_or_else(|| self.cluster().shares())
    }

    /// Splits `0..n` in proportion to [`speeds`](Self::speeds), without communication. Stealing
    /// loops start from this split.
    #[track_caller]
    pub fn measured_partition(&self, n: usize) -> Partition {
        self.record_partition(self.split_by_speeds(n))
    }

    pub(super) fn split_by_speeds(&self, n: usize) -> Partition {
        let (cluster, rank, speeds) = (self.cluster(), self.rank(), self.shared.speeds.lock());
        let learned = speeds.as_ref().map(|speeds| cluster.partition_by_weights(rank, n, speeds));
        learned.and_then(Result::ok).unwrap_or_else(|| cluster.partition(rank, n))
    }

    /// Takes every rank's [`rate`]. All ranks get the same ones, and only IEEE arithmetic follows,
    /// so all come to the same speeds.
    pub(super) fn learn(&self, rates: &[f64]) {
        let is_measured = |rate: f64| rate.is_normal() && rate > 0.0;
        if rates.len() != self.size() || rates.iter().filter(|&&rate| is_measured(rate)).count() < 2
        {
            return;
        }
        let mut speeds = self.speeds();
        let measured = || speeds.iter().zip(rates).filter(|(_, rate)| is_measured(**rate));
        // Ranks that were not measured keep their fractions.
        let scale = measured().map(|it| it.0).sum::<f64>() / measured().map(|it| it.1).sum::<f64>();
        let mut learned = self.shared.speeds.lock();
        let news = if learned.is_some() { NEWS } else { 1.0 };
        for (speed, &rate) in speeds.iter_mut().zip(rates).filter(|(_, rate)| is_measured(**rate)) {
            *speed += news * (rate * scale - *speed);
        }
        *learned = Some(speeds);
    }
}
