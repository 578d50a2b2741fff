//! Allowances on modelled machines and written cgroup files, and pools on the real machine.

use crate::skip;
#[path = "../../tests/support/test_data.rs"]
mod test_data;

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use super::cgroup::Limits;
use super::*;
use crate::settings::Settings;
use crate::wire::{decode_value, encode_message};

/// Eight cores of two threads, treated as real so that limits and pinning apply.
fn eight_cores() -> Machine {
    let machine = Machine::from_synthetic("pack:2 [numa(memory=4096)] core:4 pu:2").unwrap();
    Machine { modelled: false, ..machine }
}

/// Tests run side by side, and must not find the cores claimed by each other.
fn unclaimed(settings: &Settings) -> Settings {
    Settings { no_claims: Some(true), ..settings.clone() }
}

fn allowances(sharers: usize, limits: Limits, settings: &Settings) -> Vec<Allowance> {
    let settings = &unclaimed(settings);
    let place =
        |index| Placement { index, sharers, ranks_on_machine: sharers, ..Placement::alone() };
    (0..sharers)
        .map(|index| Allowance::new(eight_cores(), limits, settings, &place(index)))
        .collect()
}

fn lone_node(limits: Limits, settings: &Settings) -> Node {
    allowances(1, limits, settings)[0].node()
}

/// The limits of a process in `group`, with these files under a mount of `filesystem`.
fn limits_from(group: &str, root: &str, filesystem: &str, files: &[(&str, &str)]) -> Limits {
    let process = tempfile::tempdir().unwrap();
    let write = |path: &Path, text: &str| {
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, format!("{text}\n")).unwrap();
    };
    let mount = process.path().join("control groups");
    let escaped = mount.to_str().unwrap().replace(' ', "\\040");
    let mounts = format!(
        "20 1 8:1 / / rw - ext4 /dev/sda1 rw\n30 20 0:26 {root} {escaped} rw shared:4 - {filesystem}"
    );
    write(&process.path().join("mountinfo"), &mounts);
    write(&process.path().join("cgroup"), group);
    files.iter().for_each(|(name, text)| write(&mount.join(name), text));
    Limits::of(process.path())
}

fn v2_limits(files: &[(&str, &str)]) -> Limits {
    limits_from("0::/jobs/one", "/", "cgroup2 cgroup2 rw", files)
}

#[test]
fn a_v2_quota_on_any_level_sets_weight_and_workers_and_stops_pinning() {
    for (own, parent, weight, workers) in [
        ("150000 100000", "max 100000", 1.5, 2),
        ("max 100000", "150000 100000", 1.5, 2),
        ("400000 100000", "75000 50000", 1.5, 2),
        ("50000 100000", "150000 100000", 0.5, 1),
    ] {
        let limits = v2_limits(&[("jobs/one/cpu.max", own), ("jobs/cpu.max", parent)]);
        for hardware_threads in [None, Some(true)] {
            let node = lone_node(limits, &Settings { hardware_threads, ..Settings::default() });
            assert_eq!((node.weight, node.workers, node.pinned), (weight, workers, false));
        }
    }
}

#[test]
fn a_quota_that_is_absent_unreadable_or_ample_changes_nothing() {
    for text in ["max 100000", "", "5 0", "0 100000", "many words here", "1600000 100000"] {
        let node = lone_node(v2_limits(&[("jobs/one/cpu.max", text)]), &Settings::default());
        assert_eq!((node.weight, node.workers, node.pinned), (8.0, 8, true), "{text:?}");
    }
}

#[test]
fn a_v1_quota_is_found_below_a_container_s_mount_root() {
    let limits = limits_from(
        "5:cpuset:/\n4:cpu,cpuacct:/docker/abc/job\n0::/",
        "/docker/abc",
        "cgroup cgroup rw,cpu,cpuacct",
        &[
            ("job/cpu.cfs_quota_us", "-1"),
            ("job/cpu.cfs_period_us", "100000"),
            ("cpu.cfs_quota_us", "250000"),
            ("cpu.cfs_period_us", "100000"),
        ],
    );
    assert_eq!(limits, Limits { quota: Some(2.5), memory: None });
}

#[test]
fn sharers_divide_the_quota_and_the_memory_limit() {
    let limits = v2_limits(&[
        ("jobs/cpu.max", "350000 100000"),
        ("jobs/memory.max", "4000"),
        ("jobs/one/memory.max", "max"),
    ]);
    let nodes = allowances(3, limits, &Settings::default()).into_iter().map(|each| each.node);
    let shares: Vec<_> = nodes.map(|node| (node.workers, node.weight, node.memory)).collect();
    assert_eq!(shares, [(2, 1.75, 2000), (1, 0.875, 1000), (1, 0.875, 1000)]);
}

