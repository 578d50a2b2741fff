//! The rank program. Its arguments are `SECONDS [OPERATION BYTES]...`.
//!
//! The bytes are those of the whole buffer of `f64`. Where each rank has a part of it, as in a
//! gather, they are rounded up to equal parts. The first call warms up and is checked. The timed
//! calls follow one another with no barrier, and the root moves on by one rank each time, so that
//! it cannot run ahead.

use std::thread;

use ragtag::{Job, Partition, Sum};

use crate::harness::{Context, Result, bail, ensure, time_per_call, time_ranks};

const THREADS: usize = 4;

/// Prints the seconds of each operation: for one call, or for one message one way.
pub fn rank(arguments: &[&str]) -> Result<()> {
    let (budget, cases) = arguments.split_first().context("no time was given")?;
    let job = ragtag::init()?;
    // Connections open on demand, and no case should pay for that.
    for distance in 1..job.size() {
        let [to, from] = [distance, job.size() - distance].map(|it| (job.rank() + it) % job.size());
        job.send_recv(to, from, 0, &[0_u8])?;
    }
    let (mut data, mut received) = (Vec::new(), Vec::new());
    for case in cases.as_chunks::<2>().0 {
        let (operation, length) = (case[0], case[1].parse::<usize>()? / size_of::<f64>());
        let part = length.div_ceil(job.size());
        let partition = job.partition_by_counts(&vec![part; job.size()])?;
        data.clear();
        data.extend((0..partition.len()).map(|index| input(job.rank(), index)));
        received.clear();
        received.resize(partition.len(), 0.0);
        let (data, received) = (&mut data[..], &mut received[..]);
        let mut case = Case { job: &job, operation, length, part, partition, data, received };

        case.repeat(1)?;
        ensure!(case.is_right(), "{operation} gave a wrong result on rank {}", job.rank());
        let batch = |calls| Ok(time_ranks(&job, || case.repeat(calls))?.1);
        let seconds = time_per_call(budget.parse()?, batch)?;
        let messages = match operation {
            "ping_pong" => 2,
            "threaded_stream" => THREADS,
            _ => 1,
        };
        if job.rank() == 0 {
            println!("seconds {}", seconds / messages as f64);
        }
    }
    Ok(job.finish()?)
}

/// Whole numbers, so that sums are exact in any order.
fn input(owner: usize, index: usize) -> f64 {
    (owner + 1 + 8 * index) as f64
}

fn sum_of_inputs(ranks: usize, index: usize) -> f64 {
    (ranks * (ranks + 1) / 2 + 8 * index * ranks) as f64
}

struct Case<'a> {
    job: &'a Job,
    operation: &'a str,
    /// The elements of the whole buffer.
    length: usize,
    /// The elements of one rank's part.
    part: usize,
    partition: Partition,
    data: &'a mut [f64],
    received: &'a mut [f64],
}

impl Case<'_> {
    fn repeat(&mut self, calls: usize) -> Result<()> {
        let Self { job, length, part, ref partition, ref mut data, ref mut received, .. } = *self;
        let mut roots = (0..job.size()).cycle().take(calls);
        match self.operation {
            "stream" => return stream(job, 1, calls),
            "threaded_stream" => return stream(job, THREADS, calls),
            "ping_pong" => {
                roots.try_for_each(|_| ping_pong(job, &data[..length], &mut received[..length]))
            }
            "barrier" => roots.try_for_each(|_| job.barrier()),
            "broadcast" => {
                roots.try_for_each(|root| job.broadcast_in_place(root, &mut data[..length]))
            }
            "reduce" => {
                roots.try_for_each(|root| job.reduce_in_place(root, &mut data[..length], Sum))
            }
            "all_reduce" => {
                roots.try_for_each(|_| job.all_reduce_in_place(&mut data[..length], Sum))
            }
            "gather" => roots.try_for_each(|root| {
                job.gather_partitioned(root, &data[..part], received, partition)
            }),
            "all_gather" => roots.try_for_each(|_| job.all_gather_partitioned(data, partition)),
            "scatter" => {
                let parts: Vec<_> = data.chunks(part).collect();
                roots.try_for_each(|root| job.scatter_into(root, &parts, &mut received[..part]))
            }
            "all_to_all" => {
                let parts: Vec<_> = data.chunks(part).collect();
                let mut received: Vec<_> = received.chunks_mut(part).collect();
                roots.try_for_each(|_| job.all_to_all_into(&parts, &mut received))
            }
            "scan" => roots.try_for_each(|_| job.scan_in_place(&mut data[..length], Sum)),
            "exclusive_scan" => {
                roots.try_for_each(|_| job.exclusive_scan_in_place(&mut data[..length], Sum))
            }
            other => bail!("there is no operation {other}"),
        }?;
        Ok(())
    }

    /// Checks one call with rank 0 as the root.
    fn is_right(&self) -> bool {
        fn all(values: &[f64], expected: impl Fn(usize) -> f64) -> bool {
            values.iter().enumerate().all(|(index, &value)| value == expected(index))
        }
        let (rank, size, part) = (self.job.rank(), self.job.size(), self.part);
        let (data, received) = (&self.data[..self.length], &*self.received);
        match self.operation {
            "ping_pong" => all(&received[..self.length], |i| input(1 - rank, i)),
            "broadcast" => all(data, |i| input(0, i)),
            "reduce" => rank != 0 || all(data, |i| sum_of_inputs(size, i)),
            "all_reduce" => all(data, |i| sum_of_inputs(size, i)),
            "gather" => rank != 0 || all(received, |i| input(i / part, i % part)),
            "all_gather" => all(self.data, |i| input(i / part, i)),
            "scatter" => all(&received[..part], |i| input(0, rank * part + i)),
            "all_to_all" => all(received, |i| input(i / part, rank * part + i % part)),
            "scan" => all(data, |i| sum_of_inputs(rank + 1, i)),
            "exclusive_scan" => all(data, |i| sum_of_inputs(rank, i)),
            // A barrier has no result, and a stream checks its own.
            _ => true,
        }
    }
}

fn ping_pong(job: &Job, data: &[f64], received: &mut [f64]) -> ragtag::Result<()> {
    if job.rank() == 0 {
        job.send(1, 0, data)?;
        job.recv_into(1, 0, received)
    } else {
        job.recv_into(0, 0, received)?;
        job.send(0, 0, data)
    }
}

/// Each of `threads` threads on rank 0 sends `calls` numbers, and one thread on rank 1 adds them.
fn stream(job: &Job, threads: usize, calls: usize) -> Result<()> {
    let (threads, calls) = (threads as u64, calls as u64);
    if job.rank() == 0 {
        let send_all = || (0..calls).try_for_each(|number| job.send(1, 0, &[number]));
        return Ok(thread::scope(|scope| {
            let others: Vec<_> = (1..threads).map(|_| scope.spawn(send_all)).collect();
            send_all()?;
            others.into_iter().try_for_each(|other| other.join().expect("a sender panicked"))
        })?);
    }
    let (mut sum, mut value) = (0, [0_u64]);
    for _ in 0..threads * calls {
        job.recv_into(0, 0, &mut value)?;
        sum += value[0];
    }
    ensure!(sum == threads * calls * (calls - 1) / 2, "the stream gave a wrong sum");
    Ok(())
}
