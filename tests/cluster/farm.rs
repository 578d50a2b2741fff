//! `ragtag farm` on real ssh hosts and in real schedulers.

use std::fs;

use serde_json::Value;

use crate::probe::run;
use crate::programs::s390x_builds;
use crate::rig::Rig;
use crate::support::{Run, eventually};

/// The records in the file `log`.
fn records(rig: &Rig) -> Vec<Value> {
    let log = fs::read_to_string(rig.home().join("log")).unwrap();
    log.lines().skip(1).map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn numbers(text: &str) -> Vec<usize> {
    text.lines().map(|line| line.parse().unwrap()).collect()
}

#[test]
#[ignore = "needs root"]
fn a_thousand_tasks_spread_over_seven_hosts_from_behind_a_firewall() {
    let rig = Rig::new(8);
    // node8 is the laptop. No connection can be made to it, or between the others.
    let refuse = |from| {
        format!(
            "nft 'add table ip wall; add chain ip wall in {{ type filter hook input priority 0; }};
                 add rule ip wall in {from} tcp flags syn / syn,ack drop'"
        )
    };
    rig.root("node8", &refuse(""));
    let hosts = Vec::from_iter((1..=7).map(|number| format!("node{number}")));
    hosts.iter().for_each(|host| _ = rig.root(host, &refuse("ip saddr != 10.77.0.8")));
    let line =
        "./ragtag farm -H 'node[1-7]' --range 1-1000 --log log -k sh -c 'echo {}; exec sleep 0.4'";
    let done = rig.user("node8", line).finish().ok();
    assert_eq!(numbers(&done.stdout), Vec::from_iter(1..=1000));
    let records = records(&rig);
    assert!(records.len() == 1000 && records.iter().all(|record| record["ok"] == true));
    for (host, cores) in hosts.iter().zip([4, 8, 12, 16, 4, 8, 12]) {
        let count = records.iter().filter(|record| record["host"] == **host).count();
        let ratio = count as f64 / (1000.0 * f64::from(cores) / 64.0);
        assert!((0.7..1.4).contains(&ratio), "{}", done.stderr);
        assert_eq!(rig.logins(host), ["10.77.0.8"]);
        rig.assert_clean(host);
    }
}

#[test]
#[ignore = "needs root"]
fn a_placed_task_runs_on_its_core_and_claims_no_other() {
    let rig = Rig::with_cores(3, "real");
    let cores = || {
        let hosts = run(&rig, "./ragtag cores --json -H node3").stdout;
        serde_json::from_str::<Value>(&hosts).unwrap()[0]["cores"].as_array().unwrap().clone()
    };
    let core = cores().pop().unwrap();
    let task = "sh -c 'echo $$ >/tmp/task; exec sleep 600'";
    let line = format!(
        "echo id $$; exec ./ragtag farm -H node2,node3 --on node3:{} --range 1-1 {task}",
        core["core"]
    );
    let mut farm = rig.user("node1", &line).start();
    let id = eventually("the task", || {
        Some(rig.root("node3", "cat /tmp/task || true")).filter(|it| !it.is_empty())
    });
    let look = format!(
        "cd /proc/{}; grep Cpus_allowed_list status | cut -f2; cut -d' ' -f39 stat",
        id.trim()
    );
    assert_eq!(numbers(&rig.root("node3", &look)), [core["cpus"][0].as_u64().unwrap() as usize; 2]);
    let claimed =
        cores().into_iter().filter(|it| it["claimed"] == true).map(|it| it["core"].clone());
    assert_eq!(Vec::from_iter(claimed), [core["core"].clone()]);

    rig.root("node1", &format!("kill -KILL {}", farm.await_lines("id ", 1)[0]));
    farm.finish();
    ["node1", "node2", "node3"].into_iter().for_each(|host| rig.assert_clean(host));
}

#[test]
#[ignore = "needs root"]
fn a_sweep_has_an_s390x_host_and_no_shared_folder() {
    let rig = Rig::new(3);
    rig.emulate("node2", "s390x");
    rig.install(&s390x_builds().join("ragtag"), "ragtag-s390x");
    let arch = std::env::consts::ARCH;
    // The task that the s390x host runs is a real s390x program.
    let line = format!(
        "mkdir /tmp/own; cd /tmp/own; cp ~/ragtag-s390x task-s390x; cp ~/ragtag task-{arch}
         ~/ragtag farm -H node2:2,node3:2 --agent ~/'ragtag-{{arch}}' --stage --range 1-12 -k \
           --log ~/log './task-{{arch}}' info --json"
    );
    let done = run(&rig, &line);
    let clusters = serde_json::Deserializer::from_str(&done.stdout).into_iter::<Value>();
    let ran = Vec::from_iter(clusters.map(|it| it.unwrap()["nodes"][0]["architecture"].clone()));
    assert!(ran.len() == 12 && ran.contains(&"s390x".into()) && ran.contains(&arch.into()));
    for record in records(&rig) {
        let expected = if record["host"] == "node2" { "s390x" } else { arch };
        assert_eq!(ran[record["index"].as_u64().unwrap() as usize - 1], expected);
    }
}

#[test]
#[ignore = "needs root"]
fn a_cut_off_hosts_tasks_go_to_another() {
    let rig = Rig::new(3);
    let task = "[ $RAGTAG_TASK_HOST = node2 ] || { touch up; exec sleep 600; }; echo {}";
    let line =
        format!("./ragtag farm -H node2,node3 --node-timeout 6 --range 1-40 -k sh -c '{task}'");
    let mut farm = rig.user("node1", &line).start();
    eventually("a task on node3", || rig.home().join("up").exists().then_some(()));
    rig.root("switch", "ip link set port3 nomaster");
    let done = farm.finish().ok();
    assert_eq!(numbers(&done.stdout), Vec::from_iter(1..=40));
    assert!(done.stderr.contains("node3 was lost"));
    rig.assert_clean("node3");
}

#[test]
#[ignore = "needs root"]
fn a_full_disk_leaves_no_output_and_no_success() {
    let rig = Rig::new(2);
    rig.root("node2", "mkdir /tmp/small; mount -t tmpfs -o size=64k none /tmp/small");
    let farm = "./ragtag farm -H node2 --range 1-1 --log log --output /tmp/small/out \
                sh -c 'head -c 100000 /dev/zero >out'";
    rig.user("node1", farm)
        .finish()
        .fails_with(&["task 1: cannot write /tmp/small/out", "No space"]);
    assert_eq!(rig.root("node2", "ls -A /tmp/small; mount -o remount,size=1m /tmp/small"), "");
    run(&rig, farm);
    assert_eq!(rig.root("node2", "wc -c </tmp/small/out"), "100000\n");
}

#[test]
#[ignore = "needs root"]
fn a_farm_uses_its_allocation_and_no_ssh() {
    let farm = "./ragtag farm --range 1-6 --log log -k echo {} >out";
    let grid_engine = format!(
        "echo '{farm}; touch over' | qsub -terse -cwd -j y -pe rr 6; until [ -e over ]; do sleep 0.1; done"
    );
    let slurm = format!("salloc -Q -N2 -w node3,node4 -c6 {farm}");
    for (scheduler, line) in [("slurm", slurm), ("grid-engine", grid_engine)] {
        let rig = Rig::new(4);
        rig.start_scheduler(scheduler);
        run(&rig, &line);
        assert_eq!(numbers(&run(&rig, "cat out").stdout), [1, 2, 3, 4, 5, 6]);
        let mut hosts = Vec::from_iter(records(&rig).iter().map(|it| it["host"].to_string()));
        hosts.sort();
        let mut counts = Vec::from_iter(hosts.chunk_by(|a, b| a == b).map(<[_]>::len));
        counts.sort_unstable();
        assert_eq!(counts, if scheduler == "slurm" { &[3, 3][..] } else { &[1, 1, 2, 2] });
        assert!((1..=4).all(|number| rig.logins(&format!("node{number}")).is_empty()));
    }
}
