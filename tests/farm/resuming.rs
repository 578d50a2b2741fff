use std::time::UNIX_EPOCH;

use crate::mock::Hosts;
use crate::support::Run;

/// A log of [`SWEEP`] in which tasks 1 and 3 have succeeded, and task 2 has failed.
const VERSION_1: &str = include_str!("version-1.jsonl");
const SWEEP: &str = "-k --range 1-4 --log log echo {}";

#[test]
fn a_record_has_place_times_and_status() {
    let hosts = Hosts::new();
    let now = || UNIX_EPOCH.elapsed().unwrap().as_secs_f64();
    let before = now();
    hosts
        .script("--simulate 3 --on sim1:2 --range 07-07 --log log", "sleep 0.1; exit 5")
        .finish()
        .exits(1);
    let mut record = hosts.records().remove(0);
    let [start, seconds] = ["start", "seconds"].map(|name| record[name].take().as_f64().unwrap());
    assert!(before < start && seconds >= 0.1 && start + seconds < now());
    let expected = serde_json::json!({
        "index": 7, "value": "07", "attempt": 1, "host": "sim1", "cores": [2], "start": null,
        "seconds": null, "status": 5, "ok": false, "problem": "exited with status 5"
    });
    assert_eq!(record, expected);
}

#[test]
fn a_log_resumes_however_it_was_cut_or_saved() {
    let hosts = Hosts::new();
    for (log, output) in [
        (VERSION_1, "2\n4\n"),
        (VERSION_1.trim_end(), "2\n4\n"),
        (&format!("\u{feff}{}", VERSION_1.replace('\n', "\r\n")), "2\n4\n"),
        (&VERSION_1[..VERSION_1.len() - 3], "2\n3\n4\n"),
        (&VERSION_1[..20], "1\n2\n3\n4\n"),
    ] {
        hosts.write("log", log);
        assert_eq!(hosts.farm(SWEEP).finish().ok().stdout, output);
        assert_eq!(hosts.succeeded(), [1, 2, 3, 4]);
        let again = hosts.farm(SWEEP).finish().ok();
        assert!(again.stdout.is_empty() && again.stderr.contains("4 done before"));
    }
    hosts.write("log", VERSION_1.replace("{\"index\":1", "\0\0"));
    let done = hosts.farm(SWEEP).finish().ok();
    assert!(done.stdout == "1\n2\n4\n" && done.stderr.contains("damaged"));
}

/// In this log, "retried" succeeded at its second attempt, "fails" failed, and "hangs" timed out.
#[test]
fn a_log_that_release_0_1_1_wrote_resumes() {
    let (hosts, log) = (Hosts::new(), include_str!("release-0.1.1.jsonl"));
    hosts.write("log", log);
    hosts.write("list", "good\ngröße \"x\"\nretried\nfails\nhangs\n");
    hosts.write("task", "#!/bin/sh\necho \"$1\" >>ran");
    let done = hosts.farm("--jobs 1 --args list --log log --stdout out/{} ./task {}").finish().ok();
    assert!(done.stderr.contains("3 done before") && !done.stderr.contains("damaged"), "{done:?}");
    assert_eq!(hosts.read("ran"), "fails\nhangs\n");
    assert!(hosts.read("log").starts_with(log));
    assert_eq!(hosts.succeeded(), [1, 2, 3, 4, 5]);
}

#[test]
fn another_sweeps_log_is_refused_and_kept() {
    let hosts = Hosts::new();
    hosts.write("log", VERSION_1);
    for (old, new) in [("1-4", "1-5"), ("1-4", "01-04"), ("{}", "x{}"), ("-k", "--stdout {}")] {
        hosts.farm(&SWEEP.replace(old, new)).finish().fails_with(&["different sweep", "echo {}"]);
    }
    assert_eq!(hosts.read("log"), VERSION_1);
    hosts.write("log", VERSION_1.replace("\"version\":1", "\"version\":2"));
    hosts.farm(SWEEP).finish().fails_with(&["version 1, not 2"]);
}

#[test]
fn two_farms_cannot_share_a_log() {
    let hosts = Hosts::new();
    let farm = || hosts.script("--range 1-1 --log log", "echo >>up; exec sleep 600");
    let _first = farm().start();
    hosts.await_file("up", 1);
    farm().finish().fails_with(&["another farm"]);
}

#[test]
fn retries_stop_at_a_success_or_the_limit() {
    let hosts = Hosts::new();
    let task = "echo {}.$RAGTAG_TASK_ATTEMPT; [ $RAGTAG_TASK_ATTEMPT = {} ]";
    let done = hosts.script("-k --range 1-4 --retries 2 --log log", task).finish().exits(1);
    assert_eq!(done.stdout, "1.1\n2.2\n3.3\n4.3\n");
    assert_eq!((hosts.records().len(), hosts.succeeded()), (9, vec![1, 2, 3]));
}

#[test]
fn a_timeout_ends_a_task_and_its_children_whatever_they_do() {
    let hosts = Hosts::new();
    let lines = [
        "trap 'exit 0' TERM; sleep 600 & wait",
        "trap '' TERM; sleep 600",
        "exec sleep 600 >&- 2>&-",
    ];
    hosts.write("list", lines.join("\n"));
    let mut farm = hosts.farm("--simulate 3 --commands list --timeout 0.5 --grace 0.2").start();
    assert_eq!(farm.finish().exits(1).stderr.matches(": timed out").count(), 3);
    farm.assert_leaves_nothing();
}

#[test]
fn halt_starts_nothing_more() {
    let hosts = Hosts::new();
    hosts
        .script("--simulate 1 --range 1-500 --halt", "echo >>ran; [ {} != 100 ]")
        .finish()
        .exits(1);
    assert_eq!(hosts.read("ran").len(), 100);

    let task = "[ {} != 1 ] && until grep -q '\"index\":1' log; do sleep 0.02; done";
    hosts
        .script("--simulate 2 --range 1-9 --log log --halt", task)
        .finish()
        .fails_with(&["7 left to do"]);
    assert_eq!(hosts.succeeded(), [2]);

    let mut farm =
        hosts.script("--simulate 2 --range 1-9 --halt now", "[ {} != 1 ] && sleep 600").start();
    farm.finish().fails_with(&["1 failed", "8 left to do"]);
    farm.assert_leaves_nothing();
}
