//! The steps of a job. Each compares what it gets with a serial model, and panics if they differ.

use std::path::Path;
use std::thread::sleep;
use std::time::Duration;

use fastrand::Rng;
use ragtag::{Array, Halo, Job, Result, Sum};

use crate::diary::Diary;
use crate::plan::{Plan, Workload, dice};

pub const CHECKPOINT: &str = "checkpoint";
const ROWS: usize = 61;
const COLUMNS: usize = 40;

pub struct Work<'a> {
    plan: &'a Plan,
    job: &'a Job,
    diary: &'a Diary,
    grid: Array<u64>,
    model: Vec<u64>,
}

impl<'a> Work<'a> {
    pub fn new(plan: &'a Plan, job: &'a Job, diary: &'a Diary) -> Result<Self> {
        Ok(Self { plan, job, diary, grid: first_grid(job)?, model: model_after(0) })
    }

    pub fn step(&mut self, step: u64) -> Result<()> {
        let rng = dice(self.plan.seed, 100 + step);
        match self.plan.workload {
            Workload::Messages => messages(self.job, rng),
            Workload::Collectives => collectives(self.job, rng),
            Workload::Loops => loops(self.job, rng),
            Workload::Arrays => self.arrays(step, rng),
            Workload::Sweep => unreachable!("a sweep has no ranks"),
        }
    }

    fn arrays(&mut self, step: u64, mut rng: Rng) -> Result<()> {
        self.grid.step(|_, old, new| {
            for (column, new) in new.iter_mut().enumerate() {
                *new = blend(old.row(-1)[column], old.row(1)[column]);
            }
        })?;
        self.model = advance(&self.model);
        if rng.bool() {
            let weights = Vec::from_iter((0..self.job.size()).map(|_| 0.01 + rng.f64()));
            self.grid.migrate(&self.job.partition_by_weights(ROWS, &weights)?)?;
        }
        let rows = self.grid.partition().local();
        assert!(self.grid.local() == &self.model[rows.start * COLUMNS..rows.end * COLUMNS]);
        if rng.bool() {
            self.job.save(CHECKPOINT, &(step + 1), &[("grid", &self.grid)])?;
            self.diary.write(&format!("saved {}", step + 1));
        }
        Ok(())
    }
}

/// Loads a checkpoint on another cluster, checks every cell, and gives its number of steps.
pub fn check_checkpoint(path: &Path) -> u64 {
    crate::ranks::ranks(2, |job| {
        let mut grid = first_grid(job).unwrap();
        let steps = job.load(path, &mut [("grid", &mut grid)]).unwrap();
        assert!(grid.all_gather().unwrap() == model_after(steps));
        steps
    })[0]
}

fn first_grid(job: &Job) -> Result<Array<u64>> {
    let cell = |row, column| (row * COLUMNS + column) as u64;
    job.grid(&job.partition(ROWS), COLUMNS, Halo::periodic(1), cell)
}

fn blend(up: u64, down: u64) -> u64 {
    up.wrapping_mul(31).wrapping_add(down)
}

fn advance(cells: &[u64]) -> Vec<u64> {
    let len = cells.len();
    (0..len)
        .map(|at| blend(cells[(at + len - COLUMNS) % len], cells[(at + COLUMNS) % len]))
        .collect()
}

fn model_after(steps: u64) -> Vec<u64> {
    (0..steps).fold((0..(ROWS * COLUMNS) as u64).collect(), |cells, _| advance(&cells))
}

/// From 8 bytes to 4 MiB, with as many lengths of each order of magnitude.
fn length(rng: &mut Rng) -> usize {
    2_f64.powf(19.0 * rng.f64()) as usize
}

/// Its period is prime, so a piece in the wrong place would show.
fn pattern(salt: usize, len: usize) -> Vec<u64> {
    let period = Vec::from_iter((0..251).map(|at| (at * at + salt) as u64));
    let mut data = period.repeat(len.div_ceil(period.len()));
    data.truncate(len);
    data
}

fn messages(job: &Job, mut rng: Rng) -> Result<()> {
    let (rank, size) = (job.rank(), job.size());
    let (shift, len, burst) = (rng.usize(1..size), length(&mut rng), rng.usize(..200));
    let (to, from) = ((rank + shift) % size, (rank + size - shift) % size);
    let incoming = job.start_recv::<u64>(from, 0)?;
    (0..burst).try_for_each(|at| job.send(to, 1, &[at, rank]))?;
    let outgoing = job.start_send(to, 0, pattern(rank, len))?;
    let len_back = length(&mut rng);
    assert!(job.send_recv(from, to, 2, &pattern(rank, len_back))? == pattern(to, len_back));
    for at in 0..burst {
        assert_eq!(job.recv::<usize>(from, 1)?, [at, from]);
    }
    assert!(incoming.wait()? == pattern(from, len));
    outgoing.wait().map(drop)
}

fn collectives(job: &Job, mut rng: Rng) -> Result<()> {
    let (rank, size) = (job.rank(), job.size());
    for _ in 0..4 {
        let (root, len) = (rng.usize(..size), length(&mut rng).div_ceil(4));
        let parts = |salt| Vec::from_iter((0..size).map(|other| pattern(salt + other, len)));
        match rng.u8(..9) {
            0 => job.barrier()?,
            1 => {
                let mut data = if rank == root { pattern(root, len) } else { Vec::new() };
                job.broadcast_in_place(root, &mut data)?;
                assert!(data == pattern(root, len));
            }
            2 => {
                let mut data = pattern(rank, len);
                job.all_reduce_in_place(&mut data, Sum)?;
                let sum = |first: u64| size as u64 * first + (0..size as u64).sum::<u64>();
                assert!(pattern(0, len).into_iter().map(sum).eq(data));
            }
            3 => assert!(job.all_gather_slices(&pattern(rank, len))? == parts(0)),
            4 => {
                let gathered = job.gather_slices(root, &pattern(rank, len))?;
                assert!(gathered == (rank == root).then(|| parts(0)));
            }
            5 => assert!(job.scatter_slices(root, &parts(0))? == pattern(rank, len)),
            6 => {
                let wanted = (0..size).map(|from| pattern(10 * from + rank, len));
                assert!(wanted.eq(job.all_to_all_slices(&parts(10 * rank))?));
            }
            7 => assert_eq!(job.scan(rank, Sum)?, (0..=rank).sum::<usize>()),
            _ => {
                let alike = Vec::from_iter((rank % 2..size).step_by(2));
                assert_eq!(job.split(rank % 2)?.all_gather(rank)?, alike);
            }
        }
    }
    Ok(())
}

fn loops(job: &Job, mut rng: Rng) -> Result<()> {
    let (count, first_slow) = (rng.usize(100..3000), rng.usize(..100));
    // The slow items lie together, so the other ranks steal them.
    let item = |index: usize| {
        if (first_slow..first_slow + 40).contains(&index) {
            sleep(Duration::from_millis(1));
        }
        index * index
    };
    let squares = (0..count).map(|index| index * index);
    if rng.bool() {
        let sum: usize = job.par_range(0..count).map(item).sum()?;
        assert_eq!(sum, squares.sum::<usize>());
    } else {
        let all: Vec<usize> = job.par_range(0..count).map(item).collect()?;
        assert!(squares.eq(all));
    }
    Ok(())
}
