//! The cost of a task in `ragtag farm`, against GNU parallel and `xargs -P`, and the farm's memory.

pub mod harness;

use std::fs;
use std::path::Path;
use std::process::Command;

use harness::{Bench, Output, Result, Role, Side, Target, ensure};

const ROUNDS: usize = 5;

fn main() -> Result<()> {
    harness::main(drive, |_| Ok(()))
}

fn drive(bench: &Bench) -> Result<()> {
    let folder = tempfile::tempdir()?;
    trivial_tasks(bench, folder.path())?;
    memory(bench, folder.path());
    Ok(())
}

/// Runs a line of shell in which `"$0"` is ragtag, in a folder with no log.
fn shell(bench: &Bench, folder: &Path, line: &str) -> Result<Output> {
    let _ = fs::remove_file(folder.join("log"));
    let mut command = Command::new("/bin/sh");
    // Cargo's library path would make every task's start slower, on all sides.
    command.env_remove("LD_LIBRARY_PATH").current_dir(folder);
    bench.run(command.args(["-c", line, env!("CARGO_BIN_EXE_ragtag")]))
}

/// Every side runs `echo` on each line of one file, one task on each core. The farm also logs.
fn trivial_tasks(bench: &Bench, folder: &Path) -> Result<()> {
    let (jobs, count) = (bench.cpus.len(), if bench.options.quick { 50 } else { 3000 });
    fs::write(folder.join("list"), String::from_iter((1..=count).map(|it| format!("{it}\n"))))?;
    let side = |name: &str, role, line: String| {
        Side::new(name, role, move |_| {
            let output = shell(bench, folder, &line)?;
            let mut tasks = output.figures("task")?;
            tasks.sort_by(f64::total_cmp);
            ensure!(tasks.into_iter().eq((1..=count).map(f64::from)), "a task did not run once");
            Ok(vec![output.seconds / f64::from(count)])
        })
    };
    let mut rows = Vec::new();
    for (rival, line) in [
        ("parallel", format!("parallel --will-cite -j {jobs} /bin/echo task <list")),
        ("xargs", format!("xargs -P {jobs} -n 1 /bin/echo task <list")),
    ] {
        let ours = r#""$0" farm --log log /bin/echo task <list"#;
        let sides = [side("ragtag", Role::Subject, ours.into()), side(rival, Role::Rival, line)];
        rows.extend(bench.measure(ROUNDS, &[format!("trivial/{rival}")], &sides));
    }
    let title = format!("Time per task, for {count} tasks on {jobs} cores, start-up included");
    harness::compare(&title, &rows, |case| Some(if case == "trivial/xargs" { 1.0 } else { 6.0 }));
    Ok(())
}

/// Task 1 of 10^8 prints some bytes. Once they are out, task 2 reads the peaks and halts the farm.
fn memory(bench: &Bench, folder: &Path) {
    let large = if bench.options.quick { 10_000_000 } else { 1_000_000_000 };
    let mut rows = Vec::new();
    for (case, bytes) in [("memory/silent", 0), ("memory/1GB", large)] {
        let side = Side::new("ragtag", Role::Subject, |_| {
            let task = format!(
                r#"[ {{}} = 1 ] && exec head -c {bytes} /dev/zero
                until [ $(wc -l <log) = 2 ]; do sleep 0.002; done
                for id in $PPID $(cut -d" " -f4 /proc/$PPID/stat); do
                  echo peak $(grep VmHWM /proc/$id/status | tr -dc 0-9)
                done >peaks; exit 1"#
            );
            let farm = r#""$0" farm --range 1-100000000 --log log --jobs 1 --halt --"#;
            let line = format!("echo bytes $({farm} sh -c '{task}' | wc -c); cat peaks; rm peaks");
            let output = shell(bench, folder, &line)?;
            ensure!(output.figures("bytes")? == [f64::from(bytes)], "output went missing");
            Ok(vec![output.seconds, output.figures("peak")?.iter().sum::<f64>() * 1024.0 / 1e6])
        });
        for row in bench.measure(3, &[case], &[side]) {
            let Some(&[seconds, peak]) = row.figures("ragtag") else { continue };
            let verdict = Target::AtMost(50.0).judge(peak, " MB");
            rows.push(vec![row.case, harness::duration(seconds), format!("{peak:.1} MB"), verdict]);
        }
    }
    let header = ["case", "two tasks", "peak of farm and agent", "target"];
    harness::print_table("The first two of 100,000,000 tasks", &header, &rows);
}
