use rustix::process::{Pid, Signal, kill_process};

use crate::TWO_NODES;
use crate::mock::Hosts;
use crate::support::{Run, assert_all_end, eventually};

fn signal(pid: &str, signal: Signal) {
    kill_process(Pid::from_raw(pid.parse().unwrap()).unwrap(), signal).unwrap();
}

fn ids(lines: &[String]) -> Vec<u32> {
    lines.iter().map(|line| line.parse().unwrap()).collect()
}

/// Of 20 tasks, 7 always fails. A node dies, then the launcher, and the command is run again.
#[test]
fn a_sweep_outlives_a_node_and_its_launcher() {
    for place in ["--simulate 1,1", "--host a,b --cores 1"] {
        let hosts = Hosts::new();
        // The pause keeps tasks from being handed out in advance, so they start in order.
        let task = "sleep 0.05; echo {} >>ran; case {}.$RAGTAG_TASK_ATTEMPT in
            7.*) exit 1 ;;
            3.1) echo $PPID >agent; echo $$ >>stuck; exec sleep 600 ;;
            15.*) [ -e again ] || { echo $$ >>stuck; exec sleep 600; } ;;
            esac; [ {} -lt 10 ] || until [ -e dead ]; do sleep 0.02; done";
        let farm = || hosts.script(&format!("{place} --range 1-20 --retries 2 --log log"), task);
        let mut first = farm().start();
        let stuck = hosts.await_file("stuck", 1);
        signal(&hosts.await_file("agent", 1)[0], Signal::KILL);
        assert_all_end(&ids(&stuck));
        let is_lost =
            |record: &serde_json::Value| record["index"] == 3 && record["status"].is_null();
        eventually("the loss", || hosts.records().iter().any(is_lost).then_some(()));
        hosts.write("dead", "");
        hosts.await_file("stuck", 2);
        let before = Vec::from_iter((1..15).filter(|&index| index != 7));
        eventually("the log", || (hosts.succeeded() == before).then_some(()));
        first.signal(Signal::KILL);
        assert!(first.finish().stderr.contains("was lost: its agent was killed by SIGKILL"));
        first.assert_leaves_nothing();

        hosts.write("again", "");
        hosts.write("ran", "");
        farm().finish().exits(1).fails_with(&["task 7: exited with status 1"]);
        let mut ran = ids(&hosts.await_file("ran", 0));
        ran.sort_unstable();
        assert_eq!(ran, [7, 7, 7, 15, 16, 17, 18, 19, 20]);
        assert_eq!(hosts.succeeded(), Vec::from_iter((1..=20).filter(|&index| index != 7)));
    }
}

#[test]
fn a_frozen_agent_counts_as_lost() {
    let hosts = Hosts::new();
    // The agent stops some time after the signal, and must not see this attempt end meanwhile.
    let task = "[ {}.$RAGTAG_TASK_ATTEMPT != 1.1 ] || { kill -STOP $PPID; sleep 600; }; echo {}";
    let scratch = tempfile::tempdir().unwrap();
    hosts.write("in", "");
    let mut farm = hosts.script("--simulate 1,1 -k --range 1-3 --node-timeout 4 --input in", task);
    let mut farm = farm.env("TMPDIR", scratch.path()).start();
    let done = farm.finish().ok();
    assert!(
        done.stdout == "1\n2\n3\n" && done.stderr.contains("sim1 was lost: it has been silent")
    );
    farm.assert_leaves_nothing();
    assert_eq!(scratch.path().read_dir().unwrap().count(), 0);
}

#[test]
fn what_can_run_nowhere_is_left_to_do() {
    let hosts = Hosts::new();
    hosts.write("list", "--on sim1 kill -9 $PPID; sleep 600\ntrue\n--on sim1 true\n");
    let done = hosts.farm("--simulate 1,1 --commands list").finish();
    done.fails_with(&["1 of 3 tasks succeeded", "2 left to do"]);
    let done = hosts.script("--simulate 1,1 --range 1-9", "kill -9 $PPID; sleep 600").finish();
    done.fails_with(&["0 of 9 tasks succeeded", "9 left to do"]);
}

#[test]
fn a_host_that_is_down_is_left_out() {
    let hosts = Hosts::new();
    hosts.write(
        "a/.profile",
        "echo 'ssh: connect to host a port 22: No route to host' >&2; exit 255",
    );
    let done = hosts.farm("-H a,b --range 1-3 printenv RAGTAG_TASK_HOST").finish().ok();
    assert!(done.stdout == "b\nb\nb\n" && done.stderr.contains("a takes no part"));
    hosts.farm("-H a,b --on a --range 1-3 true").finish().fails_with(&["--on a", "down"]);
    hosts.farm("-H a --range 1-3 true").finish().fails_with(&["no node is left"]);
}

#[test]
fn no_task_outlives_the_farm() {
    let task = "trap '' TERM; setsid sleep 600 & echo $! >>ids; env -i sleep 600 & echo $! >>ids
        echo $$ >>ids; exec env -i sleep 600";
    for place in TWO_NODES {
        for (ending, status) in [(Signal::KILL, -9), (Signal::INT, 130)] {
            let hosts = Hosts::new();
            hosts.write("scratch/.keep", "");
            let options =
                format!("{place} --range 1-2 --grace 0.1 --scratch scratch --output {{}}");
            let task = format!("cd \"$RAGTAG_TASK_FOLDER\"; {task}");
            let mut farm = hosts.script(&options, &task).start();
            let tasks = ids(&hosts.await_file("ids", 6));
            farm.signal(ending);
            farm.finish().exits(status);
            assert_all_end(&tasks);
            farm.assert_leaves_nothing();
            let scratch = hosts.folder().join("scratch");
            eventually("scratch to go", || {
                (scratch.read_dir().unwrap().count() == 1).then_some(())
            });
        }
    }
}

#[test]
fn a_farm_that_is_killed_as_it_makes_scratch_leaves_none() {
    for place in ["--simulate 1", "--host a"].repeat(3) {
        let (hosts, scratch) = (Hosts::new(), tempfile::tempdir().unwrap());
        let mut farm = hosts.farm(&format!("{place} --range 1-1 --output out --scratch"));
        let mut farm = farm.arg(scratch.path()).args(["sleep", "600"]).start();
        farm.kill_at_first_file(scratch.path());
    }
}

#[test]
fn what_a_task_leaves_behind_gets_the_grace_period() {
    let hosts = Hosts::new();
    for task in ["sleep 600 & echo done", "sleep 600 >&- 2>&- & echo done"] {
        let mut farm = hosts.script("--range 1-1 --grace 0.1", task).start();
        let done = farm.finish().ok();
        assert!(done.stdout == "done\n" && done.stderr.contains("left processes running"));
        farm.assert_leaves_nothing();
    }
    let task = "(sleep 0.3; echo late >out) >/dev/null 2>&1 &";
    let done = hosts.script("-q --range 1-1 --grace 60 --output out", task).finish().ok();
    assert_eq!([done.stderr, hosts.read("out")], ["", "late\n"]);
}

#[test]
fn an_interrupted_task_is_not_done_even_if_it_says_so() {
    let hosts = Hosts::new();
    let task =
        "trap 'echo saved >&2; exit 0' TERM; echo half; echo >>up; while :; do sleep 0.05; done";
    let mut farm = hosts.script("-H a --range 1-1 --log log --grace 60", task).start();
    hosts.await_file("up", 1);
    farm.signal(Signal::TERM);
    assert_eq!(farm.finish().exits(143).fails_with(&["saved"]).stdout, "");
    assert_eq!(hosts.records()[0]["problem"], "interrupted");
}
