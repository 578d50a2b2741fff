use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::thread::sleep;
use std::time::Duration;

use ragtag::{Error, Fate};

use crate::ranks::{launch, ranks};
use crate::support::{Run, eventually, when_rank};

/// Keeps the rank's one worker away from ragtag until `flag` is set.
fn compute_until(flag: &AtomicBool) {
    eventually("the other rank", || flag.load(SeqCst).then_some(()));
}

#[test]
fn a_send_goes_on_while_its_rank_computes() {
    let has_arrived = AtomicBool::new(false);
    ranks(2, |job| {
        if job.rank() == 0 {
            let request = job.start_send(1, 0, vec![7_u8; 64 << 20]).unwrap();
            compute_until(&has_arrived);
            assert!(request.is_done().unwrap());
        } else {
            assert!(job.recv::<u8>(0, 0).unwrap() == vec![7; 64 << 20]);
            has_arrived.store(true, SeqCst);
        }
    });
}

#[test]
fn a_receive_goes_on_while_its_rank_computes() {
    let was_sent = AtomicBool::new(false);
    ranks(2, |job| {
        if job.rank() == 0 {
            job.send(1, 0, &vec![7_u8; 64 << 20]).unwrap();
            was_sent.store(true, SeqCst);
        } else {
            let request = job.start_recv::<u8>(0, 0).unwrap();
            compute_until(&was_sent);
            assert!(request.wait().unwrap() == vec![7; 64 << 20]);
        }
    });
}

#[test]
fn a_gathered_burst_leaves_by_itself() {
    let has_arrived = [(); 20].map(|()| AtomicBool::new(false));
    ranks(2, |job| {
        for (round, flag) in has_arrived.iter().enumerate() {
            if job.rank() == 0 {
                (0..300).for_each(|n| job.send(1, 0, &[n + round]).unwrap());
                compute_until(flag);
            } else {
                (0..300).for_each(|n| assert_eq!(job.recv::<usize>(0, 0).unwrap(), [n + round]));
                flag.store(true, SeqCst);
            }
        }
    });
}

#[test]
fn everything_sent_before_finish_or_a_drop_arrives_seconds_later() {
    when_rank(|| {
        let (job, large) = (ragtag::init()?, vec![9_u8; 40 << 20]);
        // Start-up does not link rank 3 to ranks 0 and 1.
        if job.rank() < 3 {
            (0..5000_u32).try_for_each(|n| job.send(3, 0, &[n]))?;
            job.send(3, 1, &large[..1 << 20])?;
            if job.rank() == 2 {
                drop(job.start_send(3, 2, large)?);
            }
            return if job.rank() == 0 { job.finish() } else { Ok(()) };
        }
        sleep(Duration::from_secs(3));
        for from in 0..3 {
            (0..5000).for_each(|n| assert_eq!(job.recv::<u32>(from, 0).unwrap(), [n]));
            assert!(job.recv::<u8>(from, 1)? == large[..1 << 20]);
        }
        assert!(job.recv::<u8>(2, 2)? == large);
        println!("received");
        job.finish()
    });
    assert_eq!(launch("-n 4").finish().ok().lines("received").len(), 1);
}

#[test]
fn a_failed_send_recv_leaves_its_message() {
    ranks(2, |job| {
        if job.rank() == 1 {
            return job.send(0, 0, &[5_u8]).unwrap();
        }
        let error = job.recv::<u8>(1, 1).unwrap_err();
        assert!(matches!(error, Error::PeerGone { fate: Fate::Left, .. }), "{error}");
        job.send_recv(1, 1, 0, &[0_u8]).unwrap_err();
        assert_eq!(job.recv::<u8>(1, 0).unwrap(), [5]);
    });
}

#[test]
fn a_group_that_outlives_its_job_says_so() {
    for group in ranks(2, |job| job.split(0).unwrap()) {
        let other = 1 - group.rank();
        for outcome in
            [group.send(other, 0, &[0_u8]), group.recv::<u8>(other, 0).map(drop), group.barrier()]
        {
            let text = outcome.unwrap_err().to_string();
            assert!(text.ends_with("the job has finished"), "{text}");
        }
    }
}

#[test]
fn a_send_that_is_started_before_its_link_is_up_arrives() {
    // Start-up links only a tree, so most of these pairs have never talked.
    ranks(6, |job| {
        let other = (job.rank() + 3) % 6;
        let outgoing = job.start_send(other, 0, vec![job.rank() as u8; 1 << 20]).unwrap();
        assert!(job.recv::<u8>(other, 0).unwrap() == vec![other as u8; 1 << 20]);
        outgoing.wait().unwrap();
    });
}
