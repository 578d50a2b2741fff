//! ragtag signals the processes of its own job, and no others.

use std::fs;
use std::process::Command;

use crate::mock::Hosts;
use crate::skip::skip;
use crate::support::{Run, assert_all_end, is_alive, ragtag_path};
use crate::{THREE_RANKS, shell};

fn read_pids(hosts: &Hosts, file: &str) -> Vec<u32> {
    let text = fs::read_to_string(hosts.folder().join(file)).unwrap();
    text.lines().map(|line| line.parse().unwrap()).collect()
}

#[test]
fn process_substitutions_receive_all_output() {
    let hosts = Hosts::new();
    let script = r#""$0" run -n 2 sh -c 'seq 100000; seq 7 >&2' \
        > >(gzip | gunzip | wc -l >stdout) 2> >(wc -l >stderr)"#;
    // A subshell replaces itself with its last command, as an interactive shell's child does.
    shell(&format!("({script})")).current_dir(hosts.folder()).finish().ok();
    let read_count = |file| fs::read_to_string(hosts.folder().join(file)).unwrap();
    assert_eq!([read_count("stdout"), read_count("stderr")], ["200000\n", "14\n"]);
}

#[test]
fn an_inherited_child_survives_every_subcommand() {
    for subcommand in [
        "run -n 2 true",
        "run -H a true",
        "farm --simulate 1,1 --range 1-2 true",
        "info -n 2",
        "cores -H localhost",
        "rankfile -n 1 cat {}",
    ] {
        let mut process = shell(&format!(r#"sleep 600 & echo $!; exec "$0" {subcommand}"#)).start();
        let done = process.finish().ok();
        let inherited_pid = done.stdout.lines().next().unwrap().parse().unwrap();
        assert!(is_alive(inherited_pid), "{subcommand}");
    }
}

#[test]
fn orphans_of_the_job_are_killed_and_those_of_an_inherited_child_survive() {
    for subcommand in ["run", "farm --range 1-1 --"] {
        let hosts = Hosts::new();
        // Both orphans start while the job runs, in new sessions and with empty environments.
        let orphan = "setsid env -i RAGTAG_TEST_OWNER=$RAGTAG_TEST_OWNER sleep 600 >&- 2>&- & \
                      echo $! >$1.tmp; until grep -q ^sleep /proc/$!/cmdline; do sleep 0.01; done";
        hosts.write("orphan", format!("#!/bin/sh\n{orphan}"));
        let script = format!(
            r#"(until [ -e job ]; do sleep 0.01; done; ./orphan foreign; mv foreign.tmp foreign) &
            exec "$0" {subcommand} sh -c \
                './orphan job; mv job.tmp job; until [ -e foreign ]; do sleep 0.01; done'"#
        );
        let mut process = shell(&script).current_dir(hosts.folder()).start();
        process.finish().ok();
        assert_all_end(&read_pids(&hosts, "job"));
        assert!(is_alive(read_pids(&hosts, "foreign")[0]), "{subcommand}");
    }
}

#[test]
fn a_process_that_only_mentions_the_login_command_survives() {
    let hosts = Hosts::new();
    // sshd gives this variable to a forced command, such as a session recorder.
    hosts.write("a/.profile", "SSH_ORIGINAL_COMMAND=$* sleep 600 <&- >&- 2>&- & echo $! >pid");
    let mut process = hosts.run("-H a true").start();
    process.finish().ok();
    assert!(is_alive(read_pids(&hosts, "a/pid")[0]));
}

/// Runs a bash script, in which `"$0"` is ragtag, as process 1 of a new PID namespace.
fn create_namespace_command(script: &str) -> Option<Command> {
    let options = ["--map-root-user", "--pid", "--kill-child", "--mount-proc", "bash", "-c"];
    let probe = "echo 9 >/proc/sys/kernel/ns_last_pid";
    if !Command::new("unshare")
        .args(options)
        .arg(probe)
        .output()
        .is_ok_and(|it| it.status.success())
    {
        skip("this user cannot create a PID namespace");
        return None;
    }
    let mut command = Command::new("unshare");
    command.args(options).arg(script).arg(ragtag_path());
    command.env("RAGTAG_SSH", crate::mock::MOCK_SSH).stdin(std::process::Stdio::null());
    Some(command)
}

#[test]
fn a_process_group_that_reuses_an_ended_ranks_pid_survives() {
    let script = r#"
        "$0" run $OPTIONS sh -c '[ $RAGTAG_RANK != 0 ] || echo $$ >pid; echo >>started
            [ $RAGTAG_RANK != 2 ] || exec flock lock true' 9>&- &
        launcher=$!
        until [ -s pid ] && read -r pid <pid && [ ! -e /proc/$pid ]; do sleep 0.01; done
        until [ $(wc -l <started) = 3 ]; do sleep 0.01; done
        # The group's leader exits, as that of a daemon or a pipeline does.
        until [ "$(cat leader 2>/dev/null)" = $pid ]; do
            sleep 0.5
            echo $((pid - 1)) >/proc/sys/kernel/ns_last_pid
            setsid sh -c 'echo $$ >leader; sleep 600 & echo $! >member' 9>&-
        done
        flock -u 9
        wait $launcher && sleep 0.1 && grep -c sleep /proc/$(cat member)/cmdline"#;
    for options in THREE_RANKS {
        let hosts = Hosts::new();
        let script = format!("exec 9>lock; flock 9; {script}");
        let Some(mut command) = create_namespace_command(&script) else { return };
        let done = command.env("OPTIONS", options).current_dir(hosts.folder()).finish();
        assert_eq!(done.ok().stdout, "1\n", "{options}");
    }
}

#[test]
fn a_newline_in_tmpdir_does_not_select_other_processes() {
    // The namespace confines the damage if this fails.
    let script = r#"export TMPDIR=$PWD/$'a\n\nb'; mkdir "$TMPDIR"
        sleep 600 & foreign=$!
        "$0" run -H a --grace 0.1 -n 2 sh -c '[ $RAGTAG_RANK = 0 ] || exec sleep 600; exit 3'
        echo $?; grep -c sleep /proc/$foreign/cmdline"#;
    let hosts = Hosts::new();
    let Some(mut command) = create_namespace_command(script) else { return };
    assert_eq!(command.current_dir(hosts.folder()).finish().stdout, "3\n1\n");
}

#[test]
fn an_inherited_child_survives_where_the_limit_on_locks_is_zero() {
    let mut process = shell(r#"ulimit -x 0; sleep 600 & echo $!; exec "$0" run -n 2 true"#).start();
    let inherited_pid = process.finish().ok().stdout.trim().parse().unwrap();
    assert!(is_alive(inherited_pid));
}
