//! Arrays of `n` floats, against loops over each rank's own `Vec`.

use std::fs::File;
use std::hint::black_box;
use std::os::unix::fs::FileExt;

use ragtag::{Array, Halo, Sum};

use crate::harness::Result;
use crate::trial::{Case, Trial, digest, value, values};

const COLUMNS: usize = 37;

pub const CASES: &[Case] = &[
    Case("vector", "collect", |t| {
        t.compare(|| Ok(digest(vector(t)?.local())), || Ok(digest(&values(t.local()))))
    }),
    Case("vector_from_local", "to_vec, all_gather", |t| {
        let own = values(t.local());
        t.compare(
            || Ok(digest(t.vector_from_local(&own)?.local())),
            || Ok(t.all_gather(own.len()).map(|_| digest(&own.to_vec()))?),
        )
    }),
    Case("clone", "clone", |t| {
        let (x, plain) = (vector(t)?, values(t.local()));
        t.compare(|| Ok(digest(x.clone().local())), || Ok(digest(&plain.clone())))
    }),
    Case("zip", "a loop", |t| {
        let (x, mut y, plain_x, mut plain_y) =
            (vector(t)?, vector(t)?, values(t.local()), values(t.local()));
        let ours = || {
            ragtag::zip((&x, &mut y)).for_each(|(x, y)| *y = 0.5 * *y + x)?;
            Ok(digest(y.local()))
        };
        t.compare(ours, || {
            plain_x.iter().zip(&mut plain_y).for_each(|(x, y)| *y = 0.5 * *y + x);
            Ok(digest(&plain_y))
        })
    }),
    Case("dot", "a loop, all_reduce", |t| {
        let (x, y, plain_x, plain_y) =
            (vector(t)?, vector(t)?, values(t.local()), values(t.local()));
        let part = || black_box(&plain_x).iter().zip(&plain_y).map(|(x, y)| x * y).sum::<f64>();
        t.compare(|| Ok(x.dot(&y)?), || Ok(t.all_reduce(part(), Sum)?))
    }),
    Case("step", "a loop, send_recv_into", |t| {
        let rows = t.partition(t.n / COLUMNS);
        let mut grid = t.grid(&rows, COLUMNS, Halo::periodic(1), |_, column| value(column))?;
        let mut old = values(0..COLUMNS).repeat(rows.local().len() + 2);
        let (mut new, last) = (old.clone(), old.len() - COLUMNS);
        let smooth = |new: &mut [f64], up: &[f64], down: &[f64]| {
            new.iter_mut().zip(up).zip(down).for_each(|((new, up), down)| *new = (up + down) / 2.0);
        };
        let ours = || {
            grid.step(|_, old, new| smooth(new, old.row(-1), old.row(1)))?;
            Ok(digest(grid.local()))
        };
        t.compare(ours, || {
            let (above, rest) = old.split_at_mut(COLUMNS);
            let (own, below) = rest.split_at_mut(last - COLUMNS);
            t.send_recv_into(t.other(), t.other(), 0, &own[..COLUMNS], below)?;
            t.send_recv_into(t.other(), t.other(), 0, &own[own.len() - COLUMNS..], above)?;
            smooth(&mut new[COLUMNS..last], &old, &old[2 * COLUMNS..]);
            std::mem::swap(&mut old, &mut new);
            Ok(digest(&old[COLUMNS..last]))
        })
    }),
    Case("fetch_plan", "a sort, all_to_all_slices", |t| {
        let (indices, partition) = (scattered(t), t.partition(t.n));
        t.compare(
            || Ok(t.fetch_plan(&partition, &indices)?.1.len() as f64),
            || {
                let mut sorted = indices.clone();
                sorted.sort_unstable();
                let (low, high) = sorted.split_at(sorted.len() / 2);
                Ok(t.all_to_all_slices(&[low, high]).map(|_| sorted.len() as f64)?)
            },
        )
    }),
    Case("fetch", "a loop, send_recv_into", |t| {
        let (mut x, own) = (vector(t)?, values(t.local()));
        let thirds = |rank| t.partition(t.n).range(rank).step_by(3);
        let (plan, slots) = t.fetch_plan(x.partition(), &Vec::from_iter(thirds(t.other())))?;
        let asked = Vec::from_iter(thirds(t.rank()).map(|i| (i - t.local().start) as u32));
        let (mut packed, mut fetched) = (Vec::new(), vec![0.0; slots.len()]);
        t.compare(
            || Ok(plan.fetch(&mut x)?[slots[1]]),
            || {
                packed.clear();
                packed.extend(asked.iter().map(|&at| own[at as usize]));
                t.send_recv_into(t.other(), t.other(), 0, &packed, &mut fetched)?;
                Ok(fetched[1])
            },
        )
    }),
    Case("migrate", "a new Vec, send, recv_into", |t| {
        let splits = [t.partition(t.n), t.partition_by_weights(t.n, &[3.0, 2.0])?];
        let (mut x, mut own) = (vector(t)?, values(t.local()));
        let ours = || {
            splits.iter().rev().try_for_each(|split| x.migrate(split))?;
            Ok(digest(x.local()))
        };
        t.compare(ours, || {
            for split in splits.iter().rev() {
                own = move_rows(t, &own, split.local().len())?;
            }
            Ok(digest(&own))
        })
    }),
    Case("array/gather", "gather_partitioned", |t| {
        let x = vector(t)?;
        t.compare(
            || Ok(digest(&x.gather(0)?.unwrap_or_default())),
            || {
                let mut whole = vec![0.0; if t.rank() == 0 { t.n } else { 0 }];
                t.gather_partitioned(0, x.local(), &mut whole, x.partition())?;
                Ok(digest(&whole))
            },
        )
    }),
    Case("array/all_gather", "all_gather_slices", |t| {
        let x = vector(t)?;
        t.compare(
            || Ok(digest(&x.all_gather()?[t.local()])),
            || Ok(digest(&t.all_gather_slices(x.local())?[t.rank()])),
        )
    }),
    Case("array/scatter", "scatter_partitioned", |t| {
        let (mut x, whole, partition) = (vector(t)?, values(0..t.n), t.partition(t.n));
        t.compare(
            || Ok(x.scatter(0, &whole).map(|()| digest(x.local()))?),
            || Ok(digest(&t.scatter_partitioned(0, &whole, &partition)?)),
        )
    }),
    Case("write", "pwrite, fsync", |t| writes(t, |x| x.write("array"))),
    Case("save", "pwrite, fsync", |t| writes(t, |x| t.save("checkpoint", &0, &[("x", x)]))),
    Case("read", "pread", |t| {
        vector(t)?.write("array")?;
        reads(t, |x| x.read("array"))
    }),
    Case("load", "pread", |t| {
        t.save("checkpoint", &(), &[("x", &vector(t)?)])?;
        reads(t, |x| t.load("checkpoint", &mut [("x", x)]))
    }),
];

