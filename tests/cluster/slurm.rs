//! Real Slurm.

use crate::mpi::Mpi;
use crate::probe::{self, assert_counts, assert_masks, run};
use crate::support::{Run, when_rank};

/// `script` as a batch job, with its output on stdout.
fn batch(options: &str, script: &str) -> String {
    // `sbatch --wait` looks only every few seconds.
    format!(
        "rm -f status; sbatch -Q -o out {options} --wrap '{script}; echo $? >status' || exit
         until [ -s status ]; do sleep 0.1; done; cat out; exit $(cat status)"
    )
}

#[test]
#[ignore = "needs root"]
fn slurm_s_ranks_use_their_whole_grant_and_no_more() {
    when_rank(probe::main);
    let rig = probe::modelled_rig();
    rig.start_scheduler("slurm");
    let whole = [4, 8, 12, 16];
    for mode in ["none", "pmi2", "pmix"] {
        let srun = format!("srun --mpi={mode}");
        assert_counts(&rig, &format!("{srun} -N4 --exclusive ./probe"), &whole);
        assert_counts(&rig, &format!("{srun} -w node3 -N1 -n2 -c6 ./probe"), &[3, 3]);
        let done = run(&rig, &format!("CHILD=./probe {srun} -w node1,node2 ./probe"));
        assert_eq!(done.lines("counts "), ["[1, 1]", "[1]", "[1]"]);
    }
    rig.user("node1", "srun -N2 env -i ./probe").finish().fails_with(&["srun", "separate jobs"]);
    assert_eq!(run(&rig, &batch("-N2", "env -i ./probe")).lines("counts ").len(), 1);
    let script = "./ragtag run env -i ./probe 2>&1 | grep -c \"separate jobs\"";
    assert_eq!(run(&rig, &batch("-N2", script)).stdout, "2\n");
    assert_eq!(run(&rig, "ls -A | grep ragtag").stdout, "ragtag\n");

    assert_counts(&rig, &batch("-N4 --exclusive", "./ragtag run ./probe"), &whole);
    assert_counts(&rig, &batch("-N2 -w node3,node4 -c6", "./ragtag run ./probe"), &[3, 3]);
    assert_counts(&rig, &batch("-N2 -w node3,node4 -c6", "./probe"), &[3]);
    assert_counts(&rig, "salloc -Q -w node2,node4 --exclusive ./ragtag run ./probe", &[8, 16]);
    let mpirun = format!("{} -pernode ./probe", Mpi::OpenMpi4.mpirun());
    assert_counts(&rig, &batch("-N4 --exclusive", &mpirun), &whole);
    let script =
        format!("./ragtag rankfile -- {} --rankfile {{}} -n 3 hostname", Mpi::OpenMpi4.mpirun());
    let done = run(&rig, &batch("-N3 -w node1,node3,node4", &script));
    assert_eq!(done.lines("node"), ["1", "3", "4"]);
    let logins = ["node1", "node2", "node3", "node4"].map(|host| rig.logins(host));
    assert_eq!(logins.concat(), [""; 0]);

    rig.install(&Mpi::OpenMpi4.program("mpi-rank"), "mpi-rank");
    for (mode, transport) in [("pmix", "mpi"), ("none", "tcp")] {
        let done = run(&rig, &format!("srun --mpi={mode} -N2 ./mpi-rank again"));
        assert_eq!(done.lines("passed over "), [transport; 2]);
    }

    let line = "RAGTAG_TIMEOUT=1 srun --mpi=none -N3 sh -c '[ $SLURM_PROCID = 2 ] || exec ./probe'";
    rig.user("node1", line).finish().fails_with(&["rank 2", "did not come"]);
}

#[test]
#[ignore = "needs root"]
fn slurm_s_binding_is_never_widened() {
    when_rank(probe::main);
    let Some(rig) = probe::plain_real_rig() else { return };
    rig.start_scheduler("slurm");
    for mode in ["none", "pmi2", "pmix"] {
        assert_masks(&rig, &format!("srun --mpi={mode} -n1 ./probe"), &["0"]);
    }
    assert_masks(&rig, "srun --mpi=pmix -n2 ./probe", &["0", "1"]);
    let mpirun = format!("{} -n 1 ./probe", Mpi::OpenMpi4.mpirun());
    assert_masks(&rig, &batch("-n1", &mpirun), &["0"]);
    assert_masks(&rig, &batch("-n2", "./ragtag run ./probe"), &["0 1"]);
}
