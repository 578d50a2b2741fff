//! Runs every scheme on a list of cases, and reports on them.

use std::cell::LazyCell;
use std::fs;

use crate::cases::Case;
use crate::chart;
use crate::harness::{
    self, Bench, Competitors, Output, Placement, Result, Role, Row, Side, Target, ensure,
};
use crate::workload::{Kind, Workload};

const ROUNDS: usize = 3;

pub const EQUAL: &str = "ragtag:equal";
pub const BY_CORES: &str = "ragtag:by-cores";
pub const MEASURED: &str = "ragtag:measured";
pub const STEALING: &str = "ragtag:stealing";
pub const DISPATCHER: &str = "mpi:dispatcher";
/// The sides whose split is fixed before the loop starts, and those that move work during it.
const FIXED: [&str; 5] = [EQUAL, "mpi:equal", BY_CORES, "mpi:by-cores", MEASURED];
const MOVING: [&str; 2] = [DISPATCHER, STEALING];

/// A case with a row of each side's seconds and busy share.
pub type Outcome<'a> = (&'a Case, Row);

pub fn on_modelled_cores(bench: &Bench, cases: &[Case]) -> Result<()> {
    // A fixed split of timed waits is slow, and takes the same time in every round.
    let outcomes = measure(bench, cases, &[(1, &FIXED), (ROUNDS, &MOVING)])?;
    let rig = "Timed waits on modelled 4, 8, 12 and 16 cores";
    let sides = [&FIXED[..], &MOVING].concat();
    let shares = |(case, row): &Outcome| {
        let share = |side: &str| row.figures(side).map(|figures| 100.0 * figures[1]);
        let cells = sides.iter().map(|side| share(side).map(|share| format!("{share:.1}%")));
        let verdict =
            case.target.and(share(STEALING)).map(|it| Target::AtLeast(97.0).judge(it, "%"));
        line(case, cells.chain([verdict]))
    };
    harness::print_table(
        &format!("{rig}: the share of core time kept busy"),
        &[&["case"], &sides[..], &["target"]].concat(),
        &outcomes.iter().map(shares).collect::<Vec<_>>(),
    );
    print_times(rig, &outcomes, Some(1.0));
    if let Some(path) = &bench.options.chart {
        fs::write(path, chart::draw(&outcomes)?)?;
    }
    Ok(())
}

pub fn on_real_cores(bench: &Bench, cases: &[Case]) -> Result<()> {
    // With one core each, an equal split is the split by cores.
    let outcomes = measure(bench, cases, &[(ROUNDS, &[&FIXED[2..], &MOVING].concat())])?;
    print_times("Two ranks on real cores, one slowed to a quarter", &outcomes, None);
    Ok(())
}

/// Each of `turns` is a number of rounds, and the sides that alternate in them.
fn measure<'a>(
    bench: &Bench,
    cases: &'a [Case],
    turns: &[(usize, &[&str])],
) -> Result<Vec<Outcome<'a>>> {
    let has_mpi = !bench.mpis()?.is_empty();
    let mut outcomes = Vec::new();
    for case in cases {
        let checksum = LazyCell::new(|| case.workload.checksum() as f64);
        let run = |side: &str| {
            let output = run(bench, &case.workload, side)?;
            ensure!(output.figures("sum")? == [*checksum], "{} gave a wrong sum", case.name);
            output.figures("result")
        };
        let rows = turns.iter().flat_map(|&(rounds, sides)| {
            let sides = sides.iter().filter(|side| has_mpi || side.starts_with("ragtag"));
            let sides = sides.map(|&side| Side::new(side, Role::Reference, move |_| run(side)));
            bench.measure(rounds, &[case.name], &sides.collect::<Vec<_>>())
        });
        let row = rows.reduce(|a, b| Row { case: a.case, sides: [a.sides, b.sides].concat() });
        outcomes.extend(row.map(|row| (case, row)));
    }
    Ok(outcomes)
}

fn run(bench: &Bench, workload: &Workload, side: &str) -> Result<Output> {
    let folder = tempfile::tempdir()?;
    let [file, cue] = ["workload", "cue"].map(|name| folder.path().join(name));
    fs::write(&file, workload.to_text()?)?;

    let is_modelled = workload.kind == Kind::Wait;
    let cores: Vec<_> = workload.nodes.iter().map(|(cores, _)| cores.to_string()).collect();
    let mut job = if side.starts_with("mpi") {
        // The twin sends too little for the choice of MPI to matter.
        let placement = if is_modelled { Placement::Crowded } else { Placement::Unbound };
        bench.mpis()?[0].command(bench, "balance", cores.len(), placement)?
    } else {
        let list = cores.join(",");
        let flags = if is_modelled { ["--simulate", &list] } else { ["-n", "2"] };
        let mut job = harness::ragtag_ranks(&flags)?;
        job.arg("balance");
        job
    };
    job.args(side.split(':').next_back()).args([&file, &cue]);
    if is_modelled {
        return bench.run(&mut job);
    }
    let (cpus, (_, slowdown)) = (bench.two_cpus()?, workload.nodes[1]);
    let _competitors = if slowdown.onset > 0.0 {
        Competitors::after(cpus[1], &cue, slowdown.onset)?
    } else {
        Competitors::on(cpus[1])?
    };
    bench.run(&mut harness::on_cpus(&cpus, &job))
}

fn print_times(rig: &str, outcomes: &[Outcome], dispatcher_target: Option<f64>) {
    let sides = [&FIXED[..], &MOVING].concat();
    let times = |(case, row): &Outcome| {
        let time = |side: &str| row.figures(side).map(|figures| figures[0]);
        let lead = |rival, target: Option<f64>| {
            let ratio = time(rival).zip(time(STEALING)).map(|(theirs, ours)| theirs / ours);
            let verdict =
                ratio.zip(target).map(|(it, least)| Target::AtLeast(least).judge(it, "×"));
            [ratio.map(|ratio| format!("{ratio:.2}×")), verdict]
        };
        let leads = [lead(BY_CORES, case.target), lead(DISPATCHER, dispatcher_target)];
        line(case, sides.iter().map(|side| time(side).map(harness::duration)).chain(leads.concat()))
    };
    let leads = ["over by-cores", "target", "over dispatcher", "target"];
    harness::print_table(
        &format!("{rig}: wall time, and stealing's speed-up"),
        &[&["case"], &sides[..], &leads].concat(),
        &outcomes.iter().map(times).collect::<Vec<_>>(),
    );
}

fn line(case: &Case, cells: impl Iterator<Item = Option<String>>) -> Vec<String> {
    [case.name.into()].into_iter().chain(cells.map(Option::unwrap_or_default)).collect()
}
