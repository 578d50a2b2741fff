//! The MPIs of this machine: building the twins with them, and running them at their best.

use std::cell::RefCell;
use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use super::{Bench, Context, Result, bail};

const PREFIXES: &str = "BENCH_MPI_PREFIXES";

/// One installation of MPI.
pub struct Mpi {
    /// Its family and version, such as `openmpi-4.1.4`.
    pub name: String,
    family: Family,
    /// The folder of `mpicc` and `mpirun`.
    bin: PathBuf,
    built: RefCell<HashSet<PathBuf>>,
}

#[derive(Clone, Copy)]
enum Family {
    OpenMpi,
    Mpich,
}

/// How an MPI job's ranks use the machine's cores.
#[derive(Clone, Copy, PartialEq)]
pub enum Placement {
    /// Each rank is bound to a core, and spins while it waits.
    CoreEach,
    /// The ranks keep the launcher's CPUs, and spin while they wait.
    Unbound,
    /// The ranks or their threads outnumber the cores, so a rank yields while it waits.
    Crowded,
}

/// What carries an MPI job's messages.
#[derive(Clone, Copy, PartialEq)]
pub enum Fabric {
    /// Loopback TCP.
    Tcp,
    /// What the MPI chooses, which on one machine is shared memory.
    Default,
}

impl Mpi {
    pub(super) fn find_all(bench: &Bench) -> Result<Vec<Self>> {
        let folders = |name| env::split_paths(&env::var_os(name).unwrap_or_default()).collect();
        let [path, prefixes]: [Vec<PathBuf>; 2] = ["PATH", PREFIXES].map(folders);
        let on_path = path.into_iter().find(|folder| folder.join("mpicc").exists());
        let listed = prefixes.iter().filter(|it| *it != Path::new("")).map(|it| it.join("bin"));
        let mut found: Vec<Self> = Vec::new();
        for bin in on_path.into_iter().chain(listed) {
            let mpi = Self::identify(bench, bin)?;
            if found.iter().all(|other| other.name != mpi.name) {
                found.push(mpi);
            }
        }
        if found.is_empty() {
            eprintln!("Skipping the MPI sides: there is no mpicc on PATH, and no {PREFIXES}.");
        }
        Ok(found)
    }

    fn identify(bench: &Bench, bin: PathBuf) -> Result<Self> {
        let text = bench.run(Command::new(bin.join("mpirun")).arg("--version"))?.text;
        let (family, name) = match &text {
            text if text.contains("Open MPI") => (Family::OpenMpi, "openmpi"),
            text if text.contains("HYDRA") => (Family::Mpich, "mpich"),
            _ => bail!("the mpirun in {} is neither Open MPI's nor MPICH's", bin.display()),
        };
        let version = text.split_whitespace().find(|word| word.starts_with(char::is_numeric));
        let name = format!("{name}-{}", version.context("mpirun gave no version")?);
        Ok(Self { name, family, bin, built: RefCell::default() })
    }

    /// `mpirun` for `benches/twins/TWIN.c` over TCP. Add the twin's arguments.
    pub fn command(
        &self,
        bench: &Bench,
        twin: &str,
        ranks: usize,
        placement: Placement,
    ) -> Result<Command> {
        let mut mpirun = self.mpirun(ranks, placement, Fabric::Tcp);
        mpirun.arg(self.build(bench, twin)?);
        Ok(mpirun)
    }

    /// `mpirun` with no program yet.
    pub fn mpirun(&self, ranks: usize, placement: Placement, fabric: Fabric) -> Command {
        let mut mpirun = Command::new(self.bin.join("mpirun"));
        let binding = if placement == Placement::CoreEach { "core" } else { "none" };
        mpirun.args(["-n", &ranks.to_string(), "--bind-to", binding]);
        // `ragtag run` spares its ranks hwloc's plugins too.
        mpirun.env("HWLOC_PLUGINS_PATH", "");
        let yields = if placement == Placement::Crowded { "1" } else { "0" };
        match self.family {
            Family::OpenMpi => mpirun.args(["--allow-run-as-root", "--oversubscribe"]).args([
                "--mca",
                "mpi_yield_when_idle",
                yields,
            ]),
            Family::Mpich => mpirun.env("MPIR_CVAR_ENABLE_HEAVY_YIELD", yields),
        };
        match (fabric, self.family) {
            (Fabric::Default, _) => &mut mpirun,
            (Fabric::Tcp, Family::OpenMpi) => mpirun
                .args(["--mca", "pml", "ob1", "--mca", "btl", "tcp,self"])
                .args(["--mca", "btl_tcp_if_include", "lo"])
                // By default a message over 64 KiB costs one more round trip.
                .args(["--mca", "btl_tcp_eager_limit", "131072"]),
            (Fabric::Tcp, Family::Mpich) => mpirun.envs([
                ("MPIR_CVAR_NOLOCAL", "1"),
                ("MPIR_CVAR_CH4_NETMOD", "ofi"),
                ("FI_PROVIDER", "tcp"),
                ("FI_TCP_IFACE", "lo"),
            ]),
        };
        mpirun
    }

    /// Builds a program of `tests/cluster/mpi_rank` with this MPI, as this suite was built.
    pub fn build_with_ragtag(&self, bench: &Bench, name: &str) -> Result<PathBuf> {
        let program = self.folder().join(name);
        if !self.built.borrow().contains(&program) {
            let mut script =
                Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cluster/mpi.sh"));
            script.arg("build").arg(self.bin.parent().context("mpicc has no prefix")?);
            script.arg(if cfg!(debug_assertions) { "dev" } else { "release" });
            bench.run(script.arg(self.folder()).arg(name))?;
            self.built.borrow_mut().insert(program.clone());
        }
        Ok(program)
    }

    fn folder(&self) -> PathBuf {
        Path::new(env!("CARGO_TARGET_TMPDIR")).join(&self.name)
    }

    /// Builds `benches/twins/TWIN.c`.
    pub fn build(&self, bench: &Bench, twin: &str) -> Result<PathBuf> {
        let folder = self.folder();
        let program = folder.join(twin);
        if !self.built.borrow().contains(&program) {
            fs::create_dir_all(folder)?;
            let mut mpicc = Command::new(self.bin.join("mpicc"));
            // A packaged wrapper may name a compiler that is not installed.
            mpicc.envs([("OMPI_CC", "cc"), ("MPICH_CC", "cc")]);
            // Rust fuses no multiply and add, and both sides must compute the same numbers.
            mpicc.args(["-O3", "-march=native", "-ffp-contract=off", "-fopenmp"]);
            mpicc.arg(format!("{}/benches/twins/{twin}.c", env!("CARGO_MANIFEST_DIR")));
            // Not every wrapper tells the program where its library is.
            mpicc.arg(format!("-Wl,-rpath,{}", self.bin.with_file_name("lib").display()));
            bench.run(mpicc.args(["-Wl,--as-needed", "-lm", "-o"]).arg(&program))?;
            self.built.borrow_mut().insert(program.clone());
        }
        Ok(program)
    }
}
