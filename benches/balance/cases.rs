//! The clusters and item costs that the schemes are tried on.

use std::iter;

use crate::harness::SPEED_LEFT;
use crate::workload::{Kind, Slowdown, Workload};

/// The modelled nodes.
const CORES: [usize; 4] = [4, 8, 12, 16];

pub struct Case {
    pub name: &'static str,
    /// The case in words, for the chart.
    pub label: &'static str,
    /// The speed-up that stealing should reach over the split by cores.
    pub target: Option<f64>,
    pub workload: Workload,
}

/// Timed waits of about 5 ms. `scale` shrinks the number of items.
pub fn modelled(scale: usize) -> Vec<Case> {
    let n = 12_000 / scale;
    let slower = |factor| Slowdown { factor, onset: 0.0 };
    let even = [Slowdown::NONE; 4];
    let largest = |slowdown| [even[0], even[1], even[2], slowdown];
    let smallest = [slower(3.0), slower(2.0), even[2], even[3]];
    let fading = Slowdown { factor: 3.0, onset: 0.5 / scale as f64 };
    let case = |name, label, target, slowdowns, costs: Vec<f64>| {
        let items = costs.into_iter().map(|milliseconds| milliseconds / 1e3).collect();
        let nodes = iter::zip(CORES, slowdowns).collect();
        Case { name, label, target, workload: Workload { kind: Kind::Wait, nodes, items } }
    };
    vec![
        case("modelled/uniform", "Uniform items", Some(0.98), even, uniform(n)),
        case(
            "modelled/slow",
            "Largest node 3× slower",
            Some(2.0),
            largest(slower(3.0)),
            uniform(n),
        ),
        case("modelled/skewed", "Cost falls from 13 to 1 ms", Some(2.0), even, skewed(n)),
        case(
            "modelled/slow_skewed",
            "Falling cost, two slow nodes",
            Some(2.0),
            smallest,
            skewed(n),
        ),
        case("modelled/heavy_tailed", "Heavy-tailed items", None, even, heavy_tailed(n)),
        case("modelled/fading", "Largest node slows mid-run", None, largest(fading), uniform(n)),
    ]
}

/// Computation for two ranks of one core each, of which the second is slowed.
pub fn real(scale: usize) -> Vec<Case> {
    const STEPS_PER_COST: f64 = 1e5;
    let n = 1000 / scale;
    let case = |name, label, target, onset, (kind, items)| {
        let nodes = vec![(1, Slowdown::NONE), (1, Slowdown { factor: 1.0 / SPEED_LEFT, onset })];
        Case { name, label, target, workload: Workload { kind, nodes, items } }
    };
    let steps = |costs: Vec<f64>| {
        (Kind::Compute, costs.iter().map(|cost| (cost * STEPS_PER_COST).round()).collect())
    };
    let rows = (0..n).map(|row| 2.5 * (row as f64 + 0.5) / n as f64 - 1.25).collect();
    vec![
        case("real/mandelbrot", "Mandelbrot", Some(2.0), 0.0, (Kind::Mandelbrot, rows)),
        case("real/uniform", "Uniform items", None, 0.0, steps(uniform(n))),
        case("real/skewed", "Falling cost", None, 0.0, steps(skewed(n))),
        case("real/heavy_tailed", "Heavy-tailed items", None, 0.0, steps(heavy_tailed(n))),
        case("real/fading", "A node slows mid-run", None, 0.2 / scale as f64, steps(uniform(n))),
    ]
}

fn uniform(n: usize) -> Vec<f64> {
    vec![5.0; n]
}

/// A parabola from 13 down to 1, whose mean is that of the uniform items.
fn skewed(n: usize) -> Vec<f64> {
    (0..n).map(|index| 1.0 + 12.0 * (1.0 - index as f64 / n as f64).powi(2)).collect()
}

/// A Pareto distribution of shape 1.5, from 1.8 and cut off at 200, in a fixed random order.
fn heavy_tailed(n: usize) -> Vec<f64> {
    let mut random = blake3::Hasher::new().finalize_xof();
    let draw = || {
        let mut bytes = [0; 4];
        random.fill(&mut bytes);
        let fraction = f64::from(u32::from_le_bytes(bytes)) / f64::from(u32::MAX);
        (1.8 / fraction.powf(1.0 / 1.5)).min(200.0)
    };
    iter::repeat_with(draw).take(n).collect()
}