fn vector(t: &Trial) -> ragtag::Result<Array<f64>> {
    t.vector(&t.partition(t.n), value)
}

/// As many indices as the rank has items, from all over the vector.
fn scattered(t: &Trial) -> Vec<usize> {
    let mut random = fastrand::Rng::with_seed(t.rank() as u64);
    t.local().map(|_| random.usize(..t.n)).collect()
}

/// Moves the cut between the two ranks, so that this one has `len` items.
fn move_rows(t: &Trial, own: &[f64], len: usize) -> Result<Vec<f64>> {
    let (mut moved, kept) = (vec![0.0; len], len.min(own.len()));
    let ((staying, leaving), (place, arriving)) = match t.rank() {
        0 => (own.split_at(kept), moved.split_at_mut(kept)),
        _ => {
            let (old, new) = (own.split_at(own.len() - kept), moved.split_at_mut(len - kept));
            ((old.1, old.0), (new.1, new.0))
        }
    };
    place.copy_from_slice(staying);
    t.send_recv_into(t.other(), t.other(), 0, leaving, arriving)?;
    Ok(moved)
}

/// Each rank writes a new file of its own.
fn write_plainly(t: &Trial, own: &[f64]) -> Result<String> {
    let path = format!("plain.{}", t.rank());
    let file = File::create(&path)?;
    file.write_all_at(bytemuck::cast_slice(own), 0)?;
    file.sync_all()?;
    Ok(t.barrier().map(|()| path)?)
}

fn writes(t: &Trial, call: impl Fn(&Array<f64>) -> ragtag::Result<()>) -> Result<()> {
    let x = vector(t)?;
    t.compare(|| Ok(call(&x).map(|()| 0.0)?), || write_plainly(t, x.local()).map(|_| 0.0))
}

fn reads(t: &Trial, call: impl Fn(&mut Array<f64>) -> ragtag::Result<()>) -> Result<()> {
    let path = write_plainly(t, &values(t.local()))?;
    let (mut x, mut own) = (t.vector(&t.partition(t.n), |_| 0.0)?, vec![1.0; t.local().len()]);
    let plain = || {
        File::open(&path)?.read_exact_at(bytemuck::cast_slice_mut(&mut own), 0)?;
        Ok(t.barrier().map(|()| digest(&own))?)
    };
    t.compare(|| Ok(call(&mut x).map(|()| digest(x.local()))?), plain)
}
