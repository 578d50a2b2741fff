//! Overflow and underflow give the right value or an error.

use std::fmt::Debug;

use ragtag::testing::cluster;
use ragtag::{
    Element, Error, Job, Operator, Product, Result, Sum, WrappingProduct, WrappingSum, zip,
};

/// Two of these overflow an `i32`.
const LARGE: i32 = 1_500_000_000;

#[track_caller]
fn assert_overflows<T: Debug>(result: &Result<T>) {
    let is_overflow = result.as_ref().is_err_and(|it| it.to_string().contains("overflow"));
    assert!(is_overflow, "{result:?}");
}

/// Checks that some rank found the overflow, and that the ranks from `first_failing_rank` on got an
/// error. Theirs may not name the cause, which cannot be relayed through ranks that have left.
#[track_caller]
fn assert_job_overflows(results: &[Result<()>], first_failing_rank: usize) {
    assert!(results.iter().any(|it| matches!(it, Err(Error::Overflow { .. }))), "{results:?}");
    assert!(results[first_failing_rank..].iter().all(Result::is_err), "{results:?}");
}

#[test]
fn an_all_reduce_that_overflows_is_an_error_on_every_rank() {
    fn check<T: Element>(value: T, operator: impl Operator<T>) {
        assert_job_overflows(&cluster(&[1; 3], |job| job.all_reduce(value, operator).map(drop)), 0);
    }
    check(LARGE, Sum);
    check(-LARGE, Sum);
    check(100_u8, Sum);
    check(usize::MAX / 2, Sum);
    check(1_u64 << 22, Product);
    check([1, LARGE], Sum);
    check((1.0, [(1_u8, LARGE)]), Sum);
}

/// Runs `reduce` on zeros, except for `LARGE` in one element on the first two ranks. The ranks from
/// `first_failing_rank` on must get an error. The cases reach each algorithm.
fn check_reduction(first_failing_rank: usize, reduce: fn(&Job, &mut [i32]) -> Result<()>) {
    for (rank_count, element_count) in [(3, 5), (9, 5), (3, 100_000)] {
        let results = cluster(&vec![1; rank_count], |job| {
            let mut data = vec![0; element_count];
            data[element_count - 2] = if job.rank() < 2 { LARGE } else { 0 };
            reduce(job, &mut data)?;
            assert!(data.iter().all(|value| [0, LARGE].contains(value)));
            Ok(())
        });
        assert_job_overflows(&results, first_failing_rank.min(rank_count - 1));
    }
}

#[test]
fn a_reduction_of_slices_that_overflows_is_an_error() {
    check_reduction(0, |job, data| job.all_reduce_in_place(data, Sum));
    check_reduction(8, |job, data| job.reduce_in_place(job.size() - 1, data, Sum));
    check_reduction(0, |job, data| job.reduce_in_place(2, data, Sum).and_then(|()| job.barrier()));
}

#[test]
fn a_scan_that_overflows_is_an_error() {
    check_reduction(1, |job, data| job.scan_in_place(data, Sum));
    check_reduction(2, |job, data| job.exclusive_scan_in_place(data, Sum));
}

#[test]
fn results_at_the_limits_of_their_type_are_exact() {
    for rank_count in [2, 9] {
        cluster(&vec![1; rank_count], |job| {
            let value = [(126_i8, -127_i8, 254_u8), (1, -1, 1), (0, 0, 0)][job.rank().min(2)];
            assert_eq!(job.all_reduce(value, Sum).unwrap(), (i8::MAX, i8::MIN, u8::MAX));
            // The last rank's operand is in no rank's result.
            let value = if job.rank() == 0 || job.rank() == rank_count - 1 { LARGE } else { 0 };
            assert_eq!(job.exclusive_scan(value, Sum).unwrap(), [0, LARGE][job.rank().min(1)]);
        });
    }
}

