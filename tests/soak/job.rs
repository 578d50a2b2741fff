//! One `ragtag run` with a fault, and what must hold afterwards.

use std::fs;

use rustix::process::Signal;

use crate::diary::{Diary, RELEASE};
use crate::mock::Hosts;
use crate::plan::Fault::*;
use crate::plan::{Moment, Plan};
use crate::rank::{EXIT_STATUS, ON_PURPOSE};
use crate::strike::{Target, Victim, send_garbage};
use crate::support::{Finished, eventually, is_alive};
use crate::trials::own_test;
use crate::workloads::{CHECKPOINT, check_checkpoint};

struct Job<'a> {
    plan: &'a Plan,
    hosts: Hosts,
    diaries: Vec<Diary>,
}

/// Gives whether the fault struck before the job had finished.
pub fn run(plan: &Plan) -> bool {
    let hosts = Hosts::new();
    let diaries = (0..plan.size).map(|rank| Diary::of(&hosts.folder(), rank)).collect();
    let job = Job { plan, hosts, diaries };
    let mut command = plan.command(&job.hosts, "run");
    command.args(own_test("rank::rank"));
    let mut target = Target::start(plan, command);
    let (done, struck) = job.inject(&mut target);
    target.process.assert_leaves_nothing();
    job.check_results(&done);
    match target.launcher_signal() {
        _ if done.status == 0 => job.check_success(&done),
        // It may come before the launcher has a handler.
        Some(signal) => assert!([128 + signal.as_raw(), -signal.as_raw()].contains(&done.status)),
        None if plan.fault == CloseStdout => assert_eq!(done.status, 141),
        None => job.check_blame(done),
    }
    struck
}

impl Job<'_> {
    fn victim(&self) -> &Diary {
        &self.diaries[self.plan.victim]
    }

    fn survivors(&self) -> impl Iterator<Item = &Diary> {
        self.diaries.iter().enumerate().filter(|it| it.0 != self.plan.victim).map(|it| it.1)
    }

    fn inject(&self, target: &mut Target) -> (Finished, bool) {
        let Plan { fault, moment, .. } = *self.plan;
        if matches!(fault, Panic | Abort | Exit | ReturnEarly) {
            return (target.process.finish(), !self.victim().has("finished"));
        }
        let launcher = target.process.child.id();
        let await_entry = |what: &str, is_there: &dyn Fn() -> bool| {
            eventually(what, || {
                let is_running = is_alive(launcher);
                let is_there = is_there();
                assert!(is_there || is_running, "the job ended before {what}");
                is_there.then_some(())
            });
        };
        let victim = matches!(fault, KillRank | FreezeRank | PauseRank).then(|| {
            await_entry("the victim's start", &|| self.victim().has("pid "));
            Victim::new(self.victim().number("pid ").unwrap() as u32)
        });
        await_entry("the moment", &|| match moment {
            Moment::Start => true,
            Moment::Step(step) => self.victim().number("step ") >= Some(step),
            Moment::End => self.victim().has("closing"),
        });
        let _strangers = (fault == Garbage).then(|| {
            let ports = self.diaries.iter().filter_map(|diary| diary.number("port "));
            send_garbage(self.plan, &Vec::from_iter(ports.map(|port| port as u16)))
        });
        target.strike(victim.as_ref());
        let struck = !self.victim().has("finished");
        if matches!(fault, PauseRank | Garbage) {
            self.hosts.write(RELEASE, "");
        }
        if (fault, moment) == (FreezeRank, Moment::End) {
            // A stopped process that no rank needs any more is waited for, as a shell would.
            let have_finished = || self.survivors().all(|diary| diary.has("finished"));
            await_entry("the others' end", &|| have_finished() || !is_alive(launcher));
            victim.unwrap().signal(Signal::CONT);
        }
        (target.process.finish(), struck)
    }

    fn check_results(&self, done: &Finished) {
        for (rank, diary) in self.diaries.iter().enumerate() {
            let text = diary.text();
            let mut panics = text.lines().filter(|entry| entry.starts_with("panic "));
            assert!(panics.all(|entry| entry.ends_with(ON_PURPOSE)), "rank {rank} panicked");
        }
        let checkpoint = self.hosts.folder().join(CHECKPOINT);
        let saved = self.diaries.iter().filter_map(|diary| diary.number("saved ")).max();
        let found = checkpoint.exists().then(|| check_checkpoint(&checkpoint));
        assert!(found >= saved, "step {saved:?} was saved, but the checkpoint has {found:?}");
        // A killed job may leave its one temporary file, which the next save removes.
        let names = fs::read_dir(self.hosts.folder()).unwrap().map(|it| it.unwrap().file_name());
        let temporary_count =
            names.filter(|it| it.to_string_lossy().starts_with(".ragtag.")).count();
        assert!(temporary_count <= usize::from(done.status != 0));
    }

    fn check_success(&self, done: &Finished) {
        let Plan { fault, moment, steps, .. } = *self.plan;
        let came_too_late = moment == Moment::End && !matches!(fault, Panic | Abort | Exit);
        assert!(came_too_late || matches!(fault, PauseRank | Garbage), "the fault went unnoticed");
        assert_eq!(done.stderr, "");
        for (rank, diary) in self.diaries.iter().enumerate() {
            assert!(diary.has("finished") && diary.has("exiting"), "rank {rank} did not finish");
            let printed = done.lines(&format!("verified {rank} ")).len() as u64;
            let last_step = diary.number("step ").unwrap();
            assert!(last_step + 1 >= steps && (printed == last_step + 1 || fault == CloseStdout));
        }
    }

    fn check_blame(&self, done: Finished) {
        let Plan { fault, moment, victim, .. } = *self.plan;
        let culprit = format!("rank {victim} (");
        match fault {
            KillRank => done.exits(137).fails_with(&[&culprit, "SIGKILL"]),
            Panic => done.exits(101).fails_with(&[&culprit]),
            Exit => done.exits(EXIT_STATUS).fails_with(&[&culprit]),
            Abort => done.exits(1).fails_with(&[&culprit]),
            FreezeRank | ReturnEarly => done.exits(1),
            _ => panic!("the job should have succeeded"),
        };
        let errors = Vec::from_iter(self.survivors().filter_map(|diary| diary.last("error ")));
        assert!(errors.iter().all(|error| error.contains(&culprit)), "another rank is blamed");
        match fault {
            // The grace period, which has to end the frozen rank, may end others too.
            FreezeRank => assert!(!errors.is_empty()),
            _ => assert!(moment == Moment::End || errors.len() == self.plan.size - 1),
        }
    }
}

impl Drop for Job<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            for (rank, diary) in self.diaries.iter().enumerate() {
                eprint!("--- diary of rank {rank}\n{}", diary.text());
            }
        }
    }
}
