//! Real Grid Engine.

use crate::mpi::Mpi;
use crate::probe::{self, assert_masks, run};
use crate::rig::Rig;
use crate::support::when_rank;

/// `script` as a batch job, with its output on stdout.
fn batch(options: &str, script: &str) -> String {
    format!(
        "rm -f status out; echo '{script}; echo $? >status' | qsub -terse -cwd -j y -o out {options} || exit
         until [ -s status ]; do sleep 0.1; done; cat out; exit $(cat status)"
    )
}

/// The job's counts, the largest first: any host can be a job's first.
#[track_caller]
fn counts(rig: &Rig, options: &str, script: &str) -> Vec<usize> {
    let done = run(rig, &batch(options, script));
    let [counts] = done.lines("counts ")[..] else { panic!("{done:?}") };
    let mut counts: Vec<usize> = serde_json::from_str(counts).unwrap();
    counts.sort_by(|a, b| b.cmp(a));
    counts
}

#[test]
#[ignore = "needs root"]
fn grid_engine_s_slots_set_the_count() {
    when_rank(probe::main);
    let rig = probe::modelled_rig();
    rig.start_scheduler("grid-engine");
    let ours = "./ragtag run ./probe";
    assert_eq!(counts(&rig, "-pe rr 6 -binding pe linear:1", ours), [2, 2, 1, 1]);
    let mpirun = format!("{} -pernode ./probe", Mpi::OpenMpi4.mpirun());
    assert_eq!(counts(&rig, "-pe rr 6", &mpirun), [2, 2, 1, 1]);
    assert_eq!(counts(&rig, "", "./probe"), [1]);
    assert_eq!(counts(&rig, "-pe rr 64", ours), [16, 12, 8, 4]);
    let logins = ["node1", "node2", "node3", "node4"].map(|host| rig.logins(host));
    assert_eq!(logins.concat(), [""; 0]);

    let mpirun = Mpi::OpenMpi4.mpirun();
    let script = format!("./ragtag rankfile -- {mpirun} --rankfile {{}} hostname");
    let done = run(&rig, &batch("-pe rr 6 -binding pe linear:1", &script));
    let hosts = done.lines("node");
    assert_eq!((hosts.len(), hosts.chunk_by(PartialEq::eq).count()), (6, 4), "{done:?}");
}

#[test]
#[ignore = "needs root"]
fn grid_engine_s_binding_is_honoured() {
    when_rank(probe::main);
    let Some(rig) = probe::plain_real_rig() else { return };
    rig.start_scheduler("grid-engine");
    let second = "explicit:0,1";
    assert_masks(
        &rig,
        &batch(&format!("-pe rr 1 -binding pe {second}"), "./ragtag run ./probe"),
        &["1"],
    );
    assert_masks(&rig, &batch(&format!("-binding env {second}"), "./probe"), &["1"]);
    assert_masks(&rig, &batch("-pe rr 2 -binding pe linear:1", "taskset -c 0,1 ./probe"), &["0 1"]);
}
