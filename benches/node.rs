//! What a rank makes of its cores, and what it costs while it does nothing.

pub mod harness;

use std::time::{Duration, Instant};
use std::{fs, thread};

use harness::{Bench, Context, Result, Role, Side, Target, bail, ensure};
use ragtag::prelude::*;
use rustix::time::{ClockId, clock_gettime};

const ROUNDS: usize = 3;
const ITEM: Duration = Duration::from_millis(5);

fn main() -> Result<()> {
    harness::main(drive, |arguments| {
        let job = ragtag::init()?;
        match *arguments {
            ["split", split, items] => timed_waits(&job, split, items.parse()?),
            ["wait", seconds] => wait(&job, Duration::from_secs(seconds.parse()?)),
            _ => bail!("unknown arguments {arguments:?}"),
        }?;
        Ok(job.finish()?)
    })
}

fn drive(bench: &Bench) -> Result<()> {
    let (items, class, seconds) =
        if bench.options.quick { ("400", "S", "1") } else { ("4000", "A", "5") };

    let sides = [("by-cores", Role::Subject), ("equal", Role::Rival)].map(|(split, role)| {
        Side::new(split, role, move |_| {
            let mut job = harness::ragtag_ranks(&["--simulate", "4,8,12,16"])?;
            bench.run(job.args(["split", split, items]))?.figures("seconds")
        })
    });
    let rows = bench.measure(ROUNDS, &["split"], &sides);
    harness::compare("Timed waits on modelled 4, 8, 12 and 16 cores", &rows, |_| Some(2.4));

    let sides = [("two-cores", "2", Role::Subject), ("one-core", "1", Role::Rival)];
    let sides = sides.map(|(name, cores, role)| {
        Side::new(name, role, move |_| {
            let mut job = harness::ragtag_run(&["--cores", cores]);
            job.arg(bench.example("nas_ep")?).arg(class);
            bench.run(&mut harness::on_cpus(&bench.two_cpus()?, &job))?.figures("seconds")
        })
    });
    let rows = bench.measure(ROUNDS, &["nas_ep"], &sides);
    harness::compare(&format!("NAS EP class {class} on pinned cores"), &rows, |_| Some(1.9));

    let side = Side::new("ragtag", Role::Subject, |_| {
        bench.run(harness::ragtag_ranks(&["-n", "2"])?.args(["wait", seconds]))?.figures("cost")
    });
    for cost in bench.measure(ROUNDS, &["idle"], &[side]).iter().flat_map(|it| it.figures("ragtag"))
    {
        let row = |name: &str, figure: f64, most, unit| {
            vec![
                name.into(),
                format!("{figure:.2}{unit}"),
                Target::AtMost(most).judge(figure, unit),
            ]
        };
        harness::print_table(
            &format!("A rank that waits {seconds} s for a message"),
            &["cost", "ragtag", "target"],
            &[row("share of a core", cost[0], 1.0, "%"), row("resident", cost[1], 10.0, " MB")],
        );
    }
    Ok(())
}

fn timed_waits(job: &Job, split: &str, items: usize) -> Result<()> {
    let partition = match split {
        "equal" => job.partition_by_weights(items, &vec![1.0; job.size()])?,
        _ => job.partition(items),
    };
    let (done, seconds) = harness::time_ranks(job, || {
        let mine = partition.local().into_par_iter().with_max_len(1);
        Ok(job.all_reduce(mine.map(|_| thread::sleep(ITEM)).count(), Sum)?)
    })?;
    ensure!(done == items, "{done} of {items} items ran");
    if job.rank() == 0 {
        println!("seconds {seconds}");
    }
    Ok(())
}

/// Rank 1 prints the percentage of a core that all its threads used, and its resident megabytes.
fn wait(job: &Job, time: Duration) -> Result<()> {
    job.barrier()?;
    if job.rank() == 0 {
        thread::sleep(time);
        return Ok(job.send(1, 0, &[0_u8])?);
    }
    let cpu_time = || Duration::try_from(clock_gettime(ClockId::ProcessCPUTime));
    let (start, cpu_before) = (Instant::now(), cpu_time()?);
    job.recv::<u8>(0, 0)?;
    let share = (cpu_time()? - cpu_before).div_duration_f64(start.elapsed());

    let status = fs::read_to_string("/proc/self/status")?;
    let resident = status.lines().find_map(|it| it.strip_prefix("VmRSS:")?.strip_suffix("kB"));
    let kibibytes: f64 = resident.context("the system gives no VmRSS")?.trim().parse()?;
    println!("cost {} {}", 100.0 * share, kibibytes * 1024.0 / 1e6);
    Ok(())
}
