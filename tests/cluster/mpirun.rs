//! A program that links no MPI, under each MPI's launcher.

use std::collections::BTreeSet;

use crate::mpi::Mpi;
use crate::probe::{self, assert_counts, assert_masks, run};
use crate::rig::Rig;
use crate::support::{Run, example, when_rank};

#[test]
#[ignore = "needs root"]
fn every_mpirun_gives_whole_nodes_and_ranks_on_one_node_split_it() {
    when_rank(probe::main);
    let rig = probe::modelled_rig();
    for mpirun in Mpi::all().map(Mpi::mpirun) {
        assert_counts(
            &rig,
            &format!("{mpirun} -host node1,node2,node3,node4 ./probe"),
            &[4, 8, 12, 16],
        );
        assert_counts(&rig, &format!("{mpirun} -host node1:1,node3:2 -n 3 ./probe"), &[4, 6, 6]);
        let model = |cores| format!("-n 1 env HWLOC_SYNTHETIC='core:{cores} pu:1' ./probe");
        assert_counts(&rig, &format!("{mpirun} {}", [8, 6, 2].map(model).join(" : ")), &[8, 6, 2]);
    }
}

#[test]
#[ignore = "needs root"]
fn a_default_binding_is_undone_and_a_chosen_one_is_kept() {
    when_rank(probe::main);
    let Some(rig) = probe::real_rig() else { return };
    for mpi in Mpi::all() {
        let check = |words: &str, masks: &[&str]| {
            assert_masks(&rig, &format!("taskset -c 0,1 {} {words}", mpi.mpirun()), masks);
        };
        check("-n 1 ./probe", &["0 1"]);
        check("-n 2 ./probe", &["0", "1"]);
        check("-n 1 --bind-to core ./probe", &["0"]);
        check("-n 1 taskset -c 1 ./probe", &["1"]);
        if mpi != Mpi::Mpich {
            check("--map-by ppr:1:node sh -c './probe; true'", &["0 1"]);
            check("-n 1 --map-by slot:PE=1 ./probe", &["0"]);
        }
    }
}

#[test]
#[ignore = "needs root"]
fn a_rank_s_child_is_a_job_of_its_own() {
    when_rank(probe::main);
    let rig = probe::modelled_rig();
    for mpirun in Mpi::all().map(Mpi::mpirun) {
        let done = run(&rig, &format!("{mpirun} -n 2 env CHILD=./probe ./probe"));
        assert_eq!(done.lines("counts "), ["[2, 2]", "[4]", "[4]"]);
    }
}

#[test]
#[ignore = "needs root"]
fn a_rank_that_never_comes_or_fails_ends_the_job() {
    when_rank(probe::main);
    let rig = probe::modelled_rig();
    for mpirun in Mpi::all().map(Mpi::mpirun) {
        let line = format!("{mpirun} -n 1 env RAGTAG_TIMEOUT=1 ./probe : -n 1 sleep 600");
        rig.user("node1", &line).finish().fails_with(&["not every rank called init in time"]);
        let line = format!("{mpirun} -n 1 ./probe : -n 1 env SGE_BINDING=x ./probe");
        rig.user("node1", &line).finish().fails_with(&["rank 1", "SGE_BINDING"]);
    }
}

#[test]
#[ignore = "needs root"]
fn ranks_that_cannot_reach_their_launcher_do_not_run_as_separate_jobs() {
    let rig = Rig::new(2);
    rig.install(&example("hello"), "hello");
    for mpi in Mpi::all() {
        let mpirun = mpi.mpirun();
        let mut cases = vec![
            (format!("{mpirun} -n 2 env -i ./hello"), "separate jobs"),
            (format!("{mpirun} -host node2:2 -n 2 env -i ./hello"), "separate jobs"),
        ];
        if mpi == Mpi::Mpich {
            let step = "SLURM_STEP_ID=0 SLURM_STEP_NUM_TASKS=1";
            cases.push((format!("{step} {mpirun} -pmi-port -n 2 ./hello"), "PMI_FD"));
        }
        for (line, expected) in cases {
            let done = rig.user("node1", &line).finish().fails_with(&[expected]);
            assert!(done.lines("1 rank,").is_empty());
        }
        let done = run(&rig, &format!("./ragtag run {mpirun} -n 2 ./hello"));
        assert_eq!(done.lines("2 ranks,").len(), 1);
    }
}

#[test]
#[ignore = "needs root"]
fn ragtag_sets_no_variable_under_mpirun() {
    when_rank(|| {
        let before = BTreeSet::from_iter(std::env::vars_os());
        let job = ragtag::init()?;
        let after = BTreeSet::from_iter(std::env::vars_os());
        // libpmix sets this one itself.
        let changed = before.symmetric_difference(&after).filter(|it| it.0 != "PMIX_MCA_psec");
        assert_eq!(Vec::from_iter(changed.map(|it| it.0.to_str().unwrap())), [""; 0]);
        job.finish()
    });
    let rig = probe::modelled_rig();
    for mpirun in Mpi::all().map(Mpi::mpirun) {
        run(&rig, &format!("{mpirun} -n 2 ./probe"));
    }
}

#[test]
#[ignore = "needs root"]
fn a_host_with_another_build_at_the_same_path_is_named() {
    let rig = Rig::new(2);
    for (host, program) in [("node1", "hello"), ("node2", "monte_carlo")] {
        rig.install(&example(program), "build");
        rig.user(host, "cp build /tmp/program").finish().ok();
    }
    let mpiruns = Mpi::all().map(Mpi::mpirun);
    for launcher in mpiruns.chain(["./ragtag run".into()]) {
        let done =
            rig.user("node1", &format!("{launcher} -host node1,node2 /tmp/program")).finish();
        done.fails_with(&["(node1)", "(node2)", "different builds of /tmp/program"]);
    }
}
