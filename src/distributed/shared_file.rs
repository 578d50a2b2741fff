//! A collective call on the file that rank 0 sees, with the same outcome on every rank.

use std::fs::{File, OpenOptions};
use std::io::{self, ErrorKind};
use std::path::Path;

use rustix::fs::{Timespec, Timestamps, UTIME_NOW, futimens};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::file_access::FileAccess;
use super::file_identity::FileIdentity;
use crate::atomic_file::{AtomicFile, DEFAULT_MODE, ResolvedPath};
use crate::error::{Error, Result, notice};
use crate::group::{Collective, Group};
use crate::wire::{Call, TypeCode};

/// A collective call on a file.
pub(super) struct SharedFile<'a> {
    call: &'a Collective<'a>,
    path: &'a Path,
}

/// Why a call on a file ended early.
pub(super) enum Stop {
    /// Every rank knows of this problem, so the job can go on.
    Agreed(String),
    Broken(Error),
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Broken(error)
    }
}

impl Group {
    pub(super) fn on_file<R>(
        &self,
        call: Call,
        path: &Path,
        steps: impl FnOnce(&SharedFile) -> Result<R, Stop>,
    ) -> Result<R> {
        // Nodes may mount the directory at different paths, so only the name has to agree.
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let call =
            Call { argument: call.argument.map(|it| TypeCode(it).with_text(&name).0), ..call };
        self.collective(call, |call| match steps(&SharedFile { call, path }) {
            Ok(result) => Ok(Ok(result)),
            Err(Stop::Agreed(problem)) => Ok(Err(Error::File { path: path.into(), problem })),
            Err(Stop::Broken(error)) => Err(error),
        })?
    }
}

impl<'a> SharedFile<'a> {
    fn is_root(&self) -> bool {
        self.call.rank() == 0
    }

    /// Gives every rank every rank's value, or else the error of the first rank that had one.
    pub(super) fn gather_results<V: Serialize + DeserializeOwned>(
        &self,
        result: io::Result<V>,
    ) -> Result<Vec<V>, Stop> {
        let all = self.call.all_gather_values(&result.map_err(|error| error.to_string()))?;
        let is_general =
            all.iter().all(|it| it.is_err() && it.as_ref().err() == all[0].as_ref().err());
        let describe = |rank, reason| match is_general {
            true => Stop::Agreed(reason),
            false => self.attribute_error(rank, reason),
        };
        all.into_iter().enumerate().map(|(rank, it)| it.map_err(|it| describe(rank, it))).collect()
    }

    /// Runs `operation` on rank 0, and gives every rank its result.
    pub(super) fn run_on_root<V: Serialize + DeserializeOwned>(
        &self,
        operation: impl FnOnce() -> io::Result<V>,
    ) -> Result<V, Stop> {
        let result = self.is_root().then(|| operation().map_err(|error| error.to_string()));
        self.call.broadcast_value(0, result)?.map_err(|reason| self.attribute_error(0, reason))
    }

    fn attribute_error(&self, rank: usize, reason: String) -> Stop {
        match self.call.size() {
            1 => Stop::Agreed(reason),
            _ => Stop::Agreed(format!("on {}: {reason}", self.call.group.peer(rank))),
        }
    }

    pub(super) fn open_for_reading(&self) -> Result<FileAccess<'a>, Stop> {
        self.connect(open_regular(self.path, File::options().read(true)))
    }

    /// Returns `None` on every rank if rank 0 has no such file.
    pub(super) fn open_if_exists(&self) -> Result<Option<FileAccess<'a>>, Stop> {
        match open_regular(self.path, File::options().read(true)) {
            Err(error) if error.kind() == ErrorKind::NotFound => self.try_connect(Ok(None)),
            file => self.try_connect(file.map(Some)),
        }
    }

    /// Opens the file for writing in place, and creates it if there is none.
    pub(super) fn open_for_writing(&self) -> Result<FileAccess<'a>, Stop> {
        let open = || open_regular(self.path, File::options().write(true).create(self.is_root()));
        self.run_on_root(|| {
            // A new change time tells the file even from its replica on another file server.
            let now = Timespec { tv_sec: 0, tv_nsec: UTIME_NOW };
            let _ = futimens(open()?, &Timestamps { last_access: now, last_modification: now });
            Ok(())
        })?;
        Ok(self.connect(open())?.bypass_nfs_cache())
    }

    /// Replaces the file atomically. Every rank runs `write_part` on the new file. Then rank 0 runs
    /// `finish` with all their values.
    pub(super) fn replace<V: Serialize + DeserializeOwned>(
        &self,
        write_part: impl FnOnce(&mut FileAccess) -> Result<V>,
        finish: impl FnOnce(&File, Vec<V>) -> io::Result<()>,
    ) -> Result<(), Stop> {
        let mut replacement = None;
        let temporary_name = self.run_on_root(|| {
            Ok(replacement
                .insert(AtomicFile::create(self.path, DEFAULT_MODE)?)
                .get_temporary_name())
        })?;
        let file = match &replacement {
            // A duplicate shares the status flags, so `finish` bypasses the cache too.
            Some(replacement) => replacement.as_file().try_clone(),
            None => ResolvedPath::resolve(self.path).and_then(|target| {
                File::options().write(true).open(target.get_directory().join(temporary_name))
            }),
        };
        let mut access = self.connect(file)?.bypass_nfs_cache();
        let value = write_part(&mut access)?;
        let values = self.gather_results(access.sync().map(|()| value))?;
        self.run_on_root(|| {
            let replacement = replacement.expect("rank 0 created it");
            finish(replacement.as_file(), values)?;
            replacement.sync()?.commit()
        })?;
        if !self.is_root() {
            // An NFS client then sees the new file at once, in the program's own calls too.
            let _ = ResolvedPath::resolve(self.path);
        }
        Ok(())
    }

    /// `file` is the result of this rank's attempt to open the file. Only rank 0's has to succeed.
    fn connect(&self, file: io::Result<File>) -> Result<FileAccess<'a>, Stop> {
        let access = self.try_connect(file.map(Some))?;
        access.ok_or_else(|| self.attribute_error(0, "the file does not exist".into()))
    }

    fn try_connect(&self, file: io::Result<Option<File>>) -> Result<Option<FileAccess<'a>>, Stop> {
        let mut opened = None;
        let identity = file
            .and_then(|file| file.map(|file| FileIdentity::read(opened.insert(file))).transpose());
        let identities =
            self.gather_results(if self.is_root() { identity } else { identity.or(Ok(None)) })?;
        if self.is_root()
            && let Some(rank @ 1..) = identities.iter().position(Option::is_some)
        {
            let [root, other] = [0, rank].map(|rank| self.call.group.peer(rank));
            let path = self.path.display();
            notice(format!("{path} does not exist on {root}, so the file on {other} is ignored"));
        }
        Ok(FileAccess::new(self.call, opened, &identities))
    }
}

/// Opening a FIFO would block, and neither it nor a device has a length.
fn open_regular(path: &Path, options: &OpenOptions) -> io::Result<File> {
    // A descriptor, such as /dev/stdin, may be open for a regular file.
    if ResolvedPath::resolve(path)?.is_special() && !path.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    options.open(path)
}
