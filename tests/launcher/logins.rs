//! Hosts behind a mocked ssh. `tests/cluster` has real ones.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;

use crate::mock::Hosts;
use crate::support::{Run, ragtag};
use crate::{run, shell};

/// The rows of a dry run, with single spaces.
fn plan(options: &str) -> Vec<String> {
    let done = run(&format!("--dry-run {options}")).finish().ok();
    let words = |line: &str| line.split_whitespace().collect::<Vec<_>>().join(" ");
    done.stdout.lines().filter(|line| line.starts_with(" ")).map(words).collect()
}

#[test]
fn mpiruns_forms_give_the_expected_plan() {
    assert_eq!(
        plan("-n 2 --host a,b one : -np 1 -host me@c:4 two"),
        ["0 a ssh all one", "1 b ssh all one", "2 c ssh as me at most 4 two"]
    );
    assert_eq!(plan("-pernode -H a:1,b,b p"), ["0 a ssh all p", "1 b ssh at most 2 p"]);
    let hosts = |options| plan(options).iter().map(|row| &row[2..3]).collect::<String>();
    assert_eq!(hosts("-np 6 --hosts a,b,c p"), "aabbcc");
    assert_eq!(hosts("-n 6 -H a:8,b:4 p"), "aaaabb");
    assert_eq!(hosts("-n 2 -H a:8,b:8,c p"), "ab");
    assert_eq!(hosts("-n 1 -H a,b,c p : -n 2 q"), "abc");
    assert_eq!(plan("-H localhost,127.0.0.1,[::1] p").len(), 1);
}

#[test]
fn a_bad_hostfile_is_refused_with_its_name() {
    let hosts = Hosts::new();
    hosts.write("bad", "a\n10.0.0.1 a\n");
    hosts.write("empty", "\n");
    hosts.run("-machinefile bad true").finish().fails_with(&["bad: line 2", "\"a\""]);
    hosts.run("--hostfile empty true").finish().fails_with(&["empty: no host"]);
    hosts.run("--hostfile absent true").finish().fails_with(&["absent", "No such file"]);
    hosts.run("--hostfile /dev/zero true").finish().fails_with(&["at most 64 MiB"]);
    hosts.run("--host=-oProxyCommand true").finish().fails_with(&["not a host name"]);
    assert_eq!(hosts.logins(), [""; 0]);
}

#[test]
fn each_other_host_gets_one_login() {
    let hosts = Hosts::new();
    hosts.write("list", "a\nlocalhost\nme@b port=2222\na\n");
    let done = hosts.run("--hostfile list -n 6 printenv RAGTAG_RANK").finish().ok();
    assert_eq!(done.lines(""), ["0", "1", "2", "3", "4", "5"]);
    assert_eq!(done.stderr, "");
    assert_eq!(hosts.logins(), ["a", "b -p 2222 -l me"]);
}

#[test]
fn arguments_folder_and_chosen_variables_arrive() {
    let awkward: [&[u8]; 8] =
        [b"", b"x  y", b"$HOME", b"it's", b"a\nb\n", b"\xff\x01\\", b"*", b"{arch}"];
    let hosts = Hosts::new();
    let done = hosts.run("-H a printf <%s>").args(awkward.map(OsStr::from_bytes)).finish().ok();
    assert_eq!(done.bytes, awkward.map(|word| [b"<", word, b">"].concat()).concat());

    let done = hosts
        .run("-H a -x KEPT -x GIVEN=`a`$b --ports 7000 sh -c")
        .arg("pwd; echo $KEPT $GIVEN $RAGTAG_OTHER $RUST_LOG $RAGTAG_PORTS ${PRIVATE-none}")
        .envs([("KEPT", "1"), ("RAGTAG_OTHER", "2"), ("RUST_LOG", "3"), ("PRIVATE", "4")])
        .finish();
    assert_eq!(done.ok().stdout, format!("{}\n1 `a`$b 2 3 7000 none\n", hosts.folder().display()));
}

