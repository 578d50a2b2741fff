//! The CPU quota and the memory limit of this process's control groups, which hwloc does not see.

use std::fs;
use std::path::{Path, PathBuf};

/// The tightest limits among the process's groups and their parents.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Limits {
    /// In CPUs.
    pub(super) quota: Option<f64>,
    /// In bytes.
    pub(super) memory: Option<u64>,
}

impl Limits {
    /// Reads the limits of the process whose folder in /proc is `process`. A file that is missing,
    /// or holds no number, sets no limit.
    pub(super) fn of(process: &Path) -> Self {
        let (groups, mounts) = (read(process, "cgroup"), read(process, "mountinfo"));
        let levels = |controller| levels(&groups, &mounts, controller);
        let quotas = levels("cpu").into_iter().filter_map(|level| level.quota());
        let memories = levels("memory").into_iter().filter_map(|level| level.memory());
        Self { quota: quotas.reduce(f64::min), memory: memories.min() }
    }
}

/// One group's folder.
struct Level {
    folder: PathBuf,
    is_v2: bool,
}

impl Level {
    fn quota(&self) -> Option<f64> {
        let (allowed, period) = if self.is_v2 {
            let text = read(&self.folder, "cpu.max");
            let (allowed, period) = text.split_once(' ')?;
            (positive(allowed)?, positive(period)?)
        } else {
            let number = |name| positive(&read(&self.folder, name));
            (number("cpu.cfs_quota_us")?, number("cpu.cfs_period_us")?)
        };
        Some(allowed as f64 / period as f64)
    }

    fn memory(&self) -> Option<u64> {
        let name = if self.is_v2 { "memory.max" } else { "memory.limit_in_bytes" };
        positive(&read(&self.folder, name))
    }
}

/// The process's group under `controller`, and as many of its parents as are mounted.
fn levels(groups: &str, mounts: &str, controller: &str) -> Vec<Level> {
    let names_it = |list: &str| list.split(',').any(|name| name == controller);
    // A line of /proc/PID/cgroup reads `id:controllers:path`, with no controllers for version 2.
    let memberships = || groups.lines().filter_map(|line| line.split_once(':')?.1.split_once(':'));
    let membership = (memberships().find(|(list, _)| names_it(list)))
        .or_else(|| memberships().find(|(list, _)| list.is_empty()));
    let Some((list, group)) = membership else { return Vec::new() };
    let is_v2 = list.is_empty();

    // A line of mountinfo reads `id parent device root mount-point ... - type source options`.
    let below_mount = |line: &str| {
        let (place, filesystem) = line.split_once(" - ")?;
        let mut filesystem = filesystem.split(' ');
        let holds_controller = match filesystem.next()? {
            "cgroup2" => is_v2,
            "cgroup" => names_it(filesystem.nth(1)?),
            _ => false,
        };
        let mut paths = holds_controller.then(|| place.split(' ').skip(3).map(unescape))?;
        let (root, mount_point) = (paths.next()?, paths.next()?);
        let inside = Path::new(group).strip_prefix(root).ok()?;
        let level = |path| Level { folder: mount_point.join(path), is_v2 };
        Some(inside.ancestors().map(level).collect())
    };
    mounts.lines().filter_map(below_mount).max_by_key(Vec::len).unwrap_or_default()
}

fn unescape(path: &str) -> PathBuf {
    path.replace("\\040", " ").replace("\\134", "\\").into()
}

fn read(folder: &Path, name: &str) -> String {
    String::from_utf8_lossy(&fs::read(folder.join(name)).unwrap_or_default()).into_owned()
}

/// "No limit" is written as `max` or as `-1`.
fn positive(text: &str) -> Option<u64> {
    text.trim().parse().ok().filter(|&number| number > 0)
}
