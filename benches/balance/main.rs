//! Load balance: ragtag's equal, by-cores, measured and stealing schemes beside MPI + OpenMP, on
//! modelled cores and on real ones. Then the balancer, and what a loop itself costs.

mod cases;
mod chart;
#[path = "../harness/mod.rs"]
pub mod harness;
mod rank;
mod schemes;
mod workload;

use harness::{Bench, Competitors, Result, Role, SPEED_LEFT, Side, Target, bail};

const ROUNDS: usize = 9;

fn main() -> Result<()> {
    harness::main(drive, |arguments| {
        let job = ragtag::init()?;
        match *arguments {
            ["balance", scheme, workload, cue] => rank::balance(&job, scheme, workload, cue),
            ["iterate", items] => rank::iterate(&job, items.parse()?),
            ["overhead", side, operation, n, budget] => {
                rank::overhead(&job, side, operation, n.parse()?, budget.parse()?)
            }
            _ => bail!("unknown arguments {arguments:?}"),
        }?;
        Ok(job.finish()?)
    })
}

fn drive(bench: &Bench) -> Result<()> {
    let scale = if bench.options.quick { 40 } else { 1 };
    schemes::on_modelled_cores(bench, &cases::modelled(scale))?;
    schemes::on_real_cores(bench, &cases::real(scale))?;
    balancer(bench, 1000 / scale);

    let sums = ["sum/float", "sum/integer"].map(|case| (case, &case[4..], 100_000_000 / scale));
    overhead(bench, "A sum of trivial items on one rank", "1", "rayon", &sums, 1.0);
    let empty = [("empty/0", "integer", 0), ("empty/8", "integer", 8)];
    overhead(bench, "A loop of 0 or 8 trivial items on two ranks", "2", "barrier", &empty, 0.25);
    Ok(())
}

fn balancer(bench: &Bench, items: usize) {
    let side = Side::new("ragtag", Role::Subject, |_| {
        let (cpus, mut job) = (bench.two_cpus()?, harness::ragtag_ranks(&["-n", "2"])?);
        job.args(["iterate", &items.to_string()]);
        let _competitors = Competitors::on(cpus[1])?;
        bench.run(&mut harness::on_cpus(&cpus, &job))?.figures("result")
    });
    let ideal = SPEED_LEFT / (1.0 + SPEED_LEFT);
    let cells = |figures: &[f64]| {
        let (share, moves, slowdown) = (figures[0], figures[1], figures[2]);
        let distance = 100.0 * (share / ideal - 1.0).abs();
        let mut cells =
            [100.0 * share, 100.0 * ideal, distance].map(|it| format!("{it:.1}%")).to_vec();
        let verdict = Target::AtMost(10.0).judge(distance, "%");
        cells.extend([verdict, moves.to_string(), format!("{slowdown:.2}×")]);
        cells
    };
    let rows = bench.measure(ROUNDS, &["balancer"], &[side]);
    harness::print_table(
        "The balancer after 10 steps on real cores, with one rank slowed to a quarter",
        &["slow rank's share", "ideal", "distance", "target", "moves", "measured slowdown"],
        &rows.iter().filter_map(|row| row.figures("ragtag")).map(cells).collect::<Vec<_>>(),
    );
}

/// Compares `par_range` with `rival`. A case is a name, an item type and a number of items.
fn overhead(
    bench: &Bench,
    title: &str,
    ranks: &str,
    rival: &str,
    cases: &[(&str, &str, usize)],
    target: f64,
) {
    let mut rows = Vec::new();
    for (case, operation, n) in cases {
        let sides = [("ragtag", Role::Subject), (rival, Role::Rival)].map(|(side, role)| {
            Side::new(side, role, move |_| {
                let mut job = harness::ragtag_ranks(&["-n", ranks])?;
                job.args(["overhead", side, operation, &n.to_string()]);
                bench.run(job.arg(bench.options.seconds(150).to_string()))?.figures("seconds")
            })
        });
        rows.extend(bench.measure(ROUNDS, &[case], &sides));
    }
    harness::compare(title, &rows, |_| Some(target));
}
