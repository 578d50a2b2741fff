use std::collections::BTreeSet;

use crate::mock::Hosts;
use crate::skip::skip;
use crate::support::{Run, eventually};

/// A task that stays until `count` have started, so that each has a slot of its own.
fn meeting(count: usize, then: &str) -> String {
    format!("echo >>met; until [ $(wc -l <met) -ge {count} ]; do sleep 0.02; done; {then}")
}

#[test]
fn tasks_are_pinned_one_to_each_core() {
    let hosts = Hosts::new();
    let info = hosts.ragtag("info --json").finish().ok().stdout;
    let node = &serde_json::from_str::<serde_json::Value>(&info).unwrap()["nodes"][0];
    if node["pinned"] != true {
        return skip("this machine does not pin");
    }
    let cores = node["cores"].as_u64().unwrap() as usize;
    let report =
        "echo at $RAGTAG_TASK_CORES $RAGTAG_TASK_CPUS $(grep Cpus_allowed_l /proc/$$/status)";
    let done = hosts.script(&format!("--range 1-{cores}"), &meeting(cores, report)).finish().ok();
    let rows = Vec::from_iter(done.lines("at ").iter().map(|it| Vec::from_iter(it.split(' '))));
    assert!(rows.iter().all(|row| row[1] == row[3]), "{rows:?}");
    assert_eq!(BTreeSet::from_iter(rows.iter().map(|row| row[3])).len(), cores);

    let last = &rows[cores - 1];
    let again =
        hosts.script(&format!("--range 1-5 --on localhost:{}", last[0]), report).finish().ok();
    assert_eq!(again.lines("at "), vec![last.join(" "); 5]);
}

#[test]
fn wide_tasks_get_neighbours_within_a_numa_node() {
    let report = "echo at $RAGTAG_TASK_CORES $OMP_NUM_THREADS $RAYON_NUM_THREADS \
                  ${RAGTAG_RANK-none} ${HWLOC_PLUGINS_PATH-none}";
    let hosts = Hosts::new();
    let mut farm = hosts.script("--range 1-3 --cores-per-task 2", &meeting(3, report));
    farm.env("HWLOC_SYNTHETIC", "package:2 numa:1 core:3 pu:2").env_remove("HWLOC_PLUGINS_PATH");
    let expected = ["0,1", "2,5", "3,4"].map(|cores| format!("{cores} 2 2 none none"));
    assert_eq!(farm.finish().ok().lines("at "), expected);
}

#[test]
fn a_line_names_its_place() {
    let hosts = Hosts::new();
    let report = "echo $RAGTAG_TASK_HOST:$RAGTAG_TASK_CORES";
    let lines =
        ["--on sim2:3 ", "", "--on\tSIM1 ", "--on=sim2:3 ", ""].map(|on| format!("{on}{report}\n"));
    hosts.write("list", lines.concat());
    let done = hosts.farm("--simulate 1,4,2 -k --commands list --on sim3:1").finish().ok();
    assert_eq!(done.stdout, "sim2:3\nsim3:1\nsim1:0\nsim2:3\nsim3:1\n");
}

#[test]
fn limits_hold_on_each_node_and_in_all() {
    for (limit, in_all, on_a_node) in [("--jobs 3", 3, 3), ("--jobs-per-node 2", 4, 2)] {
        let hosts = Hosts::new();
        let note = |sign| format!("echo {sign}1 $RAGTAG_TASK_HOST >>trace");
        let task =
            format!("{}; {}", note('+'), meeting(in_all, &format!("sleep 0.05; {}", note('-'))));
        hosts.script(&format!("--simulate 4,4 --range 1-16 {limit}"), &task).finish().ok();
        let peak = |host| {
            let trace = hosts.read("trace");
            let steps = trace.lines().filter(|line| line.contains(host));
            let steps = steps.map(|line| line[..2].parse::<isize>().unwrap());
            steps.fold((0, 0), |(now, most), step| (now + step, most.max(now + step))).1 as usize
        };
        assert_eq!(peak("sim"), in_all);
        assert!(peak("sim1").max(peak("sim2")) <= on_a_node);
    }
}

#[test]
fn no_task_is_stuck_behind_a_slow_one() {
    let hosts = Hosts::new();
    let task =
        "if [ {} = 150 ]; then until [ $(wc -l <ran) = 299 ]; do sleep 0.05; done; fi; echo >>ran";
    hosts.script("--simulate 1,1 --range 1-300", task).finish().ok();
}

#[test]
fn a_node_can_have_more_cores_than_open_files() {
    let hosts = Hosts::new();
    let line = r#"ulimit -Sn 50; "$0" farm --simulate 40 --range 1-40 flock -s gate true"#;
    let gate = std::fs::File::create(hosts.folder().join("gate")).unwrap();
    rustix::fs::flock(&gate, rustix::fs::FlockOperation::LockExclusive).unwrap();
    let mut farm = hosts.shell(line).start();
    eventually("40 tasks", || (farm.family().len() > 40).then_some(()));
    drop(gate);
    farm.finish().ok();
}
