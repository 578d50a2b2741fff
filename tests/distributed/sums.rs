use proptest::prelude::*;
use ragtag::testing::cluster;
use ragtag::{Error, Halo, Max, zip};

use crate::{clusters, seeded};

/// Of many sizes and both signs, so that any other order of adding gives other bits.
fn value(i: usize) -> f64 {
    (i as f64 * 0.7).sin() * 10_f64.powi(i as i32 % 13)
}

proptest! {
    #![proptest_config(seeded(24))]

    #[test]
    fn sums_have_the_bits_of_par_range((cores, counts) in clusters(5000), columns in 1..4_usize) {
        let len = counts.iter().sum::<usize>() * columns;
        prop_assume!(len > 0);
        cluster(&cores, |job| {
            let rows = job.partition_by_counts(&counts).unwrap();
            let x = job.grid(&rows, columns, Halo::none(), |i, j| value(i * columns + j)).unwrap();
            let y = job.grid(&rows, columns, Halo::none(), |i, j| value(i * columns + j + 1)).unwrap();
            let stolen = |item: &(dyn Fn(usize) -> f64 + Sync)| {
                job.par_range(0..len).map(item).sum::<f64>().unwrap()
            };
            let expected = [
                stolen(&value),
                stolen(&|i| value(i) * value(i + 1)),
                stolen(&|i| value(i) * value(i)).sqrt(),
            ];
            let found = [x.sum(), x.dot(&y), x.norm()].map(Result::unwrap);
            assert_eq!(found.map(f64::to_bits), expected.map(f64::to_bits));
            let fused = zip((&x, &y)).sum(|(x, y)| [*x, x * y, x * x]).unwrap();
            assert_eq!([fused[0], fused[1], fused[2].sqrt()], expected);

            let greatest = (0..len).map(|i| (value(i), i)).max_by(|a, b| a.0.total_cmp(&b.0));
            assert_eq!(zip(&x).enumerate().reduce(Max, |(i, x)| (*x, i)).ok(), greatest);
        });
    }
}

#[test]
fn a_nan_has_one_bit_pattern() {
    cluster(&[2, 1], |job| {
        let cell = |i| if i == 700 { -f64::NAN } else { 1.0 };
        let x = job.vector(&job.partition(3000), cell).unwrap();
        let (sum, [square]) = zip(&x).sum(|x| (*x, [x * x])).unwrap();
        assert_eq!([sum, square].map(f64::to_bits), [f64::NAN.to_bits(); 2]);
    });
}

#[test]
fn an_empty_vector_sums_to_zero() {
    let sums = cluster(&[2, 1], |job| job.vector(&job.partition(0), |_| 1).unwrap().sum().unwrap());
    assert_eq!(sums, [0, 0]);
}

#[test]
fn unlike_arrays_are_refused_and_the_job_goes_on() {
    cluster(&[1, 3], |job| {
        let x = job.vector(&job.partition(8), |_| 1.0).unwrap();
        let y = job.vector(&job.partition_by_counts(&[4, 4]).unwrap(), |_| 1.0).unwrap();
        let error = x.dot(&y).unwrap_err().to_string();
        assert!(error.contains("[0..2, 2..8]") && error.contains("[0..4, 4..8]"), "{error}");
        let wide = job.grid(x.partition(), 2, Halo::none(), |_, _| 1.0).unwrap();
        assert!(zip((&x, &wide)).for_each(|_| ()).is_err());
        assert!(job.grid(x.partition(), 0, Halo::none(), |_, _| 1.0).is_err());
        assert!(job.grid(x.partition(), usize::MAX, Halo::none(), |_, _| 1.0).is_err());
        assert!(job.grid(x.partition(), 4, Halo::periodic(usize::MAX), |_, _| 1.0).is_err());
        assert!(job.vector(&job.partition(usize::MAX / 2), |_| (1.0, true)).is_err());
        assert_eq!(x.sum().unwrap(), 8.0);
    });
}

#[test]
fn ranks_with_different_partitions_get_an_error() {
    let errors = cluster(&[1, 1], |job| {
        let partitions = [[4, 4], [5, 3]].map(|counts| job.partition_by_counts(&counts).unwrap());
        job.vector(&partitions[job.rank()], |_| 1.0).unwrap().sum().unwrap_err()
    });
    assert!(errors.iter().any(|error| matches!(error, Error::Mismatch { .. })), "{errors:?}");
    assert!(
        errors[0].to_string().contains("a reduction on 8 × f64 with Sum (layout #"),
        "{errors:?}"
    );
}
