//! Starts and ends a job's trace, and lets users name its phases.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::trace_file;
use crate::atomic_file::Output;
use crate::bootstrap::Starter;
use crate::cluster::Cluster;
use crate::error::{Error, Result};
use crate::group::{Collective, Group};
use crate::trace::{Mark, Record, Recorder};
use crate::wire::{Call, Operation, TypeCode};

/// The quickest of so many round trips sets a clock.
const ROUND_TRIPS: usize = 8;

/// A named stretch of a rank's time, from [`Group::phase`] until this is dropped.
#[must_use = "a phase ends when it is dropped, so bind it: `let _phase = ...`"]
pub struct Phase<'a> {
    name: &'a str,
    began: Option<(&'a Recorder, Mark)>,
}

impl Group {
    /// Names what this rank does until the result is dropped, for the run report. Phases may nest
    /// and repeat. It costs nothing unless the job is traced.
    #[inline]
    pub fn phase<'a>(&'a self, name: &'a str) -> Phase<'a> {
        Phase { name, began: self.recorder().map(|recorder| (recorder, recorder.mark())) }
    }
}

impl Drop for Phase<'_> {
    #[inline]
    fn drop(&mut self) {
        if let Some((recorder, began)) = &self.began {
            recorder.phase(self.name, began);
        }
    }
}

/// Where rank 0 puts the trace.
pub(super) struct Destination {
    cluster: Cluster,
    /// Opened at the start, so that a bad path does not cost a whole run.
    file: Option<(PathBuf, Output)>,
}

impl Destination {
    pub(super) fn open(path: Option<&PathBuf>, cluster: Cluster) -> Result<Self> {
        let create = |path: &PathBuf| {
            Output::open(path)
                .map(|file| (path.clone(), file))
                .map_err(|error| unwritable(path, error))
        };
        Ok(Self { cluster, file: path.map(create).transpose()? })
    }

    pub(super) fn write(
        self,
        records: &[Option<Record>],
        starter: Option<&mut Box<dyn Starter>>,
    ) -> Result<()> {
        let nodes = self.cluster.nodes();
        if let Some(starter) = starter.filter(|starter| starter.wants_trace()) {
            let mut bytes = Vec::new();
            trace_file::write(&mut bytes, nodes, records)?;
            starter.hand_in_trace(&bytes)?;
        }
        let Some((path, file)) = self.file else { return Ok(()) };
        file.write(|file| trace_file::write(file, nodes, records))
            .map_err(|error| unwritable(&path, error))
    }
}

fn unwritable(path: &Path, error: std::io::Error) -> Error {
    Error::File { path: path.to_owned(), problem: format!("cannot write the trace: {error}") }
}

/// Sets every rank's clock by rank 0's, and starts to record.
pub(super) fn begin(world: &Group) -> Result<()> {
    let epoch =
        world.collective(Call::new(Operation::Init, TypeCode::default()), agree_on_epoch)?;
    world.shared.endpoint.recorder.get_or_init(|| Recorder::new(epoch, world.size()));
    Ok(())
}

/// Cristian's method, down the tree whose links start-up has opened: a parent's answer is taken to
/// be from the middle of the round trip.
fn agree_on_epoch(call: &Collective) -> Result<Instant> {
    let tree = call.tree(0);
    let mut best = (Duration::MAX, Instant::now());
    for parent in tree.parent.iter().cycle().take(ROUND_TRIPS) {
        let (asked, mut age) = (Instant::now(), [0_u64]);
        call.send_recv(Some(*parent), &[0], Some(*parent), &mut age)?;
        let trip = asked.elapsed();
        best = best.min((
            trip,
            (asked + trip / 2).checked_sub(Duration::from_nanos(age[0])).unwrap_or(asked),
        ));
    }
    let (_, epoch) = best;
    for (child, _) in &tree.children {
        for _ in 0..ROUND_TRIPS {
            call.recv(*child, &mut [0_u64])?;
            call.send(*child, &[epoch.elapsed().as_nanos() as u64])?;
        }
    }
    Ok(epoch)
}
