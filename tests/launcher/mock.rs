//! Hosts behind `mock-ssh`, which are folders on this machine.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Command;

use crate::support::ragtag;

/// The value of `RAGTAG_SSH` that keeps every test on this machine.
pub const MOCK_SSH: &str = concat!("'", env!("CARGO_MANIFEST_DIR"), "/tests/launcher/mock-ssh'");

/// The launcher's working folder, in which each host has its home.
pub struct Hosts(tempfile::TempDir);

impl Hosts {
    pub fn new() -> Self {
        Self(tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap())
    }

    pub fn folder(&self) -> PathBuf {
        self.0.path().canonicalize().unwrap()
    }

    /// Writes an executable file.
    pub fn write(&self, path: &str, content: impl AsRef<[u8]>) {
        let path = self.folder().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        fs::set_permissions(path, Permissions::from_mode(0o755)).unwrap();
    }

    /// Makes a host claim another architecture.
    pub fn set_arch(&self, host: &str, arch: &str) {
        self.write(&format!("{host}/bin/uname"), format!("#!/bin/sh\necho {arch}"));
    }

    pub fn ragtag(&self, words: &str) -> Command {
        let mut command = ragtag(words.split_whitespace());
        command
            .current_dir(self.folder())
            .env("RAGTAG_SSH", MOCK_SSH)
            .env("MOCK_HOSTS", self.folder());
        command.env("XDG_CACHE_HOME", self.folder().join("cache"));
        command
    }

    pub fn run(&self, words: &str) -> Command {
        self.ragtag(&format!("run {words}"))
    }

    /// Each login's host and options, sorted.
    pub fn logins(&self) -> Vec<String> {
        let log = fs::read_to_string(self.folder().join("logins")).unwrap_or_default();
        let mut logins: Vec<_> = log.lines().map(String::from).collect();
        logins.sort();
        logins
    }
}