#[test]
fn sharers_take_disjoint_cores_that_cover_the_node() {
    for (hardware_threads, cpus) in [(false, 8), (true, 16)] {
        let settings = Settings { hardware_threads: Some(hardware_threads), ..Settings::default() };
        for sharers in 1..=8 {
            let all = allowances(sharers, Limits::default(), &settings);
            let taken: Vec<_> = all.iter().flat_map(|each| &each.workers).map(|w| w.cpu).collect();
            assert_eq!((taken.len(), BTreeSet::from_iter(taken).len()), (cpus, cpus));
            assert_eq!(all.iter().map(|each| each.node.cores).sum::<u32>(), 8);
            assert!(all.iter().all(|each| each.node.pinned));
        }
    }
}

#[test]
fn more_ranks_than_cores_get_one_unpinned_worker_each() {
    let settings = Settings { cores: Some(2), hardware_threads: Some(true), ..Settings::default() };
    for Allowance { node, .. } in allowances(5, Limits::default(), &settings) {
        assert_eq!((node.workers, node.pinned, node.weight, node.cap), (1, false, 0.4, Some(2)));
    }
}

#[test]
fn spinning_needs_a_cpu_for_every_rank_and_no_quota() {
    let may_spin = |ranks_on_machine, quota| {
        let placement = Placement { ranks_on_machine, ..Placement::alone() };
        let limits = Limits { quota, memory: None };
        Allowance::new(Machine::simulated(4), limits, &Settings::default(), &placement).may_spin()
    };
    assert!(may_spin(1, None));
    assert!(!may_spin(100_000, None));
    assert!(!may_spin(1, Some(0.5)));
}

#[test]
fn ranks_that_are_bound_apart_may_spin() {
    let may_spin = |sharers| {
        let placement = Placement { sharers, ranks_on_machine: 100_000, ..Placement::alone() };
        let settings = unclaimed(&Settings::default());
        Allowance::new(eight_cores(), Limits::default(), &settings, &placement).may_spin()
    };
    assert!(may_spin(1) && !may_spin(100_000));
}

#[test]
fn an_impossible_placement_is_an_error() {
    let error = |placement| discover(&Settings::default(), &placement).unwrap_err().to_string();
    assert!(error(Placement { index: 1, ..Placement::alone() }).contains("local rank 1"));
    for cores in [0, usize::MAX] {
        let error = error(Placement { simulated_cores: Some(cores), ..Placement::alone() });
        assert!(error.contains(&format!("not {cores}")), "{error}");
    }
}

#[test]
fn unlike_machines_agree_on_counts_and_shares() {
    let Some(folder) = test_data::test_data("topologies") else { return };
    let cards = ["smt2-xeon-4p2c.xml", "offline-asymmetric.xml", "arm-2c.xml"].map(|file| {
        let machine = Machine::from_xml(&folder.join(file)).unwrap();
        let (settings, placement) = (Settings::default(), Placement::alone());
        let allowance = Allowance::new(machine, Limits::default(), &settings, &placement);
        encode_message(&allowance.node)
    });
    let cluster = crate::Cluster::new(cards.map(|card| decode_value(&card).unwrap()).into());
    assert_eq!(cluster.core_counts(), [8, 6, 2]);
    let locals = [0, 1, 2].map(|rank| cluster.partition(rank, 1600).local());
    assert_eq!(locals, [0..800, 800..1400, 1400..1600]);
}

fn real_allowance() -> Allowance {
    discover(&unclaimed(&Settings::default()), &Placement::alone()).unwrap()
}

#[test]
fn one_refused_pin_leaves_every_worker_unpinned() {
    let mut allowance = real_allowance();
    let beyond_any_mask =
        Worker { index: allowance.workers.len(), cpu: 5000, ..allowance.workers[0] };
    allowance.workers.push(beyond_any_mask);
    let pool = Pool::start(&allowance, true).unwrap();
    assert!(!pool.is_pinned());
    let own_mask = || rustix::thread::sched_getaffinity(None).unwrap();
    for (worker, mask) in pool.broadcast(|_| (worker().unwrap(), own_mask())) {
        assert_eq!((worker.pinned, mask), (false, own_mask()));
    }
}

#[test]
fn a_pool_knows_its_own_workers() {
    let [outer, inner] = [(); 2].map(|()| Pool::start(&real_allowance(), true).unwrap());
    assert!(!outer.is_current() && worker().is_none());
    assert!(outer.install(|| outer.is_current() && !inner.is_current()));
    assert!(outer.install(|| inner.install(|| inner.is_current())));
    outer.in_place_scope(|scope| {
        assert!(!outer.is_current());
        scope.spawn(|_| assert!(outer.is_current()));
    });
}

#[test]
fn a_private_pool_can_be_dropped_by_its_own_worker() {
    let pool = Arc::new(Pool::start(&real_allowance(), true).unwrap());
    let (hand_over, handed) = crossbeam_channel::bounded::<Arc<Pool>>(1);
    let (report, dropped) = crossbeam_channel::bounded(1);
    pool.install(|| {
        rayon::spawn(move || {
            drop(handed.recv());
            report.send(()).unwrap();
        });
    });
    hand_over.send(pool).unwrap();
    dropped.recv_timeout(Duration::from_secs(30)).unwrap();
}
