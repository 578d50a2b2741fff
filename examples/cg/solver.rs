//! A sparse matrix whose rows are spread over the ranks, and conjugate gradients on it.

use ragtag::{Array, FetchPlan, Fetched, Group, Partition, Result, Slot, zip};

/// A row's nonzeros, as columns and values.
pub type Row = Vec<(usize, f64)>;

/// This rank's rows, compressed.
pub struct Matrix {
    /// Where each row's nonzeros are, in the two lists below.
    pub spans: Array<[usize; 2]>,
    pub slots: Vec<Slot>,
    pub values: Vec<f64>,
    pub plan: FetchPlan,
}

impl Matrix {
    /// `rows` are this rank's.
    pub fn new(group: &Group, partition: &Partition, rows: &[Row]) -> Result<Self> {
        let (mut spans, mut end) = (group.vector(partition, |_| [0; 2])?, 0);
        for (span, row) in spans.local_mut().iter_mut().zip(rows) {
            *span = [end, end + row.len()];
            end += row.len();
        }
        let (columns, values): (Vec<_>, Vec<_>) = rows.iter().flatten().copied().unzip();
        let (plan, slots) = group.fetch_plan(partition, &columns)?;
        Ok(Self { spans, slots, values, plan })
    }

    /// Sets `product` to the matrix times `x`, and returns the dot product of the two.
    pub fn multiply(&self, x: &mut Array<f64>, product: &mut Array<f64>) -> Result<f64> {
        let fetched = self.plan.fetch(x)?;
        zip((&self.spans, &*fetched, product)).sum(|(&[start, end], x, product)| {
            *product = row_times(&self.slots[start..end], &self.values[start..end], fetched);
            x * *product
        })
    }
}

/// Four running sums, so that no addition waits for the one before.
#[inline]
fn row_times(slots: &[Slot], values: &[f64], x: Fetched<f64>) -> f64 {
    let ((slots, last_slots), (values, last_values)) =
        (slots.as_chunks::<4>(), values.as_chunks::<4>());
    let rest = last_slots.iter().zip(last_values);
    let mut sums = [0.0; 4];
    for (slots, values) in slots.iter().zip(values) {
        for lane in 0..4 {
            sums[lane] += values[lane] * x[slots[lane]];
        }
    }
    let sum = (sums[0] + sums[2]) + (sums[1] + sums[3]);
    rest.fold(sum, |sum, (&slot, value)| sum + value * x[slot])
}

/// Solves A x = b from x = 0, one step at a time. Every step has the same bits on any cluster.
pub struct Solver<'a> {
    matrix: &'a Matrix,
    /// A diagonal preconditioner.
    scales: Option<&'a Array<f64>>,
    pub x: Array<f64>,
    /// The norm of `r`, which each step updates. Rounding errors make `r` drift from b - A x.
    pub residual: f64,
    r: Array<f64>,
    p: Array<f64>,
    q: Array<f64>,
    /// The residual's dot product with its preconditioned self.
    rho: f64,
}

impl<'a> Solver<'a> {
    pub fn new(matrix: &'a Matrix, b: &Array<f64>, scales: Option<&'a Array<f64>>) -> Result<Self> {
        let x = b.group().vector(b.partition(), |_| 0.0)?;
        let (r, mut p, q) = (b.clone(), b.clone(), x.clone());
        if let Some(scales) = scales {
            zip((&mut p, scales)).for_each(|(p, scale)| *p *= scale)?;
        }
        let [square, rho] = zip((&r, &p)).sum(|(r, p)| [r * r, r * p])?;
        Ok(Self { matrix, scales, x, residual: square.sqrt(), r, p, q, rho })
    }

    /// Returns p · A p for the step's direction p. If A is positive definite, so is that.
    pub fn step(&mut self) -> Result<f64> {
        let Self { x, r, p, q, .. } = self;
        let curvature = self.matrix.multiply(p, q)?;
        let alpha = self.rho / curvature;
        let descend = move |r: &mut f64, q: &f64| {
            *r -= alpha * q;
            *r * *r
        };
        let [square, rho] = match self.scales {
            None => [zip((&mut *r, &*q)).sum(move |(r, q)| descend(r, q))?; 2],
            Some(scales) => zip((&mut *r, &*q, scales)).sum(move |(r, q, scale)| {
                let square = descend(r, q);
                [square, square * scale]
            })?,
        };
        let beta = rho / self.rho;
        let turn =
            move |x: &mut f64, p: &mut f64, z: f64| (*x, *p) = (*x + alpha * *p, z + beta * *p);
        match self.scales {
            None => zip((x, p, &*r)).for_each(move |(x, p, r)| turn(x, p, *r))?,
            Some(scales) => {
                zip((x, p, &*r, scales)).for_each(move |(x, p, r, scale)| turn(x, p, r * scale))?
            }
        }
        (self.residual, self.rho) = (square.sqrt(), rho);
        Ok(curvature)
    }
}
