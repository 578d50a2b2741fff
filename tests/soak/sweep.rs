//! One `ragtag farm` with a fault, and the same command again to finish the sweep.

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;

use serde_json::Value;

use crate::diary::RELEASE;
use crate::mock::Hosts;
use crate::plan::Fault::*;
use crate::plan::{Moment, Plan};
use crate::strike::{Target, Victim};
use crate::support::{Finished, Process, Run, eventually, is_alive};

/// Works in scratch. The last task, whose index is `$0`, waits for the release.
const TASK: &str = r#"folder=$RAGTAG_TASK_FOLDER; echo {} >>"$folder/started"; sleep 0.01
    [ {} != "$0" ] || until [ -e "$folder/release" ]; do sleep 0.02; done
    echo $(({} * {})) >squares/{}; echo "{} $(({} * {}))""#;

struct Sweep<'a> {
    plan: &'a Plan,
    hosts: Hosts,
}

/// Gives whether the fault struck before the sweep had finished.
pub fn run(plan: &Plan) -> bool {
    let sweep = Sweep { plan, hosts: Hosts::new() };
    let mut target = Target::start(plan, sweep.command());
    let struck = sweep.inject(&mut target);
    let first = target.process.finish();
    target.process.assert_leaves_nothing();
    let (all, logged) = (Vec::from_iter(1..=plan.steps), sweep.succeeded());
    let printed = printed(&first);
    assert!(plan.fault == CloseFarmStdout || logged.iter().all(|task| printed.contains(task)));
    sweep.check_status(&target, &first, logged == all);
    sweep.check_blame(&first);

    sweep.hosts.write(RELEASE, "");
    sweep.hosts.write("started", "");
    let second = sweep.command().env("RAGTAG_TIMEOUT", "600").finish().ok();
    let left = BTreeSet::from_iter(all.iter().copied().filter(|task| !logged.contains(task)));
    assert_eq!(self::printed(&second), left);
    assert_eq!(sweep.read("started").lines().count(), left.len());
    assert_eq!(sweep.succeeded(), all, "each task is recorded once");
    for task in all {
        assert_eq!(sweep.read(&format!("squares/{task}")), format!("{}\n", task * task));
    }
    // Only a node that dies while it copies may leave a hidden file.
    let files = fs::read_dir(sweep.hosts.folder().join("squares")).unwrap().count() as u64;
    assert!(
        files == plan.steps
            || matches!(plan.fault, KillAgent | FreezeAgent | KillFarm | CloseFarmStdout)
    );
    struck
}

/// The tasks whose result was printed, each of them rightly.
fn printed(done: &Finished) -> BTreeSet<u64> {
    let check = |line: &str| {
        let (task, square) = line.split_once(' ').unwrap();
        let task: u64 = task.parse().unwrap();
        assert_eq!(square, (task * task).to_string());
        task
    };
    done.stdout.lines().map(check).collect()
}

impl Sweep<'_> {
    fn command(&self) -> Command {
        let last = self.plan.steps;
        let mut command = self.plan.command(&self.hosts, "farm");
        command.args(["--range", &format!("1-{last}"), "--log", "log", "--output", "squares/{}"]);
        command.args(["--", "sh", "-c", TASK, &last.to_string()]);
        command
    }

    fn read(&self, path: &str) -> String {
        fs::read_to_string(self.hosts.folder().join(path)).unwrap_or_default()
    }

    /// The index of each success in the log, sorted.
    fn succeeded(&self) -> Vec<u64> {
        let log = self.read("log");
        let lines = log.split_inclusive('\n').skip(1).filter(|line| line.ends_with('\n'));
        let records = lines.map(|line| serde_json::from_str::<Value>(line).unwrap());
        let successes = records.filter(|record| record["ok"] == true);
        let mut tasks = Vec::from_iter(successes.map(|record| record["index"].as_u64().unwrap()));
        tasks.sort_unstable();
        tasks
    }

    fn inject(&self, target: &mut Target) -> bool {
        let Plan { fault, moment, steps, .. } = *self.plan;
        let farm = target.process.child.id();
        let is_running = || assert!(is_alive(farm), "the farm ended before its fault");
        let victim = matches!(fault, KillAgent | FreezeAgent | PauseAgent).then(|| {
            eventually("the agent", || {
                is_running();
                self.agent(&target.process)
            })
        });
        let tasks = match moment {
            Moment::Start => 0,
            Moment::Step(step) => step + 1,
            Moment::End => steps,
        };
        eventually("the moment", || {
            is_running();
            (self.read("started").lines().count() as u64 >= tasks).then_some(())
        });
        if moment == Moment::End {
            self.hosts.write(RELEASE, "");
        }
        target.strike(victim.as_ref());
        let struck = (self.succeeded().len() as u64) < steps;
        if target.launcher_signal().is_none() && moment != Moment::End {
            self.hosts.write(RELEASE, "");
        }
        struck
    }

    fn agent(&self, farm: &Process) -> Option<Victim> {
        let is_victim = |pid: &u32| {
            let read = |file| fs::read_to_string(format!("/proc/{pid}/{file}")).unwrap_or_default();
            let rank = format!("RAGTAG_RANK={}", self.plan.victim);
            read("comm") == "ragtag\n" && read("environ").split('\0').any(|entry| entry == rank)
        };
        // Until it has run its program, an agent's child looks the same. The agent has threads.
        let has_threads = |pid: &u32| {
            let threads = fs::read_dir(format!("/proc/{pid}/task")).map_or(0, Iterator::count);
            threads > 1
        };
        farm.family().into_iter().filter(is_victim).find(has_threads).map(Victim::new)
    }

    /// Only the victim may be lost, and it is named if a task went with it.
    fn check_blame(&self, done: &Finished) {
        let Plan { fault, victim, shape, .. } = self.plan;
        let host = format!("{}{} ", if shape.contains("--host") { "h" } else { "sim" }, victim + 1);
        let losses = Vec::from_iter(done.stderr.lines().filter(|line| line.contains("was lost")));
        let may_be_lost = matches!(fault, KillAgent | FreezeAgent);
        assert!(losses.iter().all(|line| may_be_lost && line.contains(&host)), "{losses:?}");
        assert!(!losses.is_empty() || !self.read("log").contains(r#""start":null"#));
    }

    fn check_status(&self, target: &Target, done: &Finished, is_complete: bool) {
        let Plan { fault, moment, .. } = *self.plan;
        match (done.status, target.launcher_signal()) {
            (0, _) => {
                assert!(is_complete);
                assert!(
                    moment == Moment::End || matches!(fault, KillAgent | FreezeAgent | PauseAgent)
                );
            }
            (status, Some(signal)) => {
                assert!([128 + signal.as_raw(), -signal.as_raw()].contains(&status));
            }
            (status, None) => assert!(fault == CloseFarmStdout && status > 0),
        }
    }
}
