//! Plain `srun` offers no key store, so the ranks meet in a private folder that all nodes share.
//!
//! Each exchange has its own folder. A rank leaves its bytes in `RANK.card`, reads the others' as
//! they appear, and then adds `RANK.done`. Whoever sees that all are done removes the folder.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::line::Channel;
use crate::error::{Error, Result};
use crate::hosts::variable;
use crate::settings::Settings;

/// A network filesystem announces no changes. Pauses grow with the wait, to spare its server.
const PAUSES: [Duration; 2] = [Duration::from_millis(1), Duration::from_millis(250)];
const MOST_NAMED: usize = 8;

/// Together they tell a step from any other that may have left a folder behind.
const STEP: [&str; 5] = [
    "SLURM_CLUSTER_NAME",
    "SLURM_JOB_ID",
    "SLURM_STEP_ID",
    "SLURM_RESTART_COUNT",
    "SLURM_SRUN_COMM_PORT",
];

pub(super) struct Rendezvous {
    parent: PathBuf,
    step: String,
    rank: usize,
    size: usize,
}

impl Rendezvous {
    pub(super) fn new(settings: &Settings) -> Result<Self> {
        let (rank, size) = variable::rank_and_size("SLURM_PROCID", "SLURM_STEP_NUM_TASKS")?;
        let step = STEP.map(|name| variable::text(name).unwrap_or_default()).join("/");
        let step = blake3::hash(step.as_bytes()).to_hex()[..16].to_owned();
        // With `--export=NONE` there is no HOME.
        let folders = ["HOME", "SLURM_SUBMIT_DIR"].map(|name| variable::text(name).map(Into::into));
        let parent = settings.rendezvous.clone().or(folders.into_iter().flatten().next());
        Ok(Self { parent: parent.unwrap_or_default(), step, rank, size })
    }

    /// Returns the cards that came before the deadline.
    fn meet(
        &self,
        folder: &Path,
        mine: &[u8],
        deadline: Instant,
    ) -> io::Result<Vec<Option<Vec<u8>>>> {
        make_private(folder)?;
        let file = |rank: usize, kind| folder.join(format!("{rank}.{kind}"));
        let create = |kind| {
            File::options().write(true).create_new(true).mode(0o600).open(file(self.rank, kind))
        };
        create("draft")?.write_all(mine)?;
        fs::rename(file(self.rank, "draft"), file(self.rank, "card"))?;

        let (mut cards, began) = (vec![None; self.size], Instant::now());
        loop {
            for rank in self.ranks_with(folder, ".card")? {
                if cards[rank].is_none() {
                    cards[rank] = fs::read(file(rank, "card")).ok();
                }
            }
            if !cards.contains(&None) {
                break;
            } else if Instant::now() >= deadline {
                // The last rank to give up finds the folder empty.
                let _ = fs::remove_file(file(self.rank, "card")).and(fs::remove_dir(folder));
                return Ok(cards);
            }
            std::thread::sleep((began.elapsed() / 4).clamp(PAUSES[0], PAUSES[1]));
        }
        // Another rank may be removing the folder too.
        drop(create("done")?);
        if self.ranks_with(folder, ".done").is_ok_and(|done| done.len() == self.size) {
            let _ = fs::remove_dir_all(folder);
        }
        Ok(cards)
    }

    /// Lists the folder, because NFS would remember that a file which we asked for was missing.
    fn ranks_with(&self, folder: &Path, ending: &str) -> io::Result<Vec<usize>> {
        let rank =
            |entry: fs::DirEntry| entry.file_name().to_str()?.strip_suffix(ending)?.parse().ok();
        Ok(fs::read_dir(folder)?.flatten().filter_map(rank).filter(|&it| it < self.size).collect())
    }
}

/// The job's secret passes through the folder.
fn make_private(folder: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    let found = fs::symlink_metadata(folder)?;
    if found.uid() != rustix::process::geteuid().as_raw() || found.mode() & 0o077 != 0 {
        return Err(io::Error::other("other users have access to it"));
    }
    Ok(())
}

impl Channel for Rendezvous {
    fn rank_and_size(&self) -> (usize, usize) {
        (self.rank, self.size)
    }

    fn all_gather(&mut self, round: u64, mine: &[u8], deadline: Instant) -> Result<Vec<Vec<u8>>> {
        if self.size == 1 {
            return Ok(vec![mine.to_vec()]);
        }
        let folder = self.parent.join(format!(".ragtag-{}-{round}", self.step));
        let failed = |problem: String| {
            Error::startup(format!(
                "{problem}; RAGTAG_RENDEZVOUS must name a folder that all nodes share, or use \
                 `srun --mpi=pmix` or `--mpi=pmi2`"
            ))
        };
        let cards = self.meet(&folder, mine, deadline);
        let cards = cards.map_err(|error| failed(format!("{}: {error}", folder.display())))?;
        let missing = (0..self.size).filter(|&rank| cards[rank].is_none());
        let named: Vec<_> = missing.take(MOST_NAMED).map(|rank| format!("rank {rank}")).collect();
        cards.into_iter().collect::<Option<_>>().ok_or_else(|| {
            failed(format!("{} did not come to {} in time", named.join(", "), folder.display()))
        })
    }

    /// No rank waits past its own deadline.
    fn close(&mut self, _: bool) {}
}
