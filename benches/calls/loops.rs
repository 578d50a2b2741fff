//! Loops of trivial items, against Rayon on the split by cores and one plain collective.

use std::hint::black_box;
use std::ops::Add;

use ragtag::prelude::*;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::harness::Result;
use crate::trial::{Case, Trial, digest, digest_by, value};

const BINS: usize = 100;
const REDUCED: &str = "Rayon, all_reduce";

pub const CASES: &[Case] = &[
    Case("sum/floats", REDUCED, |t| sums(t, || t.par_range(0..t.n).map(value).sum())),
    Case("sum/integers", REDUCED, |t| {
        let plain = || t.all_reduce(t.local().into_par_iter().map(hash).sum::<u64>(), Sum);
        t.compare(|| Ok(t.par_range(0..t.n).map(hash).sum::<u64>()? as f64), || Ok(plain()? as f64))
    }),
    Case("reduce", REDUCED, |t| {
        sums(t, || t.par_range(0..t.n).map(value).reduce(|| 0.0, |left, right| left + right))
    }),
    Case("reduce/struct", REDUCED, reduces_structs::<u64>),
    Case("reduce/padded_struct", REDUCED, reduces_structs::<u32>),
    Case("map_init", REDUCED, |t| {
        sums(t, || t.par_range(0..t.n).map_init(|| 1.0, |scale, i| *scale * value(i)).sum())
    }),
    Case("try_map", REDUCED, |t| {
        let checked = |i| if i < t.n { Ok(value(i)) } else { Err("too far") };
        sums(t, || t.par_range(0..t.n).try_map(checked).sum())
    }),
    Case("par_partition", REDUCED, |t| {
        sums(t, || t.par_partition(&t.partition(t.n)).map(value).sum())
    }),
    Case("fold", REDUCED, |t| {
        let empty = || vec![0_u64; BINS];
        let count = |mut bins: Vec<u64>, i| {
            bins[hash(i) as usize % BINS] += 1;
            bins
        };
        let add = Sum::elementwise;
        let plain = || {
            let mut bins = t.local().into_par_iter().fold(empty, count).reduce(empty, add);
            Ok(t.all_reduce_in_place(&mut bins, Sum).map(|()| bins[7] as f64)?)
        };
        let ours = || Ok(t.par_range(0..t.n).fold(empty, count).reduce(empty, add)?[7] as f64);
        t.compare(ours, plain)
    }),
    Case("for_each", "Rayon, barrier", |t| {
        let effect = |i| _ = black_box(value(i));
        let plain = || {
            t.local().into_par_iter().for_each(effect);
            Ok(t.barrier().map(|()| 0.0)?)
        };
        t.compare(|| Ok(t.par_range(0..t.n).for_each(effect).map(|()| 0.0)?), plain)
    }),
    Case("collect/floats", "Rayon, all_gather_partitioned", |t| collects(t, value, |&it| it)),
    Case("collect/integers", "Rayon, all_gather_partitioned", |t| {
        collects(t, hash, |&it| it as f64)
    }),
    Case("collect_on", "Rayon, gather_partitioned", |t| {
        let plain = || {
            let mut whole = vec![0.0; if t.rank() == 0 { t.n } else { 0 }];
            t.gather_partitioned(0, &local_values(t), &mut whole, &t.partition(t.n))?;
            Ok(digest(&whole))
        };
        let ours = || t.par_range(0..t.n).map(value).collect_on::<Vec<_>>(0);
        t.compare(|| Ok(digest(&ours()?.unwrap_or_default())), plain)
    }),
    Case("collect_local", "Rayon, barrier", |t| {
        let plain = || {
            let own = local_values(t);
            Ok(t.barrier().map(|()| digest(&own))?)
        };
        t.compare(|| Ok(digest(&t.par_range(0..t.n).map(value).collect_local::<Vec<_>>()?)), plain)
    }),
    Case("partition_by_cost", "a sum of the costs", |t| {
        let cut = || Ok(t.partition_by_cost(t.n, value)?.len() as f64);
        t.compare(cut, || Ok(black_box((0..t.n).map(value).sum::<f64>()).min(0.0) + t.n as f64))
    }),
];

fn hash(index: usize) -> u64 {
    (index as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 36
}

fn local_values(t: &Trial) -> Vec<f64> {
    t.local().into_par_iter().map(value).collect()
}

fn sums(t: &Trial, call: impl Fn() -> ragtag::Result<f64>) -> Result<()> {
    let plain = || Ok(t.all_reduce(t.local().into_par_iter().map(value).sum::<f64>(), Sum)?);
    t.compare(|| Ok(call()?), plain)
}

/// With a `u32` the struct has padding, which could hide a skipped field, so each is normalized.
fn reduces_structs<N>(t: &Trial) -> Result<()>
where
    N: Default + From<u8> + Add<Output = N> + Send + Serialize + DeserializeOwned,
{
    #[derive(Default, Serialize, Deserialize)]
    struct Total<N> {
        sum: f64,
        count: N,
    }
    let create_item = |index| Total { sum: value(index), count: N::from(1) };
    let add = |a: Total<N>, b: Total<N>| Total { sum: a.sum + b.sum, count: a.count + b.count };
    let plain = || {
        let local = t.local().into_par_iter().map(create_item).reduce(Total::default, add);
        Ok(t.all_reduce(local.sum, Sum)?)
    };
    t.compare(|| Ok(t.par_range(0..t.n).map(create_item).reduce(Total::default, add)?.sum), plain)
}

fn collects<T>(t: &Trial, item: impl Fn(usize) -> T + Sync, figure: fn(&T) -> f64) -> Result<()>
where
    T: ragtag::Element + Default + Serialize + DeserializeOwned,
{
    let plain = || {
        let mut whole = vec![T::default(); t.n];
        whole[t.local()].par_iter_mut().zip(t.local()).for_each(|(place, i)| *place = item(i));
        t.all_gather_partitioned(&mut whole, &t.partition(t.n))?;
        Ok(digest_by(&whole, figure))
    };
    let ours = || Ok(digest_by(&t.par_range(0..t.n).map(&item).collect::<Vec<_>>()?, figure));
    t.compare(ours, plain)
}
