//! Cuts for items of unequal cost.
//!
//! Costs are floats, but they are only added, multiplied and divided, in one fixed order. IEEE 754
//! fixes those results, so the same costs give the same cuts on every architecture.

use std::ops::Range;

use super::weights::{AN_AMOUNT, Weights, is_amount};

/// Bounds a profile's memory whatever the number of items.
const MAX_STRETCHES: usize = 1 << 14;

/// The running total of the items' costs, noted after every `stride` items.
#[derive(Debug)]
pub(super) struct Profile {
    n: usize,
    stride: usize,
    /// From 0 to the total, which is above 0.
    marks: Vec<f64>,
}

impl Profile {
    /// Asks for each item's cost once. `None` if nothing costs anything.
    pub(super) fn measure(n: usize, cost: impl Fn(usize) -> f64) -> Result<Option<Self>, String> {
        let stride = n.div_ceil(MAX_STRETCHES).max(1);
        let mut profile = Self { n, stride, marks: vec![0.0] };
        let mut total = 0.0;
        for stretch in 0..n.div_ceil(stride) {
            for item in profile.items_of(stretch) {
                let cost = cost(item);
                if !is_amount(cost) {
                    return Err(format!("item {item} has cost {cost}, which is not {AN_AMOUNT}"));
                }
                total += cost;
            }
            profile.marks.push(total);
        }
        if total.is_infinite() {
            return Err("the costs add up to more than an f64 holds".to_owned());
        }
        Ok((total > 0.0).then_some(profile))
    }

    /// The cuts whose running costs are nearest to the ideal ones. Only the stretches that hold a
    /// cut are asked for their costs again.
    pub(super) fn cuts(&self, weights: &Weights, cost: impl Fn(usize) -> f64) -> Vec<usize> {
        let mut cuts = vec![0];
        let (mut item, mut spent) = (0, 0.0);
        for fraction in weights.running_fractions() {
            let goal = self.total() * fraction;
            let stretch = self.stretch_reaching(goal);
            let items = self.items_of(stretch);
            if item < items.start {
                (item, spent) = (items.start, self.marks[stretch]);
            }
            while item < items.end && spent < goal {
                let cost = cost(item);
                if spent + cost / 2.0 > goal {
                    break;
                }
                (item, spent) = (item + 1, spent + cost);
            }
            // Free items at the end go to the last rank that has a weight.
            cuts.push(if fraction < 1.0 { item } else { self.n });
        }
        cuts
    }

    /// The cuts within `capacities` for which the slowest rank finishes soonest, taking the items
    /// of a stretch to cost the same. The capacities must add up to at least the number of items.
    pub(super) fn cuts_within(&self, weights: &Weights, capacities: &[usize]) -> Vec<usize> {
        let cuts_given = |time: f64| {
            let ends = weights.fractions().zip(capacities).scan(0, |cut, (speed, &capacity)| {
                let affordable = self.items_within(self.cost_before(*cut) + time * speed);
                *cut += affordable.saturating_sub(*cut).min(capacity);
                Some(*cut)
            });
            [0].into_iter().chain(ends).collect::<Vec<_>>()
        };
        // Positive floats are ordered like their bits.
        let (mut too_short, mut enough) = (0, f64::MAX.to_bits());
        while enough - too_short > 1 {
            let time = too_short + (enough - too_short) / 2;
            if cuts_given(f64::from_bits(time)).ends_with(&[self.n]) {
                enough = time;
            } else {
                too_short = time;
            }
        }
        cuts_given(f64::from_bits(enough))
    }

    fn total(&self) -> f64 {
        self.marks[self.marks.len() - 1]
    }

    fn items_of(&self, stretch: usize) -> Range<usize> {
        let start = stretch * self.stride;
        start..start + self.stride.min(self.n - start)
    }

    /// The first stretch at whose end `goal` has been spent, for a goal up to the total.
    fn stretch_reaching(&self, goal: f64) -> usize {
        self.marks[1..].partition_point(|&mark| mark < goal)
    }

    fn cost_of(&self, stretch: usize) -> f64 {
        self.marks[stretch + 1] - self.marks[stretch]
    }

    fn cost_before(&self, item: usize) -> f64 {
        if item == self.n {
            return self.total();
        }
        let stretch = item / self.stride;
        let done = (item % self.stride) as f64 / self.items_of(stretch).len() as f64;
        self.marks[stretch] + done * self.cost_of(stretch)
    }

    /// How many items, from the first, `budget` pays for.
    fn items_within(&self, budget: f64) -> usize {
        if budget >= self.total() {
            return self.n;
        }
        let stretch = self.marks[1..].partition_point(|&mark| mark <= budget);
        let items = self.items_of(stretch);
        let paid = (budget - self.marks[stretch]) / self.cost_of(stretch);
        items.start + ((paid * items.len() as f64) as usize).min(items.len())
    }
}
