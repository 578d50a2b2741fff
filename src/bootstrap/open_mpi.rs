//! Escapes Open MPI's default binding, which leaves a rank one core or one NUMA node.

use parking_lot::Mutex;
use procfs::process::Process;

use super::pmix::Pmix;
use crate::hosts::variable;
use crate::node::{self, Placement, adopt_mask_of, process_cpus};

/// Where Open MPI 4 passes on a user's choice of cores.
const CHOICES: [&str; 6] = [
    "OMPI_MCA_hwloc_base_binding_policy",
    "OMPI_MCA_hwloc_base_cpu_list",
    "OMPI_MCA_hwloc_base_cpu_set",
    "OMPI_MCA_orte_rankfile",
    "OMPI_MCA_rmaps_base_cpus_per_rank",
    "OMPI_MCA_rmaps_rank_file_path",
];

/// What a mapping policy holds if it chooses cores.
const CHOOSING_MAPS: [&str; 5] = ["PE=", "PE-LIST", "PELIST", "RANKFILE", "BYUSER"];

/// Open MPI's daemon, while this process has a binding that looks like the default.
static BINDER: Mutex<Option<i32>> = Mutex::new(None);

/// Finds out whether anyone chose this process's binding, as far as it can by itself.
pub(super) fn examine_binding(pmix: Option<&Pmix>) {
    // srun speaks PMIx too, but its daemon has the whole machine whatever the job was given.
    if variable::text("OMPI_COMM_WORLD_SIZE").is_some() && !was_chosen(pmix) {
        *BINDER.lock() = daemon();
    }
}

/// Whether the daemon is mpirun itself, and was told how many cores a rank gets. Open MPI 5 does
/// not pass that on, so the ranks on mpirun's host tell the others.
pub(super) fn is_chosen_on_command_line() -> bool {
    let words = BINDER.lock().and_then(|pid| Process::new(pid).ok()?.cmdline().ok());
    let words = words.unwrap_or_default().join(" ").to_ascii_uppercase();
    words.contains(":PE=") || words.contains("-CPUS-PER-")
}

/// Gives this process the daemon's mask, unless its own was chosen.
pub(super) fn undo_default_binding(is_chosen_elsewhere: bool) {
    BINDER.lock().take().filter(|_| !is_chosen_elsewhere).into_iter().for_each(adopt_mask_of);
}

fn was_chosen(pmix: Option<&Pmix>) -> bool {
    let stored = |key| pmix.and_then(|pmix| pmix.job_text(key));
    let maps = [stored("pmix.mapby"), variable::text("OMPI_MCA_rmaps_base_mapping_policy")];
    let maps = maps.map(Option::unwrap_or_default).concat().to_ascii_uppercase();
    // A wrapper such as taskset may have changed what Open MPI set.
    let bound_to = pmix.and_then(|pmix| cpu_list(&pmix.own_text("pmix.cpuset")?));
    let policy = stored("pmix.bindto");
    // Only `PE=` binds "to core" and gives several.
    let has_several = || node::survey(&Placement::alone()).is_ok_and(|it| it.cores.len() > 1);
    CHOICES.iter().any(|name| variable::text(name).is_some())
        || CHOOSING_MAPS.iter().any(|sign| maps.contains(sign))
        || policy.as_ref().is_some_and(|policy| !policy.contains("IF-SUPPORTED"))
        || bound_to.is_none_or(|cpus| cpus != process_cpus()) && pmix.is_some()
        || policy.is_some_and(|policy| policy.starts_with("CORE")) && has_several()
}

/// Reads `0-3,8`, which Open MPI 5 starts with `hwloc:`.
fn cpu_list(text: &str) -> Option<Vec<usize>> {
    let range = |item: &str| {
        let (low, high) = item.split_once('-').unwrap_or((item, item));
        Some(low.parse::<u16>().ok()?..=high.parse().ok()?)
    };
    let ranges: Option<Vec<_>> = text.rsplit(':').next()?.split(',').map(range).collect();
    Some(ranges?.into_iter().flatten().map(usize::from).collect())
}

/// The nearest ancestor that is not a wrapper around this rank.
fn daemon() -> Option<i32> {
    let name = std::ffi::OsStr::new("PMIX_RANK");
    let mut process = Process::myself().ok()?;
    while process.environ().ok()?.contains_key(name) {
        process = Process::new(process.stat().ok()?.ppid).ok()?;
    }
    Some(process.pid)
}
