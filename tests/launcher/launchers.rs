//! Starts two ranks under each launcher that needs no installation.

use std::collections::HashMap;
use std::ffi::OsString;
use std::io::{BufRead, BufReader, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::Command;
use std::sync::{Arc, Barrier, Mutex};

use crate::run;
use crate::support::{Finished, Process, Run, test_as_rank};

const RANK_COUNT: usize = 2;

#[derive(Clone, Copy, Debug)]
pub enum Launcher {
    /// `ragtag run` on this machine.
    Local,
    /// `ragtag run` through the mock ssh.
    Remote,
    /// The variables of `srun --mpi=none`.
    MockSrun,
    /// A PMI-1 server, as in MPICH's mpiexec.
    MockPmi,
}

/// The calling process's rank, before `init`.
pub fn get_rank() -> usize {
    std::env::var("TEST_RANK").unwrap().parse().unwrap()
}

impl Launcher {
    pub const ALL: [Self; 4] = [Self::Local, Self::Remote, Self::MockSrun, Self::MockPmi];

    /// Runs the calling test as each rank.
    pub fn run_test(self) -> Finished {
        self.run_script("exec \"$@\"", &test_as_rank())
    }

    /// Runs `script` as each rank, with `TEST_RANK` set, in a new working directory. Returns the
    /// highest exit status and the output of all ranks.
    pub fn run_script(self, script: &str, arguments: &[OsString]) -> Finished {
        println!("under {self:?}: {script}");
        let directory = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let script = format!("export TEST_RANK=$RAGTAG_RANK$SLURM_PROCID$PMI_RANK; {script}");
        let start = |mut command: Command| {
            command.args(["sh", "-c", &script, "sh"]).args(arguments);
            command.current_dir(&directory).start()
        };
        let server = Arc::new(PmiServer { values: Mutex::default(), barrier: Barrier::new(2) });
        let ranks = 0..RANK_COUNT;
        let mut processes: Vec<_> = match self {
            Self::Local => vec![start(run("-n 2 --grace 60"))],
            Self::Remote => vec![start(run("-n 2 --grace 60 --host a"))],
            Self::MockSrun => {
                ranks.map(|rank| start(build_srun_command(rank, directory.path()))).collect()
            }
            Self::MockPmi => ranks.map(|rank| start(server.build_command(rank))).collect(),
        };
        let merge = |first: Finished, second: Finished| Finished {
            status: first.status.abs().max(second.status.abs()),
            bytes: [first.bytes, second.bytes].concat(),
            stdout: first.stdout + &second.stdout,
            stderr: first.stderr + &second.stderr,
        };
        processes.iter_mut().map(Process::finish).reduce(merge).unwrap()
    }
}

fn build_srun_command(rank: usize, directory: &Path) -> Command {
    let mut command = Command::new("env");
    command.args(["SLURM_STEP_ID=0", "SLURM_STEP_NUM_TASKS=2", &format!("SLURM_PROCID={rank}")]);
    command.env("RAGTAG_RENDEZVOUS", directory);
    command
}

struct PmiServer {
    values: Mutex<HashMap<String, String>>,
    barrier: Barrier,
}

impl PmiServer {
    /// The rank's socket is its stdin.
    fn build_command(self: &Arc<Self>, rank: usize) -> Command {
        let (server, (server_socket, rank_socket)) = (self.clone(), UnixStream::pair().unwrap());
        std::thread::spawn(move || server.serve_rank(&server_socket));
        let mut command = Command::new("env");
        command.args(["PMI_FD=0", "PMI_SIZE=2", &format!("PMI_RANK={rank}")]);
        command.stdin(OwnedFd::from(rank_socket));
        command
    }

    fn serve_rank(&self, mut socket: &UnixStream) {
        for request in BufReader::new(socket).lines().map_while(Result::ok) {
            let fields: HashMap<_, _> =
                request.split(' ').filter_map(|word| word.split_once('=')).collect();
            let mut reply = "cmd=reply rc=0 kvsname=test".to_owned();
            match fields["cmd"] {
                "barrier_in" => _ = self.barrier.wait(),
                "put" => {
                    let (key, value) = (fields["key"].into(), fields["value"].into());
                    self.values.lock().unwrap().insert(key, value);
                }
                "get" => {
                    reply += &format!(" value={}", self.values.lock().unwrap()[fields["key"]]);
                }
                _ => {}
            }
            // The rank may have exited after a timeout.
            let _ = socket.write_all((reply + "\n").as_bytes());
        }
    }
}