#[test]
fn an_array_reduction_that_overflows_is_an_error_and_the_job_continues() {
    for cores in [&[1][..], &[2, 1, 3]] {
        cluster(cores, |job| {
            // The two operands meet at each level of the tree, from a block to the whole array.
            for second_index in [1, 2, 40, 700, 2500, 4999] {
                let get_entry = |index| if index == 0 || index == second_index { LARGE } else { 0 };
                let x = job.vector(&job.partition(5000), get_entry).unwrap();
                assert_overflows(&x.sum());
                assert_overflows(&zip(&x).sum(|&x| (1.0, [x])));
                assert_overflows(&zip(&x).reduce(Product, |&x| x.max(1)));
                assert_eq!(zip(&x).sum(|&x| i64::from(x)).unwrap(), 2 * i64::from(LARGE));
            }
        });
    }
}

#[test]
fn a_dot_product_whose_term_overflows_is_an_error() {
    cluster(&[2, 1], |job| {
        let x = job.vector(&job.partition(300), |index| i32::from(index == 250) << 16).unwrap();
        assert_overflows(&x.dot(&x));
        let y = job.vector(x.partition(), |_| -3).unwrap();
        assert_eq!(x.dot(&y).unwrap(), -3 << 16);
    });
}

#[test]
fn wrapping_operators_wrap_and_are_told_apart_from_the_checked_ones() {
    cluster(&[1; 3], |job| {
        assert_eq!(job.all_reduce((LARGE, [100_u8]), WrappingSum).unwrap(), (205_032_704, [44]));
        assert_eq!(job.exclusive_scan(17_u8, WrappingProduct).unwrap(), [1, 17, 33][job.rank()]);
        let x = job.vector(&job.partition(1000), |_| 3_u8).unwrap();
        assert_eq!(zip(&x).reduce(WrappingSum, |&x| x).unwrap(), 184);
    });
    cluster(&[1; 2], |job| {
        let result = match job.rank() {
            0 => job.all_reduce(1, Sum),
            _ => job.all_reduce(1, WrappingSum),
        };
        let error = result.unwrap_err().to_string();
        assert!(error.contains("with WrappingSum"), "{error}");
    });
}

#[test]
#[should_panic = "integer overflow: the Sum of i32 values"]
fn elementwise_panics_on_overflow() {
    Sum::elementwise(vec![1, LARGE], vec![1, LARGE]);
}

#[test]
fn a_norm_is_right_at_any_magnitude_with_the_same_bits_on_any_cluster() {
    let compute_norms = |job: &Job| {
        let partition = job.partition(200);
        // The norm of 100 threes and 100 fours is 50.
        let get_entry = |index: usize| [3_u8, 4][index % 2];
        let doubles = [1e306, 1e200, 1e153, 1e-160, 1e-200, 5e-324, 0.0].map(|scale| {
            let x = job.vector(&partition, |index| f64::from(get_entry(index)) * scale).unwrap();
            let norm = x.norm().unwrap();
            assert!((norm - 50.0 * scale).abs() <= 50.0 * scale * 1e-15, "{scale:e}: {norm:e}");
            norm.to_bits()
        });
        let singles = [1e36, 1e20, 1e-22, 1e-30, 1e-45, 0.0].map(|scale| {
            let x = job.vector(&partition, |index| f32::from(get_entry(index)) * scale).unwrap();
            let norm = x.norm().unwrap();
            assert!((norm - 50.0 * scale).abs() <= 50.0 * scale * 1e-6, "{scale:e}: {norm:e}");
            norm.to_bits()
        });
        (doubles, singles)
    };
    assert_eq!(cluster(&[2, 1, 3], compute_norms), cluster(&[1], compute_norms).repeat(3));
}

#[test]
fn a_norm_above_the_largest_float_is_an_error() {
    cluster(&[1, 1], |job| {
        let compute_norm = |value: f64| job.vector(&job.partition(4), |_| value).unwrap().norm();
        assert_overflows(&compute_norm(f64::MAX));
        assert_eq!(compute_norm(f64::INFINITY).unwrap(), f64::INFINITY);
        assert!(compute_norm(f64::NAN).unwrap().is_nan());
    });
}
