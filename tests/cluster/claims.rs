//! Claims on real cores. A rig's host has claims and processes of its own, so no other test's show.

use serde_json::Value;

use crate::mpi::Mpi;
use crate::probe::{self, assert_masks, run};
use crate::rig::Rig;
use crate::support::{Run, eventually, when_rank};

const ONE_CORE: &str = "RAGTAG_CORES=1 taskset -c 0,1 ./probe";

/// The rows of CPUs 0 and 1 in `ragtag cores OPTIONS`.
fn occupancy(rig: &Rig, options: &str) -> [Value; 2] {
    let hosts: Value =
        serde_json::from_str(&run(rig, &format!("./ragtag cores --json {options}")).stdout)
            .unwrap();
    let cores = hosts[0]["cores"].as_array().unwrap();
    [0, 1].map(|cpu| cores.iter().find(|core| core["cpus"][0] == cpu).unwrap().clone())
}

#[test]
#[ignore = "needs root"]
fn two_jobs_that_start_together_get_different_cores_200_times() {
    when_rank(probe::main);
    let Some(rig) = probe::real_rig() else { return };
    for batch in 0..10 {
        let line = format!(
            "for n in $(seq 20); do
               export MEET=/tmp/{batch}.$n; {{ {ONE_CORE} & {ONE_CORE}; wait; }} | grep ^masks | sort | xargs
             done"
        );
        let done = run(&rig, &line);
        assert_eq!((done.lines(""), &*done.stderr), (vec!["masks 0 masks 1"; 20], ""));
    }
}

#[test]
#[ignore = "needs root"]
fn another_user_s_claim_is_shown_and_avoided_until_its_process_is_killed() {
    when_rank(probe::main);
    let Some(rig) = probe::real_rig() else { return };
    rig.root("node1", &format!("MEET=/tmp/met {ONE_CORE} >/tmp/out 2>&1 & echo $! >/tmp/pid"));
    eventually("its claim", || rig.root("node1", "cat /tmp/out").contains("masks 0").then_some(()));
    let pid: i32 = rig.root("node1", "cat /tmp/pid").trim().parse().unwrap();

    for options in ["", "--host hpc@node1"] {
        let [first, second] = occupancy(&rig, options);
        assert!(first["holder"]["pid"] == pid && first["holder"]["user"] == "root", "{first}");
        assert!(first["claimed"] == true && second["claimed"] == false);
    }
    assert!(run(&rig, "./ragtag cores").stdout.contains(&format!("tests {pid} (root)")));
    assert_masks(&rig, ONE_CORE, &["1"]);
    assert_masks(&rig, &format!("RAGTAG_NO_CLAIMS=1 {ONE_CORE}"), &["0"]);

    let crowded = run(&rig, "taskset -c 0,1 ./probe");
    assert_eq!(crowded.lines("masks "), ["0-1 0-1"]);
    assert!(
        crowded.stderr.lines().count() == 1
            && crowded.stderr.contains("too few cores are free on node1")
    );
    assert_masks(&rig, "taskset -c 0 ./probe", &["0"]);

    rig.root("node1", &format!("kill -KILL {pid}"));
    eventually("the claim to go", || (occupancy(&rig, "")[0]["claimed"] == false).then_some(()));
    assert_masks(&rig, "taskset -c 0,1 ./probe", &["0 1"]);
}

#[test]
#[ignore = "needs root"]
fn a_core_that_another_program_keeps_busy_is_shown_and_avoided() {
    when_rank(probe::main);
    let Some(rig) = probe::real_rig() else { return };
    let spinner =
        rig.user("node1", "exec taskset -c 0 sh -c 'echo pid $$; while :; do :; done'").start();
    let pid: i32 = spinner.await_lines("pid ", 1)[0].parse().unwrap();
    let [first, second] = occupancy(&rig, "");
    assert!(first["pinned"][0]["pid"] == pid && first["load"].as_f64() > Some(0.5), "{first}");
    assert!(first["claimed"] == false && second["pinned"][0].is_null());
    assert_masks(&rig, ONE_CORE, &["1"]);
}

#[test]
#[ignore = "needs root"]
fn two_open_mpi_jobs_get_different_cores_through_rankfile() {
    when_rank(probe::main);
    let Some(rig) = probe::real_rig() else { return };
    rig.write(
        "stay",
        "sed -n 's/^Cpus_allowed_list:./masks /p' /proc/self/status
         echo >>$1; until [ $(wc -l <$1) = 2 ]; do sleep 0.02; done",
    );
    for mpi in Mpi::open_mpis() {
        // Each has its own TMPDIR, because two first runs of Open MPI can clash there.
        let job = format!(
            "TMPDIR=$(mktemp -d) taskset -c 0,1 ./ragtag rankfile -n 1 -- {} -n 1 --rankfile {{}} sh stay /tmp/{mpi:?}",
            mpi.mpirun()
        );
        assert_masks(&rig, &format!("{job} & {job} && wait $!"), &["0", "1"]);
    }
    assert!(occupancy(&rig, "").iter().all(|core| core["claimed"] == false));
}

#[test]
#[ignore = "needs root"]
fn rankfile_names_a_core_for_each_slot_and_passes_on_the_status() {
    let rig = Rig::new(3);
    let line = "./ragtag rankfile --host node1:2,node3 -- sh -c 'cat $0; exit 7' {}";
    let text = rig.user("node1", line).finish().exits(7).stdout;
    assert_eq!(text, "rank 0=node1 slot=0\nrank 1=node1 slot=1\nrank 2=node3 slot=0\n");
    for mpirun in Mpi::open_mpis().map(Mpi::mpirun) {
        let hosts = "-H node2:2,node3";
        let line =
            format!("./ragtag rankfile {hosts} -- {mpirun} {hosts} -n 3 --rankfile {{}} hostname");
        assert_eq!(run(&rig, &line).lines("node"), ["2", "2", "3"]);
    }
    rig.user("node1", "./ragtag rankfile -- true").finish().fails_with(&["no {}"]);
    let line = "./ragtag rankfile --host node2,nowhere -- echo ran {}";
    assert_eq!(rig.user("node1", line).finish().fails_with(&["nowhere"]).stdout, "");
    ["node1", "node2", "node3"].into_iter().for_each(|host| rig.assert_clean(host));
}
