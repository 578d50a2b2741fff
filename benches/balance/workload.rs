//! The loops that are balanced. The driver writes one to a file, which ragtag's ranks and
//! `twins/balance.c` both read, so that they do the same work.

use std::fmt::Write;
use std::str::FromStr;
use std::thread;
use std::time::Duration;

use rayon::prelude::*;

use crate::harness::{Context, Result};

/// What an item does with its number.
#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    /// Waits for that many seconds.
    Wait,
    /// Takes that many steps of a random number generator.
    Compute,
    /// Draws the row of the Mandelbrot set with that imaginary part.
    Mandelbrot,
}

/// A node's loss of speed. Timed waits grow by it, and competing processes cause it on real cores.
#[derive(Clone, Copy)]
pub struct Slowdown {
    /// How many times longer its items take.
    pub factor: f64,
    /// The second of the loop from which they do.
    pub onset: f64,
}

impl Slowdown {
    pub const NONE: Self = Self { factor: 1.0, onset: 0.0 };
}

pub struct Workload {
    pub kind: Kind,
    /// Each rank's cores and slowdown.
    pub nodes: Vec<(usize, Slowdown)>,
    pub items: Vec<f64>,
}

impl Workload {
    /// Runs an item on `rank`, at `second` of the loop.
    pub fn run(&self, index: usize, rank: usize, second: f64) -> u64 {
        let (number, (_, slowdown)) = (self.items[index], self.nodes[rank]);
        if self.kind == Kind::Wait {
            let factor = if second >= slowdown.onset { slowdown.factor } else { 1.0 };
            thread::sleep(Duration::from_secs_f64(number * factor));
        }
        self.value(index)
    }

    /// The sum of the items' values, which every scheme must reach.
    pub fn checksum(&self) -> u64 {
        (0..self.items.len()).into_par_iter().map(|index| self.value(index)).sum()
    }

    fn value(&self, index: usize) -> u64 {
        match self.kind {
            Kind::Wait => compute(index, 4),
            Kind::Compute => compute(index, self.items[index] as u64),
            Kind::Mandelbrot => mandelbrot_row(self.items[index]),
        }
    }

    /// The kind and the numbers of nodes and items, then each node and each item.
    pub fn to_text(&self) -> Result<String> {
        let mut text = format!("{} {} {}\n", self.kind as u8, self.nodes.len(), self.items.len());
        for (cores, Slowdown { factor, onset }) in &self.nodes {
            writeln!(text, "{cores} {factor} {onset}")?;
        }
        self.items.iter().try_for_each(|item| writeln!(text, "{item}"))?;
        Ok(text)
    }

    pub fn from_text(text: &str) -> Result<Self> {
        fn next<'a, T: FromStr>(words: &mut impl Iterator<Item = &'a str>) -> Result<T> {
            words.next().and_then(|word| word.parse().ok()).context("the workload is damaged")
        }
        let words = &mut text.split_whitespace();
        let (kind, nodes, items): (usize, usize, usize) =
            (next(words)?, next(words)?, next(words)?);
        let node = |_| Ok((next(words)?, Slowdown { factor: next(words)?, onset: next(words)? }));
        Ok(Self {
            kind: [Kind::Wait, Kind::Compute, Kind::Mandelbrot][kind],
            nodes: (0..nodes).map(node).collect::<Result<_>>()?,
            items: (0..items).map(|_| next(words)).collect::<Result<_>>()?,
        })
    }
}

/// Sixteen bits of a xorshift generator after `steps` steps, each of which needs the one before.
pub fn compute(seed: usize, steps: u64) -> u64 {
    let mut state = seed as u64 + 1;
    for _ in 0..steps {
        state ^= state << 13;
        state ^= state >> 7;
        state ^= state << 17;
    }
    state >> 48
}

/// The iterations of all points in a row.
fn mandelbrot_row(imaginary: f64) -> u64 {
    const WIDTH: u32 = 1000;
    const LIMIT: u64 = 1000;
    let iterations = |column| {
        let real = -2.0 + 2.5 * f64::from(column) / f64::from(WIDTH);
        let (mut x, mut y, mut count) = (0.0, 0.0, 0);
        while count < LIMIT && x * x + y * y <= 4.0 {
            (x, y, count) = (x * x - y * y + real, 2.0 * x * y + imaginary, count + 1);
        }
        count
    };
    (0..WIDTH).map(iterations).sum()
}
