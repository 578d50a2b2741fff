use std::fs;

use crate::TWO_NODES;
use crate::mock::Hosts;
use crate::support::{Run, eventually};

#[test]
fn output_is_never_interleaved() {
    let task = "for i in 1 2 3; do yes {} | head -n 400000; echo e{} >&2; sleep 0.02; done";
    for place in TWO_NODES {
        let done = Hosts::new().script(&format!("{place} -q --range 1-4"), task).finish().ok();
        for (text, each) in [(&done.stdout, 1_200_000), (&done.stderr, 3)] {
            let lines = Vec::from_iter(text.lines());
            assert_eq!(Vec::from_iter(lines.chunk_by(|a, b| a == b).map(<[_]>::len)), [each; 4]);
        }
    }
}

#[test]
fn keep_order_holds_back_early_finishers_and_changes_no_byte() {
    let task = r"[ {} = 4 ] || until [ -e $(({} + 1)) ]; do sleep 0.02; done; printf '{}\0\377\036'; : >{}";
    let done = Hosts::new().script("--simulate 2,2 -k --range 1-4", task).finish().ok();
    assert_eq!(done.bytes, b"1\0\xff\x1e2\0\xff\x1e3\0\xff\x1e4\0\xff\x1e");
}

#[test]
fn memory_grows_with_neither_the_range_nor_the_output() {
    let hosts = Hosts::new();
    let line = r#""$0" farm --simulate 1 --range 1-100000000 sh -c \
        '[ {} = 1 ] && exec head -c 200000000 /dev/zero; exec sleep 600' | head -c 200000000 | { wc -c; }"#;
    let process = hosts.shell(line).start();
    assert_eq!(process.await_lines("", 1), ["200000000"]);
    let peaks = process.family().into_iter().filter_map(|pid| {
        let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
        let peak = status.starts_with("Name:\tragtag").then(|| status.split_once("VmHWM:"))??.1;
        peak.split_whitespace().next()?.parse::<u64>().ok()
    });
    let peaks = Vec::from_iter(peaks);
    assert!(peaks.len() >= 2 && peaks.iter().all(|&kilobytes| kilobytes < 50_000), "{peaks:?}");
}

#[test]
fn a_closed_stdout_ends_the_farm() {
    let hosts = Hosts::new();
    let mut process =
        hosts.shell(r#""$0" farm --range 1-100000000 -k echo {} | head -n 1"#).start();
    assert_eq!(process.finish().exits(141).stdout, "1\n");
    process.assert_leaves_nothing();
}

#[test]
fn a_terminal_shows_progress() {
    let hosts = Hosts::new();
    let task = "echo out{}; [ {} = 1 ] || until [ -e seen ]; do sleep 0.05; done";
    let line = format!(
        "TERM=xterm script -qfec \"stty cols 100; '$0' farm --range 1-2 sh -c '{task}'\" screen"
    );
    let mut process = hosts.shell(&line).start();
    eventually("the bar", || {
        let screen = hosts.read("screen");
        screen
            .split_once(" 1/2, ")
            .filter(|it| it.1.contains("/s, ") && it.1.contains(" left"))
            .map(drop)
    });
    hosts.write("seen", "");
    assert!(process.finish().ok().stdout.contains("out2"));
    assert!(!hosts.script("--range 1-2", task).finish().ok().stderr.contains("left"));
}

#[test]
fn the_summary_lists_each_nodes_failures() {
    let hosts = Hosts::new();
    hosts
        .write("list", "--on sim1 true\n--on sim2 printf oops >&2; exit 4\n--on sim2 kill -9 $$\n");
    let done = hosts.farm("--simulate 1,2 --commands list").finish().exits(1);
    let lines = Vec::from_iter(done.stderr.lines());
    assert_eq!(lines[0], "oops");
    assert!(
        lines[1].starts_with("ragtag: 1 of 3 tasks succeeded") && lines[1].ends_with(", 2 failed")
    );
    let expected = [
        "  host  cores  succeeded  failed",
        "  sim1      1          1       0",
        "  sim2      2          0       2",
        "    task 2 (printf oops >&2; exit 4): exited with status 4",
        "    task 3 (kill -9 $$): killed by SIGKILL",
    ];
    assert_eq!(lines[2..], expected);
}

#[test]
fn a_stuck_reader_holds_the_farm_up_but_not_its_end() {
    let hosts = Hosts::new();
    let line = r#"mkfifo stuck; exec "$0" farm --simulate 1 --range 1-1000 --log log \
        sh -c 'head -c 20000000 /dev/zero; echo >>ran' 1<>stuck 2>&1"#;
    let mut farm = hosts.shell(line).start();
    hosts.await_file("ran", 4);
    eventually("the farm to give up", || {
        farm.signal(rustix::process::Signal::TERM);
        farm.child.try_wait().unwrap()
    });
    farm.finish().exits(143);
    farm.assert_leaves_nothing();
    assert!(hosts.read("ran").len() < 10 && hosts.succeeded().is_empty());
}
