//! Limits in real version 1 cgroups, which only root can make. The unit tests cover version 2, on
//! files that they write.

use std::fs;
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::pinning::plain_rank;
use crate::probe::{Probe, Report};
use crate::skip::skip;

/// A cgroup that is removed when dropped.
struct Group(PathBuf);

impl Group {
    /// A new group below the test's own.
    fn new(controller: &str) -> Option<Self> {
        let groups = fs::read_to_string("/proc/self/cgroup").unwrap();
        let own = groups.lines().find_map(|line| {
            let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
            controllers.split(',').any(|name| name == controller).then_some(path)
        });
        let group = own.and_then(|own| Self::below(format!("/sys/fs/cgroup/{controller}{own}")));
        if group.is_none() {
            skip(&format!("needs the right to make a version 1 {controller} cgroup"));
        }
        group
    }

    fn below(parent: impl Into<PathBuf>) -> Option<Self> {
        static NEXT: AtomicUsize = AtomicUsize::new(0);
        let number = NEXT.fetch_add(1, Ordering::Relaxed);
        let path = parent.into().join(format!("ragtag-test-{}-{number}", std::process::id()));
        fs::create_dir(&path).ok().map(|()| Self(path))
    }

    fn set(&self, name: &str, value: impl ToString) {
        fs::write(self.0.join(name), value.to_string()).unwrap();
    }

    fn report(&self, probe: Probe) -> Report {
        let join_then_run = ["sh", "-c", r#"echo $$ > "$0" && exec "$@""#];
        probe.args(join_then_run).args([self.0.join("cgroup.procs")]).report()
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        let _ = fs::remove_dir(&self.0);
    }
}

#[test]
fn a_parent_s_quota_sets_the_weight_and_the_workers_and_stops_pinning() {
    let Some(parent) = plain_rank().and_then(|_| Group::new("cpu")) else { return };
    let child = Group::below(&parent.0).unwrap();
    parent.set("cpu.cfs_period_us", 100_000);
    for (microseconds, weight, workers) in [(150_000, 1.5, 2), (50_000, 0.5, 1)] {
        parent.set("cpu.cfs_quota_us", microseconds);
        let report = child.report(Probe::new());
        report.assert_unpinned();
        assert_eq!((report.node().weight, report.workers.len()), (weight, workers));
        assert!(report.table.contains(&format!("CPU quota {weight}")), "{}", report.table);
    }
    let modelled = child.report(Probe::new().env("HWLOC_SYNTHETIC", "core:8 pu:1"));
    assert_eq!((modelled.node().weight, modelled.workers.len()), (8.0, 8));
}

#[test]
fn a_cpuset_leaves_only_its_cores() {
    let Some(plain) = plain_rank() else { return };
    let Some(group) = Group::new("cpuset") else { return };
    group.set("cpuset.mems", fs::read_to_string(group.0.join("../cpuset.mems")).unwrap());
    group.set("cpuset.cpus", plain.cpus()[1]);
    let report = group.report(Probe::new());
    report.assert_pinned();
    assert_eq!(report.cpus(), plain.cpus()[1..2]);
}

#[test]
fn a_memory_limit_is_the_node_s_memory() {
    let Some(group) = Group::new("memory") else { return };
    group.set("memory.limit_in_bytes", 256 << 20);
    assert_eq!(group.report(Probe::new()).node().memory, 256 << 20);
}
