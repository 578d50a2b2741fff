//! The program of a job's ranks, with the faults that a rank commits by itself.

use std::io::{self, Write};
use std::path::Path;
use std::thread::sleep;
use std::time::Duration;
use std::{panic, process};

use ragtag::{Max, Result};

use crate::diary::{Diary, RELEASE};
use crate::number;
use crate::plan::{Fault, Moment, Plan, dice};
use crate::ranks::own_tcp_sockets;
use crate::workloads::Work;

pub const ON_PURPOSE: &str = "on purpose";
pub const EXIT_STATUS: i32 = 3;

#[test]
#[ignore = "the rank of the soak's jobs"]
fn rank() {
    let Some(plan) = Plan::from_env() else { return };
    let rank = number("RAGTAG_RANK") as usize;
    let diary = move || Diary::of(Path::new("."), rank);
    // A wrong result is a panic, on whichever thread.
    panic::set_hook(Box::new(move |panic| diary().write(&format!("panic {panic}"))));
    diary().write(&format!("pid {}", process::id()));
    let status = match panic::catch_unwind(|| main(&plan, rank, &diary())) {
        Ok(Ok(())) => 0,
        Ok(Err(error)) => {
            diary().write(&format!("error {error}"));
            1
        }
        Err(_) => 101,
    };
    diary().write("exiting");
    process::exit(status);
}

fn main(plan: &Plan, rank: usize, diary: &Diary) -> Result<()> {
    let dawdle = || sleep(Duration::from_millis(dice(plan.seed, 1 + rank as u64).u64(..20)));
    let is_due = |moment| rank == plan.victim && moment == plan.moment;
    let returns_at = |moment| match plan.fault {
        Fault::Panic if is_due(moment) => panic!("{ON_PURPOSE}"),
        Fault::Exit if is_due(moment) => process::exit(EXIT_STATUS),
        fault => fault == Fault::ReturnEarly && is_due(moment),
    };
    dawdle();
    if returns_at(Moment::Start) {
        return Ok(());
    }
    let job = ragtag::init()?;
    if plan.fault == Fault::Garbage {
        diary.write(&format!("port {}", own_tcp_sockets().iter().find(|it| it.2).unwrap().1));
    }
    let mut work = Work::new(plan, &job, diary)?;
    for step in 0.. {
        diary.write(&format!("step {step}"));
        if plan.fault == Fault::Abort && is_due(Moment::Step(step)) {
            return Err(job.abort(ON_PURPOSE));
        }
        if returns_at(Moment::Step(step)) {
            return Ok(());
        }
        work.step(step)?;
        // This fails once the launcher is killed.
        writeln!(io::stdout(), "verified {rank} {step}")?;
        if step + 1 >= plan.steps {
            diary.write("closing");
            let is_released = plan.moment == Moment::End || Path::new(RELEASE).exists();
            if job.all_reduce(u8::from(is_released), Max)? == 1 {
                break;
            }
            sleep(Duration::from_millis(20));
        }
    }
    if plan.fault == Fault::Abort && is_due(Moment::End) {
        return Err(job.abort(ON_PURPOSE));
    }
    drop(work);
    job.finish()?;
    diary.write("finished");
    dawdle();
    returns_at(Moment::End);
    Ok(())
}
