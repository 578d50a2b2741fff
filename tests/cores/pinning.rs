//! Pins on the real machine, as the kernel reports them.

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;

use crate::probe::{Probe, Report, cpu_list, own_mask, reports_in};
use crate::skip::skip;

/// A rank with no settings, if this machine gives it two or more pinned cores.
pub fn plain_rank() -> Option<Report> {
    let report = Probe::new().report();
    if report.node().cores < 2 || report.node().quota.is_some() {
        skip("needs two cores and no CPU quota");
        return None;
    }
    Some(report)
}

/// The hardware threads of the core that holds `cpu`, from the kernel and not from hwloc.
fn siblings(cpu: usize) -> Option<Vec<usize>> {
    let path = format!("/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list");
    fs::read_to_string(path).ok().map(|text| cpu_list(&text))
}

#[test]
fn one_worker_is_pinned_to_each_core_and_the_caller_keeps_its_mask() {
    let Some(report) = plain_rank() else { return };
    report.assert_pinned();
    let cores: BTreeSet<_> = own_mask().into_iter().filter_map(siblings).collect();
    let mut taken: Vec<_> = report.cpus().into_iter().filter_map(siblings).collect();
    taken.sort();
    assert_eq!(taken, Vec::from_iter(cores));
    assert_eq!(report.caller_mask, own_mask());
}

#[test]
fn a_process_started_inside_unpinned_has_the_whole_mask() {
    let Some(report) = plain_rank() else { return };
    assert!(report.workers.iter().all(|worker| worker.child_mask == own_mask()), "{report:?}");
}

#[test]
fn taskset_leaves_one_worker_on_the_chosen_cpu() {
    let Some(plain) = plain_rank() else { return };
    let cpu = plain.cpus()[1];
    let report = Probe::new().args(["taskset", "-c", &cpu.to_string()]).report();
    report.assert_pinned();
    assert_eq!((report.cpus(), report.node().cores), (vec![cpu], 1));
    assert_eq!(report.workers[0].child_mask, [cpu]);
}

#[test]
fn a_cap_leaves_fewer_pinned_workers() {
    let Some(plain) = plain_rank() else { return };
    let report = Probe::new().env("RAGTAG_CORES", "1").env("RAYON_NUM_THREADS", "5").report();
    report.assert_pinned();
    assert_eq!((&report.cpus()[..], report.node().cap), (&plain.cpus()[..1], Some(1)));
    let generous = Probe::new().env("RAGTAG_CORES", "100000").report();
    assert_eq!((generous.cpus(), generous.node().cap), (plain.cpus(), None));
}

#[test]
fn pinning_can_be_turned_off() {
    let report = Probe::new().env("RAGTAG_NO_PINNING", "1").report();
    report.assert_unpinned();
    assert!(report.table.contains("unpinned"), "{}", report.table);
}

#[test]
fn refused_pinning_is_said_once_and_the_job_runs_unpinned() {
    let Some(plain) = plain_rank() else { return };
    let refusing = ["strace", "-f", "-o/dev/null", "-einject=sched_setaffinity:error=EPERM"];
    let trial = Command::new(refusing[0]).args(&refusing[1..]).arg("true").output();
    if !trial.is_ok_and(|output| output.status.success()) {
        return skip("needs a working strace");
    }
    let [stdout, stderr] = Probe::new().args(refusing).rank().succeed();
    let report = reports_in(&stdout).remove(0);
    report.assert_unpinned();
    assert_eq!(report.workers.len(), plain.workers.len());
    assert!(stderr.lines().count() == 1 && stderr.contains("unpinned"), "{stderr}");
}

#[cfg(feature = "cli")]
#[test]
fn ranks_on_one_node_pin_different_cores_until_they_outnumber_them() {
    let Some(plain) = plain_rank() else { return };
    let run = |ranks| {
        let launcher = [env!("CARGO_BIN_EXE_ragtag"), "run", "--cores", "2", "-n", ranks];
        reports_in(&Probe::new().args(launcher).rank().succeed()[0])
    };
    let two = run("2");
    two.iter().for_each(Report::assert_pinned);
    assert_eq!([two[0].cpus(), two[1].cpus()].concat(), plain.cpus()[..2]);

    let three = run("3");
    three.iter().for_each(Report::assert_unpinned);
    assert_eq!(Vec::from_iter(three.iter().map(|report| report.workers.len())), [1, 1, 1]);
}
