//! `ragtag farm`, as users run it. Other hosts are behind a mock ssh, and nothing needs root.

#[path = "../launcher/mock.rs"]
#[allow(dead_code, reason = "the launcher's tests use the rest")]
mod mock;
#[path = "../support/skip.rs"]
mod skip;
#[path = "../support/mod.rs"]
mod support;

mod files;
mod losses;
mod output;
mod placement;
mod resuming;
mod tasks;

use std::process::Command;

use mock::Hosts;
use serde_json::Value;

/// One way of each kind to start two nodes.
const TWO_NODES: [&str; 2] = ["--simulate 2,2", "--host a,b"];

impl Hosts {
    /// `ragtag farm WORDS`.
    fn farm(&self, words: &str) -> Command {
        self.ragtag(&format!("farm {words}"))
    }

    /// `ragtag farm OPTIONS -- sh -c SCRIPT`.
    fn script(&self, options: &str, script: &str) -> Command {
        let mut command = self.farm(options);
        command.args(["--", "sh", "-c", script]);
        command
    }

    /// A bash command in the working folder, in which `"$0"` is ragtag.
    fn shell(&self, script: &str) -> Command {
        let mut command = Command::new("bash");
        command.args(["-o", "pipefail", "-c", script]).arg(support::ragtag_path());
        command.current_dir(self.folder()).stdin(std::process::Stdio::null());
        command
    }

    /// A file's text, or nothing if it is missing.
    fn read(&self, path: &str) -> String {
        std::fs::read_to_string(self.folder().join(path)).unwrap_or_default()
    }

    fn has(&self, path: &str) -> bool {
        self.folder().join(path).exists()
    }

    /// The whole records in the file `log`.
    fn records(&self) -> Vec<Value> {
        let log = self.read("log");
        let lines = log.split_inclusive('\n').skip(1).filter(|line| line.ends_with('\n'));
        lines.map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// The index of each success in it, sorted.
    fn succeeded(&self) -> Vec<u64> {
        let successes = self.records().into_iter().filter(|record| record["ok"] == true);
        let mut indices = Vec::from_iter(successes.map(|record| record["index"].as_u64().unwrap()));
        indices.sort_unstable();
        indices
    }

    /// Waits until a file has `count` lines, and gives them.
    #[track_caller]
    fn await_file(&self, path: &str, count: usize) -> Vec<String> {
        support::eventually(&format!("{count} lines in {path}"), || {
            let lines = Vec::from_iter(self.read(path).lines().map(String::from));
            (lines.len() >= count).then_some(lines)
        })
    }
}
