//! Programs that link an MPI, which then carries their messages. `mpi_rank/` has the cases.

use crate::mpi::Mpi;
use crate::probe::run;
use crate::rig::Rig;
use crate::skip::skip;
use crate::support::Run;

#[track_caller]
fn assert_passes(rig: &Rig, line: &str, transport: &str, ranks: usize) {
    assert_eq!(run(rig, line).lines("passed over "), vec![transport; ranks]);
}

#[test]
#[ignore = "needs root"]
fn the_suite_passes_on_both_transports() {
    let rig = Rig::new(3);
    for mpi in Mpi::all() {
        // Two ranks share memory, and the others are across the network.
        let ranks = mpi.launch(&rig, "-host node1:2,node2:1,node3:1 -n 4", "mpi-rank");
        let done = run(&rig, &format!("{ranks} suite"));
        assert_eq!(done.lines("passed over "), ["mpi"; 4]);
        assert_eq!(done.lines("cores "), ["[2, 2, 8, 12]"]);
        let ranks = mpi.launch(&rig, "-n 2", "mpi-rank");
        assert_passes(&rig, &format!("{ranks} again"), "mpi", 2);
        assert_passes(&rig, &format!("RAGTAG_TRANSPORT=tcp {ranks} suite"), "tcp", 2);
    }
    rig.install(&Mpi::OpenMpi4.program("mpi-rank"), "mpi-rank");
    assert_passes(&rig, "./ragtag run -n 2 ./mpi-rank again", "tcp", 2);
    let line = "./ragtag run -n 2 env RAGTAG_TRANSPORT=mpi ./mpi-rank again";
    rig.user("node1", line).finish().fails_with(&["RAGTAG_TRANSPORT", "mpirun"]);
}

#[test]
#[ignore = "needs root"]
fn a_message_over_two_gibibytes_arrives() {
    if ragtag::testing::cluster(&[1], |job| job.cluster().nodes()[0].memory)[0] < 8 << 30 {
        return skip("it needs a machine with 8 GiB");
    }
    let rig = Rig::new(1);
    let ranks = Mpi::OpenMpi4.launch(&rig, "-n 2", "mpi-rank");
    assert_passes(&rig, &format!("{ranks} large"), "mpi", 2);
}

#[test]
#[ignore = "needs root"]
fn a_failure_ends_the_job_and_names_its_cause() {
    let rig = Rig::new(1);
    for mpi in Mpi::all() {
        let ranks = mpi.launch(&rig, "-n 2", "mpi-rank");
        let attempt = |case: &str| rig.user("node1", &format!("{ranks} {case}")).finish();
        attempt("panic").fails_with(&["rank 1", "on purpose"]);
        attempt("mismatch").fails_with(&["barrier", "all_reduce"]);
        assert_ne!(attempt("exit").status, 0);
        let line = format!(
            "RAGTAG_TIMEOUT=2 {} suite : -n 1 sleep 600",
            mpi.launch(&rig, "-n 1", "mpi-rank")
        );
        rig.user("node1", &line).finish().fails_with(&["not every rank called init in time"]);
        rig.assert_clean("node1");
    }
}

#[test]
#[ignore = "needs root"]
fn a_program_built_with_another_mpi_does_not_run_as_separate_jobs() {
    let rig = Rig::new(1);
    rig.install(&Mpi::OpenMpi4.program("mpi-rank"), "mpi-rank");
    for mpi in Mpi::all().filter(|mpi| *mpi == Mpi::Mpich) {
        let line = format!("{} -n 2 ./mpi-rank again", mpi.mpirun());
        rig.user("node1", &line).finish().fails_with(&["PMI_SIZE", "another MPI"]);
    }
}

#[test]
#[ignore = "needs root"]
fn a_host_program_lends_a_communicator_and_keeps_its_mpi() {
    let rig = Rig::new(1);
    for mpi in Mpi::all() {
        let done = run(&rig, &mpi.launch(&rig, "-n 2", "embed_in_mpi"));
        assert_eq!(done.lines("ragtag and MPI agree on "), ["499999500000"]);
        assert_passes(&rig, &(mpi.launch(&rig, "-n 4", "mpi-rank") + " halves"), "mpi", 4);
        let line = mpi.launch(&rig, "-n 1", "mpi-rank") + " funneled";
        rig.user("node1", &line).finish().fails_with(&["Funneled", "MPI_THREAD_MULTIPLE"]);
    }
}

#[test]
#[ignore = "needs root"]
fn embed_refuses_an_mpi_that_it_cannot_use() {
    let rig = Rig::new(1);
    for mpi in Mpi::all() {
        let run_case =
            |case| rig.user("node1", &(mpi.launch(&rig, "-n 1", "mpi-rank") + case)).finish();
        run_case(" embed-after-init").fails_with(&["Serialized", "MPI_THREAD_MULTIPLE"]);
        // Only MPICH has so few communicators that a test can use them up.
        if mpi == Mpi::Mpich {
            run_case(" errors-return").fails_with(&["could not start", "returned error code"]);
        }
    }
}

#[test]
#[ignore = "needs root"]
fn different_calls_are_never_joined() {
    let rig = Rig::new(1);
    for mpi in Mpi::all() {
        for case in [" first-fails", " threads"] {
            assert_passes(&rig, &(mpi.launch(&rig, "-n 2", "mpi-rank") + case), "mpi", 2);
        }
    }
}
