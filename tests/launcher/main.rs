//! The `ragtag` command, as users run it. Nothing here needs root.

#[path = "../support/skip.rs"]
mod skip;
#[path = "../support/mod.rs"]
mod support;

mod allocations;
mod builds;
mod command_line;
mod discovery;
mod ending;
mod foreign_processes;
mod forks;
mod init_order;
mod joining;
mod launchers;
mod limits;
mod logins;
mod mock;
mod programs;
mod staging;
mod streams;

use std::process::Command;

/// Options for three ranks, once for each way of starting them.
const THREE_RANKS: [&str; 2] = ["-n 3", "-n 3 --host a,b"];

/// The same for ranks that connect to each other, which on one host they do by loopback.
const JOINING_THREE: [&str; 2] = ["-n 3", "-n 3 --host a"];

/// `ragtag run OPTIONS`.
fn run(options: &str) -> Command {
    let mut command = support::ragtag(["run"].into_iter().chain(options.split_whitespace()));
    command.env("RAGTAG_SSH", mock::MOCK_SSH);
    command
}

/// `ragtag run OPTIONS sh -c SCRIPT`.
fn run_script(options: &str, script: &str) -> Command {
    let mut command = run(options);
    command.args(["sh", "-c", script]);
    command
}

/// A bash command in which `"$0"` is ragtag.
fn shell(script: &str) -> Command {
    let mut command = Command::new("bash");
    command.args(["-o", "pipefail", "-c", script]).env("RAGTAG_SSH", mock::MOCK_SSH);
    command.arg(support::ragtag_path()).stdin(std::process::Stdio::null());
    command
}
