use rustix::process::Signal;

use crate::support::{Run, assert_all_end, eventually};
use crate::{THREE_RANKS, run_script, shell};

/// A busy rank that ignores polite signals, with a plain child and one in a session of its own.
const STUBBORN: &str =
    "trap '' INT TERM HUP; sleep 600 & setsid sleep 600 & echo up; while :; do :; done";

#[test]
fn the_first_failure_gives_the_status_and_the_others_get_their_grace() {
    let script = "[ $RAGTAG_RANK != 1 ] || exit 7; sleep 1; echo tidied; exit 9";
    for place in THREE_RANKS {
        let done = run_script(&format!("{place} --grace 60"), script).finish().exits(7);
        assert_eq!(done.fails_with(&["rank 1 (", "status 7"]).stdout, "tidied\ntidied\n");
    }
}

#[test]
fn a_rank_that_is_killed_is_named_with_its_signal() {
    for place in THREE_RANKS {
        let done = run_script(place, "[ $RAGTAG_RANK != 2 ] || kill -KILL $$").finish().exits(137);
        assert_eq!(done.fails_with(&["rank 2 (", "SIGKILL"]).stderr.lines().count(), 1);
    }
}

#[test]
fn a_failure_ends_stopped_ranks_and_their_children() {
    let script = "sleep 600 & setsid sleep 600 & [ $RAGTAG_RANK != 0 ] || exit 3; kill -STOP $$";
    for place in THREE_RANKS {
        let mut process = run_script(&format!("{place} --grace 0.3"), script).start();
        process.finish().exits(3);
        process.assert_leaves_nothing();
    }
}

#[test]
fn a_child_without_the_environment_is_ended_too() {
    let script = "env -i sleep 600 & echo $!; exit 3";
    for place in THREE_RANKS {
        let done = run_script(&format!("{place} --grace 0.5"), script).finish().exits(3);
        assert_all_end(&done.lines("").iter().map(|pid| pid.parse().unwrap()).collect::<Vec<_>>());
    }
}

#[test]
fn success_waits_for_a_childs_output_and_leaves_no_daemon() {
    let script = "setsid sleep 600 >/dev/null 2>&1 & (sleep 0.2; echo late) &";
    for place in THREE_RANKS {
        let mut process = run_script(&format!("{place} --grace 60"), script).start();
        assert_eq!(process.finish().ok().stdout, "late\n".repeat(3));
        process.assert_leaves_nothing();
    }
}

#[test]
fn sigterm_lets_ranks_clean_up() {
    let script = "trap 'echo tidied; exit 1' TERM; echo up; while :; do sleep 0.1; done";
    for place in THREE_RANKS {
        let mut process = run_script(&format!("{place} --grace 60"), script).start();
        process.await_lines("up", 3);
        process.signal(Signal::TERM);
        assert_eq!(process.finish().exits(143).lines("tidied").len(), 3);
    }
}

#[test]
fn a_second_interrupt_kills_at_once() {
    for place in THREE_RANKS {
        let mut process = run_script(&format!("{place} --grace 600"), STUBBORN).start();
        process.await_lines("up", 3);
        // Signals that arrive together count as one.
        eventually("the launcher to end", || {
            process.signal(Signal::INT);
            process.child.try_wait().unwrap()
        });
        process.finish().exits(130);
        process.assert_leaves_nothing();
    }
}

#[test]
fn a_killed_launcher_leaves_no_process_and_no_file() {
    for place in THREE_RANKS {
        let folder = tempfile::tempdir().unwrap();
        let mut process = run_script(place, STUBBORN).env("TMPDIR", folder.path()).start();
        process.await_lines("up", 3);
        process.signal(Signal::KILL);
        process.finish();
        process.assert_leaves_nothing();
        eventually("the files to go", || {
            folder.path().read_dir().unwrap().next().is_none().then_some(())
        });
    }
}

#[test]
fn a_launcher_that_is_killed_as_it_makes_its_folder_leaves_none() {
    for place in THREE_RANKS.repeat(3) {
        let folder = tempfile::tempdir().unwrap();
        let mut process = run_script(place, "sleep 600").env("TMPDIR", folder.path()).start();
        process.kill_at_first_file(folder.path());
    }
}

#[test]
fn suspending_the_launcher_suspends_local_ranks() {
    let process = run_script("-n 2", "echo $$; exec sleep 600").start();
    let ranks = process.await_lines("", 2);
    let is_stopped = |pid: &String| {
        std::fs::read_to_string(format!("/proc/{pid}/stat")).unwrap().contains(") T ")
    };
    let all: Vec<_> = ranks.into_iter().chain([process.child.id().to_string()]).collect();
    process.signal(Signal::TSTP);
    eventually("all to stop", || all.iter().all(is_stopped).then_some(()));
    process.signal(Signal::CONT);
    eventually("all to go on", || (!all.iter().any(is_stopped)).then_some(()));
}

#[test]
fn nohup_survives_a_hangup() {
    let done = shell(r#"nohup "$0" run sh -c 'kill -HUP $PPID; sleep 0.3; echo alive'"#).finish();
    assert_eq!(done.ok().stdout, "alive\n");
}

#[test]
fn too_many_ranks_for_the_file_limit_are_refused() {
    let done = shell(r#"ulimit -n 256; "$0" run -n 200 echo ran"#).finish();
    assert_eq!(done.fails_with(&["ulimit"]).stdout, "");
}
