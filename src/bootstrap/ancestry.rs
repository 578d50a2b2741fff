//! Finds out from `/proc` what started this process, where its variables cannot tell.
//!
//! A program that a rank starts inherits the launcher's variables, but is no rank. A rank behind
//! `env -i` is one, but has no variables. To tell them apart, a process that joins a launch opens a
//! *marker*: an empty memfd whose name holds its pid and a hash of the launch's variables. A
//! descendant finds it among its own descriptors or, if those were closed, among an ancestor's.
//! (Setting a variable instead would race with `getenv` on other threads.)
//!
//! An ancestor of another user or user namespace, as outside a container, is *restricted*: only its
//! command line and its threads' names can be read.

use std::ffi::OsStr;
use std::fs;
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use parking_lot::Mutex;
use procfs::process::{Process, Stat};
use rustix::fs::{MemfdFlags, memfd_create};

use super::desk::{NOTES, SEAT_VARIABLE, TICKETS, Tickets};
use super::foreign::{OPEN_MPI_SIZE, PMI_SIZE, SLURM_SIZE, is_srun_step};
use super::hash_parts;
use crate::error::{Error, Result};
use crate::fork::ForkGuard;
use crate::hosts::variable;

const MARKER_PREFIX: &str = "ragtag-rank";
const RAGTAG_SIZE: &str = "RAGTAG_SIZE";

/// Variables that differ for the ranks of a launcher that a rank has started.
const LAUNCH_VARIABLES: [&str; 7] = [
    SEAT_VARIABLE,
    "PMIX_NAMESPACE",
    "PMI_FD",
    "PMI_RANK",
    PMI_SIZE,
    "SLURM_JOB_ID",
    "SLURM_STEP_ID",
];

/// Variables whose value is at most the number of ranks, the innermost launcher's first.
const SIZE_VARIABLES: [&str; 6] =
    [OPEN_MPI_SIZE, PMI_SIZE, "MV2_COMM_WORLD_SIZE", "PALS_LOCAL_SIZE", SLURM_SIZE, RAGTAG_SIZE];

/// The process names under which Open MPI 4 and 5 start ranks.
const OPEN_MPI_DAEMONS: [&str; 9] = [
    "mpiexec",
    "mpiexec.openmpi",
    "mpirun",
    "mpirun.openmpi",
    "orted",
    "orterun",
    "prte",
    "prted",
    "prterun",
];

