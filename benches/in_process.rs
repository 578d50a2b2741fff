//! Criterion benchmarks of the paths that need no second process.

use std::hint::black_box;
use std::time::Duration;

use criterion::{BenchmarkId, Criterion, Throughput};
use ragtag::prelude::*;
use ragtag::{Element, Group};

fn main() -> ragtag::Result<()> {
    let job = ragtag::init()?;
    let mut criterion = Criterion::default()
        .warm_up_time(Duration::from_millis(300))
        .measurement_time(Duration::from_secs(2))
        .configure_from_args();
    partitions(&mut criterion);
    encoding(&mut criterion, &job);
    matching(&mut criterion, &job);
    loops(&mut criterion, &job);
    criterion.final_summary();
    job.finish()
}

fn partitions(criterion: &mut Criterion) {
    const N: usize = 1 << 30;
    // The clone keeps the table of ranks, which is all that a partition needs.
    let cluster = ragtag::testing::cluster(&[4, 8, 12, 16], |job| Group::clone(job)).remove(0);
    let partition = cluster.partition(N);
    let mut group = criterion.benchmark_group("partition");
    group.bench_function("by_cores", |b| b.iter(|| cluster.partition(black_box(N))));
    group.bench_function("by_weights", |b| {
        b.iter(|| cluster.partition_by_weights(N, black_box(&[0.3, 1.0, 2.5, 7.0])).unwrap())
    });
    group.bench_function("by_cost/100000", |b| {
        b.iter(|| cluster.partition_by_cost(black_box(100_000), |item| item as f64).unwrap())
    });
    group.bench_function("aligned", |b| b.iter(|| partition.aligned(black_box(4096)).unwrap()));
    group.bench_function("owner", |b| b.iter(|| partition.owner(black_box(N / 3))));
}

/// A message to oneself is encoded and decoded like any other.
fn encoding(criterion: &mut Criterion, job: &Job) {
    fn elements<T: Element>(criterion: &mut Criterion, job: &Job, name: &str, value: T) {
        let mut group = criterion.benchmark_group("encoding");
        for count in [1, 1 << 14] {
            let mut data = vec![value; count];
            group.throughput(Throughput::Bytes(size_of_val(&data[..]) as u64));
            group.bench_function(BenchmarkId::new(name, count), |b| {
                b.iter(|| {
                    job.send(0, 0, &data).and_then(|()| job.recv_into(0, 0, &mut data)).unwrap()
                })
            });
        }
    }
    elements(criterion, job, "f64", 1.5);
    elements(criterion, job, "usize", 7_usize);
    elements(criterion, job, "bool", true);
    elements(criterion, job, "array", [1.5_f32; 3]);
    elements(criterion, job, "tuple", (1.5, 7_u32));

    let words = vec![String::from("ragtag"); 1000];
    criterion.bench_function("encoding/serde/1000", |b| {
        b.iter(|| {
            job.send_value(0, 0, &words).unwrap();
            job.recv_value::<Vec<String>>(0, 0).unwrap()
        })
    });
}

/// The time for each message should not grow with the number that wait.
fn matching(criterion: &mut Criterion, job: &Job) {
    let mut group = criterion.benchmark_group("matching");
    for waiting in [10, 10_000] {
        group.throughput(Throughput::Elements(waiting.into()));
        for (name, tags) in [("one_tag", 1), ("tags_in_reverse", waiting)] {
            let tags = (0..waiting).map(|message| message % tags);
            group.bench_function(BenchmarkId::new(name, waiting), |b| {
                b.iter(|| {
                    tags.clone().for_each(|tag| job.send(0, tag, &[tag]).unwrap());
                    tags.clone().rev().for_each(|tag| job.recv_into(0, tag, &mut [0_u32]).unwrap());
                })
            });
        }
    }
}

fn loops(criterion: &mut Criterion, job: &Job) {
    let item = |index: usize| (index as f64).sqrt();
    let mut group = criterion.benchmark_group("loop");
    for n in [1, 1000, 1_000_000] {
        let items = || job.par_range(0..black_box(n)).map(item);
        group.throughput(Throughput::Elements(n as u64));
        group.bench_function(BenchmarkId::new("rayon_sum", n), |b| {
            b.iter(|| (0..black_box(n)).into_par_iter().map(item).sum::<f64>())
        });
        group.bench_function(BenchmarkId::new("sum", n), |b| {
            b.iter(|| items().sum::<f64>().unwrap())
        });
        group.bench_function(BenchmarkId::new("reduce", n), |b| {
            b.iter(|| items().reduce(|| 0.0, f64::max).unwrap())
        });
        group.bench_function(BenchmarkId::new("collect", n), |b| {
            b.iter(|| items().collect::<Vec<f64>>().unwrap())
        });
    }
}
