//! A collective that refuses its arguments never leaves the ranks' calls paired wrongly.

use ragtag::{Error, Job, Result, Sum};

use crate::assert_says;
use crate::ranks::ranks;

/// `call` gets a step number and whether to pass invalid arguments. It returns the step numbers
/// that it received.
#[track_caller]
fn assert_ranks_stay_in_step(call: impl Fn(&Job, u64, bool) -> Result<Vec<u64>> + Sync) {
    ranks(3, |job| {
        let first_result = call(job, 0, job.rank() == 0);
        if job.rank() == 0 {
            assert!(matches!(first_result, Err(Error::Invalid { .. })), "{first_result:?}");
        } else if let Ok(steps) = first_result {
            assert!(steps.iter().all(|&step| step == 0), "step 0 received {steps:?}");
        }
        let error = (1..).find_map(|step| match call(job, step, false) {
            Ok(steps) => {
                assert!(steps.iter().all(|&it| it == step), "step {step} received {steps:?}");
                job.barrier().err()
            }
            Err(error) => Some(error),
        });
        assert_says(
            &error.unwrap().to_string(),
            &["rank 0", "a collective with invalid arguments"],
        );
    });
}

#[test]
fn a_gather_that_only_the_root_refuses_fails_the_job() {
    assert_ranks_stay_in_step(|job, step, is_invalid| {
        let mut parts = vec![Vec::new(); job.size() - usize::from(is_invalid)];
        job.gather_into(0, &[step], &mut parts).map(|()| parts.concat())
    });
}

#[test]
fn other_calls_that_one_rank_refuses_fail_the_job() {
    assert_ranks_stay_in_step(|job, step, is_invalid| {
        Ok(vec![job.broadcast_value(0, (!is_invalid).then_some(step))?])
    });
    assert_ranks_stay_in_step(|job, step, is_invalid| {
        job.all_to_all_by(&[step; 3], |index, _| index + usize::from(is_invalid))
    });
    assert_ranks_stay_in_step(|job, step, is_invalid| {
        Ok(vec![job.scatter(0, &vec![step; job.size() + usize::from(is_invalid)])?])
    });
    assert_ranks_stay_in_step(|job, step, is_invalid| {
        let root = if is_invalid { 9 } else { 1 };
        Ok(job.par_range(0..6).map(|_| step).collect_on(root)?.unwrap_or_default())
    });
}

#[test]
fn the_job_continues_after_a_call_that_every_rank_refuses() {
    ranks(3, |job| {
        assert!(matches!(job.broadcast(7, 0_u8), Err(Error::Invalid { .. })));
        assert!(matches!(job.all_to_all(&[1_u8]), Err(Error::Invalid { .. })));
        assert_eq!(job.all_reduce(job.rank(), Sum).unwrap(), 3);
    });
}
