//! The hosts of `rig.sh`, owned by a test.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use tempfile::TempDir;

use crate::support::{Process, Run, eventually, ragtag_path};

/// Hosts named node1, node2 and so on, which end with this value.
pub struct Rig {
    switch: Process,
    folder: TempDir,
}

impl Rig {
    /// Hosts that model 4, 8, 12 and 16 cores in turn, with `ragtag` in their shared home.
    pub fn new(hosts: usize) -> Self {
        Self::with_cores(hosts, "modelled")
    }

    /// The same with `RIG_CORES` set.
    pub fn with_cores(hosts: usize, cores: &str) -> Self {
        let folder = tempfile::Builder::new().prefix("ragtag-rig.").tempdir_in("/var/tmp").unwrap();
        let mut serve = script("serve", folder.path());
        serve.envs(crate::mpi::folder().canonicalize().map(|mpis| ("RIG_SHARE", mpis)));
        let switch =
            serve.arg(hosts.to_string()).env("RIG_CORES", cores).stdin(Stdio::piped()).start();
        switch.await_lines("ready", 1);
        let rig = Self { switch, folder };
        rig.install(ragtag_path(), "ragtag");
        rig
    }

    pub fn home(&self) -> PathBuf {
        self.folder.path().join("home")
    }

    /// Copies a file into the shared home.
    pub fn install(&self, file: &Path, name: &str) {
        // A copy by this process could be open in another thread's child, and then cannot be run.
        Command::new("cp").arg(file).arg(self.home().join(name)).finish().ok();
    }

    pub fn write(&self, name: &str, text: &str) {
        fs::write(self.home().join(name), text).unwrap();
    }

    /// A shell command on a host, as the ordinary user.
    pub fn user(&self, host: &str, line: &str) -> Command {
        let mut command = script("user", self.folder.path());
        command.args([host, "sh", "-c", line]);
        command
    }

    /// Runs a shell command on a host as root, checks that it succeeds, and gives its output.
    #[track_caller]
    pub fn root(&self, host: &str, line: &str) -> String {
        script("root", self.folder.path()).args([host, "sh", "-ec", line]).finish().ok().stdout
    }

    /// Starts `slurm` or `grid-engine` on the hosts.
    pub fn start_scheduler(&self, name: &str) {
        let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cluster/scheduler.sh");
        Command::new(script).arg(name).arg(self.folder.path()).stdin(Stdio::null()).finish().ok();
    }

    /// Makes logins to a host find another architecture.
    pub fn emulate(&self, host: &str, arch: &str) {
        script("emulate", self.folder.path()).args([host, arch]).finish().ok();
    }

    /// The address that each login to a host came from.
    pub fn logins(&self, host: &str) -> Vec<String> {
        let source = |line: &str| Some(line.split_once(" from ")?.1.split(' ').next()?.to_owned());
        self.sshd_log(host)
            .lines()
            .filter(|line| line.starts_with("Accepted"))
            .filter_map(source)
            .collect()
    }

    pub fn sshd_log(&self, host: &str) -> String {
        fs::read_to_string(self.folder.path().join(host).join("log")).unwrap()
    }

    /// Waits until a host has no process of the user's but sshd's, and no file of a job's.
    #[track_caller]
    pub fn assert_clean(&self, host: &str) {
        let leftovers = "ps -u hpc -o comm= | grep -v sshd; ls /tmp | grep ^ragtag; true";
        eventually(&format!("{host} to be clean"), || {
            self.root(host, &format!("set +e; {leftovers}")).is_empty().then_some(())
        });
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        drop(self.switch.child.stdin.take());
        if !std::thread::panicking() {
            self.switch.finish().ok();
        }
    }
}

fn script(verb: &str, folder: &Path) -> Command {
    let mut command = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cluster/rig.sh"));
    command.arg(verb).arg(folder).stdin(Stdio::null());
    command
}
