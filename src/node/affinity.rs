//! The system calls that say where a thread may run.

use core_affinity::CoreId;
use rustix::process::{Pid, getpid};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use super::topology::Core;

/// The CPUs that a thread may run on.
#[derive(Clone, Copy, Debug)]
pub(super) struct Mask(CpuSet);

impl Mask {
    /// The main thread's mask, since the caller may itself be a pinned worker. `None` on a machine
    /// with more CPUs than a mask holds.
    pub(super) fn of_process() -> Option<Self> {
        sched_getaffinity(Some(getpid())).ok().map(Self)
    }

    pub(super) fn of(thread: i32) -> Option<Self> {
        sched_getaffinity(Some(Pid::from_raw(thread)?)).ok().map(Self)
    }

    /// The part of this mask that lies in `cpus`.
    pub(super) fn within(&self, cpus: &[usize]) -> Self {
        let mut part = CpuSet::new();
        cpus.iter().filter(|&&cpu| self.has(cpu)).for_each(|&cpu| part.set(cpu));
        Self(part)
    }

    pub(super) fn touches(&self, core: &Core) -> bool {
        core.cpus.iter().any(|&cpu| self.has(cpu))
    }

    fn has(&self, cpu: usize) -> bool {
        cpu < CpuSet::MAX_CPU && self.0.is_set(cpu)
    }

    pub(super) fn cpus(&self) -> usize {
        self.0.count() as usize
    }

    /// Gives the calling thread this mask. A system that refuses this has refused to narrow the
    /// thread's mask too, so there is nothing to report.
    pub(super) fn apply(&self) {
        let _ = sched_setaffinity(None, &self.0);
    }

    /// Gives the calling thread this mask until `f` returns or panics.
    pub(super) fn during<R>(&self, f: impl FnOnce() -> R) -> R {
        struct Restore(Mask);
        impl Drop for Restore {
            fn drop(&mut self) {
                self.0.apply();
            }
        }
        let _restore = sched_getaffinity(None).map(|before| Restore(Self(before)));
        self.apply();
        f()
    }
}

/// The CPUs in the main thread's mask, in rising order.
pub(crate) fn process_cpus() -> Vec<usize> {
    let mask = Mask::of_process();
    (0..CpuSet::MAX_CPU).filter(|&cpu| mask.is_some_and(|mask| mask.has(cpu))).collect()
}

/// Gives the main thread and the calling one the mask of another process, if the system agrees.
pub(crate) fn adopt_mask_of(process: i32) {
    if let Some(mask) = Mask::of(process) {
        let _ = sched_setaffinity(Some(getpid()), &mask.0);
        mask.apply();
    }
}

/// Keeps the calling thread, and what it starts, to these CPUs. Says whether the system agreed.
#[cfg(feature = "cli")]
pub(crate) fn confine_to(cpus: &[usize]) -> bool {
    Mask::of_process().is_some_and(|mask| sched_setaffinity(None, &mask.within(cpus).0).is_ok())
}

/// Pins the calling thread, and says whether the system agreed.
pub(super) fn pin_to(cpu: usize) -> bool {
    // core_affinity aborts the process on a CPU that does not fit in a mask.
    cpu < CpuSet::MAX_CPU && core_affinity::set_for_current(CoreId { id: cpu })
}
