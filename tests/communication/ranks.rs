//! Ways to get ranks, each with a deadline.

#![allow(dead_code, reason = "each test binary uses its own part")]

use std::collections::HashSet;
use std::fs;
use std::process::Command;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::thread;

use ragtag::{Builder, Job};

use crate::support::{DEADLINE, ragtag, test_as_rank};

/// Runs `f` on `size` threads.
pub fn ranks<R: Send>(size: usize, f: impl Fn(&Job) -> R + Sync) -> Vec<R> {
    ranks_with(Job::builder(), &vec![1; size], f)
}

/// `testing::cluster_with`, but the job is aborted at the deadline.
pub fn ranks_with<R: Send>(
    builder: Builder,
    cores: &[usize],
    f: impl Fn(&Job) -> R + Sync,
) -> Vec<R> {
    ragtag::testing::cluster_with(builder, cores, |job| {
        thread::scope(|scope| {
            let (_running, ended) = channel::<()>();
            scope.spawn(move || {
                if ended.recv_timeout(DEADLINE) == Err(RecvTimeoutError::Timeout) {
                    panic!("{}", job.abort("the test hung"));
                }
            });
            f(job)
        })
    })
}

/// `ragtag run OPTIONS` on the calling test; see `when_rank`.
pub fn launch(options: &str) -> Command {
    let mut command = ragtag(["run"].into_iter().chain(options.split_whitespace()));
    command.args(test_as_rank());
    command
}

/// The calling test in a process of its own, with no launcher.
pub fn alone() -> Command {
    let words = test_as_rank();
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]).stdin(std::process::Stdio::null());
    command
}

/// The inodes of this process's sockets.
pub fn own_sockets() -> HashSet<String> {
    let targets = fs::read_dir("/proc/self/fd").unwrap().flatten().map(|it| it.path().read_link());
    let inode = |target: &str| Some(target.strip_prefix("socket:[")?.strip_suffix(']')?.to_owned());
    targets.flatten().filter_map(|target| inode(target.to_str()?)).collect()
}

/// This process's TCP sockets, in the kernel's hexadecimal: local address and port, and whether it
/// listens.
pub fn own_tcp_sockets() -> Vec<(String, u16, bool)> {
    let tables = ["tcp", "tcp6"].map(|name| fs::read_to_string(format!("/proc/net/{name}")));
    let mut own = own_sockets();
    let rows = tables.iter().flatten().flat_map(|table| table.lines().skip(1));
    rows.map(|row| row.split_whitespace().collect::<Vec<_>>())
        .filter(|fields| own.remove(fields[9]))
        .map(|fields| {
            let (address, port) = fields[1].split_once(':').unwrap();
            (address.to_owned(), u16::from_str_radix(port, 16).unwrap(), fields[3] == "0A")
        })
        .collect()
}
