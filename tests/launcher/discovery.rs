//! Which processes are ranks of a launch, and which are jobs of their own.

use std::ffi::OsString;
use std::process::{Command, Stdio};

use crate::launchers::Launcher;
use crate::mock::Hosts;
use crate::skip::skip;
use crate::support::{Finished, Run, example, test_as_rank, when_rank};
use crate::{run, run_script};

/// Runs two ranks of `$HELLO` with the variables of `srun --mpi=none`.
const MOCK_SRUN: &str = r#"export SLURM_STEP_ID=1 SLURM_STEP_NUM_TASKS=2 RAGTAG_RENDEZVOUS=$PWD
    SLURM_PROCID=0 "$HELLO" & SLURM_PROCID=1 "$HELLO" && wait $!"#;

/// A prefix for a bash script. Python's `subprocess` and `sudo` close descriptors too.
const CLOSE_DESCRIPTORS: &str =
    "for path in /proc/$$/fd/*; do fd=${path##*/}; ((fd < 3)) || exec {fd}>&-; done; ";

fn get_hello_path() -> [OsString; 1] {
    [example("hello").into()]
}

/// Runs `script` in a shell whose process name is `name`, with `HELLO` set.
fn run_in_daemon(name: &str, script: &str, prefix: &mut Command) -> Finished {
    let hosts = Hosts::new();
    std::os::unix::fs::symlink("/bin/sh", hosts.folder().join(name)).unwrap();
    prefix.arg(format!("./{name}")).args(["-c", &format!("{script}; exit $?")]);
    prefix.env("HELLO", example("hello")).current_dir(hosts.folder()).finish()
}

#[track_caller]
fn assert_no_job_ran(done: Finished) {
    assert_eq!(done.fails_with(&["separate jobs"]).stdout, "");
}

#[test]
fn init_does_not_change_the_environment() {
    when_rank(|| {
        let before: Vec<_> = std::env::vars_os().collect();
        let job = ragtag::init()?;
        assert!(std::env::vars_os().eq(before));
        job.finish()
    });
    for launcher in Launcher::ALL {
        launcher.run_test().ok();
    }
}

