use std::fs::File;

use crate::TWO_NODES;
use crate::mock::Hosts;
use crate::support::Run;

#[test]
fn ranges_step_and_pad() {
    let hosts = Hosts::new();
    let echo = |range| hosts.script(&format!("-k --range {range}"), "echo {} $RAGTAG_TASK_INDEX");
    assert_eq!(echo("8-13:2").finish().ok().stdout, "8 8\n10 10\n12 12\n");
    assert_eq!(echo("009-010").finish().ok().stdout, "009 9\n010 10\n");
    assert_eq!(echo("0-10:10").finish().ok().stdout, "0 0\n10 10\n");
}

#[test]
fn many_short_tasks_each_run_once() {
    for place in TWO_NODES {
        let hosts = Hosts::new();
        let done =
            hosts.farm(&format!("{place} -k --range 1-1500 --log log echo {{}}")).finish().ok();
        assert_eq!(done.stdout, String::from_iter((1..=1500).map(|index| format!("{index}\n"))));
        assert_eq!(hosts.succeeded(), Vec::from_iter(1..=1500));
    }
}

#[test]
fn a_value_is_one_literal_argument() {
    let hosts = Hosts::new();
    let values = [
        "a  b",
        "$(touch hit); `touch hit`",
        "it's \"so\"",
        "naïve 数据",
        "{} {arch} *",
        "-n",
        "# 1",
    ];
    hosts.write("list", format!("\u{feff}{}\r\n\r\n \t\r\n", values.join(" \r\n\r\n")));
    let expected = String::from_iter(values.map(|value| format!("<{value}>")));
    for place in TWO_NODES {
        let done = hosts.farm(&format!("{place} -k --args list printf <%s> {{}}")).finish().ok();
        assert_eq!(done.stdout, expected);
    }
    let list = File::open(hosts.folder().join("list")).unwrap();
    assert_eq!(hosts.farm("-k printf <%s>").stdin(list).finish().ok().stdout, expected);
    let done = hosts.script("-k --args list", r#"printf '<%s>' "$RAGTAG_TASK""#).finish().ok();
    assert_eq!(done.stdout, expected);
    hosts.script("--args list", "echo {}").finish().fails_with(&["for code", "$RAGTAG_TASK"]);
    assert!(!hosts.has("hit"));
}

#[test]
fn names_need_not_be_text() {
    let hosts = Hosts::new();
    let print = |options, list: &[u8]| {
        hosts.write("list", list);
        hosts.farm(&format!("-k --args list {options} printf <%s>")).finish()
    };
    assert_eq!(print("", b"caf\xe9\rb").ok().bytes, b"<caf\xe9><b>");
    assert_eq!(print("", b"\xff\xfe\xe9\0\r\0\n\0b\0").ok().stdout, "<é><b>");
    assert_eq!(print("-0", b" a\nb \0--on c\0").ok().stdout, "< a\nb ><--on c>");
    assert_eq!(print("", b"\n").ok().stdout, "");
    print("", b"a\nb\0c").fails_with(&["list: line 2", "--null"]);
    print("", &[b'x'; 200_000]).fails_with(&["list: line 1", "longer"]);
}

#[test]
fn the_longest_values_reach_every_node() {
    let hosts = Hosts::new();
    hosts.write("list", ("x".repeat(100_000) + "\n").repeat(2));
    for place in TWO_NODES {
        let done = hosts.script(&format!("{place} -a list"), "echo ${#RAGTAG_TASK}").finish().ok();
        assert_eq!(done.stdout, "100000\n100000\n");
    }
}

#[test]
fn commands_are_shell_lines() {
    let hosts = Hosts::new();
    hosts.write("list", "# a comment\r\necho a {} | tr a b\r\n\r\narch=x; echo ${arch}\r\nexit 3");
    let done = hosts.farm("--commands list --stdout out/{}").finish().exits(1);
    done.fails_with(&["task 3 (exit 3): exited with status 3"]);
    assert_eq!([hosts.read("out/1"), hosts.read("out/2")], ["b {}\n", "x\n"]);
    hosts.write("list", "echo \\&\nsleep 9 >out 2>&1 &\n");
    hosts.farm("--commands list").finish().fails_with(&["list: line 2", "& at its end"]);
}

#[test]
fn a_program_is_staged_with_its_architecture() {
    let hosts = Hosts::new();
    hosts.write(&format!("bin/{}/say", std::env::consts::ARCH), "#!/bin/sh\necho $1; pwd");
    let done = hosts.farm("-H a --range 1-1 --stage bin/{arch}/say {arch}").finish().ok();
    assert!(done.stdout.starts_with("{arch}\n") && done.stdout.contains("/a/.cache/ragtag/work"));
}

#[test]
fn bad_input_is_refused_before_any_task() {
    let hosts = Hosts::new();
    hosts.write("list", "x\n\n--on sim1:2 y\n");
    hosts.write("gone/.profile", "echo 'ssh: Could not resolve hostname gone' >&2; exit 255");
    for (options, words) in [
        ("--range 9-1", &["reversed", "1-9"][..]),
        ("--range 1-9:0", &["step"]),
        ("--range 1-99999999999999999999", &["18 digits"]),
        ("--range 1-9 --simulate 2 --on sim2", &["--on sim2", "no such host"]),
        ("--range 1-9 --simulate 2 --on sim1:2", &["--on sim1:2", "no such core", "0,1"]),
        ("--range 1-9 --on localhost:x", &["HOST:CORE"]),
        ("--args list --simulate 2", &["line 3", "no such core"]),
        ("--args nowhere", &["nowhere", "No such file"]),
        ("--range 1-9 --host a,gone", &["gone: ", "check the name"]),
        ("--range 1-9 --simulate 2,4 --cores-per-task 5", &["--cores-per-task 5", "has 4"]),
        ("--range 1-9 --log nowhere/log", &["nowhere/log", "No such file"]),
        ("--range 1-9 --log list", &["not a farm's log"]),
        ("--range 1-9 --stdout out", &["overwrite out", "{}"]),
        ("--range 1-9 --input list --scratch nowhere", &["scratch folder in nowhere"]),
        ("--range 1-9 --timeout 0", &["above 0"]),
        ("--range 1-9 -n 2", &["--jobs"]),
        ("--range 1-9 --log log ./missing", &["cannot run ./missing"]),
        ("--range 1-9 --log log no-such-tool", &["no-such-tool is not on the PATH; check its"]),
    ] {
        hosts.farm(&format!("{options} touch ran")).finish().fails_with(words);
        assert!(!hosts.has("ran"), "{options}");
    }
    assert_eq!(hosts.read("list"), "x\n\n--on sim1:2 y\n");
    // The refused command has not taken the log for its own.
    hosts.farm("--range 1-9 --log log true").finish().ok();
}
