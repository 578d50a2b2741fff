//! Ranks that call `init`.

use std::process::Command;
use std::time::Duration;

use ragtag::prelude::*;

use crate::support::{Run, example, ragtag, test_as_rank, when_rank};
use crate::{JOINING_THREE, run, run_script, shell};

fn own_rank() -> usize {
    std::env::var("RAGTAG_RANK").unwrap().parse().unwrap()
}

fn info(options: &str) -> Vec<serde_json::Value> {
    let done = ragtag(["info", "--json"]).args(options.split_whitespace()).finish().ok();
    serde_json::from_str::<serde_json::Value>(&done.stdout).unwrap()["nodes"]
        .as_array()
        .unwrap()
        .clone()
}

#[test]
fn info_shows_simulated_nodes_and_their_split() {
    let cores = |options| {
        info(options).iter().map(|node| node["cores"].as_u64().unwrap()).collect::<Vec<_>>()
    };
    assert_eq!(cores("--simulate 4,8,12,16"), [4, 8, 12, 16]);
    assert_eq!(cores("--simulate 4,8,12,16 --cores 10"), [4, 8, 10, 10]);
    assert_eq!(cores("--simulate 4,8 -n 3"), [4, 4, 4]);
    assert_eq!(info("").len(), 1);
}

#[test]
fn two_hundred_ranks_start_within_1024_descriptors() {
    let script = format!("ulimit -n 1024; \"$0\" run -n 200 {}", example("hello").display());
    assert!(shell(&script).finish().ok().stdout.contains("200 ranks"));
}

#[test]
fn a_process_can_make_jobs_in_turn_and_side_by_side() {
    when_rank(|| {
        let outer = Job::builder().private_pool().init()?;
        for round in 0..10 {
            let job = Job::builder().private_pool().init()?;
            assert_eq!(job.all_reduce(job.rank() + round, Sum)?, 3 + 3 * round);
        }
        println!("sum {}", outer.all_reduce(1, Sum)?);
        outer.finish()
    });
    for place in JOINING_THREE {
        assert_eq!(run(place).args(test_as_rank()).finish().ok().lines("sum "), ["3"; 3]);
    }
}

#[test]
fn a_program_that_a_rank_starts_is_a_job_of_its_own() {
    when_rank(|| {
        let job = ragtag::init()?;
        assert!(Command::new(example("hello")).status()?.success());
        job.barrier()?;
        job.finish()
    });
    for place in JOINING_THREE {
        assert_eq!(run(place).args(test_as_rank()).finish().ok().lines("1 rank,").len(), 3);
    }
}

#[test]
fn a_wrapper_may_close_descriptors_and_run_programs_in_turn() {
    let script = format!("exec 3>&- 4>&- 5>&- <&-; {0} && {0}", example("hello").display());
    for place in JOINING_THREE {
        assert_eq!(run_script(place, &script).finish().ok().lines("3 ranks,").len(), 2);
    }
}

#[test]
fn a_rank_that_exits_before_init_is_named_at_once() {
    let script = format!("[ $RAGTAG_RANK = 2 ] || exec {}", example("hello").display());
    for place in JOINING_THREE {
        let done =
            run_script(&format!("{place} --timeout 600 --grace 60"), &script).finish().exits(1);
        let says = |line: &&str| line.contains("rank 2 (") && line.contains("before it joined");
        assert_eq!(done.stderr.lines().filter(says).count(), 2, "{}", done.stderr);
    }
}

#[test]
fn a_rank_that_never_arrives_is_named_at_the_deadline() {
    let script = format!(
        "[ $RAGTAG_RANK != 2 ] || exec sleep 600; RAGTAG_TIMEOUT=3 {}",
        example("hello").display()
    );
    let done = run_script("-n 3", &script).finish().exits(1);
    let says = |line: &&str| line.contains("rank 2 (") && line.contains("RAGTAG_TIMEOUT");
    assert_eq!(done.stderr.lines().filter(says).count(), 2, "{}", done.stderr);
}

#[test]
fn the_status_is_the_culprits_even_if_a_witness_exits_first() {
    when_rank(|| {
        let job = ragtag::init()?;
        if own_rank() == 1 {
            drop(job);
            std::thread::sleep(Duration::from_millis(500));
            std::process::exit(42);
        }
        job.recv::<u8>(1, 0).map(drop)
    });
    for place in JOINING_THREE {
        let done = run(&format!("{place} --grace 60")).args(test_as_rank()).finish().exits(42);
        done.fails_with(&["ragtag: rank 1 (", "status 42"]);
    }
}

#[test]
fn a_seat_that_cannot_be_used_is_an_error_not_a_job_of_one() {
    Command::new(example("hello"))
        .env("RAGTAG_SEAT", "/no/such/0")
        .finish()
        .fails_with(&["RAGTAG_SEAT"]);
}

#[test]
fn init_raises_a_low_soft_limit_on_open_files() {
    when_rank(|| {
        let job = ragtag::init()?;
        for peer in 0..job.size() {
            job.send(peer, 0, &[job.rank()])?;
        }
        for peer in 0..job.size() {
            assert_eq!(job.recv::<usize>(peer, 0)?, [peer]);
        }
        job.barrier()?;
        job.finish()
    });
    for (options, limit) in [("-n 32", 24), ("-n 2", 6)] {
        let script = format!("ulimit -Sn {limit}; exec \"$@\"");
        run_script(options, &script).arg("sh").args(test_as_rank()).finish().ok();
    }
}

#[test]
fn init_leaves_a_sufficient_soft_limit_unchanged() {
    when_rank(|| {
        let job = ragtag::init()?;
        let limit = rustix::process::getrlimit(rustix::process::Resource::Nofile);
        assert_eq!(limit.current, Some(1000));
        job.finish()
    });
    run_script("-n 2", "ulimit -Sn 1000; exec \"$@\"").arg("sh").args(test_as_rank()).finish().ok();
}

#[test]
fn a_variable_that_is_not_utf8_is_an_error() {
    use std::os::unix::ffi::OsStrExt;
    let directory = tempfile::tempdir().unwrap();
    let mut command = Command::new(example("hello"));
    command.env("RAGTAG_TRACE", std::ffi::OsStr::from_bytes(b"trace-\xe9.json"));
    command.current_dir(&directory).finish().fails_with(&["RAGTAG_TRACE", "UTF-8"]);
}

#[test]
fn a_mismatch_fails_a_program_that_drops_its_job() {
    when_rank(|| {
        let job = ragtag::init()?;
        // Each rank only sends, so neither call has to notice the other.
        job.broadcast(job.rank(), job.rank()).map(drop)
    });
    for _ in 0..5 {
        run("-n 2").args(test_as_rank()).finish().fails_with(&["(root 0) while rank 1"]);
    }
}
