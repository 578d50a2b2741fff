use ragtag::{Job, Max, Min, Result, Sum};

use super::Check;
use super::model::Case;

pub const CASES: &[Check] = &[
    small_inputs,
    a_reduction_in_shares,
    a_broadcast_down_the_chain,
    sub_groups,
    odd_floats_have_the_same_bits_everywhere,
];

fn small_inputs(job: &Job) -> Result<()> {
    // At 600 elements a part is too large to be passed on through other ranks.
    [0, 1, 7, 600].into_iter().try_for_each(|len| Case { seed: len as u64 + 1, len }.check(job))
}

fn a_reduction_in_shares(job: &Job) -> Result<()> {
    let (size, len) = (job.size() as u64, 9000 * job.size() as u64 + 1);
    let mine = || (0..len).map(|at| at * (job.rank() as u64 + 1)).collect::<Vec<_>>();
    let sums = |ranks: u64| (0..len).map(move |at| at * ranks * (ranks + 1) / 2);
    let (mut everywhere, mut on_root, mut scanned) = (mine(), mine(), mine());
    job.all_reduce_in_place(&mut everywhere, Sum)?;
    job.reduce_in_place(0, &mut on_root, Sum)?;
    job.scan_in_place(&mut scanned, Sum)?;
    assert!(sums(size).eq(everywhere) && sums(job.rank() as u64 + 1).eq(scanned));
    assert!(job.rank() != 0 || sums(size).eq(on_root));
    Ok(())
}

fn a_broadcast_down_the_chain(job: &Job) -> Result<()> {
    let (root, expected) = (job.size() / 2, [1_u128, 2 << 60, 3 << 120].repeat(50_001));
    let mut data = if job.rank() == root { expected.clone() } else { vec![7; 3] };
    job.broadcast_in_place(root, &mut data)?;
    assert!(data == expected);
    Ok(())
}

fn sub_groups(job: &Job) -> Result<()> {
    let half = job.split(job.rank() % 2)?;
    assert_eq!(half.rank(), job.rank() / 2);
    Case { seed: job.rank() as u64 % 2, len: 5 }.check(&half)
}

fn odd_floats_have_the_same_bits_everywhere(job: &Job) -> Result<()> {
    let sign = if job.rank().is_multiple_of(2) { 1.0 } else { -1.0 };
    let mine = [sign * 0.0, sign * f64::INFINITY, sign * f64::MIN_POSITIVE / 3.0];
    let results =
        [job.all_reduce(mine, Sum)?, job.all_reduce(mine, Min)?, job.all_reduce(mine, Max)?];
    let bits = results.map(|floats| floats.map(f64::to_bits));
    assert_eq!(job.all_gather(bits)?, vec![bits; job.size()]);
    Ok(())
}
