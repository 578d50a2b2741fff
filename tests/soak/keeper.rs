//! The process around one trial. It adopts every orphan, whatever session or environment that has,
//! so "nothing is left" means that it has no child.

use std::process::Command;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use rustix::process::{self, Pid, Signal, WaitOptions};
use signal_hook::consts::{SIGHUP, SIGINT};

use crate::support::DEADLINE;

/// The trial's command, in JSON.
pub const TRIAL_VARIABLE: &str = "SOAK_TRIAL";

// What the keeper prints, for the summary to count.
pub const ORPHAN: &str = "orphan: ";
pub const LEFT_OVER: &str = "left-over file: ";

/// Trials have deadlines of their own, so this only ends one that lacks them.
const TRIAL_DEADLINE: Duration = Duration::from_secs(1800);

#[test]
#[ignore = "the process that the soak starts for each trial"]
fn keeper() {
    let Ok(trial) = env::var(TRIAL_VARIABLE) else { return };
    process::set_child_subreaper(Some(process::getpid())).unwrap();
    // Under nohup or `&` these are ignored, which children would inherit. A handler they do not.
    for signal in [SIGHUP, SIGINT] {
        signal_hook::flag::register_conditional_default(signal, Arc::new(true.into())).unwrap();
    }
    let words: Vec<String> = serde_json::from_str(&trial).unwrap();
    let passed = run(&words);
    let orphans = end_orphans(if passed { DEADLINE } else { Duration::from_secs(5) });
    let files = Vec::from_iter(fs::read_dir(env::temp_dir()).unwrap().flatten());
    for path in files.iter().map(|file| file.path()) {
        let inside = path.read_dir().into_iter().flatten().flatten().map(|it| it.file_name());
        println!("{LEFT_OVER}{} {:?}", path.display(), Vec::from_iter(inside));
    }
    std::process::exit(i32::from(!passed || orphans > 0 || !files.is_empty()));
}

/// Gives whether the command succeeded. Orphans that end meanwhile are collected, as init would.
fn run(words: &[String]) -> bool {
    let trial = Pid::from_child(&Command::new(&words[0]).args(&words[1..]).spawn().unwrap());
    let deadline = Instant::now() + TRIAL_DEADLINE;
    loop {
        match process::wait(WaitOptions::NOHANG).unwrap() {
            Some((pid, status)) if pid == trial => return status.exit_status() == Some(0),
            Some(_) => {}
            None => thread::sleep(Duration::from_millis(20)),
        }
        if Instant::now() > deadline {
            println!("gave up waiting for {words:?}");
            return false;
        }
    }
}

/// Gives children `patience` to end, and then names, kills and counts those that have not.
fn end_orphans(patience: Duration) -> usize {
    let (deadline, mut killed) = (Instant::now() + patience, Vec::new());
    while let Ok(ended) = process::wait(WaitOptions::NOHANG) {
        if ended.is_some() {
            continue;
        }
        if Instant::now() > deadline {
            for child in children().filter(|child| !killed.contains(&child.pid)).collect::<Vec<_>>()
            {
                println!("{ORPHAN}{} {:?}", child.pid, child.cmdline().unwrap_or_default());
                let _ = process::kill_process(Pid::from_raw(child.pid).unwrap(), Signal::KILL);
                killed.push(child.pid);
            }
        }
        thread::sleep(Duration::from_millis(5));
    }
    killed.len()
}

fn children() -> impl Iterator<Item = procfs::process::Process> {
    let all = procfs::process::all_processes().unwrap().flatten();
    all.filter(|it| it.stat().is_ok_and(|stat| stat.ppid as u32 == std::process::id()))
}
