use std::fs;
use std::process::Command;

use crate::mock::Hosts;
use crate::support::{Run, eventually};

fn entries(hosts: &Hosts, folder: &str) -> usize {
    fs::read_dir(hosts.folder().join(folder)).unwrap().count()
}

#[test]
fn streams_come_from_and_go_to_files() {
    let hosts = Hosts::new();
    hosts.write("in/1", "one");
    let options = "--range 1-2 --stdin in/{} --stdout out/{} --stderr err/{}";
    let done = hosts.script(options, "cat; echo e{} >&2").finish();
    done.fails_with(&["task 2: cannot read in/2"]);
    assert_eq!([hosts.read("out/1"), hosts.read("err/1")], ["one", "e1\n"]);
    hosts.script("--range 1-1 --stdout both --stderr both", "echo a; echo b >&2").finish().ok();
    assert_eq!(hosts.read("both"), "a\nb\n");
}

#[test]
fn tasks_work_on_copies_and_only_successes_deliver() {
    let hosts = Hosts::new();
    hosts.write("scratch/.keep", "");
    hosts.write(
        "prog",
        "#!/bin/sh\npwd; cat $1 $2 >$3 && echo spoilt >$1; [ $4 != 2 ] || rm $3; [ $4 != 3 ]",
    );
    (1..=3).for_each(|index| hosts.write(&format!("in/{index}"), format!("data{index} ")));
    hosts.write("far/table", "table");
    hosts.write("out/3", "old");
    let table = hosts.folder().join("far/table");
    let mut farm =
        hosts.farm("-H a --range 1-4 --scratch scratch --input in/{} --output out/{} --input");
    farm.arg(&table).args(["./prog", "in/{}"]).arg(&table).args(["out/{}", "{}"]);
    let done = farm.finish().fails_with(&["task 2: cannot find the output out/2"]);
    let done = done.fails_with(&["task 4: cannot copy the input in/4"]);
    assert_eq!(done.stdout.matches("/scratch/ragtag-scratch.").count(), 3);
    assert_eq!(
        ["out/1", "out/3", "in/1"].map(|it| hosts.read(it)),
        ["data1 table", "old", "data1 "]
    );
    assert_eq!([entries(&hosts, "out"), entries(&hosts, "scratch")], [2, 1]);
}

#[test]
fn an_output_appears_only_when_it_is_whole() {
    let hosts = Hosts::new();
    // The output is a pipe, so its copy lasts as long as this test likes.
    Command::new("mkfifo").arg(hosts.folder().join("pipe")).finish().ok();
    hosts.write("out/.keep", "");
    let mut farm = hosts
        .script("--range 1-1 --output out/x", "ln -s \"$RAGTAG_TASK_FOLDER/pipe\" out/x")
        .start();
    let mut feeder = hosts
        .shell("exec >pipe; echo half; until [ -e go ]; do sleep 0.02; done; echo rest")
        .start();
    eventually("the copy to begin", || (entries(&hosts, "out") == 2).then_some(()));
    assert!(!hosts.has("out/x"));
    hosts.write("go", "");
    feeder.finish().ok();
    farm.finish().ok();
    assert_eq!((hosts.read("out/x"), entries(&hosts, "out")), ("half\nrest\n".into(), 2));
}

#[test]
fn transfers_are_limited_over_all_nodes() {
    let hosts = Hosts::new();
    hosts.shell("mkfifo 1 2 3 4 5 6").finish().ok();
    let mut farm = hosts.farm("--simulate 3,3 --range 1-6 --transfers 2 --input {} true").start();
    // Each input is a pipe, which opens without blocking only while a task copies from it.
    let open = |index: &usize| {
        let flags =
            rustix::fs::OFlags::WRONLY | rustix::fs::OFlags::NONBLOCK | rustix::fs::OFlags::CLOEXEC;
        rustix::fs::open(hosts.folder().join(index.to_string()), flags, rustix::fs::Mode::empty())
            .ok()
    };
    let mut waiting = Vec::from_iter(1..=6);
    while !waiting.is_empty() {
        let mut copying = Vec::new();
        let mut look = || {
            waiting.retain(|index| open(index).map(|pipe| copying.push(pipe)).is_none());
            copying.len()
        };
        eventually("two transfers", || (look() >= 2).then_some(()));
        std::thread::sleep(std::time::Duration::from_millis(100));
        assert_eq!(look(), 2);
    }
    farm.finish().ok();
}

#[test]
fn a_full_disk_is_never_a_success() {
    let hosts = Hosts::new();
    let done = hosts.script("--range 1-2 --log log --stdout /dev/full", "echo lost; true").finish();
    done.fails_with(&["task 2: cannot write /dev/full", "No space"]);
    assert_eq!((hosts.records().len(), hosts.succeeded()), (2, vec![]));

    let done =
        hosts.shell(r#"rm log; "$0" farm --range 1-2 --log log echo lost >/dev/full"#).finish();
    done.fails_with(&["cannot write the tasks' output", "No space"]);
    assert_eq!(hosts.succeeded(), [0; 0]);

    // A limit on a file's size makes writes fail in the middle, as a full disk does.
    let limited = |words| {
        hosts.shell(&format!(r#"rm log; trap '' XFSZ; ulimit -f 4; "$0" farm --log log {words}"#))
    };
    let done = limited("--range 1-1 head -c 9000000 /dev/zero >/dev/null").finish();
    done.fails_with(&["cannot hold the tasks' output", "TMPDIR"]);
    assert_eq!(hosts.succeeded(), [0; 0]);
    limited("--range 1-200 true").finish().fails_with(&["cannot write the log"]);
    hosts.farm("--log log --range 1-200 true").finish().ok();
    assert_eq!(hosts.succeeded(), Vec::from_iter(1..=200));
}

#[test]
fn an_output_is_written_through_a_symlink_and_keeps_its_mode() {
    let hosts = Hosts::new();
    hosts.shell("echo old >kept; chmod 600 kept; ln -s kept 1; ln -s new 2").finish().ok();
    hosts.script("--range 1-2 --output {}", "echo task {} >{}; chmod 700 {}").finish().ok();
    assert_eq!([hosts.read("kept"), hosts.read("new")], ["task 1\n", "task 2\n"]);
    let modes = hosts.shell("stat -c %A 1 2 kept new").finish().ok().stdout;
    assert_eq!(modes, "lrwxrwxrwx\nlrwxrwxrwx\n-rw-------\n-rwx------\n");
}

#[test]
fn an_output_never_replaces_a_fifo() {
    let hosts = Hosts::new();
    hosts.shell("mkfifo fifo; echo old >other").finish().ok();
    let mut farm =
        hosts.script("--range 1-1 --output other --output fifo", "echo | tee fifo other");
    farm.finish().fails_with(&["cannot write fifo", "not a regular file"]);
    hosts.shell("test -p fifo").finish().ok();
    assert_eq!(hosts.read("other"), "old\n");
}