/// The nearest ancestor that is a rank or a launcher.
enum Origin {
    Rank { launch_hash: u64 },
    RagtagRun { size: Option<usize> },
    MpiDaemon { name: String, size_variable: &'static str },
    SrunStep,
    Unknown,
}

struct Ancestry {
    origin: Origin,
    /// The size variables of this process and its ancestors below `origin`, the nearest first.
    sizes: Vec<(&'static str, usize)>,
}

static ANCESTRY: LazyLock<Ancestry> = LazyLock::new(Ancestry::read);

/// Opens this process's marker, which stays open.
pub(super) fn mark_as_rank() -> Result<()> {
    static MARKER: Mutex<Option<(OwnedFd, ForkGuard)>> = Mutex::new(None);
    let mut marker = MARKER.lock();
    if marker.is_none() {
        let name = format!("{MARKER_PREFIX} {} {}", std::process::id(), hash_launch_variables());
        let descriptor = memfd_create(name, MemfdFlags::empty())
            .map_err(|error| Error::startup(format!("memfd_create failed: {error}")))?;
        *marker = Some((descriptor, ForkGuard::new()));
    }
    Ok(())
}

/// Whether this process has inherited both a rank's marker and its variables. It reads no ancestor.
pub(super) fn has_inherited_marker() -> bool {
    let launch_hash = hash_launch_variables();
    list_inherited_markers().any(|marker| marker.launch_hash == launch_hash)
}

/// Whether the launcher's variables in this process belong to an ancestor that has called `init`.
pub(super) fn is_started_by_rank() -> bool {
    matches!(ANCESTRY.origin, Origin::Rank { launch_hash } if launch_hash == hash_launch_variables())
}

/// Whether mpirun or srun started several ranks, with no `ragtag run` between it and this process.
pub(super) fn is_started_by_foreign_launcher() -> bool {
    let has_several = |name| variable::count(name).is_ok_and(|size| size > Some(1));
    [OPEN_MPI_SIZE, PMI_SIZE, SLURM_SIZE].into_iter().any(has_several)
        && matches!(ANCESTRY.origin, Origin::MpiDaemon { .. } | Origin::SrunStep)
}

/// For a process that is about to be a job of one rank: fails if it was launched with others.
pub(super) fn check_launched_alone() -> Result<()> {
    let Ancestry { origin, sizes } = &*ANCESTRY;
    let find_size = |name| sizes.iter().find(|entry| entry.0 == name);
    let size = match origin {
        Origin::MpiDaemon { size_variable, .. } => find_size(*size_variable),
        Origin::RagtagRun { .. } => find_size(RAGTAG_SIZE),
        _ => SIZE_VARIABLES.into_iter().find_map(find_size),
    };
    let evidence = match (origin, size) {
        (Origin::Rank { .. } | Origin::RagtagRun { size: Some(1) }, _) => return Ok(()),
        (Origin::RagtagRun { size: Some(size) }, _) => format!("`ragtag run` started {size} ranks"),
        (_, Some((_, 1))) | (Origin::Unknown, None) => return Ok(()),
        (_, Some((name, size))) => format!("a launcher set {name}={size}"),
        (Origin::MpiDaemon { name, .. }, None) => format!("{name} started this process"),
        (Origin::RagtagRun { .. }, None) => "`ragtag run` started this process".to_owned(),
        (Origin::SrunStep, None) => "srun started this process".to_owned(),
    };
    Err(Error::startup(format!(
        "{evidence}, but this process cannot join the launch, and its ranks would run as separate \
         jobs; a wrapper must keep the launcher's variables and run one ragtag program at a time. \
         For a job of its own, start the program with `ragtag run`"
    )))
}

fn hash_launch_variables() -> u64 {
    hash_parts(LAUNCH_VARIABLES.map(|name| variable::text(name).unwrap_or_default()))
}

impl Ancestry {
    fn read() -> Self {
        let read_parent = |pid| {
            let process = Process::new(pid).ok()?;
            Some((process.stat().ok()?, process))
        };
        let parent = rustix::process::getppid().and_then(|pid| read_parent(pid.as_raw_pid()));
        let ancestors: Vec<_> =
            std::iter::successors(parent, |(stat, _)| read_parent(stat.ppid)).collect();
        let mut sizes = parse_sizes(variable::text);
        let markers = Vec::from_iter(list_inherited_markers());

        // A descendant that has been reparented no longer has its rank among its ancestors.
        let is_ancestor = |pid| ancestors.iter().any(|(stat, _)| stat.pid == pid);
        let mut origin = markers.iter().find(|it| !is_ancestor(it.pid)).map(Marker::to_origin);
        let mut restricted_ancestors = Vec::new();
        let mut ancestors = ancestors.iter();
        while origin.is_none()
            && let Some((stat, process)) = ancestors.next()
        {
            origin = markers.iter().find(|it| it.pid == stat.pid).map(Marker::to_origin);
            origin = origin.or_else(|| identify_by_name(stat, process));
            if origin.is_some() {
                break;
            }
            let Ok(environment) = process.environ() else {
                restricted_ancestors.push(process);
                origin = identify_by_subcommand(stat, process);
                continue;
            };
            let get_variable =
                |name: &str| environment.get(OsStr::new(name))?.to_str().map(Into::into);
            let ancestor_sizes = parse_sizes(get_variable);
            // Listing descriptors is slow, so unrelated ancestors such as a terminal are skipped.
            let is_in_launch = !sizes.is_empty()
                || !ancestor_sizes.is_empty()
                || stat.comm.contains("ragtag")
                || ["RAGTAG_NODE", "PMIX_RANK"]
                    .into_iter()
                    .any(|name| get_variable(name).is_some());
            origin = is_in_launch.then(|| identify_by_descriptors(stat.pid)).flatten();
            sizes.extend(ancestor_sizes.into_iter().filter(|_| origin.is_none()));
        }
        origin = origin.or_else(identify_by_stderr);
        if (origin.is_some() || !sizes.is_empty())
            && restricted_ancestors.into_iter().any(has_ragtag_threads)
        {
            origin = Some(Origin::Rank { launch_hash: hash_launch_variables() });
        }
        Self { origin: origin.unwrap_or(Origin::Unknown), sizes }
    }
}

fn parse_sizes(get_variable: impl Fn(&str) -> Option<String>) -> Vec<(&'static str, usize)> {
    let step_id = get_variable("SLURM_STEP_ID").and_then(|text| text.parse().ok());
    let names = SIZE_VARIABLES.into_iter();
    let names = names.filter(|&name| name != SLURM_SIZE || step_id.is_none_or(is_srun_step));
    names.filter_map(|name| Some((name, get_variable(name)?.parse().ok()?))).collect()
}

/// A rank has its own marker open, and the parent of `ragtag run`'s ranks has the notes FIFO open.
fn identify_by_descriptors(pid: i32) -> Option<Origin> {
    let paths: Vec<_> = list_open_paths(&pid.to_string()).collect();
    if let Some(marker) = paths.iter().filter_map(|it| Marker::parse(it)).find(|it| it.pid == pid) {
        return Some(marker.to_origin());
    }
    paths.iter().filter(|path| path.ends_with(NOTES)).find_map(|path| {
        let tickets = Tickets::from_bytes(&fs::read(path.with_file_name(TICKETS)).ok()?)?;
        Some(Origin::RagtagRun { size: Some(tickets.size) })
    })
}

fn identify_by_name(stat: &Stat, process: &Process) -> Option<Origin> {
    let size_variable = match stat.comm.as_str() {
        "slurmstepd" => {
            // Its title is `slurmstepd: [JOB.STEP]`, where a script's STEP is a word like `batch`.
            let title = process.cmdline().ok()?.concat();
            let mut numbers = title.split_once('.')?.1.split(|it: char| !it.is_ascii_digit());
            return is_srun_step(numbers.next()?.parse().ok()?).then_some(Origin::SrunStep);
        }
        "hydra_pmi_proxy" => PMI_SIZE,
        name if OPEN_MPI_DAEMONS.contains(&name) => OPEN_MPI_SIZE,
        _ => return None,
    };
    Some(Origin::MpiDaemon { name: stat.comm.clone(), size_variable })
}

/// Recognises a restricted launcher, or a farm's agent, which is a rank.
fn identify_by_subcommand(stat: &Stat, process: &Process) -> Option<Origin> {
    let words = stat.comm.contains("ragtag").then(|| process.cmdline().ok())??;
    match words.get(1)?.as_str() {
        "run" => Some(Origin::RagtagRun { size: None }),
        "agent" => Some(Origin::Rank { launch_hash: hash_launch_variables() }),
        _ => None,
    }
}

/// In a job over logins, a rank's stderr is the FIFO `ragtag.RANDOM/RANK.err`, which shows in any
/// namespace. Rank 0 may be the only one, so its FIFO proves nothing.
fn identify_by_stderr() -> Option<Origin> {
    let path = fs::read_link("/proc/self/fd/2").ok()?;
    let rank: usize = path.file_name()?.to_str()?.strip_suffix(".err")?.parse().ok()?;
    let is_in_control_directory = path.parent()?.file_stem()? == "ragtag";
    let is_fifo = fs::metadata("/proc/self/fd/2").ok()?.file_type().is_fifo();
    (rank > 0 && is_in_control_directory && is_fifo).then_some(Origin::RagtagRun { size: None })
}

/// Whether a process has a job's helper thread, or the first worker of its pool.
fn has_ragtag_threads(process: &Process) -> bool {
    let threads = process.tasks().into_iter().flatten().flatten();
    let mut names = threads.filter_map(|thread| Some(thread.stat().ok()?.comm));
    names.any(|name| name == "ragtag-helper" || name == "ragtag-0")
}

struct Marker {
    pid: i32,
    launch_hash: u64,
}

impl Marker {
    /// `path` has the form `/memfd:NAME (deleted)`.
    fn parse(path: &Path) -> Option<Self> {
        let name = path.to_str()?.strip_prefix("/memfd:")?.strip_prefix(MARKER_PREFIX)?;
        let mut words = name.split_whitespace();
        Some(Self { pid: words.next()?.parse().ok()?, launch_hash: words.next()?.parse().ok()? })
    }

    fn to_origin(&self) -> Origin {
        Origin::Rank { launch_hash: self.launch_hash }
    }
}

/// A rank that calls `exec` keeps its pid, and stays the rank.
fn list_inherited_markers() -> impl Iterator<Item = Marker> {
    let markers = list_open_paths("self").filter_map(|path| Marker::parse(&path));
    markers.filter(|marker| marker.pid as u32 != std::process::id())
}

fn list_open_paths(process: &str) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = fs::read_dir(format!("/proc/{process}/fd")).into_iter().flatten().flatten();
    entries.filter_map(|entry| fs::read_link(entry.path()).ok())
}
