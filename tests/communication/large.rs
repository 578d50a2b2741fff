//! Lengths that do not fit in an `i32`. Whole slices are copied and compared, which is quick even
//! without optimisation.

#![cfg(target_pointer_width = "64")]

use crate::ranks::ranks;
use crate::skip::skip;

/// Its length is prime, so a frame in the wrong place would show.
fn block(rank: usize) -> Vec<u8> {
    (0..65_521_usize).map(|at| (at * at / 7 + rank) as u8).collect()
}

fn pattern(rank: usize, len: usize) -> Vec<u8> {
    let block = block(rank);
    let mut data = block.repeat(len.div_ceil(block.len()));
    data.truncate(len);
    data
}

fn assert_pattern(data: &[u8], rank: usize, len: usize) {
    let block = block(rank);
    assert_eq!(data.len(), len);
    assert!(data.chunks(block.len()).all(|piece| block.starts_with(piece)));
}

#[test]
fn gigabytes_are_broadcast_and_gathered() {
    if ranks(1, |job| job.cluster().nodes()[0].memory)[0] < 10 << 30 {
        return skip("it needs a machine with 10 GiB");
    }
    ranks(2, |job| {
        let len = (1 << 31) + 1;
        let mut data = if job.rank() == 0 { pattern(0, len) } else { Vec::new() };
        job.broadcast_in_place(0, &mut data).unwrap();
        assert_pattern(&data, 0, len);
    });
    ranks(3, |job| {
        let parts = job.gather_slices(0, &pattern(job.rank(), 800 << 20)).unwrap();
        assert_eq!(parts.as_ref().map(Vec::len), (job.rank() == 0).then_some(3));
        for (from, part) in parts.iter().flatten().enumerate() {
            assert_pattern(part, from, 800 << 20);
        }
    });
}
