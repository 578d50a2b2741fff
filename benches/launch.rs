//! The time to launch local ranks, allgather and exit, against each `mpirun`.

pub mod harness;

use harness::{Bench, Result, Role, Side, ensure};

const ROUNDS: usize = 7;

fn main() -> Result<()> {
    harness::main(drive, rank)
}

fn drive(bench: &Bench) -> Result<()> {
    let mut rows = Vec::new();
    for ranks in [4, 32] {
        let time = |mut command| {
            let output = bench.run(&mut command)?;
            ensure!(output.figures("ranks")? == [ranks as f64], "the ranks formed no single job");
            Ok(vec![output.seconds])
        };
        let mut sides = vec![Side::new("ragtag", Role::Subject, |_| {
            time(harness::ragtag_ranks(&["-n", &ranks.to_string()])?)
        })];
        for mpi in bench.mpis()? {
            sides.push(Side::new(&mpi.name, Role::Rival, |_| {
                time(mpi.command(bench, "launch", ranks, bench.placement(ranks))?)
            }));
        }
        rows.extend(bench.measure(ROUNDS, &[format!("launch/n{ranks}")], &sides));
    }
    harness::compare("Launch, allgather and exit", &rows, |_| Some(10.0));
    Ok(())
}

fn rank(_: &[&str]) -> Result<()> {
    let job = ragtag::init()?;
    let ranks = job.all_gather(job.rank())?;
    ensure!(ranks.into_iter().eq(0..job.size()), "all_gather gave a wrong result");
    if job.rank() == 0 {
        println!("ranks {}", job.size());
    }
    Ok(job.finish()?)
}
