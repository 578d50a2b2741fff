//! ragtag with MPI as its transport, against the same calls in C on the same MPI.

pub mod harness;
pub mod operations;

use harness::{Bench, Fabric, Mpi, Result, Role, Row, Side};

const PING_PONGS: [&str; 4] = ["8B", "8KiB", "256KiB", "4MiB"];
const COLLECTIVES: [&str; 8] =
    ["broadcast", "reduce", "all_reduce", "gather", "all_gather", "scatter", "all_to_all", "scan"];
const SIZES: [&str; 3] = ["8B", "8KiB", "4MiB"];
const ROUNDS: usize = 5;
const MILLISECONDS: u32 = 60;

/// A ping-pong may take longer than in C by this share, or else by these seconds.
const ALLOWED: (f64, f64) = (0.1, 0.5e-6);

fn main() -> Result<()> {
    harness::main(drive, operations::rank)
}

fn drive(bench: &Bench) -> Result<()> {
    for mpi in bench.mpis()? {
        for (fabric, name) in [(Fabric::Default, "shm"), (Fabric::Tcp, "tcp")] {
            let (sides, mut rows) = (sides(bench, mpi, fabric), Vec::new());
            let mut cases = PING_PONGS.map(|size| format!("ping_pong/{size}/n2/{name}")).to_vec();
            cases.push(format!("barrier/0B/n2/{name}"));
            rows.extend(bench.measure(ROUNDS, &cases, &sides));
            for size in SIZES {
                let cases = COLLECTIVES.map(|operation| format!("{operation}/{size}/n2/{name}"));
                rows.extend(bench.measure(ROUNDS, &cases, &sides));
            }
            let title = format!("ragtag beside C, on {} over {name}", mpi.name);
            harness::compare(&title, &rows, |case| target(rows.iter().find(|it| it.case == case)?));
        }
    }
    Ok(())
}

fn sides<'a>(bench: &'a Bench, mpi: &'a Mpi, fabric: Fabric) -> [Side<'a>; 2] {
    let time = move |program, cases: &[&str]| {
        let mut mpirun = mpi.mpirun(2, bench.placement(2), fabric);
        mpirun.arg(program);
        operations::time(bench, mpirun, MILLISECONDS, cases)
    };
    [
        Side::new(format!("ragtag on {}", mpi.name), Role::Subject, move |cases| {
            time(mpi.build_with_ragtag(bench, "mpi-operations")?, cases)
        }),
        Side::new(&mpi.name, Role::Rival, move |cases| {
            time(mpi.build(bench, "communication")?, cases)
        }),
    ]
}

/// The least speed-up that is allowed, to two places.
fn target(row: &Row) -> Option<f64> {
    let in_c = row.best(Role::Rival).filter(|_| row.case.starts_with("ping_pong"))?;
    Some((100.0 * in_c / (in_c + (in_c * ALLOWED.0).max(ALLOWED.1))).ceil() / 100.0)
}
