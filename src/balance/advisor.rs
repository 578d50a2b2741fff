//! Decides when, and how far, to move a partition. A state machine without I/O or a clock.
//!
//! Every rank feeds it the same numbers, and it uses only IEEE arithmetic, so all decide alike.
//! Three things keep it from oscillating. A gain must stand out from the noise, over a stretch that
//! is longer the smaller the gain is. The time lost by staying must have added up to the cost of
//! moving. And a move that undoes the last one goes only half as far, which settles the cuts when
//! it is the items that differ and not the ranks.

use std::collections::VecDeque;

/// A number of windows, and the least gain, as a fraction of a step, that they can establish.
const EVIDENCE: [(usize, f64); 3] = [(3, 0.15), (8, 0.06), (32, 0.025)];
/// How many standard errors a gain must be above zero.
const CONFIDENCE: f64 = 3.0;
/// No rank's share falls below this part of an equal one, or it could never be measured again.
const LEAST_SHARE: f64 = 0.002;

/// Some consecutive steps.
pub(super) struct Window {
    pub(super) steps: f64,
    /// Each rank's mean compute time for a step.
    pub(super) seconds: Vec<f64>,
}

pub(super) struct Advisor {
    /// Since the last move, latest first.
    windows: VecDeque<Window>,
    /// Each rank's items per second, as last known, or else its weight.
    rates: Vec<f64>,
    /// Seconds lost by not having moved yet.
    regret: f64,
    last_move: Vec<f64>,
    /// The part of the way to the ideal that a move goes.
    stride: f64,
}

impl Advisor {
    pub(super) fn new(weights: Vec<f64>) -> Self {
        let last_move = vec![0.0; weights.len()];
        Self { windows: VecDeque::new(), rates: weights, regret: 0.0, last_move, stride: 1.0 }
    }

    /// Takes a window that ran with `counts`, and returns what `place` made of the weights that it
    /// should move to. `place` gives that, the counts that it comes to, and the move's seconds.
    pub(super) fn advise<P>(
        &mut self,
        window: Window,
        counts: &[f64],
        place: impl Fn(&[f64]) -> Option<(P, Vec<f64>, f64)>,
    ) -> Option<P> {
        let steps = window.steps;
        self.windows.truncate(EVIDENCE[EVIDENCE.len() - 1].0 - 1);
        self.windows.push_front(window);
        let established = EVIDENCE.iter().find_map(|&(len, least)| {
            let rates = self.rates_over(len, counts)?;
            let (_, ideal, _) = place(&floored(&rates))?;
            Some((self.gain_over(len, least, counts, &ideal, &rates)?, ideal, rates, len))
        });
        let Some((gain, ideal, rates, len)) = established else {
            self.regret /= 2.0;
            return None;
        };
        self.regret = (self.regret + gain * steps).max(gain * steps * len as f64);

        let wanted: Vec<f64> = ideal.iter().zip(counts).map(|(ideal, now)| ideal - now).collect();
        let undoes =
            wanted.iter().zip(&self.last_move).map(|(now, last)| now * last).sum::<f64>() < 0.0;
        // After a calm stretch, it is the ranks that have changed.
        let is_fresh = self.windows.len() > EVIDENCE[1].0 && len == EVIDENCE[0].0;
        let stride = match (is_fresh, undoes) {
            (true, _) => 1.0,
            (_, true) => self.stride / 2.0,
            (_, false) => (self.stride * 1.25).min(1.0),
        };
        let target: Vec<f64> =
            counts.iter().zip(&wanted).map(|(now, change)| now + stride * change).collect();
        let (placed, _, _) =
            place(&target).filter(|(_, new, cost)| new != counts && *cost <= self.regret)?;
        self.windows.clear();
        (self.rates, self.regret, self.last_move, self.stride) = (rates, 0.0, wanted, stride);
        Some(placed)
    }

    /// The rates over the latest `len` windows, if there are so many.
    fn rates_over(&self, len: usize, counts: &[f64]) -> Option<Vec<f64>> {
        self.windows.get(len - 1)?;
        let measure = |rank: usize| {
            let seconds: f64 = self.windows.iter().take(len).map(|it| it.seconds[rank]).sum();
            Some(counts[rank] * len as f64 / seconds).filter(|rate| rate.is_normal())
        };
        // A rank with no items keeps its standing among the others.
        let pairs = (0..counts.len()).filter_map(|rank| Some((measure(rank)?, self.rates[rank])));
        let (new, old) = pairs.fold((0.0, 0.0), |sums, pair| (sums.0 + pair.0, sums.1 + pair.1));
        let rates =
            (0..counts.len()).map(|rank| measure(rank).unwrap_or(self.rates[rank] * new / old));
        (new > 0.0).then(|| rates.collect())
    }

