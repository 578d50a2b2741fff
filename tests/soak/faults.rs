//! The half of the soak that runs seeded jobs, each with one fault.

use std::ops::Range;

use crate::plan::{FAULTS, Plan, SEED_VARIABLE, Workload};
use crate::{job, sweep, trials};

const STRUCK: &str = "struck a running job";

#[test]
#[ignore = "one job of the soak, with its fault and its checks"]
fn trial() {
    let Some(plan) = Plan::from_env() else { return };
    println!("{plan:?}");
    let run = if plan.workload == Workload::Sweep { sweep::run } else { job::run };
    if run(&plan) {
        println!("{STRUCK}");
    }
}

fn command(seed: u64) -> Vec<String> {
    let start = ["env".to_owned(), format!("{SEED_VARIABLE}={seed}")];
    start.into_iter().chain(trials::own_test("faults::trial")).collect()
}

pub fn run(seeds: Range<u64>, lanes: usize) {
    if seeds.is_empty() {
        return;
    }
    let jobs = seeds.clone().map(|seed| (format!("seed-{seed}"), command(seed)));
    let (outcomes, summary) = trials::run(&Vec::from_iter(jobs), lanes);
    let mut all_struck = 0;
    println!("{:<24}{:>6}{:>8}{:>8}", "fault", "jobs", "struck", "failed");
    for (fault, name) in FAULTS.map(|fault| (fault, format!("{fault:?}"))) {
        let own = seeds.clone().zip(&outcomes).filter(|(seed, _)| Plan::of(*seed).fault == fault);
        let own = Vec::from_iter(own.map(|(_, outcome)| outcome));
        let struck = own.iter().filter(|it| it.output.contains(STRUCK)).count();
        let failed = own.iter().filter(|it| !it.passed).count();
        if !own.is_empty() {
            println!("{name:<24}{:>6}{struck:>8}{failed:>8}", own.len());
        }
        all_struck += struck;
    }
    let (jobs, first) = (outcomes.len(), seeds.start);
    println!("faults: {jobs} jobs from seed {first}, {all_struck} struck while running, {summary}");
    assert!(outcomes.iter().all(|it| it.passed), "replay one: make soak ROUNDS=0 JOBS=1 SEED=...");
}
