//! The system's Open MPI, and the MPIs that `mpi.sh prepare` has installed.

use std::path::PathBuf;

use crate::rig::Rig;
use crate::skip::skip;
use crate::support::ragtag_path;

/// Where `mpi.sh` puts them, and the programs that it builds.
pub fn folder() -> PathBuf {
    ragtag_path().ancestors().nth(2).unwrap().join("mpi")
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mpi {
    /// The system's, which is 4.1 in Debian 12.
    OpenMpi4,
    OpenMpi5,
    Mpich,
}

impl Mpi {
    /// Those that are installed. The others are reported as skipped.
    pub fn all() -> impl Iterator<Item = Self> {
        [Self::OpenMpi4, Self::OpenMpi5, Self::Mpich].into_iter().filter(Self::is_there)
    }

    pub fn open_mpis() -> impl Iterator<Item = Self> {
        [Self::OpenMpi4, Self::OpenMpi5].into_iter().filter(Self::is_there)
    }

    fn is_there(&self) -> bool {
        let is_there = *self == Self::OpenMpi4 || self.prefix().exists();
        match is_there {
            true => println!("with {self:?}"),
            false => skip(&format!("its part for {self:?}, which is installed through micromamba")),
        }
        is_there
    }

    fn prefix(self) -> PathBuf {
        match self {
            Self::OpenMpi4 => "/usr".into(),
            Self::OpenMpi5 => folder().join("openmpi5"),
            Self::Mpich => folder().join("mpich"),
        }
    }

    /// A shell's word for its mpirun.
    pub fn mpirun(self) -> String {
        let name = if self == Self::OpenMpi4 { "mpirun.openmpi" } else { "mpirun" };
        shlex::try_quote(self.prefix().join("bin").join(name).to_str().unwrap()).unwrap().into()
    }

    /// A program of `mpi_rank/` that links it.
    pub fn program(self, name: &str) -> PathBuf {
        let family = if self == Self::Mpich { "for-mpich" } else { "for-openmpi" };
        let path = folder().join(family).join(name);
        assert!(path.exists(), "{path:?} is missing; run `tests/cluster/mpi.sh prepare`");
        path
    }

    /// A shell's words that start `program` on unbound ranks, more than there are cores if need be.
    pub fn launch(self, rig: &Rig, options: &str, program: &str) -> String {
        rig.install(&self.program(program), program);
        let libraries = self.prefix().join("lib");
        let libraries = shlex::try_quote(libraries.to_str().unwrap()).unwrap();
        let own = match self {
            // Its default, UCX, takes the hosts for one machine, and then loses a C program's
            // messages too.
            Self::Mpich => "-genv MPIR_CVAR_CH4_NETMOD ofi -genv FI_PROVIDER tcp",
            _ => "--oversubscribe",
        };
        let mpirun = self.mpirun();
        format!(
            "{mpirun} --bind-to none {own} {options} env LD_LIBRARY_PATH={libraries} ./{program}"
        )
    }
}
