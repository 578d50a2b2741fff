//! Jobs whose messages MPI carries, whether ragtag or its host started MPI.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender, bounded};
use mpi::Threading;
use mpi::topology::SimpleCommunicator;
use parking_lot::Mutex;

use super::exit::at_exit;
use super::line::overdue;
use super::pmix::Pmix;
use super::{Seat, Starter, ancestry, greeting, open_mpi};
use crate::error::{Error, Result};
use crate::hosts::variable;
use crate::settings::Settings;
use crate::transport::Transport;
use crate::transport::mpi::{self as transport, Communicator, Mpi};

/// How long a rank of a failed job waits for the others to leave too.
const PATIENCE_AFTER_FAILURE: Duration = Duration::from_secs(2);

/// Set if ragtag started MPI, and to `None` if that took too long.
static KEEPER: OnceLock<Option<Keeper>> = OnceLock::new();
/// Jobs that not all ranks have left. `MPI_Finalize` would wait for those ranks.
static UNSETTLED_JOBS: AtomicUsize = AtomicUsize::new(0);

/// The thread that starts MPI, and so must finalize it. `MPI_Init` can wait for ever for a rank that
/// never comes, so the caller does not make that call itself.
struct Keeper {
    orders: Sender<bool>,
    reports: Receiver<()>,
}

impl Keeper {
    fn start(patience: Duration) -> Option<Self> {
        let ((orders, order), (report, reports)) = (bounded(1), bounded(1));
        let keep = move || {
            transport::start();
            let _ = report.send(());
            order.recv().map(transport::finalize)
        };
        std::thread::Builder::new().name("ragtag-mpi".into()).spawn(keep).ok()?;
        reports.recv_timeout(patience).ok()?;
        at_exit(Self::stop);
        Some(Self { orders, reports })
    }

    fn stop() {
        if let Some(Some(Self { orders, reports })) = KEEPER.get() {
            // If this rank does not finalize, the launcher ends the ranks that remain.
            let _ = orders.send(UNSETTLED_JOBS.load(SeqCst) == 0);
            let _ = reports.recv();
        }
    }
}

/// A seat in MPI's world. `expected` is the launcher's count of ranks, after its variable.
pub(super) fn world(settings: &Settings, expected: Option<(&str, usize)>) -> Result<Seat> {
    // Open MPI 5 can deadlock when two threads duplicate one communicator at once.
    static WORLD_LOCK: Mutex<()> = Mutex::new(());
    let _lock = WORLD_LOCK.lock();
    let is_ours = KEEPER.get().is_some() || !mpi::environment::is_initialized();
    if is_ours && KEEPER.get_or_init(|| Keeper::start(settings.timeout())).is_none() {
        return Err(overdue());
    }
    check_threading(if is_ours { Threading::Serialized } else { Threading::Multiple })?;
    let world = Communicator::of(&SimpleCommunicator::world())?;
    if let Some((name, size)) = expected.filter(|(_, size)| world.size == 1 && *size > 1) {
        return Err(Error::startup(format!(
            "{name} is {size}, but MPI sees one rank, so the program was built with another MPI \
             than its launcher's; rebuild it, or set RAGTAG_TRANSPORT=tcp"
        )));
    }
    if world.size == 1 {
        ancestry::check_launched_alone()?;
    }
    take_seat(&world, settings)
}

/// A seat among the ranks of a communicator that the program owns.
pub(crate) fn embed(host: &impl mpi::topology::Communicator, settings: &Settings) -> Result<Seat> {
    // The program makes MPI calls of its own, even if an earlier `init` started MPI.
    check_threading(Threading::Multiple)?;
    take_seat(&Communicator::of(host)?, settings)
}

pub(crate) fn wrong_launcher() -> Error {
    Error::Setting {
        name: "RAGTAG_TRANSPORT".into(),
        value: "mpi".into(),
        expected: "tcp, unless mpirun, mpiexec or `srun --mpi=pmix` starts the ranks".into(),
    }
}

/// ragtag serializes its own calls, but cannot serialize them with the program's.
fn check_threading(required: Threading) -> Result<()> {
    if !transport::is_running() {
        return Err(Error::startup("MPI has not been initialized, or has been finalized"));
    }
    let level = transport::thread_level();
    if level >= required {
        return Ok(());
    }
    let name = format!("MPI_THREAD_{required:?}").to_ascii_uppercase();
    Err(Error::startup(format!(
        "MPI runs at the thread level {level:?}, but ragtag calls it from a thread of its own; \
         initialize MPI with {name} before any call of init or embed"
    )))
}

fn take_seat(host: &Communicator, settings: &Settings) -> Result<Seat> {
    ancestry::mark_as_rank()?;
    // The rest of the node may belong to ranks outside a smaller communicator.
    if variable::number("OMPI_COMM_WORLD_SIZE")? == Some(host.size) {
        open_mpi::examine_binding(Pmix::borrow().as_ref().map(|it| &it.0));
    }
    UNSETTLED_JOBS.fetch_add(1, SeqCst);
    let duplicate = host.duplicate_within(settings.timeout());
    let duplicate = duplicate.inspect_err(|_| _ = UNSETTLED_JOBS.fetch_sub(1, SeqCst))?;
    // The calls that follow have no deadline.
    let mpi = Mpi::new(duplicate.ok_or_else(overdue)?, settings.timeout());
    let starter = MpiStarter { mpi: Some(mpi), exchanges: 0 };
    greeting::take_seat(host.rank, host.size, Box::new(starter), settings)
}

struct MpiStarter {
    /// `None` once it has left.
    mpi: Option<Mpi>,
    exchanges: u32,
}

impl MpiStarter {
    fn part(&mut self, patience: Option<Duration>) {
        if self.exchanges == 1 {
            self.report_failure("see its error", Instant::now());
        }
        if self.mpi.take().is_some_and(|mpi| mpi.linger(patience)) {
            UNSETTLED_JOBS.fetch_sub(1, SeqCst);
        }
    }
}

impl Starter for MpiStarter {
    fn exchange(&mut self, card: &[u8], _: Instant) -> Result<Vec<Vec<u8>>> {
        self.exchanges += 1;
        Ok(self.mpi.iter().flat_map(|mpi| mpi.all_gather(card)).collect())
    }

    fn transport(&self) -> Option<Box<dyn Transport>> {
        Some(Box::new(self.mpi.clone()?))
    }

    fn leave(&mut self, _: Option<usize>) {
        self.part(None);
    }

    fn leave_failed_job(&mut self, _: Option<usize>) {
        self.part(Some(PATIENCE_AFTER_FAILURE));
    }
}
