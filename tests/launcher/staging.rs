//! A file name means the same content to every rank, and each staged job has its own directory.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use crate::mock::Hosts;
use crate::support::{Finished, Run, eventually};

/// The subcommands that stage files, each with one process on a single host.
const SUBCOMMANDS: [&str; 2] = ["run", "farm --range 1-1"];

/// `ragtag ARGUMENTS` in the directory `project`, which the hosts do not share: on each, its path
/// leads to `project` in the host's home directory.
fn run_unshared(hosts: &Hosts, arguments: &str) -> Command {
    let directory = hosts.folder().join("project");
    fs::create_dir_all(&directory).unwrap();
    if !directory.join("project").exists() {
        std::os::unix::fs::symlink(".", directory.join("project")).unwrap();
    }
    let mut command = hosts.ragtag(arguments);
    command.current_dir(directory).env("PWD", "/proc/self/cwd/project");
    command
}

fn write_stale_file(hosts: &Hosts, path: &str, content: &str) {
    hosts.write(path, content);
    let file = fs::File::open(hosts.folder().join(path)).unwrap();
    file.set_modified(std::time::UNIX_EPOCH).unwrap();
}

fn list_job_directories(hosts: &Hosts) -> Vec<PathBuf> {
    let entries = fs::read_dir(hosts.folder().join("a/.cache/ragtag/work")).unwrap();
    entries.map(|entry| entry.unwrap().path()).collect()
}

/// The directory in which the launcher says that files remain on host `a`.
#[track_caller]
fn get_result_directory(done: &Finished) -> PathBuf {
    let path = done.stderr.lines().find_map(|line| line.split_once("left files on a in "));
    path.unwrap_or_else(|| panic!("no directory is named in {:?}", done.stderr)).1.into()
}

#[test]
fn a_write_to_a_staged_file_does_not_reach_the_next_job() {
    for subcommand in SUBCOMMANDS {
        let hosts = Hosts::new();
        hosts.write("mesh", "original\n");
        for _ in 0..2 {
            let mut command = hosts.ragtag(&format!("{subcommand} -H a --stage=mesh sh -c"));
            let done = command.arg("cat mesh; chmod u+w mesh; echo modified >mesh").finish().ok();
            assert_eq!(done.stdout, "original\n", "{subcommand}");
        }
    }
}

#[test]
fn a_write_to_a_staged_program_does_not_reach_the_next_job() {
    for subcommand in SUBCOMMANDS {
        let hosts = Hosts::new();
        let script = "echo original; chmod u+w $0; echo 'echo modified' >$0; exit";
        hosts.write("program", format!("#!/bin/sh\n{script}\n"));
        for _ in 0..2 {
            let done = hosts.ragtag(&format!("{subcommand} -H a --stage ./program")).finish().ok();
            assert_eq!(done.stdout, "original\n", "{subcommand}");
        }
    }
}

#[test]
fn a_write_by_a_build_does_not_reach_the_next_job() {
    let hosts = Hosts::new();
    hosts.write("source", "#!/bin/sh\necho original\n");
    let build = "cp source program; chmod u+w source; echo 'echo modified' >>source";
    for _ in 0..2 {
        let done = hosts.run("-H a --stage=source --build").args([build, "./program"]).finish();
        assert_eq!(done.ok().stdout, "original\n");
    }
    assert_eq!(list_job_directories(&hosts).len(), 0);
}

#[test]
fn two_files_with_one_staged_name_are_refused() {
    let hosts = Hosts::new();
    for path in ["project/mesh", "b/mesh", "c/mesh", "project/data/x", "b/data", "c/data/x"] {
        hosts.write(path, format!("#!/bin/sh\necho {path}"));
    }
    for subcommand in SUBCOMMANDS {
        for (arguments, expected) in [
            ("-H a --stage=mesh,../b/mesh echo", [" mesh ", "../b/mesh"]),
            ("-H a --stage=../b/mesh,../c/mesh echo", ["../b/mesh", "../c/mesh"]),
            ("-H a --stage=./data,../c/data echo", ["./data/x", "../c/data/x"]),
            ("-H a --stage=data,../b/data echo", [" data/x", "../b/data"]),
            ("-H a --stage=../b/mesh ./mesh", [" ./mesh", "../b/mesh"]),
            ("-H localhost,a --stage=../b/mesh echo", [" mesh ", "../b/mesh"]),
        ] {
            let done = run_unshared(&hosts, &format!("{subcommand} {arguments}")).finish();
            assert_eq!(done.fails_with(&expected).stdout, "", "{subcommand} {arguments}");
        }
    }
    let arguments = "run -H a --stage=data,./data/x,../b/mesh cat data/x mesh";
    let done = run_unshared(&hosts, arguments).finish().ok();
    assert_eq!(done.stdout, "#!/bin/sh\necho project/data/x#!/bin/sh\necho b/mesh");
}

#[test]
fn a_hosts_stale_copy_of_a_named_file_is_refused() {
    let hosts = Hosts::new();
    hosts.write("project/mesh", "new\n");
    hosts.write("project/script", "#!/bin/sh\necho new");
    write_stale_file(&hosts, "a/project/mesh", "old\n");
    write_stale_file(&hosts, "a/project/script", "#!/bin/sh\necho old");
    // This host has no working directory, so its ranks run in the home directory.
    write_stale_file(&hosts, "b/mesh", "old\n");
    for subcommand in SUBCOMMANDS {
        for (arguments, expected) in [
            ("-H localhost,a cat mesh", "a: mesh"),
            ("-H localhost,b cat mesh", "b: mesh"),
            ("-H a --stage dd if=mesh", "a: mesh"),
            ("-H localhost,a ./script", "a: ./script"),
        ] {
            let done = run_unshared(&hosts, &format!("{subcommand} {arguments}")).finish();
            assert_eq!(done.fails_with(&[expected, "differs"]).stdout, "", "{arguments}");
        }
    }
    let done = run_unshared(&hosts, "run -H localhost,a --stage=mesh cat mesh").finish();
    assert_eq!(done.ok().stdout, "new\nnew\n");
    assert_eq!(run_unshared(&hosts, "run -H a cat mesh").finish().ok().stdout, "old\n");
    hosts.write("a/project/mesh", "new\n");
    let done = run_unshared(&hosts, "run -H localhost,a cat mesh").finish();
    assert_eq!(done.ok().stdout, "new\nnew\n");
}

