//! Ranks that another launcher started: mpirun, mpiexec or srun.
//!
//! Such a launcher says who the rank is, and can pass bytes. So before their cards the ranks
//! exchange [greetings](super::greeting), which settle what `ragtag run` would have told them.

use super::key_store::KeyStore;
use super::line::{Channel, Line};
use super::pmi::Pmi;
use super::pmix::Pmix;
use super::rendezvous::Rendezvous;
use super::{Seat, ancestry, greeting, open_mpi};
use crate::error::{Error, Result};
use crate::hosts::variable;
use crate::settings::Settings;

/// The variables in which launchers give the number of ranks.
pub(super) const OPEN_MPI_SIZE: &str = "OMPI_COMM_WORLD_SIZE";
pub(super) const PMI_SIZE: &str = "PMI_SIZE";
pub(super) const SLURM_SIZE: &str = "SLURM_STEP_NUM_TASKS";

#[derive(Clone, Copy, PartialEq, Eq)]
enum Launcher {
    Pmix,
    Pmi,
    Srun,
}

/// The seat that another launcher keeps for this process, if there is one.
pub(super) fn take_seat(settings: &Settings) -> Result<Option<Seat>> {
    let Some(launcher) = launcher()? else { return Ok(None) };
    #[cfg(feature = "mpi")]
    if launcher != Launcher::Srun && settings.transport != Some(crate::settings::TransportKind::Tcp)
    {
        let expected_size = find_size(&[OPEN_MPI_SIZE, PMI_SIZE, SLURM_SIZE])?;
        return super::mpi::world(settings, expected_size).map(Some);
    }
    let turn = Line::take_turn(|| {
        let channel: Box<dyn Channel> = match launcher {
            Launcher::Pmix => {
                let pmix = Pmix::connect()?;
                open_mpi::examine_binding(Some(&pmix));
                Box::new(KeyStore(pmix))
            }
            Launcher::Pmi => Box::new(KeyStore(Pmi::connect(settings.timeout())?)),
            Launcher::Srun => Box::new(Rendezvous::new(settings)?),
        };
        if channel.rank_and_size().1 == 1 {
            ancestry::check_launched_alone()?;
        }
        ancestry::mark_as_rank()?;
        Ok(channel)
    })?;
    let (rank, size) = turn.rank_and_size();
    if rank >= size {
        return Err(Error::startup(format!("the launcher calls this rank {rank} of {size}")));
    }
    greeting::take_seat(rank, size, Box::new(turn), settings).map(Some)
}

/// Whether this process is to be a rank of a job that another launcher started.
#[cfg(feature = "cli")]
pub fn is_rank() -> bool {
    !matches!(launcher(), Ok(None))
}

/// Higher step ids are Slurm's own, such as the shell of `salloc`.
pub(super) fn is_srun_step(step_id: u64) -> bool {
    step_id < 0xffff_fff0
}

fn launcher() -> Result<Option<Launcher>> {
    let is_set = |name| variable::text(name).is_some();
    // Under mpirun inside a Slurm job, srun starts mpirun's daemons, and the ranks inherit the
    // step's PMI, PMIx and Slurm variables. So those that an MPI launcher sets come first.
    let launcher = if is_set("PMIX_RANK") && is_set(OPEN_MPI_SIZE) {
        Some(Launcher::Pmix)
    } else if is_set("PMI_FD") {
        Some(Launcher::Pmi)
    } else if is_set("PMIX_RANK") && !is_set("PMI_PORT") {
        Some(Launcher::Pmix)
    } else if is_set(OPEN_MPI_SIZE) || is_set(PMI_SIZE) || is_set("PMI_PORT") {
        None
    } else if variable::number("SLURM_STEP_ID")?.is_some_and(is_srun_step) {
        Some(Launcher::Srun)
    } else {
        return Ok(None);
    };
    if ancestry::is_started_by_rank() {
        return Ok(None);
    }
    if launcher.is_none() && find_size(&[OPEN_MPI_SIZE, PMI_SIZE])?.is_none_or(|it| it.1 > 1) {
        return Err(Error::startup(
            "an MPI launcher started this rank, but set neither PMIX_RANK nor PMI_FD; start it \
             with `ragtag run`, or with a launcher that has PMIx or PMI-1",
        ));
    }
    Ok(launcher)
}

/// The name and value of the first of the variables `names` that is set.
fn find_size(names: &[&'static str]) -> Result<Option<(&'static str, usize)>> {
    let name = names.iter().find(|name| variable::text(name).is_some());
    name.map(|&name| Ok((name, variable::required(name)?))).transpose()
}
