//! Each public call that no other suite times, at three sizes, beside the plain code that does the
//! least possible for the same result. That code's own calls are timed against MPI elsewhere.

#[path = "../harness/mod.rs"]
pub mod harness;

mod arrays;
mod collectives;
mod loops;
mod messages;
mod trial;

use harness::{Bench, Context, Result, Role, Side};
use trial::{Case, Trial};

/// Small, usual, and ten times that. None is a multiple of a block or a chunk.
const SIZES: [usize; 3] = [1_009, 1_000_003, 10_000_019];
const ROUNDS: usize = 3;
const MILLISECONDS: u32 = 40;

fn cases() -> impl Iterator<Item = &'static Case> {
    [messages::CASES, collectives::CASES, loops::CASES, arrays::CASES].into_iter().flatten()
}

fn main() -> Result<()> {
    harness::main(drive, rank)
}

fn drive(bench: &Bench) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let sides = [Side::new("ragtag", Role::Subject, |cases| {
        let mut command = harness::ragtag_ranks(&["-n", "2", "--cores", "2"])?;
        command.arg(bench.options.seconds(MILLISECONDS).to_string()).args(cases);
        bench.run(command.current_dir(&folder))?.figures("result")
    })];
    let sizes = if bench.options.quick { &SIZES[..1] } else { &SIZES[..] };
    let mut rows = Vec::new();
    for Case(name, plain, _) in cases() {
        let names: Vec<_> = sizes.iter().map(|n| format!("{name}/{n}")).collect();
        let measured = bench.measure(ROUNDS, &names, &sides);
        let figures = |name: &str| measured.iter().find(|it| it.case == name)?.figures("ragtag");
        let (mut cells, mut worst) = (vec![String::new(); 4], f64::INFINITY);
        for (at, name) in names.iter().enumerate() {
            let Some(&[ratio, seconds, memory, plain_memory]) = figures(name) else { continue };
            cells[at] = format!("{} {ratio:.2}×", harness::duration(seconds));
            cells[3] = format!("{memory:.0} / {plain_memory:.0}");
            worst = worst.min(ratio);
        }
        if worst.is_finite() {
            rows.push((worst, [vec![name.to_string(), plain.to_string()], cells].concat()));
        }
    }
    rows.sort_by(|a, b| a.0.total_cmp(&b.0));
    harness::print_table(
        "Time on two ranks, and speed over the plain code, the worst first",
        &["call", "plain code", "10³ items", "10⁶", "10⁷", "extra MB, call / plain"],
        &Vec::from_iter(rows.into_iter().map(|(_, cells)| cells)),
    );
    Ok(())
}

fn rank(arguments: &[&str]) -> Result<()> {
    let job = ragtag::init()?;
    let (budget, names) = arguments.split_first().context("no time to spend")?;
    for name in names {
        let (name, n) = name.rsplit_once('/').context("a case has no size")?;
        let Case(.., run) = cases().find(|case| case.0 == name).context("no such case")?;
        run(&Trial { job: &job, n: n.parse()?, budget: budget.parse()? })?;
    }
    Ok(job.finish()?)
}