#[test]
fn a_program_started_after_init_is_a_job_of_its_own_through_any_wrapper() {
    let scripts = [
        r#"exec "$0""#,
        r#"exec env -i "$0""#,
        &format!(r#"{CLOSE_DESCRIPTORS}"$0""#),
        // The program starts once its parent has exited.
        r#"(while kill -0 $$ 2>/dev/null; do sleep 0.01; done; exec "$0") &"#,
    ];
    when_rank(|| {
        let job = ragtag::init()?;
        for script in scripts {
            let mut command = Command::new("bash");
            command.args(["-c", script]).arg(example("hello")).stdout(Stdio::piped());
            let mut child = command.spawn()?;
            child.wait()?;
            print!("{}", std::io::read_to_string(child.stdout.unwrap())?);
        }
        job.barrier()?;
        job.finish()
    });
    for launcher in Launcher::ALL {
        let done = launcher.run_test().ok();
        assert_eq!(done.lines("1 rank,").len(), 2 * scripts.len(), "{}", done.stderr);
    }
}

#[test]
fn a_wrapper_that_drops_the_variables_of_ragtag_run_is_an_error() {
    for launcher in [Launcher::Local, Launcher::Remote] {
        for script in [
            r#"exec env -i "$1""#,
            r#"env -i "$1"; exit $?"#,
            r#"exec env -u RAGTAG_SEAT SLURM_STEP_ID=0 SLURM_STEP_NUM_TASKS=1 SLURM_PROCID=0 "$1""#,
        ] {
            assert_no_job_ran(launcher.run_script(script, &get_hello_path()));
        }
    }
}

#[test]
fn a_wrapper_that_drops_the_variables_of_another_launcher_is_an_error() {
    for launcher in [Launcher::MockSrun, Launcher::MockPmi] {
        assert_no_job_ran(launcher.run_script(r#"env -i "$1"; exit $?"#, &get_hello_path()));
    }
    for name in ["orted", "prterun", "hydra_pmi_proxy"] {
        assert_no_job_ran(run_in_daemon(name, r#"env -i "$HELLO""#, &mut Command::new("env")));
    }
}

#[test]
fn a_launch_of_one_rank_needs_no_variables() {
    for options in ["-n 1", "-n 1 --host a"] {
        let done = run(options).args(["env", "-i"]).args(get_hello_path()).finish().ok();
        assert_eq!(done.lines("1 rank,").len(), 1);
    }
    let script = r#"OMPI_COMM_WORLD_SIZE=1 sh -c 'env -i "$HELLO"; exit $?'"#;
    let done = run_in_daemon("orted", script, &mut Command::new("env")).ok();
    assert_eq!(done.lines("1 rank,").len(), 1);
}

#[test]
fn variables_that_imply_more_ranks_are_an_error() {
    let step = "SLURM_STEP_ID=0 SLURM_STEP_NUM_TASKS=1 SLURM_PROCID=0";
    for (variables, name) in [
        (format!("{step} PMI_PORT=localhost:1 PMI_ID=0"), "PMI_FD"),
        (format!("{step} MV2_COMM_WORLD_SIZE=2"), "MV2_COMM_WORLD_SIZE"),
        (format!("{step} PALS_LOCAL_SIZE=2"), "PALS_LOCAL_SIZE"),
        ("SLURM_STEP_NUM_TASKS=2".into(), "SLURM_STEP_NUM_TASKS"),
    ] {
        let done = Command::new("env").args(variables.split(' ')).args(get_hello_path()).finish();
        assert_eq!(done.fails_with(&[name]).stdout, "");
    }
}

#[test]
fn the_innermost_launcher_makes_the_job() {
    when_rank(|| {
        let job = ragtag::init()?;
        assert!(Command::new("sh").args(["-c", MOCK_SRUN]).status()?.success());
        job.finish()
    });
    let directory = tempfile::tempdir().unwrap();
    let mut from_rank = run("-n 1");
    from_rank.args(test_as_rank()).env("HELLO", example("hello")).current_dir(&directory);
    let launcher_in_launcher = r#"[ $TEST_RANK = 1 ] || exec "$1" run -n 2 "$2""#;
    let programs = [crate::support::ragtag_path().into(), example("hello").into()];
    for done in [
        from_rank.finish(),
        run_in_daemon("mpirun", MOCK_SRUN, &mut run("-n 1")),
        Launcher::MockSrun.run_script(launcher_in_launcher, &programs),
    ] {
        assert_eq!(done.ok().lines("2 ranks,").len(), 1);
    }
}

#[test]
fn a_second_program_beside_a_running_rank_is_an_error() {
    when_rank(|| {
        let job = ragtag::init()?;
        println!("joined");
        let exited = format!("exited-{}", job.rank());
        crate::support::eventually("the second program", || std::fs::metadata(&exited).ok());
        job.finish()
    });
    let script = r#""$@" | { grep -q joined
        "$HELLO"; status=$?; : >exited-$RAGTAG_RANK; exit $status; }"#;
    let (directory, mut command) = (tempfile::tempdir().unwrap(), run_script("-n 2", script));
    command.arg("sh").args(test_as_rank()).env("HELLO", example("hello"));
    assert_no_job_ran(command.current_dir(&directory).finish());
}

/// Wrappers that hide their ancestors' descriptors, and the ancestors themselves, as containers do.
const USER_NAMESPACE: &str = "unshare --map-root-user";
const PID_NAMESPACE: &str = "unshare --map-root-user --pid --fork --mount-proc";

fn can_create_namespaces() -> bool {
    let output = Command::new("sh").args(["-c", &format!("{PID_NAMESPACE} true")]).output();
    let is_allowed = output.is_ok_and(|it| it.status.success());
    if !is_allowed {
        skip("this user cannot create namespaces");
    }
    is_allowed
}

#[test]
fn a_program_that_a_rank_starts_in_a_user_namespace_is_a_job_of_its_own() {
    let scripts = ["", CLOSE_DESCRIPTORS].map(|it| format!(r#"{it}exec {USER_NAMESPACE} "$0""#));
    when_rank(|| {
        let job = ragtag::init()?;
        for script in &scripts {
            Command::new("bash").args(["-c", script]).arg(example("hello")).status()?;
        }
        job.finish()
    });
    if can_create_namespaces() {
        for launcher in Launcher::ALL {
            let done = launcher.run_test().ok();
            assert_eq!(done.lines("1 rank,").len(), 2 * scripts.len(), "{}", done.stderr);
        }
    }
}

#[test]
fn ranks_and_tasks_in_a_user_namespace_ignore_an_outer_launcher() {
    if !can_create_namespaces() {
        return;
    }
    let task = format!(r#"bash -c '{CLOSE_DESCRIPTORS}exec {USER_NAMESPACE} "$HELLO"'"#);
    for (arguments, expected) in [
        (format!(r#"run -n 3 {USER_NAMESPACE} "$HELLO""#), "3 ranks,"),
        (format!(r#"farm --range 1-1 -- {USER_NAMESPACE} "$HELLO""#), "1 rank,"),
        (format!("farm --range 1-1 -- {task}"), "1 rank,"),
    ] {
        let script = format!(r#"OMPI_COMM_WORLD_SIZE=2 "$TEST_LAUNCHER" {arguments}"#);
        let mut command = Command::new("env");
        command.env("TEST_LAUNCHER", crate::support::ragtag_path());
        let done = run_in_daemon("orted", &script, &mut command).ok();
        assert_eq!(done.lines(expected).len(), 1, "{arguments}");
    }
}

#[test]
fn a_container_that_drops_the_variables_of_ragtag_run_is_an_error() {
    if !can_create_namespaces() {
        return;
    }
    for (launcher, wrapper) in [
        (Launcher::Local, USER_NAMESPACE),
        (Launcher::Remote, USER_NAMESPACE),
        (Launcher::Remote, PID_NAMESPACE),
    ] {
        let script = format!(r#"exec {wrapper} env -i "$1""#);
        launcher.run_script(&script, &get_hello_path()).fails_with(&["separate jobs"]);
    }
}