    /// The seconds that `new` counts would have saved in a step, if that is beyond doubt.
    fn gain_over(
        &self,
        len: usize,
        least: f64,
        counts: &[f64],
        new: &[f64],
        rates: &[f64],
    ) -> Option<f64> {
        let slowest = |seconds: &mut dyn Iterator<Item = f64>| seconds.fold(0.0, f64::max);
        let before_and_gain = |window: &Window| {
            let scaled = |rank: usize| match counts[rank] > 0.0 {
                true => window.seconds[rank] * new[rank] / counts[rank],
                false => new[rank] / rates[rank],
            };
            let before = slowest(&mut window.seconds.iter().copied());
            (before, before - slowest(&mut (0..counts.len()).map(scaled)))
        };
        let (befores, gains): (Vec<f64>, Vec<f64>) =
            self.windows.iter().take(len).map(before_and_gain).unzip();
        let mean = |values: &[f64]| values.iter().sum::<f64>() / len as f64;
        let gain = mean(&gains);
        let variance =
            gains.iter().map(|it| (it - gain) * (it - gain)).sum::<f64>() / (len - 1) as f64;
        (gain > least * mean(&befores) && gain > CONFIDENCE * (variance / len as f64).sqrt())
            .then_some(gain)
    }
}

fn floored(rates: &[f64]) -> Vec<f64> {
    let least = LEAST_SHARE * rates.iter().sum::<f64>() / rates.len() as f64;
    rates.iter().map(|rate| rate.max(least)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const ITEMS: f64 = 10_000.0;

    /// Runs modelled steps from an equal split, and returns the step and counts of each move.
    fn moves(
        steps: usize,
        ranks: usize,
        move_seconds: f64,
        mut seconds: impl FnMut(usize, &[f64]) -> Vec<f64>,
    ) -> Vec<(usize, Vec<f64>)> {
        let (mut advisor, mut counts) =
            (Advisor::new(vec![1.0; ranks]), vec![ITEMS / ranks as f64; ranks]);
        let place = |weights: &[f64]| {
            let total: f64 = weights.iter().sum();
            let counts: Vec<f64> = weights.iter().map(|it| (ITEMS * it / total).round()).collect();
            Some((counts.clone(), counts, move_seconds))
        };
        let step = |step| {
            counts = advisor.advise(
                Window { steps: 1.0, seconds: seconds(step, &counts) },
                &counts,
                place,
            )?;
            Some((step, counts.clone()))
        };
        (1..=steps).filter_map(step).collect()
    }

    #[test]
    fn it_follows_a_rank_that_slows_down_and_recovers() {
        let slowdown = |step| if (100..200).contains(&step) { 4.0 } else { 1.0 };
        let moves = moves(300, 2, 0.0, |step, counts| vec![counts[0] * slowdown(step), counts[1]]);
        let counts_at = |step| &moves.iter().rfind(|(when, _)| *when <= step).unwrap().1;
        assert!((counts_at(110)[0] / 2000.0 - 1.0).abs() < 0.05, "{moves:?}");
        assert!((counts_at(210)[0] / 5000.0 - 1.0).abs() < 0.05, "{moves:?}");
        assert!(moves.len() <= 6, "{moves:?}");
    }

    #[test]
    fn noise_alone_seldom_moves_anything() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut noisy = |count: &f64| {
            count * (0.85 + 0.3 * random.f64()) * if random.u8(..50) == 0 { 5.0 } else { 1.0 }
        };
        let moves = moves(2000, 4, 0.0, |_, counts| counts.iter().map(&mut noisy).collect());
        assert!(moves.len() <= 2, "{moves:?}");
    }

    #[test]
    fn costly_items_beside_a_cut_do_not_make_it_swing() {
        // The items from 5,000 to 5,500 cost a hundred times as much as the others.
        let up_to = |cut: f64| cut + 99.0 * (cut - 5000.0).clamp(0.0, 500.0);
        let moves = moves(1000, 2, 0.0, |_, counts| {
            vec![up_to(counts[0]), up_to(ITEMS) - up_to(counts[0])]
        });
        let (last_step, counts) = moves.last().unwrap();
        assert!(*last_step < 150, "{moves:?}");
        assert!((up_to(counts[0]) / up_to(ITEMS) - 0.5).abs() < 0.03, "{moves:?}");
    }

    #[test]
    fn a_costly_move_waits_until_staying_has_cost_as_much() {
        // Each step loses 20,000 - 8,000 seconds.
        let moves = moves(100, 2, 50.0 * 12_000.0, |_, counts| vec![counts[0] * 4.0, counts[1]]);
        assert_eq!(moves, [(50, vec![2000.0, 8000.0])]);
    }
}
