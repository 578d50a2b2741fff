//! The half of the soak that repeats the test suites.
//!
//! A round is every suite in `tests/`, and every test in it, except for what is listed here. So a
//! new test is soaked unless someone says why not. The crate's unit tests and doc tests start no
//! process, and are no part of it.

use std::path::Path;
use std::process::{Command, Stdio};

use serde_json::Value;

use crate::support::ragtag_path;
use crate::trials::{self, Trial};

/// This suite, and two that `make` has to prepare. Those are in the cluster's rounds.
const SUITES_LEFT_OUT: [&str; 3] = ["soak", "cluster", "mixed"];
const CLUSTER_TARGETS: [&str; 2] = ["test-cross", "test-cluster"];

/// Suites, each with parts of its tests' names.
type Tests = &'static [(&'static str, &'static [&'static str])];

/// Seconds of number crunching or copying.
const LEFT_OUT: Tests = &[
    ("communication", &["gigabytes_are_broadcast"]),
    ("cores", &["nas_ep_verifies"]),
    ("distributed", &["nas_cg_verifies"]),
];

/// These run only in one round of every `FULL_EVERY`.
const SELDOM: Tests = &[
    // One process, whose ranks are threads.
    ("balance", &["loops::"]),
    ("communication", &["collectives::", "pacing::", "the_suite_passes_on_threads"]),
    ("cores", &["topologies::"]),
    ("distributed", &["exchanges::", "sums::"]),
    ("failure", &["ranks_that_only_wait_find_out", "an_abort_at_once_is_no_failure"]),
    ("report", &["the_page_names_the_slow_rank"]),
    // Number crunching.
    ("distributed", &["real_matrices_solve", "nbody_matches"]),
    ("failure", &["a_rank_that_only_computes"]),
    // Hundreds of ranks, logins or tasks. These four cost nearly as much as all the rest.
    ("communication", &["two_hundred_ranks"]),
    ("farm", &["many_short_tasks"]),
    ("launcher", &["many_hosts_start_within", "two_hundred_ranks"]),
];

pub fn run(rounds: u64, full_every: u64, cluster_rounds: u64) {
    let mut passed = true;
    if rounds > 0 {
        let suites = build();
        let without = |tests: &[Tests]| Vec::from_iter(suites.iter().map(|it| trial(it, tests)));
        let (full, usual) = (without(&[LEFT_OUT]), without(&[LEFT_OUT, SELDOM]));
        let rounds = (0..rounds)
            .map(|round| if round % full_every.max(1) == 0 { &full[..] } else { &usual });
        passed &= repeat("suites", rounds.collect(), 3 * trials::cpus());
    }
    if cluster_rounds > 0 {
        let round =
            CLUSTER_TARGETS.map(|target| (target.into(), vec!["make".into(), target.into()]));
        passed &= repeat("cluster", vec![&round; cluster_rounds as usize], 1);
    }
    assert!(passed);
}

fn repeat(title: &str, rounds: Vec<&[Trial]>, lanes: usize) -> bool {
    let all = Vec::from_iter(rounds.iter().zip(1..).flat_map(|(suites, round)| {
        suites.iter().map(move |(name, words)| (format!("{name}-{round}"), words.clone()))
    }));
    let (outcomes, summary) = trials::beside_a_hog(|| trials::run(&all, lanes));
    let lines = || outcomes.iter().flat_map(|outcome| outcome.output.lines());
    let tests = lines().filter(|line| line.starts_with("test ") && line.ends_with(" ok")).count();
    let skipped = lines().filter(|line| line.contains("SKIPPED ")).count();
    let (rounds, suites) = (rounds.len(), rounds[0].len());
    println!(
        "{title}: {rounds} rounds of {suites} suites, {tests} tests passed ({skipped} skipped), {summary}"
    );
    outcomes.iter().all(|outcome| outcome.passed)
}

/// Builds the suites and the examples. Gives each suite's name and program.
fn build() -> Vec<(String, String)> {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["build", "--locked", "--message-format=json-render-diagnostics", "--examples"]);
    cargo.args((!cfg!(debug_assertions)).then_some("--release"));
    for entry in Path::new("tests").read_dir().unwrap().map(|entry| entry.unwrap().path()) {
        let name = entry.file_stem().unwrap().to_str().unwrap();
        let is_suite =
            entry.extension().is_some_and(|it| it == "rs") || entry.join("main.rs").exists();
        if is_suite && !SUITES_LEFT_OUT.contains(&name) {
            cargo.args(["--test", name]);
        }
    }
    let built = cargo.stderr(Stdio::inherit()).output().unwrap();
    assert!(built.status.success());
    let messages = serde_json::Deserializer::from_slice(&built.stdout).into_iter::<Value>();
    let suites = messages.map(Result::unwrap).filter(|it| it["target"]["kind"][0] == "test");
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    suites.map(|it| (text(&it["target"]["name"]), text(&it["executable"]))).collect()
}

fn trial((suite, program): &(String, String), left_out: &[Tests]) -> Trial {
    let listed = Command::new(program).arg("--list").output().unwrap().stdout;
    let listed = String::from_utf8(listed).unwrap();
    let examples = ragtag_path().with_file_name("examples");
    let mut words =
        vec!["env".into(), format!("RAGTAG_TEST_EXAMPLES={}", examples.display()), program.clone()];
    for name in left_out.concat().iter().filter(|it| it.0 == suite).flat_map(|it| it.1) {
        assert!(listed.contains(name), "{suite} has no test {name} to leave out");
        words.push(format!("--skip={name}"));
    }
    (suite.clone(), words)
}
