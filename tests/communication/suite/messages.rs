use std::borrow::Cow;
use std::collections::HashMap;
use std::fmt::Debug;
use std::thread;
use std::time::Duration;

use ragtag::{Element, Error, Job, Result};

use super::Check;

pub const CASES: &[Check] = &[
    every_kind_of_element,
    serde_values,
    order_per_sender_and_tag_from_many_threads,
    from_any_rank,
    requests_keep_their_place_in_the_order,
    a_dropped_request_leaves_its_message,
    timeouts,
    a_misfit_is_named_and_stays,
    a_rank_out_of_range,
    groups_do_not_hear_each_other,
];

/// The next rank and the one before.
fn ring(job: &Job) -> (usize, usize) {
    ((job.rank() + 1) % job.size(), (job.rank() + job.size() - 1) % job.size())
}

fn every_kind_of_element(job: &Job) -> Result<()> {
    fn pass<T: Element + PartialEq + Debug>(job: &Job, items: &[T]) -> Result<()> {
        let (to, from) = ring(job);
        assert_eq!(job.send_recv(to, from, 0, items)?, items);
        Ok(())
    }
    pass::<u8>(job, &[])?;
    pass(job, &[true, false])?;
    pass(job, &[(1_u8, 2_u16, 3_u32, 4_u64, 5_u128, u32::MAX as usize)])?;
    pass(job, &[(-1_i8, -2_i16, -3_i32, -4_i64, -5_i128, i32::MIN as isize)])?;
    pass(job, &[[[0.1_f32, -2.5]; 3]])?;
    pass(job, &[0.1, f64::MAX])?;
    // Frames end inside these elements.
    pass(job, &(0..30_000).map(|at| (at as u8, at as f64)).collect::<Vec<_>>())
}

fn serde_values(job: &Job) -> Result<()> {
    let (to, from) = ring(job);
    let value = |rank| (Cow::from("naïve"), HashMap::from([(rank, vec![Some(-1.5), None])]));
    job.send_value(to, 0, &value(job.rank()))?;
    assert_eq!((from, value(from)), job.recv_any_value(0)?);
    Ok(())
}

fn order_per_sender_and_tag_from_many_threads(job: &Job) -> Result<()> {
    let (to, from) = ring(job);
    // Gathered, written at once, and cut into frames.
    let message = |n: u8| vec![n; if n % 64 == 9 { 300_000 } else { [1, 1, 5000][n as usize % 3] }];
    thread::scope(|scope| {
        for tag in 0..4 {
            scope.spawn(move || (0..130).for_each(|n| job.send(to, tag, &message(n)).unwrap()));
            scope.spawn(move || {
                (0..130).for_each(|n| assert!(job.recv::<u8>(from, tag).unwrap() == message(n)));
            });
            scope.spawn(move || (0..100).for_each(|n| job.send(to, 9, &[tag, n]).unwrap()));
        }
    });
    let mut next = [0; 4];
    for _ in 0..400 {
        let mut message = [0_u32; 2];
        job.recv_into(from, 9, &mut message)?;
        assert_eq!(message[1], next[message[0] as usize]);
        next[message[0] as usize] += 1;
    }
    Ok(())
}

fn from_any_rank(job: &Job) -> Result<()> {
    assert!(job.try_probe(None, 1)?.is_none());
    job.send(0, 0, &vec![7_u16; job.rank()])?;
    if job.rank() == 0 {
        let mut unheard = vec![true; job.size()];
        for _ in 0..job.size() {
            let envelope = job.probe(None, 0)?;
            let source = envelope.source();
            assert_eq!((envelope.count::<u16>(), envelope.count::<i16>()), (Some(source), None));
            assert_eq!(job.recv_any::<u16>(0)?, (source, vec![7; source]));
            assert!(std::mem::take(&mut unheard[source]));
        }
    }
    Ok(())
}

