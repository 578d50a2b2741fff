//! Worker counts on modelled machines: real ones from `RAGTAG_TEST_DATA`, and ones made up here.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use crate::probe::{Probe, own_mask};
use crate::test_data::test_data;

fn on(file: impl AsRef<Path>) -> Probe {
    Probe::new().env("HWLOC_XMLFILE", file.as_ref())
}

#[test]
fn every_real_machine_gets_one_worker_per_core_or_on_request_per_thread() {
    let Some(folder) = test_data("topologies") else { return };
    let table = fs::read_to_string(folder.join("expected.tsv")).unwrap();
    let rows: Vec<Vec<_>> = table.lines().skip(1).map(|row| row.split('\t').collect()).collect();
    assert_eq!(rows.len(), 26);
    for row in rows {
        let file = row[0];
        let [cores, threads, packages, numa_nodes, kinds] =
            [1, 2, 3, 4, 5].map(|column| row[column].parse::<u32>().unwrap());
        let cores = if cores == 0 { threads } else { cores };
        // The table also counts packages and NUMA nodes that hold no usable core.
        let (packages, numa_nodes) = match file {
            "cgroup2-amd.xml" => (1, 2),
            "cpuset-amd-8n2c.xml" => (packages, 3),
            "ia64-17numa.xml" | "ia64-v1-format.xml" => (packages, numa_nodes - 1),
            _ => (packages.max(1), numa_nodes),
        };

        let report = on(folder.join(file)).report();
        report.assert_unpinned();
        let node = report.node();
        assert!(node.modelled && node.weight == f64::from(cores), "{file}: {node:?}");
        assert_eq!([node.cores, node.workers, report.workers.len() as u32], [cores; 3], "{file}");
        assert_eq!((node.packages, node.numa_nodes), (packages, numa_nodes), "{file}");
        assert_eq!(node.kinds.len() as u32, kinds.max(1), "{file}");

        let report = on(folder.join(file)).env("RAGTAG_HARDWARE_THREADS", "1").report();
        let cpus = BTreeSet::from_iter(report.cpus());
        assert_eq!((report.node().cores, cpus.len() as u32), (cores, threads), "{file}");
    }
}

#[test]
fn offline_cpus_get_no_worker() {
    let Some(folder) = test_data("topologies") else { return };
    let cpus = on(folder.join("offline-cpu0-node0.xml")).report().cpus();
    assert_eq!((cpus.len(), cpus[0]), (17, 4));
}

#[test]
fn hybrid_cpus_show_their_kinds_and_can_use_the_fast_one_alone() {
    let Some(folder) = test_data("topologies") else { return };
    for (file, kinds, shown) in [
        ("hybrid-raptorlake.xml", &[6, 8][..], "6 + 8"),
        ("hybrid-arrowlake-3kinds.xml", &[2, 8, 2], "2 + 8 + 2"),
        ("hybrid-amd-strixpoint.xml", &[4, 8], "4 + 8"),
    ] {
        let report = on(folder.join(file)).report();
        assert!(report.node().kinds == kinds && report.table.contains(shown), "{}", report.table);
        let fast = on(folder.join(file)).env("RAGTAG_FAST_CORES", "1").report();
        assert_eq!(fast.cpus(), report.cpus()[..kinds[0] as usize]);
    }
}

