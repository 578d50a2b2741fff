//! Other processes that are tied to some of this machine's cores.

use std::collections::HashSet;

use procfs::process::{Stat, StatFlags, all_processes};
use procfs::{Current, LoadAverage};

use super::affinity::Mask;
use super::topology::Core;

/// The most threads that start-up looks at, so that no crowd of them can delay a job.
const LONGEST_LOOK: usize = 8192;

/// The CPUs on which a thread is running that cannot move to all of `cores`. Threads that can
/// will make way for a pinned worker by themselves.
pub(super) fn busy_cpus(cores: &[Core]) -> HashSet<usize> {
    let runnable = LoadAverage::current().map_or(0, |load| load.cur);
    if runnable <= 1 {
        return HashSet::new();
    }
    let running = threads().take(LONGEST_LOOK).filter(|(_, thread)| thread.state == 'R');
    running
        .filter(|(_, thread)| tied_mask(thread, cores).is_some())
        .filter_map(|(_, thread)| usize::try_from(thread.processor?).ok())
        .collect()
}

/// The threads of other processes, each after its process's id.
pub(super) fn threads() -> impl Iterator<Item = (i32, Stat)> {
    let processes = all_processes().into_iter().flatten().flatten();
    let others = processes.filter(|process| process.pid as u32 != std::process::id());
    let tasks = others.flat_map(|process| process.tasks().into_iter().flatten().flatten());
    tasks.filter_map(|task| Some((task.pid, task.stat().ok()?)))
}

/// The mask of a user's live thread, if it leaves out some of `cores`.
pub(super) fn tied_mask(thread: &Stat, cores: &[Core]) -> Option<Mask> {
    let is_users = thread.flags & StatFlags::PF_KTHREAD.bits() == 0 && thread.state != 'Z';
    Mask::of(thread.pid).filter(|mask| is_users && !cores.iter().all(|core| mask.touches(core)))
}
