//! The forms that allocate, take a closure or carry serde values, against the `_into` and
//! `_in_place` ones. Rank 0 is the root, and a rank's part has `n` / 2 items.

use ragtag::{Max, Partition};

use crate::harness::Result;
use crate::trial::{Case, Trial, digest, values};

pub const CASES: &[Case] = &[
    Case("broadcast_value", "broadcast_in_place", |t| {
        let (mut value, mut data) = (Some(values(0..t.n)), values(0..t.n));
        t.compare(
            || {
                let own = value.take();
                Ok(digest(value.insert(t.broadcast_value(0, own)?)))
            },
            || Ok(t.broadcast_in_place(0, &mut data).map(|()| digest(&data))?),
        )
    }),
    Case("gather_slices", "gather_into", |t| {
        gathers(t, |part| Ok(t.gather_slices(0, part)?.map_or(0.0, |all| digest(&all[1]))))
    }),
    Case("gather_values", "gather_into", |t| {
        gathers(t, |part| Ok(t.gather_values(0, part)?.map_or(0.0, |all| digest(&all[1]))))
    }),
    Case("gather_partitioned", "gather_into", |t| {
        let (mut whole, halves) = (values(0..t.n), halves(t));
        gathers(t, |part| {
            t.gather_partitioned(0, part, &mut whole, &halves)?;
            Ok(if t.rank() == 0 { digest(&whole[halves.range(1)]) } else { 0.0 })
        })
    }),
    Case("all_gather_slices", "all_gather_into", |t| {
        all_gathers(t, |part| Ok(digest(&t.all_gather_slices(part)?[t.other()])))
    }),
    Case("all_gather_values", "all_gather_into", |t| {
        all_gathers(t, |part| Ok(digest(&t.all_gather_values(part)?[t.other()])))
    }),
    Case("all_gather_partitioned", "all_gather_into", |t| {
        let (mut whole, halves) = (values(0..t.n), halves(t));
        all_gathers(t, |_| {
            t.all_gather_partitioned(&mut whole, &halves)?;
            Ok(digest(&whole[halves.range(t.other())]))
        })
    }),
    Case("scatter_slices", "scatter_into", |t| scatters(t, |parts| t.scatter_slices(0, parts))),
    Case("scatter_values", "scatter_into", |t| scatters(t, |parts| t.scatter_values(0, parts))),
    Case("scatter_partitioned", "scatter_into", |t| {
        let (whole, halves) = (values(0..t.n), halves(t));
        scatters(t, |_| t.scatter_partitioned(0, &whole, &halves))
    }),
    Case("all_to_all_slices", "all_to_all_into", |t| all_to_alls(t, |it| t.all_to_all_slices(it))),
    Case("all_to_all_values", "all_to_all_into", |t| all_to_alls(t, |it| t.all_to_all_values(it))),
    Case("all_to_all_by", "a loop, all_to_all_slices", |t| {
        let (items, rank_for) = (values(t.local()), |at: usize| at.count_ones() as usize % 2);
        let plain = || {
            let mut parts = [Vec::new(), Vec::new()];
            items.iter().enumerate().for_each(|(at, &item)| parts[rank_for(at)].push(item));
            Ok(digest(&t.all_to_all_slices(&parts)?.concat()))
        };
        t.compare(|| Ok(digest(&t.all_to_all_by(&items, |at, _| rank_for(at))?)), plain)
    }),
    Case("all_reduce_in_place_with", "all_reduce_in_place", |t| {
        reduces(t, |data| t.all_reduce_in_place_with(data, f64::max))
    }),
    Case("all_reduce_value", "all_reduce_in_place", |t| {
        let larger = Max::elementwise;
        reduces(t, |data| t.all_reduce_value(std::mem::take(data), larger).map(|it| *data = it))
    }),
    Case("split", "all_gather", |t| {
        t.compare(|| Ok(t.split(0)?.size() as f64), || Ok(t.all_gather(0)?.len() as f64))
    }),
];

fn halves(t: &Trial) -> Partition {
    t.partition(t.n)
}

fn parts(t: &Trial) -> Vec<Vec<f64>> {
    halves(t).ranges().map(values).collect()
}

fn gathers(t: &Trial, mut call: impl FnMut(&Vec<f64>) -> Result<f64>) -> Result<()> {
    let (part, mut all) = (values(t.local()), parts(t));
    let plain = || {
        t.gather_into(0, &part, &mut all)?;
        Ok(if t.rank() == 0 { digest(&all[1]) } else { 0.0 })
    };
    t.compare(|| call(&part), plain)
}

fn all_gathers(t: &Trial, mut call: impl FnMut(&Vec<f64>) -> Result<f64>) -> Result<()> {
    let (part, mut all) = (values(t.local()), parts(t));
    let plain = || Ok(t.all_gather_into(&part, &mut all).map(|()| digest(&all[t.other()]))?);
    t.compare(|| call(&part), plain)
}

fn scatters(t: &Trial, call: impl Fn(&[Vec<f64>]) -> ragtag::Result<Vec<f64>>) -> Result<()> {
    let (parts, mut own) = (parts(t), Vec::new());
    let plain = || Ok(t.scatter_into(0, &parts, &mut own).map(|()| digest(&own))?);
    t.compare(|| Ok(digest(&call(&parts)?)), plain)
}

fn all_to_alls(
    t: &Trial,
    call: impl Fn(&[Vec<f64>]) -> ragtag::Result<Vec<Vec<f64>>>,
) -> Result<()> {
    let (parts, mut all) = (parts(t), parts(t));
    let plain = || Ok(t.all_to_all_into(&parts, &mut all).map(|()| digest(&all[t.other()]))?);
    t.compare(|| Ok(digest(&call(&parts)?[t.other()])), plain)
}

fn reduces(t: &Trial, call: impl Fn(&mut Vec<f64>) -> ragtag::Result<()>) -> Result<()> {
    let [mut ours, mut theirs] = [(); 2].map(|()| values(t.rank()..t.rank() + t.n));
    t.compare(
        || Ok(call(&mut ours).map(|()| digest(&ours))?),
        || Ok(t.all_reduce_in_place(&mut theirs, Max).map(|()| digest(&theirs))?),
    )
}
