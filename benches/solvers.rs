//! The solver examples beside their MPI + OpenMP twins, with one node slowed, and with tracing on.

pub mod harness;

use std::cell::OnceCell;
use std::path::PathBuf;
use std::process::Command;

use harness::{Bench, Competitors, Mpi, Placement, Result, Role, Row, Side, bail, ensure};

const ROUNDS: usize = 9;

fn main() -> Result<()> {
    harness::main(drive, |arguments| bail!("unknown arguments {arguments:?}"))
}

/// An example with its input.
struct Problem {
    name: &'static str,
    example: &'static str,
    arguments: String,
    /// The label of the figure that every side must agree on.
    result: &'static str,
    expected: OnceCell<f64>,
    program: OnceCell<PathBuf>,
}

fn drive(bench: &Bench) -> Result<()> {
    let scale = if bench.options.quick { 100 } else { 1 };
    let heat = |name, size: usize, steps: usize| {
        Problem::new(name, "heat", format!("--size {size} --steps {}", steps / scale), "norm")
    };
    let nas_cg = |name, class: &str| Problem::new(name, "nas_cg", class.into(), "zeta");
    let large = if bench.options.quick { ("S", 512) } else { ("A", 4096) };
    let equal = [
        heat("large", large.1, 100),
        heat("small", 724, 2000),
        nas_cg("large", large.0),
        nas_cg("small", "S"),
    ];
    let mut rows = Vec::new();
    for problem in &equal {
        rows.extend(beside_twins(bench, problem, "ranks", 2)?);
        rows.extend(beside_twins(bench, problem, "threads", 1)?);
    }
    let target = |case: &str| Some(if case.contains("large") { 1.0 } else { 0.9 });
    harness::compare("Two real cores, as two ranks and as two threads", &rows, target);

    let bodies = format!("--bodies {} --steps 6", 60_000 / scale);
    let uneven = [
        heat("slowed/large", large.1, 300),
        heat("slowed/small", 1024, 1000),
        Problem::new("slowed", "nbody", bodies, "error"),
    ];
    let rows: Vec<_> = uneven.iter().flat_map(|problem| slowed(bench, problem)).collect();
    // Steps that are shorter than the kernel's time slices wait for those, whatever the split.
    let target = |case: &str| (!case.contains("small")).then_some(2.0);
    harness::compare("Two ranks on real cores, one slowed to a quarter", &rows, target);

    let brief = [heat("traced", 512, 5000), nas_cg("traced", "S")];
    let rows: Vec<_> = brief.iter().flat_map(|problem| traced(bench, problem)).collect();
    harness::compare("Two ranks that take short steps, with tracing", &rows, |_| Some(0.98));
    Ok(())
}

fn beside_twins(bench: &Bench, problem: &Problem, shape: &str, ranks: usize) -> Result<Vec<Row>> {
    let ours = |_: &[&str]| problem.time(bench, problem.ours(bench, ranks, &[])?);
    let mut sides = vec![Side::new("ragtag", Role::Subject, ours)];
    if problem.example == "heat" && ranks > 1 {
        // The twin's split is fixed, so this shows what the balancer costs on equal cores.
        sides.push(Side::new("by-cores", Role::Reference, move |_| {
            let mut job = problem.ours(bench, ranks, &[])?;
            job.arg("--by-cores");
            problem.time(bench, job)
        }));
    }
    for mpi in bench.mpis()? {
        let twin = move |_: &[&str]| problem.time(bench, problem.twin(bench, mpi, ranks)?);
        sides.push(Side::new(&mpi.name, Role::Rival, twin));
    }
    Ok(bench.measure(ROUNDS, &[format!("{}/{shape}", problem.case())], &sides))
}

fn slowed(bench: &Bench, problem: &Problem) -> Vec<Row> {
    let sides = [("balanced", Role::Subject, None), ("by-cores", Role::Rival, Some("--by-cores"))];
    let sides = sides.map(|(name, role, flag)| {
        Side::new(name, role, move |_| {
            let mut job = problem.ours(bench, 2, &[])?;
            job.args(flag);
            let _competitors = Competitors::on(bench.two_cpus()?[1])?;
            problem.time(bench, job)
        })
    });
    bench.measure(3, &[problem.case()], &sides)
}

fn traced(bench: &Bench, problem: &Problem) -> Vec<Row> {
    let on = Side::new("on", Role::Subject, |_| {
        let folder = tempfile::tempdir()?;
        let trace = folder.path().join("trace.json");
        problem.time(bench, problem.ours(bench, 2, &["--trace", &trace.to_string_lossy()])?)
    });
    let off = Side::new("off", Role::Rival, |_| problem.time(bench, problem.ours(bench, 2, &[])?));
    bench.measure(3 * ROUNDS, &[problem.case()], &[on, off])
}

impl Problem {
    fn new(
        name: &'static str,
        example: &'static str,
        arguments: String,
        result: &'static str,
    ) -> Self {
        let (expected, program) = Default::default();
        Self { name, example, arguments, result, expected, program }
    }

    fn case(&self) -> String {
        format!("{}/{}", self.example, self.name)
    }

    fn ours(&self, bench: &Bench, ranks: usize, flags: &[&str]) -> Result<Command> {
        if self.program.get().is_none() {
            let _ = self.program.set(bench.example(self.example)?);
        }
        let mut job = harness::ragtag_run(&[&["-n", &ranks.to_string()], flags].concat());
        job.args(self.program.get()).args(self.arguments.split(' '));
        Ok(job)
    }

    fn twin(&self, bench: &Bench, mpi: &Mpi, ranks: usize) -> Result<Command> {
        let placement = if ranks == 1 { Placement::Unbound } else { Placement::CoreEach };
        let mut job = mpi.command(bench, self.example, ranks, placement)?;
        job.args(self.arguments.split(' ').filter(|word| !word.starts_with("--")));
        job.env("OMP_NUM_THREADS", (2 / ranks).to_string());
        job.envs([("OMP_PROC_BIND", "true"), ("OMP_PLACES", "cores")]);
        Ok(job)
    }

    /// The seconds of the solver's own loop, once its result is seen to match the other sides'.
    fn time(&self, bench: &Bench, job: Command) -> Result<Vec<f64>> {
        let output = bench.run(&mut harness::on_cpus(&bench.two_cpus()?, &job))?;
        let result = output.figures(self.result)?[0];
        let expected = self.expected.get_or_init(|| result);
        ensure!((result / expected - 1.0).abs() < 1e-10, "got {result}, and elsewhere {expected}");
        output.figures("seconds")
    }
}
