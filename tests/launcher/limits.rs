//! The limits on open files and on the stack, in the launcher and in what it starts.

use std::process::Command;

use crate::mock::Hosts;
use crate::shell;
use crate::support::Run;

/// `ragtag ARGUMENTS` after `ulimit LIMIT`.
fn limit_ragtag(hosts: &Hosts, limit: &str, arguments: &str) -> Command {
    let mut command = shell(&format!(r#"ulimit {limit} && exec "$0" {arguments}"#));
    command.current_dir(hosts.folder()).env("MOCK_HOSTS", hosts.folder());
    command
}

#[test]
fn ranks_and_tasks_start_with_the_users_soft_file_limit() {
    let hosts = Hosts::new();
    hosts.write("data", vec![0; 1 << 20]);
    let many_nodes = format!("farm --simulate {} --range 1-32 --", ["1"; 32].join(","));
    for subcommand in [
        "run -n 32",
        "run -n 32 -H a",
        "run -H 'n[1-32]' --stage=data",
        "farm --simulate 32 --range 1-32 --",
        &many_nodes,
    ] {
        let arguments = format!("{subcommand} sh -c 'ulimit -Sn'");
        let done = limit_ragtag(&hosts, "-Sn 24", &arguments).finish().ok();
        assert_eq!(done.stdout, "24\n".repeat(32), "{subcommand}");
    }
}

#[test]
fn ranks_join_under_a_low_soft_file_limit() {
    for arguments in ["info -n 32", "info -n 32 -H a"] {
        let done = limit_ragtag(&Hosts::new(), "-Sn 24", arguments).finish();
        assert_eq!(done.ok().lines("32 ranks, ").len(), 1, "{arguments}");
    }
}

#[test]
fn the_network_check_runs_under_a_low_soft_file_limit() {
    let done = limit_ragtag(&Hosts::new(), "-Sn 24", "info --check -n 32").finish();
    assert_eq!(done.ok().lines("network: ").len(), 1);
}

#[test]
fn inherited_descriptors_count_against_the_file_limit() {
    let script = r#"for fd in {10..79}; do eval "exec $fd</dev/null"; done
        ulimit -Sn 100; "$0" run -n 32 sh -c 'sleep 1; echo ran'"#;
    assert_eq!(shell(script).finish().ok().stdout, "ran\n".repeat(32));
}

#[test]
fn a_hard_file_limit_that_is_too_low_is_named() {
    let hosts = Hosts::new();
    for subcommand in ["run -n 32", "run -H 'n[1-32]'", "farm --simulate 32 --range 1-32"] {
        let done = limit_ragtag(&hosts, "-n 64", &format!("{subcommand} echo ran")).finish();
        assert_eq!(done.fails_with(&["open files", "ulimit -Hn", "64"]).stdout, "");
    }
}

#[test]
fn remote_ranks_and_tasks_get_the_launchers_stack_limit() {
    let hosts = Hosts::new();
    hosts.write("a/.profile", "ulimit -Ss 4096");
    hosts.write("capped/.profile", "ulimit -s 5000");
    let hard_limit = shell("ulimit -Hs").finish().ok().stdout;
    let hard_limit = hard_limit.trim();
    for subcommand in ["run", "farm --range 1-1"] {
        for (host, limit, expected) in [
            ("a", "6000", "6000"),
            ("a", "3000", "3000"),
            ("a", hard_limit, hard_limit),
            ("capped", hard_limit, "5000"),
        ] {
            let arguments =
                format!("{subcommand} -H {host} sh -c 'echo $(ulimit -s) $RUST_MIN_STACK'");
            let mut command = limit_ragtag(&hosts, &format!("-Ss {limit}"), &arguments);
            let done = command.env("RUST_MIN_STACK", "3000000").finish().ok();
            assert_eq!(done.stdout, format!("{expected} 3000000\n"), "{arguments}");
        }
    }
}

#[test]
fn a_soft_limit_that_is_too_low_for_a_nodes_shell_is_raised() {
    let script = r#"ulimit -Sn 12; exec "$0" run -H localhost,a sh -c 'ulimit -Sn'"#;
    assert_eq!(shell(script).finish().ok().stdout, "24\n24\n");
}
