//! The serial model of the loops' reduction tree. Include it with `#[path]`.

pub fn pairwise_sum(values: &[f64]) -> f64 {
    match values {
        [] => -0.0,
        [only] => *only,
        _ => {
            let (left, right) = values.split_at(values.len().next_power_of_two() / 2);
            pairwise_sum(left) + pairwise_sum(right)
        }
    }
}
