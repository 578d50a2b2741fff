//! Computes b - A x in about twice the precision of `f64` (Dot2 of Ogita, Rump and Oishi, 2005).
//!
//! Near a solution the terms cancel, so a plain sum can be all rounding error, and even zero.

use ragtag::{Array, Result, zip};

use crate::solver::Matrix;

/// Sets `residual` to b - A x, and returns its norm.
pub fn compute_true_residual(
    matrix: &Matrix,
    b: &Array<f64>,
    x: &mut Array<f64>,
    residual: &mut Array<f64>,
) -> Result<f64> {
    let x = matrix.plan.fetch(x)?;
    zip((&matrix.spans, b, &mut *residual)).for_each(|(&[start, end], &b, residual)| {
        let (mut sum, mut rounding_error) = (b, 0.0);
        for (&slot, &value) in matrix.slots[start..end].iter().zip(&matrix.values[start..end]) {
            let (term, product_error) = multiply_with_error(-value, x[slot]);
            let (next_sum, sum_error) = add_with_error(sum, term);
            (sum, rounding_error) = (next_sum, rounding_error + (product_error + sum_error));
        }
        *residual = sum + rounding_error;
    })?;
    residual.norm()
}

/// Returns the rounded product and its exact rounding error.
fn multiply_with_error(left: f64, right: f64) -> (f64, f64) {
    let product = left * right;
    (product, left.mul_add(right, -product))
}

/// Returns the rounded sum and its exact rounding error (Knuth's TwoSum).
fn add_with_error(left: f64, right: f64) -> (f64, f64) {
    let sum = left + right;
    let rounded_right = sum - left;
    (sum, (left - (sum - rounded_right)) + (right - rounded_right))
}
