//! Proportional cuts in integer arithmetic, so that every architecture computes the same ones.

use std::sync::Arc;

/// The largest weight is scaled to this many bits. The sum of 2^31 such weights fits in 127 bits,
/// and what the scaling drops moves a cut of 2^64 items by far less than an item.
const WEIGHT_BITS: u32 = 96;

/// Each rank's weight. At least one is above zero.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Weights {
    each: Arc<[u128]>,
    total: u128,
}

impl Weights {
    pub(super) fn new(weights: impl IntoIterator<Item = u128>) -> Self {
        let each: Arc<[u128]> = weights.into_iter().collect();
        Self { total: each.iter().sum(), each }
    }

    /// Scales the weights by a power of two, which keeps their ratios exact.
    pub(super) fn from_floats(weights: &[f64]) -> Result<Self, String> {
        if let Some(rank) = weights.iter().position(|&weight| !is_amount(weight)) {
            let weight = weights[rank];
            return Err(format!("rank {rank} has weight {weight}, which is not {AN_AMOUNT}"));
        }
        let positive = weights.iter().filter(|&&weight| weight > 0.0);
        let top = positive.map(|&weight| decompose(weight).1).max().ok_or("every weight is 0")?;
        let scaled = weights.iter().map(|&weight| {
            let (mantissa, exponent) = decompose(weight);
            let widened = u128::from(mantissa) << (WEIGHT_BITS - f64::MANTISSA_DIGITS);
            widened.checked_shr(top - exponent).unwrap_or(0)
        });
        // Small numbers take the quick path in `scale`.
        let common_zeros = scaled.clone().fold(0, |all, weight| all | weight).trailing_zeros();
        Ok(Self::new(scaled.map(|weight| weight >> common_zeros)))
    }

    pub(super) fn each(&self) -> &[u128] {
        &self.each
    }

    pub(super) fn fractions(&self) -> impl Iterator<Item = f64> {
        self.each.iter().map(|&weight| weight as f64 / self.total as f64)
    }

    /// The fraction of the total weight that lies with each rank and those before it.
    pub(super) fn running_fractions(&self) -> impl Iterator<Item = f64> {
        self.running_totals().map(|sum| sum as f64 / self.total as f64)
    }

    /// Where each rank's range starts, and then `n`. Each cut is the nearest to its ideal, so each
    /// length is within one item of its own.
    pub(super) fn cuts(&self, n: usize) -> Vec<usize> {
        let ends = self.running_totals().map(|sum| {
            let (quotient, remainder) = scale(n, sum, self.total);
            quotient + usize::from(remainder > self.total - remainder)
        });
        [0].into_iter().chain(ends).collect()
    }

    /// Like `cuts`, but a rank whose share is beyond its capacity gets its capacity, and the others
    /// split the rest. The capacities of the ranks with a weight must add up to at least `n`.
    pub(super) fn cuts_within(&self, n: usize, capacities: &[usize]) -> Vec<usize> {
        let (mut open, mut left) = (self.clone(), n);
        let mut full = vec![0; capacities.len()];
        loop {
            let overflows =
                |rank: usize| scale(left, open.each[rank], open.total) > (capacities[rank], 0);
            let overflowing: Vec<_> = (0..full.len()).filter(|&rank| overflows(rank)).collect();
            if overflowing.is_empty() {
                break;
            }
            let mut weights = open.each.to_vec();
            for rank in overflowing {
                (weights[rank], full[rank]) = (0, capacities[rank]);
                left -= capacities[rank];
            }
            open = Self::new(weights);
        }
        let mut cuts = open.cuts(left);
        let mut held_by_full = 0;
        for (end, held) in cuts[1..].iter_mut().zip(full) {
            held_by_full += held;
            *end += held_by_full;
        }
        cuts
    }

    fn running_totals(&self) -> impl Iterator<Item = u128> {
        self.each.iter().scan(0, |sum, weight| {
            *sum += weight;
            Some(*sum)
        })
    }
}

/// What a weight or a cost must be.
pub(super) const AN_AMOUNT: &str = "a finite number, 0 or more";

pub(super) fn is_amount(number: f64) -> bool {
    (0.0..f64::INFINITY).contains(&number)
}

/// The mantissa and the biased exponent.
fn decompose(number: f64) -> (u64, u32) {
    const FRACTION_BITS: u32 = f64::MANTISSA_DIGITS - 1;
    let bits = number.abs().to_bits();
    let fraction = bits & ((1 << FRACTION_BITS) - 1);
    match (bits >> FRACTION_BITS) as u32 {
        0 => (fraction, 1),
        exponent => (fraction | 1 << FRACTION_BITS, exponent),
    }
}

/// The quotient and remainder of `n * part / whole`, where `part <= whole < 2^127`.
fn scale(n: usize, part: u128, whole: u128) -> (usize, u128) {
    if let Some(product) = part.checked_mul(n as u128) {
        return ((product / whole) as usize, product % whole);
    }
    // Long multiplication, one bit of `n` at a time, reducing as it goes.
    let reduce = |(quotient, remainder): (usize, u128)| match remainder.checked_sub(whole) {
        Some(less) => (quotient + 1, less),
        None => (quotient, remainder),
    };
    (0..usize::BITS).rev().fold((0, 0), |(quotient, remainder), bit| {
        let (quotient, remainder) = reduce((quotient * 2, remainder * 2));
        reduce((quotient, remainder + if n >> bit & 1 == 1 { part } else { 0 }))
    })
}
