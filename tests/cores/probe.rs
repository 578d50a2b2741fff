//! Starts a rank in a process of its own, and reports what it found and what /proc says about it.

use std::ffi::OsStr;
use std::fs;
use std::process::{Command, Output};

use ragtag::Node;
use serde::{Deserialize, Serialize};

const MARKER: &str = "report: ";

#[derive(Debug, Serialize, Deserialize)]
pub struct Report {
    pub nodes: Vec<Node>,
    pub rank: usize,
    pub table: String,
    pub workers: Vec<WorkerReport>,
    /// The mask of the thread that called `init`, afterwards.
    pub caller_mask: Vec<usize>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct WorkerReport {
    pub cpu: usize,
    pub core: usize,
    pub numa_node: usize,
    pub pinned: bool,
    /// The mask of a process that the worker started inside `unpinned`.
    pub child_mask: Vec<usize>,
    /// The worker's own mask, after that.
    pub mask: Vec<usize>,
}

impl Report {
    pub fn node(&self) -> &Node {
        &self.nodes[self.rank]
    }

    pub fn cpus(&self) -> Vec<usize> {
        self.workers.iter().map(|worker| worker.cpu).collect()
    }

    /// Checks that the table, the workers and the kernel all say "unpinned".
    #[track_caller]
    pub fn assert_unpinned(&self) {
        let is_free = |worker: &WorkerReport| !worker.pinned && worker.mask == self.caller_mask;
        assert!(!self.node().pinned && self.workers.iter().all(is_free), "{self:?}");
    }

    /// Checks that the table, the workers and the kernel all say "pinned".
    #[track_caller]
    pub fn assert_pinned(&self) {
        let is_pinned = |worker: &WorkerReport| worker.pinned && worker.mask == [worker.cpu];
        assert!(self.node().pinned && self.workers.iter().all(is_pinned), "{self:?}");
    }
}

#[test]
#[ignore = "the rank that the other tests start"]
fn rank() -> ragtag::Result<()> {
    let job = ragtag::init()?;
    let child_mask = || {
        let status = Command::new("cat").arg("/proc/self/status").output().unwrap().stdout;
        mask_in(&String::from_utf8_lossy(&status))
    };
    let workers = rayon::broadcast(|_| {
        let ragtag::Worker { cpu, core, numa_node, pinned, .. } = ragtag::worker().unwrap();
        let child_mask = if pinned { job.unpinned(child_mask) } else { Vec::new() };
        WorkerReport { cpu, core, numa_node, pinned, child_mask, mask: own_mask() }
    });
    let report = Report {
        nodes: job.cluster().nodes().to_vec(),
        rank: job.rank(),
        table: job.cluster().to_string(),
        workers,
        caller_mask: own_mask(),
    };
    println!("{MARKER}{}", serde_json::to_string(&report).unwrap());
    job.finish()
}

/// The CPUs that the calling thread may run on, as /proc has them.
pub fn own_mask() -> Vec<usize> {
    mask_in(&fs::read_to_string("/proc/thread-self/status").unwrap())
}

fn mask_in(status: &str) -> Vec<usize> {
    cpu_list(status.lines().find_map(|line| line.strip_prefix("Cpus_allowed_list:")).unwrap())
}

/// Reads a list such as `0-3,8`.
pub fn cpu_list(text: &str) -> Vec<usize> {
    let range = |item: &str| {
        let (low, high) = item.split_once('-').unwrap_or((item, item));
        low.parse().unwrap()..=high.parse().unwrap()
    };
    text.trim().split(',').flat_map(range).collect()
}

/// A command line under a deadline, free of the settings of whoever runs the tests.
pub struct Probe(Command);

impl Probe {
    pub fn new() -> Self {
        let mut command = Command::new("timeout");
        command.args(["--kill-after=5", "120"]).env_clear().env("HWLOC_PLUGINS_PATH", "");
        // Other tests' jobs hold claims. The tests of claims have a namespace of their own.
        command.env("RAGTAG_NO_CLAIMS", "1");
        for name in ["PATH", "LD_LIBRARY_PATH"] {
            command.envs(std::env::var_os(name).map(|value| (name, value)));
        }
        Self(command)
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.0.env(name, value);
        self
    }

    /// Adds words to the command line, such as a wrapper before the rank.
    pub fn args(mut self, words: impl IntoIterator<Item: AsRef<OsStr>>) -> Self {
        self.0.args(words);
        self
    }

    /// Adds the rank to the command line.
    pub fn rank(self) -> Self {
        self.args(std::env::current_exe()).args([
            "probe::rank",
            "--exact",
            "--ignored",
            "--nocapture",
        ])
    }

    pub fn output(mut self) -> Output {
        self.0.output().unwrap()
    }

    /// Runs the command line, which must succeed, and returns its stdout and stderr.
    #[track_caller]
    pub fn succeed(self) -> [String; 2] {
        let Output { status, stdout, stderr } = self.output();
        let [stdout, stderr] = [stdout, stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        assert!(status.success(), "{status}\n{stdout}\n{stderr}");
        [stdout, stderr]
    }

    /// Runs one rank, which must have nothing to say on stderr.
    #[track_caller]
    pub fn report(self) -> Report {
        let [stdout, stderr] = self.rank().succeed();
        assert_eq!(stderr, "");
        reports_in(&stdout).remove(0)
    }
}

/// The reports of all ranks, in rank order.
pub fn reports_in(stdout: &str) -> Vec<Report> {
    let texts = stdout.lines().filter_map(|line| Some(line.split_once(MARKER)?.1));
    let mut reports: Vec<Report> = texts.map(|text| serde_json::from_str(text).unwrap()).collect();
    reports.sort_by_key(|report| report.rank);
    reports
}