#[test]
fn a_hosts_stale_file_at_a_staged_absolute_path_is_refused() {
    let hosts = Hosts::new();
    hosts.write("new", "new\n");
    write_stale_file(&hosts, "a/old", "old\n");
    // /dev/fd/7 is an absolute path that leads to another file on the host.
    hosts.write("a/.profile", "exec 7<old");
    let run = |argument: &str| {
        let script = format!(r#""$0" run -H a --stage=/dev/fd/7 cat {argument} 7<new"#);
        crate::shell(&script).current_dir(hosts.folder()).env("MOCK_HOSTS", hosts.folder()).finish()
    };
    assert_eq!(run("/dev/fd/7").fails_with(&["a: /dev/fd/7", "differs"]).stdout, "");
    assert_eq!(run("7").ok().stdout, "new\n");
}

#[test]
fn concurrent_jobs_have_their_own_directories_and_report_their_results() {
    for subcommand in SUBCOMMANDS {
        for stage in ["--stage", "--stage=mesh"] {
            let hosts = Hosts::new();
            hosts.write("project/mesh", "");
            let script = "echo $1 >out; touch ~/$1
                until [ -e ~/one ] && [ -e ~/two ]; do sleep 0.01; done; cat out";
            hosts.write("project/program", format!("#!/bin/sh\n{script}"));
            let start_job = |name| {
                let arguments = format!("{subcommand} -H a {stage} ./program {name}");
                (name, run_unshared(&hosts, &arguments).start())
            };
            for (name, mut process) in ["one", "two"].map(start_job) {
                let done = process.finish().ok();
                assert_eq!(done.stdout.trim(), name, "{subcommand} {stage}");
                let directory = get_result_directory(&done);
                assert_eq!(fs::read_to_string(directory.join("out")).unwrap(), done.stdout);
                assert_eq!(directory.read_dir().unwrap().count(), 1, "only the result remains");
            }
            assert_eq!(list_job_directories(&hosts).len(), 2);
        }
    }
}

#[test]
fn a_job_does_not_see_an_earlier_jobs_results() {
    let hosts = Hosts::new();
    hosts.write("mesh", "");
    for _ in 0..2 {
        let done = hosts.run("-H a --stage=mesh sh -c").arg("echo line >>out; cat out").finish();
        assert_eq!(done.ok().stdout, "line\n");
    }
}

#[test]
fn only_what_a_job_created_or_changed_is_kept() {
    let hosts = Hosts::new();
    for path in ["data/changed", "data/renamed", "data/two\nlines", "data/deep/unchanged"] {
        hosts.write(path, "old\n");
    }
    let run = |script| hosts.run("-H a --stage=data sh -c").arg(script).finish();
    for script in ["cat data/changed", "rm data/changed"] {
        assert!(!run(script).ok().stderr.contains("left files"));
        assert_eq!(list_job_directories(&hosts).len(), 0);
    }
    let script =
        "cd data; chmod u+w changed; echo new >changed; mv renamed two; mkdir empty; exit 3";
    let directory = get_result_directory(&run(script).exits(3));
    let listing = Command::new("find").current_dir(&directory).finish().ok();
    assert_eq!(listing.lines("./"), ["data", "data/changed", "data/empty", "data/two"]);
    assert_eq!(fs::read_to_string(directory.join("data/changed")).unwrap(), "new\n");
}

#[test]
fn a_killed_launchers_results_are_kept_and_its_staged_copies_removed() {
    let hosts = Hosts::new();
    hosts.write("mesh", "");
    let mut command = hosts.run("-H a --stage=mesh sh -c");
    let mut process = command.arg("echo result >out; pwd; exec sleep 600").start();
    let directory = PathBuf::from(&process.await_lines("", 1)[0]);
    process.signal(rustix::process::Signal::KILL);
    assert!(process.finish().stderr.contains(directory.to_str().unwrap()));
    eventually("the copy to be removed", || (!directory.join("mesh").exists()).then_some(()));
    process.assert_leaves_nothing();
    assert_eq!(fs::read_to_string(directory.join("out")).unwrap(), "result\n");
}

#[test]
fn a_shared_file_that_grows_during_the_comparison_is_not_stale() {
    let hosts = Hosts::new();
    hosts.write("log", "first\n");
    // Stands in for another job, which appends to the file after each of the host's two reads.
    for tool in ["stat", "cksum"] {
        hosts.write(
            &format!("a/bin/{tool}"),
            format!("#!/bin/sh\n/usr/bin/{tool} \"$@\"\necho {tool} >>log"),
        );
    }
    hosts.run("-H localhost,a true --log log").finish().ok();
    assert_eq!(fs::read_to_string(hosts.folder().join("log")).unwrap(), "first\nstat\ncksum\n");
}

#[test]
fn a_job_directory_has_no_colon_from_an_ipv6_address() {
    let hosts = Hosts::new();
    hosts.write("mesh", "");
    let done = hosts.run("-H 2001:db8::1 --stage=mesh pwd").finish().ok();
    assert!(done.stdout.ends_with(".0.2001-db8--1\n"), "{}", done.stdout);
}
