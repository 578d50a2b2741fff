use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};

use crate::ranks::launch;
use crate::skip::skip;
use crate::support::{Run, when_rank};
use crate::{assert_reports, assert_says, report, signal_rank};

#[test]
fn a_stopped_rank_is_lost_after_the_timeout_and_then_killed() {
    when_rank(|| {
        let job = ragtag::init()?;
        job.barrier()?;
        if job.rank() == 1 {
            println!("pid {}", std::process::id());
        }
        report(job.recv::<u8>(if job.rank() == 1 { 0 } else { 1 }, 0))
    });
    let mut process = launch("-n 3 --timeout 4").start();
    signal_rank(&process, Signal::STOP);
    assert_reports(&process, 2, &["because rank 1 (", "silent for 4s", "RAGTAG_TIMEOUT"]);
    process.finish().exits(1);
    process.assert_leaves_nothing();
}

#[test]
fn a_rank_that_only_computes_is_not_lost() {
    when_rank(|| {
        let job = ragtag::init()?;
        let began = Instant::now();
        job.install(|| {
            rayon::broadcast(|_| while job.rank() == 1 && began.elapsed().as_secs() < 7 {})
        });
        job.barrier()?;
        job.finish()
    });
    launch("-n 2 --timeout 3").finish().ok();
}

#[test]
fn a_network_that_goes_down_is_noticed_on_both_sides() {
    when_rank(|| {
        let job = ragtag::init()?;
        job.barrier()?;
        if job.rank() == 0 {
            job.recv::<u8>(1, 0)?;
            assert!(Command::new("ip").args(["link", "set", "lo", "down"]).status()?.success());
        } else {
            job.send::<u8>(0, 0, &[])?;
        }
        report(job.recv::<u8>(1 - job.rank(), 0))
    });
    let in_own_network = || {
        let mut command = Command::new("unshare");
        command.args(["-rn", "sh", "-c", r#"ip link set lo up && exec "$@" </dev/null"#, "sh"]);
        command
    };
    if in_own_network().arg("true").finish().status != 0 {
        return skip("it needs `ip` and the right to make a network namespace");
    }
    let inner = launch("-n 2 --timeout 4 --grace 60");
    let process = in_own_network().arg(inner.get_program()).args(inner.get_args()).start();
    assert_reports(&process, 2, &["was lost", "frozen or cut off"]);
}

#[test]
fn a_job_in_which_all_wait_says_once_who_waits_for_whom() {
    when_rank(|| {
        let job = ragtag::init()?;
        // Rank 0, which would speak, has left.
        if job.rank() > 0 {
            let limit = Duration::from_secs(5);
            job.recv_timeout::<u8>(job.rank() % 3 + 1, 0, limit).unwrap_err();
        }
        Ok(())
    });
    let said = launch("-n 4").env("RAGTAG_STALL_NOTICE", "0.5").finish().ok().stderr;
    let lines: Vec<_> = said.lines().collect();
    assert_eq!(lines.len(), 4, "{said}");
    assert_says(lines[0], &["every rank has been waiting for 500ms"]);
    for (rank, line) in lines.iter().enumerate().skip(1) {
        let awaited = format!("waits in recv_timeout for rank {} (", rank % 3 + 1);
        assert_says(line, &[&format!("  rank {rank} ("), &awaited]);
    }
}

#[test]
fn nothing_is_said_while_one_rank_computes() {
    when_rank(|| {
        let job = ragtag::init()?;
        if job.rank() == 2 {
            sleep(Duration::from_secs(4));
        }
        job.barrier()
    });
    assert_eq!(launch("-n 3").env("RAGTAG_STALL_NOTICE", "2").finish().ok().stderr, "");
}

#[test]
fn nothing_is_said_by_a_rank_that_hears_a_message_and_its_sender_s_leaving_at_once() {
    when_rank(|| {
        let job = ragtag::init()?;
        if job.rank() == 0 {
            job.send(1, 0, &[std::process::id()])?;
            return job.recv::<u8>(1, 0).map(drop);
        }
        let waiter = Pid::from_raw(job.recv::<u32>(0, 0)?[0] as i32).unwrap();
        sleep(Duration::from_millis(200));
        kill_process(waiter, Signal::STOP).unwrap();
        job.send::<u8>(0, 0, &[])?;
        // Leaving may wait for the stopped rank.
        std::thread::scope(|scope| {
            scope.spawn(|| drop(job));
            sleep(Duration::from_secs(1));
            kill_process(waiter, Signal::CONT).unwrap();
        });
        Ok(())
    });
    assert_eq!(launch("-n 2").env("RAGTAG_STALL_NOTICE", "0.5").finish().ok().stderr, "");
}
