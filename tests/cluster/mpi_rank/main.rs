//! The program that `../over_mpi.rs` starts: `mpi-rank CASE`.

#[path = "../../communication/suite/mod.rs"]
mod suite;

use std::time::Duration;

use ragtag::mpi::traits::{AsRaw, Communicator, CommunicatorCollectives, Destination, Source};
use ragtag::mpi::{self, Threading, ffi};
use ragtag::{Builder, Error, Job, Result, Sum};

fn main() -> Result<()> {
    match std::env::args().nth(1).unwrap_or_default().as_str() {
        "suite" => on_world(suite::run),
        "large" => on_world(over_two_gibibytes),
        "panic" => on_world(|job| fail_on_rank_1(job, || panic!("on purpose"))),
        "exit" => on_world(|job| fail_on_rank_1(job, || std::process::exit(3))),
        "mismatch" => on_world(mismatch),
        "again" => jobs_follow_each_other(),
        "halves" => embed_in_halves(),
        "funneled" => {
            let (universe, _) = mpi::initialize_with_threading(Threading::Funneled).unwrap();
            ragtag::embed(&universe.world())?.finish()
        }
        "embed-after-init" => {
            let _job = ragtag::init()?;
            let builder = Job::builder().private_pool();
            builder.embed(&mpi::topology::SimpleCommunicator::world())?.finish()
        }
        "errors-return" => embed_without_free_communicators(),
        "first-fails" => fail_first_of_three_jobs(),
        "threads" => start_jobs_on_two_threads(),
        other => Err(Error::user(format!("there is no case {other:?}"))),
    }?;
    println!("passed over {}", if mpi::environment::is_initialized() { "mpi" } else { "tcp" });
    Ok(())
}

fn on_world(case: suite::Check) -> Result<()> {
    let job = ragtag::init()?;
    if job.rank() == 0 {
        println!("cores {:?}", job.cluster().core_counts());
    }
    case(&job)?;
    job.finish()
}

fn over_two_gibibytes(job: &Job) -> Result<()> {
    const LEN: usize = (1 << 31) + 1;
    // Its length is prime, so a frame in the wrong place would show.
    let block: Vec<u8> = (0..65_521_usize).map(|at| (at * at / 7) as u8).collect();
    if job.rank() == 0 {
        return job.send(1, 0, &block.repeat(LEN.div_ceil(block.len()))[..LEN]);
    }
    let data = job.recv::<u8>(0, 0)?;
    assert!(data.len() == LEN && data.chunks(block.len()).all(|piece| block.starts_with(piece)));
    Ok(())
}

fn fail_on_rank_1(job: &Job, fail: fn()) -> Result<()> {
    job.barrier()?;
    if job.rank() == 1 {
        fail();
    }
    job.recv::<u8>(1, 0).map(drop)
}

fn mismatch(job: &Job) -> Result<()> {
    if job.rank() == 0 { job.barrier() } else { job.all_reduce(1.0, Sum).map(drop) }
}

/// MPI may give a new job the old one's contexts, so each leaves a message unread.
fn jobs_follow_each_other() -> Result<()> {
    for round in 0..3 {
        let job = Job::builder().private_pool().init()?;
        let (to, from) =
            ((job.rank() + 1) % job.size(), (job.rank() + job.size() - 1) % job.size());
        (0..2).try_for_each(|_| job.send(to, 0, &[round]))?;
        assert_eq!(job.recv::<i32>(from, 0)?, [round]);
        job.barrier()?;
        job.finish()?;
    }
    Ok(())
}

fn embed_in_halves() -> Result<()> {
    let (universe, _) = mpi::initialize_with_threading(Threading::Multiple).unwrap();
    let world = universe.world();
    let half = world.split_by_color(mpi::topology::Color::with_value(world.rank() % 2)).unwrap();
    let job = ragtag::embed(&half)?;
    assert_eq!((job.rank(), job.size()), (half.rank() as usize, half.size() as usize));

    // The host's message is on its way while the job works, and only the host gets it.
    if half.rank() == 0 {
        half.process_at_rank(1).send(&77_u8);
    }
    suite::run(&job)?;
    assert!(job.recv_any_timeout::<u8>(0, Duration::ZERO).is_err());
    if half.rank() == 1 {
        assert_eq!(half.any_process().receive::<u8>().0, 77);
    }
    drop(half);
    job.barrier()?;
    job.finish()?;
    assert!(!mpi::environment::is_finalized());
    world.barrier();
    Ok(())
}

/// Only rank 1's first call has an invalid setting.
fn fail_first_of_three_jobs() -> Result<()> {
    let (universe, _) = mpi::initialize_with_threading(Threading::Multiple).unwrap();
    let world = universe.world();
    let join_functions: [&dyn Fn(Builder) -> Result<Job>; 2] =
        [&Builder::init, &|builder| builder.embed(&world)];
    for join in join_functions {
        let error = join(Job::builder().private_pool().cores(1 - world.rank() as usize));
        assert!(error.unwrap_err().to_string().contains("`cores`"));
        for round in 1..3 {
            let job = join(Job::builder().private_pool())?;
            assert_eq!(job.all_reduce(round, Sum)?, 2 * round);
            job.finish()?;
        }
    }
    Ok(())
}

/// Concurrent calls of `embed` on two communicators succeed. Concurrent calls of `init` fail.
fn start_jobs_on_two_threads() -> Result<()> {
    let (universe, _) = mpi::initialize_with_threading(Threading::Multiple).unwrap();
    let world = universe.world();
    let communicators = [(1, world.duplicate()), (2, world.duplicate())];
    let sum_on = |value: i32, job: Result<Job>| job?.all_reduce(value, Sum);
    std::thread::scope(|scope| {
        for (value, communicator) in communicators {
            let communicator = SendCommunicator(communicator);
            scope.spawn(move || {
                let communicator = communicator;
                let job = Job::builder().private_pool().embed(&communicator.0);
                assert_eq!(sum_on(value, job).unwrap(), 2 * value);
            });
        }
    });
    std::thread::scope(|scope| {
        for value in [1, 2] {
            let thread = std::thread::Builder::new().name(format!("thread-{value}"));
            let call = move || match sum_on(value, Job::builder().private_pool().init()) {
                Ok(sum) => assert_eq!(sum, 2 * value),
                Err(error) => assert!(error.to_string().contains("from one thread"), "{error}"),
            };
            thread.spawn_scoped(scope, call).unwrap();
        }
    });
    Ok(())
}

struct SendCommunicator(mpi::topology::SimpleCommunicator);

// SAFETY: at `MPI_THREAD_MULTIPLE`, any thread may use a handle.
unsafe impl Send for SendCommunicator {}

/// With `MPI_ERRORS_RETURN`, MPI reports through a return code that it has no communicator left.
fn embed_without_free_communicators() -> Result<()> {
    let (universe, _) = mpi::initialize_with_threading(Threading::Multiple).unwrap();
    let world = universe.world();
    // SAFETY: the handle is live, and each call gets a valid pointer.
    unsafe {
        let mut copy = ffi::RSMPI_COMM_NULL;
        assert_eq!(ffi::MPI_Comm_set_errhandler(world.as_raw(), ffi::RSMPI_ERRORS_RETURN), 0);
        Job::builder().private_pool().embed(&world)?.finish()?;
        while ffi::MPI_Comm_dup(world.as_raw(), &mut copy) == 0 {}
    }
    Job::builder().private_pool().embed(&world)?.finish()
}
