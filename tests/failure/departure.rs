use std::thread::sleep;
use std::time::{Duration, Instant};

use ragtag::{Error, Fate, Job, Result};
use rustix::process::Signal;

use crate::ranks::{launch, ranks};
use crate::support::{DEADLINE, Run, when_rank};
use crate::{PROMPTLY, assert_reports, assert_says, report, signal_rank};

const FIVE_RANKS: &str = "--simulate 1,1,1,1,1 --grace 60";

/// Rank 1 does `depart`. The others depend on it directly, through another rank, or in a barrier.
fn wait_for_rank_1(depart: impl FnOnce()) -> Result<()> {
    let job = ragtag::init()?;
    job.all_to_all(&[0_u8; 5])?;
    // Nobody is still sending in that call once rank 1 has heard from all.
    job.gather(1, 0_u8)?;
    match job.rank() {
        1 => {
            depart();
            Ok(())
        }
        2 => report(job.recv::<u8>(1, 0)),
        3 => report(job.start_recv_any::<u8>(0)?.wait()),
        _ => report(job.barrier()),
    }
}

#[test]
fn a_panic_reaches_every_rank_with_its_message() {
    when_rank(|| wait_for_rank_1(|| panic!("the mesh is folded")));
    let mut process = launch(FIVE_RANKS).start();
    assert_reports(&process, 4, &["because rank 1 (", "departure.rs", "the mesh is folded"]);
    process.finish().exits(101);
}

#[test]
fn an_early_return_is_named_by_every_rank() {
    when_rank(|| wait_for_rank_1(|| ()));
    let mut process = launch(FIVE_RANKS).start();
    assert_reports(&process, 4, &["because rank 1 (", "left the job early"]);
    process.finish().exits(1);
}

#[test]
fn a_killed_rank_is_named_by_every_rank() {
    when_rank(|| {
        wait_for_rank_1(|| {
            println!("pid {}", std::process::id());
            sleep(DEADLINE);
        })
    });
    let mut process = launch(FIVE_RANKS).start();
    signal_rank(&process, Signal::KILL);
    let killed = Instant::now();
    assert_reports(&process, 4, &["because rank 1 (", "was lost: its connection"]);
    assert!(killed.elapsed() < PROMPTLY);
    process.finish().exits(137);
}

#[test]
fn a_send_whose_receiver_dies_half_way_is_an_error() {
    when_rank(|| {
        let job = ragtag::init()?;
        if job.rank() == 0 {
            return report(job.send(1, 0, &vec![0_u8; 256 << 20]));
        }
        job.probe(Some(0), 0)?;
        std::process::exit(3);
    });
    assert_reports(&launch("-n 2 --grace 60").start(), 1, &["send failed because rank 1 ("]);
}

#[test]
fn after_a_crash_come_whole_messages_and_then_an_error() {
    when_rank(|| {
        let job = ragtag::init()?;
        if job.rank() == 1 {
            (0..100_u32).try_for_each(|n| job.send(0, 0, &[n; 100]))?;
            let _half_sent = job.start_send(0, 0, vec![0_u32; 64 << 20])?;
            job.recv::<u8>(0, 1)?;
            std::process::exit(3);
        }
        job.probe(Some(1), 0)?;
        job.send::<u8>(1, 1, &[])?;
        // Sending fails once the crash is known, and unlike a receive it lifts no pause.
        while job.send::<u8>(0, 2, &[]).is_ok() {
            sleep(Duration::from_millis(10));
        }
        (0..100).for_each(|n| assert_eq!(job.recv::<u32>(1, 0).unwrap(), [n; 100]));
        report(job.recv::<u32>(1, 0))
    });
    assert_reports(&launch("-n 2 --grace 60").start(), 1, &["recv failed because rank 1 ("]);
}

#[test]
fn an_abort_reaches_ranks_with_no_link_to_it() {
    ranks(8, |job| {
        if job.rank() == 7 {
            job.abort("bad input");
        }
        match job.barrier().unwrap_err() {
            Error::PeerGone { peer, fate, .. } => {
                assert_eq!((peer.rank, &*peer.host), (7, "node7"));
                assert_eq!(fate, Fate::Aborted("bad input".into()));
            }
            other => panic!("{other}"),
        }
    });
}

#[test]
fn an_abort_at_once_is_no_failure_to_start_a_test_cluster() {
    for _ in 0..50 {
        ranks(8, |job| (job.rank() == 0).then(|| job.abort("at once")));
    }
}

#[test]
fn a_rank_that_leaves_because_another_did_passes_on_the_first_cause() {
    ranks(3, |job| {
        let awaited = [Some(1), None, Some(0)][job.rank()];
        if let Some(from) = awaited {
            let text = job.recv::<u8>(from, 0).unwrap_err().to_string();
            assert_eq!(text, "recv failed because rank 1 (node1) left the job early");
        }
    });
}

#[test]
fn a_receive_from_a_rank_that_left_unlinked_or_from_any_ends() {
    ranks(4, |job| {
        if job.rank() == 3 {
            assert_says(&job.recv::<u8>(1, 0).unwrap_err().to_string(), &["rank 1 (", "left"]);
            assert_says(&job.recv_any::<u8>(0).unwrap_err().to_string(), &["left"]);
        }
    });
}

#[test]
#[should_panic = "the first cause"]
fn a_test_cluster_fails_with_the_first_cause() {
    struct SlowToUnwind;
    impl Drop for SlowToUnwind {
        fn drop(&mut self) {
            sleep(Duration::from_millis(300));
        }
    }
    ranks(2, |job| {
        let _slow = (job.rank() == 0).then(|| SlowToUnwind);
        let outcome = job.all_reduce_with(0, |_, _| panic!("the first cause"));
        outcome.unwrap_or_else(|_| panic!("a consequence"));
    });
}

#[test]
fn ranks_that_state_different_versions_are_refused() {
    when_rank(|| {
        let is_odd = std::env::var("RAGTAG_RANK").unwrap() == "2";
        report(Job::builder().version(if is_odd { "1.1" } else { "1.0" }).init())
    });
    let mut process = launch("-n 3 --grace 60").start();
    assert_reports(&process, 3, &["rank 0 (", "version \"1.0\"", "rank 2 (", "version \"1.1\""]);
    process.finish().exits(1);
}

#[test]
fn a_rank_that_never_arrives_is_named_at_the_deadline() {
    when_rank(|| {
        if std::env::var("RAGTAG_RANK").unwrap() == "2" {
            sleep(DEADLINE);
        }
        report(Job::builder().timeout(Duration::from_secs(3)).init())
    });
    assert_reports(&launch("-n 3 --grace 60").start(), 2, &["could not start", "rank 2"]);
}