#[test]
fn a_node_whose_sh_is_bash_works_alike() {
    let hosts = Hosts::new();
    hosts.write("a/bin/sh", "#!/bin/sh\nexec bash --posix \"$@\"");
    hosts.write("input", "fed\n");
    let script = "cat; echo $RAGTAG_RANK; [ $RAGTAG_RANK = 1 ] || kill -KILL $$; sleep 600";
    let mut run = hosts.run("-H a -n 2 --grace 1 --stage=input /bin/sh -c");
    let mut process =
        run.arg(script).stdin(fs::File::open(hosts.folder().join("input")).unwrap()).start();
    let done = process.finish().exits(137);
    assert_eq!(done.lines("fed").len(), 1);
    assert!(done.stderr.lines().all(|line| line.starts_with("ragtag: ")), "{}", done.stderr);
    process.assert_leaves_nothing();
}

#[test]
fn a_failed_login_is_one_line_and_nothing_runs() {
    let hosts = Hosts::new();
    hosts.write("b/.profile", "echo >&2; echo 'b: Permission denied (publickey).' >&2; exit 255");
    let done =
        hosts.run("-H a,b echo ran").finish().fails_with(&["b: cannot log in", "ssh-copy-id"]);
    assert_eq!((done.stderr.lines().count(), &*done.stdout), (1, ""));
    hosts.write("c/.profile", "exec sleep 600");
    let mut process = hosts.run("-H c --timeout 0.5 true").start();
    process.finish().fails_with(&["c: cannot log in", "RAGTAG_TIMEOUT"]);
    process.assert_leaves_nothing();
    ragtag(["run", "--ssh", "no-such-ssh", "-H", "a", "true"])
        .finish()
        .fails_with(&["no-such-ssh"]);
}

#[test]
fn a_login_that_ends_mid_job_fails_it() {
    let hosts = Hosts::new();
    hosts.write("b/.profile", "echo $$ >pid");
    let script = "[ $HOST = a ] || kill $(cat ~/pid); sleep 600";
    let mut process = hosts.run("-H a,b --grace 0.1 sh -c").arg(script).start();
    process.finish().exits(255).fails_with(&["rank 1 (b) was lost"]);
    process.assert_leaves_nothing();
}

#[test]
fn a_login_that_ends_before_a_finished_ranks_output_fails_the_job() {
    let hosts = Hosts::new();
    hosts.write("a/.profile", "echo $$ >pid");
    let script = "(while [ -e /proc/$$ ]; do sleep 0.01; done; sleep 0.5
        kill $(cat ~/pid); sleep 600; echo late) &";
    let done = hosts.run("-H a --grace 60 sh -c").arg(script).finish();
    done.exits(255).fails_with(&["rank 0 (a) was lost"]);
}

#[test]
fn heartbeats_keep_a_quiet_job_alive_beside_unread_input() {
    let done = shell("yes | \"$0\" run -H a --timeout 3 sleep 4; exit ${PIPESTATUS[1]}").finish();
    assert_eq!(done.ok().stderr, "");
}

#[test]
fn many_hosts_start_within_1024_descriptors() {
    let folder = tempfile::tempdir().unwrap();
    let mut run = shell("ulimit -n 1024; \"$0\" run -H 'n[1-130]' printenv HOST");
    let mut process = run.env("TMPDIR", folder.path()).start();
    let done = process.finish().ok();
    process.assert_leaves_nothing();
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);
    let mut hosts = done.lines("n");
    hosts.dedup();
    assert_eq!(hosts.len(), 130);
}

#[test]
fn check_reports_on_every_host() {
    let hosts = Hosts::new();
    hosts.write("a/bin/tool", "#!/bin/sh");
    hosts.write("c/.profile", "echo >&2; echo 'ssh: Could not resolve hostname c' >&2; exit 255");
    let done = hosts.ragtag("info --check -H a,b,c tool").finish().fails_with(&["2 of 3 hosts"]);
    assert_eq!(done.lines("a: "), ["login and program are fine"]);
    assert!(done.lines("b: ")[0].starts_with("tool is not on the PATH"));
    assert!(done.lines("c: ")[0].contains("check the name"));
    assert!(fs::exists(hosts.folder().join("a/.cache/ragtag/files")).unwrap());
}
