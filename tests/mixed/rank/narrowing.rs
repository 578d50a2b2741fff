//! Sizes that only some ranks can hold. Rank 0 must have 64 bits.

use ragtag::{Job, Result, Sum};

const IS_NARROW: bool = usize::BITS < 64;

pub fn message(job: &Job) -> Result<()> {
    for to in (0..job.size()).filter(|_| job.rank() == 0) {
        job.send(to, 0, &[1, usize::MAX])?;
        job.send(to, 0, &[isize::MIN])?;
        job.send_value(to, 0, &usize::MAX)?;
    }
    let sizes = job.recv::<usize>(0, 0).map(|sizes| assert_eq!(sizes, [1, usize::MAX]));
    let offsets = job.recv::<isize>(0, 0).map(drop);
    for outcome in [sizes, offsets] {
        let is_refused = outcome.inspect_err(|error| println!("{error}")).is_err();
        assert_eq!(is_refused, IS_NARROW);
    }
    assert_eq!(job.recv_value::<usize>(0, 0).is_err(), IS_NARROW);
    job.barrier()
}

pub fn gather(job: &Job) -> Result<()> {
    job.all_gather(usize::MAX)?;
    job.barrier()
}

/// Every operand fits in 32 bits, and the sum that the last of three ranks computes does not.
pub fn sum(job: &Job) -> Result<()> {
    job.all_reduce(2_000_000_000_usize, Sum)?;
    job.barrier()
}