/// CPU 0 is a slow core, CPUs 1 and 2 are a fast one, and CPU 3 is outside the cpuset.
fn small_hybrid() -> String {
    let object = |kind: &str, index: u32, cpus: u32, more: &str, inside: &[String]| {
        let cpus = format!(r#"cpuset="{cpus:#x}" complete_cpuset="{cpus:#x}""#);
        let sets = format!(r#"{cpus} nodeset="0x1" complete_nodeset="0x1"{more}"#);
        format!(
            "<object type=\"{kind}\" os_index=\"{index}\" {sets}>\n{}</object>\n",
            inside.concat()
        )
    };
    let thread = |cpu| object("PU", cpu, 1 << cpu, "", &[]);
    let parts = [
        object("NUMANode", 0, 0xf, r#" local_memory="1048576""#, &[]),
        object("Core", 0, 0x1, "", &[thread(0)]),
        object("Core", 1, 0x6, "", &[thread(1), thread(2)]),
        object("Core", 2, 0x8, "", &[thread(3)]),
    ];
    let machine =
        object("Machine", 0, 0xf, r#" allowed_cpuset="0x7" allowed_nodeset="0x1""#, &parts);
    format!(
        r#"<?xml version="1.0" encoding="UTF-8"?>
<topology version="2.0">
{machine}<cpukind cpuset="0x9" forced_efficiency="0"/>
<cpukind cpuset="0x6" forced_efficiency="1"/>
</topology>
"#
    )
}

#[test]
fn options_choose_among_a_hybrid_s_cores_fastest_first() {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, small_hybrid()).unwrap();
    for (variable, value, cpus, weight) in [
        ("RAGTAG_FAST_CORES", "0", &[1, 0][..], 2.0),
        ("RAGTAG_FAST_CORES", "1", &[1], 1.0),
        ("RAGTAG_CORES", "1", &[1], 1.0),
        ("RAGTAG_HARDWARE_THREADS", "1", &[1, 2, 0], 2.0),
        ("RAGTAG_WEIGHT", "0.25", &[1, 0], 0.25),
    ] {
        let report = on(&file).env(variable, value).report();
        assert_eq!((&report.cpus()[..], report.node().weight), (cpus, weight), "{variable}");
    }
}

#[test]
fn a_model_saved_on_windows_reads_the_same() {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, format!("\u{feff}\n{}", small_hybrid()).replace('\n', "\r\n")).unwrap();
    let report = on(&file).report();
    assert_eq!((&report.node().kinds[..], report.node().memory), (&[1, 1][..], 1 << 20));
}

#[test]
fn workers_know_their_core_and_numa_node_and_a_model_ignores_the_real_mask() {
    let report = Probe::new()
        .env("HWLOC_SYNTHETIC", "pack:1 l3:2 [numa] core:2 pu:2")
        .args(["taskset", "-c", &own_mask()[0].to_string()])
        .report();
    let places: Vec<_> = report.workers.iter().map(|it| (it.cpu, it.core, it.numa_node)).collect();
    assert_eq!(places, [(0, 0, 0), (2, 1, 0), (4, 2, 1), (6, 3, 1)]);
    assert_eq!((report.node().packages, report.node().numa_nodes), (1, 2));
}

#[test]
fn hardware_threads_stand_in_where_there_are_no_cores() {
    assert_eq!(Probe::new().env("HWLOC_SYNTHETIC", "pack:1 pu:3").report().cpus(), [0, 1, 2]);
}

/// The counts that each rank sees, where `ragtag run` starts one on each of `models`.
#[cfg(feature = "cli")]
fn counts_on(variable: &str, models: &[impl AsRef<std::ffi::OsStr>]) -> Vec<Vec<u32>> {
    let mut probe = Probe::new().args([env!("CARGO_BIN_EXE_ragtag"), "run"]);
    for (nth, model) in models.iter().enumerate() {
        let setting = format!("{variable}={}", model.as_ref().to_str().unwrap());
        probe = probe.args((nth > 0).then_some(":")).args(["env", &setting]).rank();
    }
    let reports = crate::probe::reports_in(&probe.succeed()[0]);
    reports.iter().map(|report| report.nodes.iter().map(|node| node.cores).collect()).collect()
}

#[cfg(feature = "cli")]
#[test]
fn ranks_on_different_models_are_on_different_machines() {
    let models = ["core:8 pu:2", "core:6 pu:1", "core:2 pu:1", "core:6 pu:1"];
    assert_eq!(counts_on("HWLOC_SYNTHETIC", &models), [[8, 3, 2, 3]; 4]);
    let Some(folder) = test_data("topologies") else { return };
    let files = ["smt2-xeon-4p2c.xml", "offline-asymmetric.xml", "arm-2c.xml"];
    assert_eq!(counts_on("HWLOC_XMLFILE", &files.map(|file| folder.join(file))), [[8, 6, 2]; 3]);
}
