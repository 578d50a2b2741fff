//! Ranks that call `fork` and do not `exec`.

#![allow(unsafe_code, reason = "std has no fork")]

use std::io::Read;
use std::panic::{AssertUnwindSafe, catch_unwind};

use ragtag::prelude::*;
use rustix::process::{Pid, WaitOptions, waitpid};

use crate::launchers::Launcher;
use crate::support::{Run, test_as_rank, when_rank};

unsafe extern "C" {
    safe fn fork() -> i32;
}

/// Returns the child's pid in the parent, and `None` in the child.
fn fork_process() -> Option<Pid> {
    Pid::from_raw(fork())
}

fn wait_for_exit_code(child: Pid) -> Option<i32> {
    waitpid(Some(child), WaitOptions::empty()).unwrap().unwrap().1.exit_status()
}

fn print_sum_and_finish(job: Job) -> ragtag::Result<()> {
    println!("sum {}", job.all_reduce(job.rank() + 1, Sum)?);
    job.finish()
}

#[test]
fn a_child_that_returns_from_main_has_no_effect() {
    when_rank(|| {
        let job = Job::builder().private_pool().init()?;
        let group = job.split(0)?;
        let request = group.start_recv::<u8>(1 - job.rank(), 0)?;
        let Some(child) = fork_process() else { return Ok(()) };
        assert_eq!(wait_for_exit_code(child), Some(0));
        group.send(1 - job.rank(), 0, &[7_u8])?;
        assert_eq!(request.wait()?, [7]);
        print_sum_and_finish(job)
    });
    for launcher in Launcher::ALL {
        assert_eq!(launcher.run_test().ok().lines("sum "), ["3"; 2]);
    }
}

#[test]
fn a_child_that_panics_has_no_effect() {
    when_rank(|| {
        let job = ragtag::init()?;
        let Some(child) = fork_process() else {
            let unwind = move || {
                let _job = job;
                panic!("in the child")
            };
            std::process::exit(catch_unwind(AssertUnwindSafe(unwind)).map_or(5, |()| 0));
        };
        assert_eq!(wait_for_exit_code(child), Some(5));
        print_sum_and_finish(job)
    });
    assert_eq!(Launcher::Local.run_test().ok().lines("sum "), ["3"; 2]);
}

#[test]
fn every_call_in_a_child_is_an_error() {
    when_rank(|| {
        let job = ragtag::init()?;
        let peer = 1 - job.rank();
        let request = job.start_recv::<u8>(peer, 0)?;
        if let Some(child) = fork_process() {
            assert_eq!(wait_for_exit_code(child), Some(0));
            drop(request);
            return print_sum_and_finish(job);
        }
        drop(job.abort("in the child"));
        let payload = catch_unwind(AssertUnwindSafe(|| job.install(|| ()))).unwrap_err();
        assert!(payload.downcast_ref::<String>().unwrap().contains("forked"));
        for result in [
            job.barrier(),
            job.send(peer, 0, &[1_u8]),
            job.recv::<u8>(peer, 0).map(drop),
            job.start_send(peer, 0, vec![1_u8]).map(drop),
            job.start_recv_any::<u8>(0).map(drop),
            request.is_done().map(drop),
            request.wait().map(drop),
            job.par_range(0..100).map(|index| index as u64).sum().map(|_: u64| ()),
            Job::builder().private_pool().init().map(drop),
            job.finish(),
        ] {
            assert!(result.unwrap_err().to_string().contains("forked"));
        }
        Ok(())
    });
    assert_eq!(Launcher::Local.run_test().ok().lines("sum "), ["3"; 2]);
}

#[test]
fn a_child_that_keeps_the_sockets_open_does_not_delay_finish() {
    when_rank(|| {
        let job = Job::builder().timeout(std::time::Duration::from_secs(600)).init()?;
        let (mut reader, writer) = std::io::pipe()?;
        let Some(child) = fork_process() else {
            drop(writer);
            return Ok(reader.read_to_end(&mut Vec::new()).map(drop)?);
        };
        print_sum_and_finish(job)?;
        drop(writer);
        assert_eq!(wait_for_exit_code(child), Some(0));
        Ok(())
    });
    assert_eq!(Launcher::Local.run_test().ok().lines("sum "), ["3"; 2]);
}

#[test]
fn without_a_launcher_a_child_can_start_a_job_once_its_parent_has_none() {
    when_rank(|| {
        Job::builder().private_pool().init()?.finish()?;
        match fork_process() {
            Some(child) => assert_eq!(wait_for_exit_code(child), Some(0)),
            None => print_sum_and_finish(Job::builder().private_pool().init()?)?,
        }
        Ok(())
    });
    let done = std::process::Command::new("env").args(test_as_rank()).finish().ok();
    assert_eq!(done.lines("sum "), ["1"]);
}