fn requests_keep_their_place_in_the_order(job: &Job) -> Result<()> {
    let ((to, from), large) = (ring(job), vec![1_u8; 6 << 20]);
    let (first, second) = (job.start_recv::<u8>(from, 0)?, job.start_recv_any::<u8>(0)?);
    let sending = job.start_send(to, 0, large.clone())?;
    job.send(to, 0, &[2_u8])?;
    drop(job.start_send(to, 0, vec![3_u8])?);
    assert_eq!(job.recv::<u8>(from, 0)?, [3]);
    assert_eq!(second.wait_with_source()?, (from, vec![2]));
    assert!(first.wait()? == large && sending.wait()? == large);
    Ok(())
}

fn a_dropped_request_leaves_its_message(job: &Job) -> Result<()> {
    let (to, from) = ring(job);
    let request = job.start_recv::<u8>(from, 0)?;
    (1..=2_u8).try_for_each(|n| job.send(to, 0, &[n]))?;
    assert!(request.is_done_within(Duration::MAX)?);
    job.probe(Some(from), 0)?;
    drop(request);
    assert_eq!([job.recv::<u8>(from, 0)?, job.recv(from, 0)?], [[1], [2]]);
    Ok(())
}

fn timeouts(job: &Job) -> Result<()> {
    let ((to, from), limit) = (ring(job), Duration::from_millis(20));
    let began = std::time::Instant::now();
    let error = job.recv_timeout::<u8>(from, 0, limit).unwrap_err();
    assert!(began.elapsed() >= limit);
    assert!(matches!(error, Error::TimedOut { awaited: Some(peer), .. } if peer.rank == from));
    let error = job.recv_any_timeout::<u8>(0, Duration::ZERO).unwrap_err();
    assert!(matches!(error, Error::TimedOut { awaited: None, .. }));
    let request = job.start_recv::<u8>(from, 0)?;
    assert!(!request.is_done()? && !request.is_done_within(limit)?);
    job.barrier()?;
    job.send(to, 0, &[5_u8])?;
    assert_eq!(request.wait()?, [5]);
    Ok(())
}

fn a_misfit_is_named_and_stays(job: &Job) -> Result<()> {
    let (to, from) = ring(job);
    job.send(to, 6, &[1_u64, 2, 3])?;
    let refusals = [
        (job.recv::<f64>(from, 6).map(drop), "expected f64"),
        (job.recv_into(from, 6, &mut [0_u64; 4]), "expected 4 × u64"),
        (job.recv_into(from, 6, &mut [0_u64; 2]), "expected 2 × u64"),
        (job.start_recv::<usize>(from, 6)?.wait().map(drop), "expected usize"),
        (job.recv_value::<Vec<u64>>(from, 6).map(drop), "expected value"),
    ];
    for (outcome, expected) in refusals {
        let text = outcome.unwrap_err().to_string();
        let words = [&format!(": rank {from} ("), "sent 3 × u64 with tag 6", expected];
        assert!(words.iter().all(|word| text.contains(word)), "{text}");
    }
    assert_eq!(job.recv::<u64>(from, 6)?, [1, 2, 3]);
    Ok(())
}

fn a_rank_out_of_range(job: &Job) -> Result<()> {
    let beyond = job.size();
    for outcome in [
        job.send(beyond, 0, &[0_u8]),
        job.recv::<u8>(usize::MAX, 0).map(drop),
        job.send_recv(0, beyond, 0, &[0_u8]).map(drop),
        job.start_send(beyond, 0, vec![0_u8]).map(drop),
        job.start_recv::<u8>(beyond, 0).map(drop),
        job.probe(Some(beyond), 0).map(drop),
        job.broadcast(beyond, 0_u8).map(drop),
    ] {
        let text = outcome.unwrap_err().to_string();
        assert!(text.ends_with(&format!("the ranks are 0 to {}", beyond - 1)), "{text}");
    }
    Ok(())
}

fn groups_do_not_hear_each_other(job: &Job) -> Result<()> {
    let ((to, from), twin) = (ring(job), job.split(0)?);
    job.send(to, 0, &[1_u8])?;
    twin.send(to, 0, &[2_u8])?;
    assert_eq!([twin.recv::<u8>(from, 0)?, job.recv(from, 0)?], [[2], [1]]);
    Ok(())
}
