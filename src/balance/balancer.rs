//! Keeps an iterative code's partition in step with the ranks' speeds.

use std::time::{Duration, Instant};

use super::advisor::{Advisor, Window};
use crate::cluster::Partition;
use crate::error::Result;
use crate::group::Group;
use crate::node::ThreadTimes;
use crate::wire::{Call, Operation, TypeCode};

/// Short steps are judged, and communicated, in windows of about this many seconds. That is several
/// of the system's time slices, so a rank that shares its cores looks evenly slow.
const WINDOW: f64 = 0.02;
/// The first steps are each a window, to correct a bad start quickly.
const FIRST_STEPS: u64 = 12;
/// Until a move has been timed, it is taken to cost this many steps.
const FIRST_MOVE: f64 = 2.0;

/// Proposes a new partition when ranks' compute times differ enough to repay moving the items.
///
/// ```
/// # use std::time::Instant;
/// # ragtag::testing::cluster(&[1, 1], |job| -> ragtag::Result<()> {
/// let mut partition = job.partition(10_000);
/// let mut balancer = job.balancer(&partition);
/// for _step in 0..100 {
///     let start = Instant::now();
///     // Compute `partition.local()` here. Leave waiting for other ranks out of the time.
///     if let Some(better) = balancer.step(start.elapsed())? {
///         // Move the data here.
///         partition = better;
///     }
/// }
/// # Ok(partition.local()).map(drop) });
/// ```
pub struct Balancer {
    group: Group,
    partition: Partition,
    advisor: Advisor,
    steps: u64,
    /// The length of the current window, and how far it has got.
    window_steps: u32,
    steps_in_window: u32,
    computed: Duration,
    thread_times: Option<ThreadTimes>,
    /// When a move was last proposed, and of how many items, until its cost is known.
    last_move: Option<(Instant, usize)>,
    /// What the step after that move spent on anything but computing.
    move_overhead: Option<Duration>,
    /// The seconds and items of the last move that was timed.
    timed_move: Option<(f64, usize)>,
}

impl Group {
    /// A balancer that starts from `partition`. Its proposals keep that partition's
    /// [alignment](Partition::aligned) and [memory cap](Partition::within_memory).
    pub fn balancer(&self, partition: &Partition) -> Balancer {
        Balancer {
            group: self.clone(),
            partition: partition.clone(),
            advisor: Advisor::new(self.speeds()),
            steps: 0,
            window_steps: 1,
            steps_in_window: 0,
            computed: Duration::ZERO,
            thread_times: None,
            last_move: None,
            move_overhead: None,
            timed_move: None,
        }
    }
}

impl Balancer {
    /// Takes this rank's compute time for one step. Every rank calls it in every step, and all get
    /// the same answer. It takes a proposal as adopted.
    ///
    /// It is a collective, but with short steps it communicates only about every 20 ms.
    pub fn step(&mut self, compute_time: Duration) -> Result<Option<Partition>> {
        if let Some((proposed, _)) = self.last_move {
            self.move_overhead
                .get_or_insert_with(|| proposed.elapsed().saturating_sub(compute_time));
        }
        self.computed = self.computed.saturating_add(compute_time);
        (self.steps, self.steps_in_window) = (self.steps + 1, self.steps_in_window + 1);
        if self.steps_in_window < self.window_steps || self.group.size() == 1 {
            self.steps_in_window %= self.window_steps;
            return Ok(None);
        }
        let window = self.close_window()?;
        let counts = |partition: &Partition| {
            partition.ranges().map(|it| it.len() as f64).collect::<Vec<_>>()
        };
        // A small move costs nearly as much as a large one, since ranks copy what they keep too.
        let step = window.seconds.iter().sum::<f64>() / self.group.size() as f64;
        let (seconds, items) = self.timed_move.unwrap_or((FIRST_MOVE * step, usize::MAX));
        let place = |weights: &[f64]| {
            let (rank, len) = (self.group.rank(), self.partition.len());
            let new = self.group.cluster().partition_by_weights(rank, len, weights).ok()?;
            let new = new.refined_like(&self.partition).ok()?;
            let scale = most_moved(&self.partition, &new) as f64 / items as f64;
            let counts = counts(&new);
            Some((new, counts, seconds * scale.max(1.0)))
        };
        let proposal = self.advisor.advise(window, &counts(&self.partition), place);
        if let Some(new) = &proposal {
            self.last_move = Some((Instant::now(), most_moved(&self.partition, new)));
            self.partition = new.clone();
        }
        Ok(proposal)
    }

    /// A rank that shares its core with other processes can compute a short step undisturbed, and
    /// pay for it by queueing when it next wakes. The others wait just the same, so that counts too.
    fn take_busy_time(&mut self) -> Duration {
        let computed = std::mem::take(&mut self.computed);
        let is_pinned = self.group.cluster().nodes()[self.group.rank()].pinned;
        let now = is_pinned.then(ThreadTimes::now).flatten();
        let before = std::mem::replace(&mut self.thread_times, now);
        let spent = now.zip(before).and_then(|(now, before)| now.since(before));
        spent.map_or(computed, |it| computed.max(computed.min(it.running) + it.queueing))
    }

    /// Tells every rank every rank's times.
    fn close_window(&mut self) -> Result<Window> {
        self.group.check_arguments(self.group.check_partition("balancer", &self.partition))?;
        let steps = f64::from(std::mem::take(&mut self.steps_in_window));
        let overhead = self.move_overhead.take().unwrap_or_default();
        let mine = [self.take_busy_time().as_secs_f64() / steps, overhead.as_secs_f64()];
        let call =
            Call::new(Operation::Balance, self.partition.mix_into(TypeCode::of_value::<Self>()));
        let all = self.group.collective(call, |call| call.all_gather_one(mine))?;
        if let Some((_, items)) = self.last_move.take() {
            // The rank that waited least for others shows best what the move itself took.
            let overhead = all.iter().map(|[_, overhead]| *overhead).fold(f64::INFINITY, f64::min);
            self.timed_move = Some((overhead, items.max(1)));
        }
        let seconds: Vec<f64> = all.iter().map(|[seconds, _]| *seconds).collect();
        if self.steps >= FIRST_STEPS {
            let fitting = WINDOW / seconds.iter().copied().fold(0.0, f64::max);
            self.window_steps = (fitting as u32).clamp(1, (2 * self.window_steps).min(10_000));
        }
        Ok(Window { steps, seconds })
    }
}

/// The most items that one rank would send and receive.
fn most_moved(old: &Partition, new: &Partition) -> usize {
    let moved = old.ranges().zip(new.ranges()).map(|(old, new)| {
        let kept = (old.start.max(new.start)..old.end.min(new.end)).len();
        (old.len() - kept).saturating_add(new.len() - kept)
    });
    moved.max().unwrap_or(0)
}
