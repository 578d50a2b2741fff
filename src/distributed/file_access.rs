//! Moves each rank's bytes to or from rank 0's file.
//!
//! A rank that [shares](super::file_identity) the file uses it directly. Rank 0 relays for the
//! others, one rank and one chunk at a time. The receiver asks for each chunk with an empty message,
//! so no rank buffers more than one.
//!
//! An I/O error does not end these transfers, which would leave a peer waiting. It is recorded,
//! further I/O is skipped, and the caller reports it to all ranks.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use rustix::fs::{OFlags, fcntl_setfl};

use super::file_identity::{FileIdentity, FileSystem};
use crate::error::Result;
use crate::group::Collective;

/// The bytes in one message, read or write. They should still be in the cache for their checksum.
const CHUNK_SIZE: usize = 1 << 20;
/// With `O_DIRECT` each call waits for the server, so it has to carry several NFS requests.
const UNCACHED_CHUNK_SIZE: usize = 16 << 20;

/// Gives a rank's byte range in the file.
pub(super) type RangeOfRank<'a> = &'a dyn Fn(usize) -> Range<u64>;

/// One rank's end of a file during a collective call.
pub struct FileAccess<'a> {
    call: &'a Collective<'a>,
    /// `None` if rank 0 relays for this rank.
    file: Option<File>,
    /// On rank 0, the ranks that it relays for.
    relayed_ranks: Vec<usize>,
    /// The file when it was opened. For a relayed rank, it is rank 0's view.
    identity: FileIdentity,
    chunk_size: usize,
    /// The first I/O error.
    error: Option<io::Error>,
}

impl<'a> FileAccess<'a> {
    /// `identities` has an entry for each rank that opened a file. Returns `None` if rank 0 has none.
    pub(super) fn new(
        call: &'a Collective<'a>,
        file: Option<File>,
        identities: &[Option<FileIdentity>],
    ) -> Option<Self> {
        let root = identities[0]?;
        let get_shared = |rank: usize| identities[rank].filter(|it| it.is_shared_with(&root));
        let local = get_shared(call.rank());
        let is_relayed = |&rank: &usize| call.rank() == 0 && get_shared(rank).is_none();
        Some(Self {
            call,
            file: local.and(file),
            relayed_ranks: call.others().filter(is_relayed).collect(),
            identity: local.unwrap_or(root),
            chunk_size: CHUNK_SIZE,
            error: None,
        })
    }

    /// Makes reads and writes on NFS go to the server, for exactly their bytes. A client's cache
    /// writes back whole pages, with stale bytes where another client's range begins. `O_DIRECT`
    /// needs no alignment on NFS.
    pub(super) fn bypass_nfs_cache(mut self) -> Self {
        if !self.is_relayed() && self.identity.file_system == FileSystem::Nfs {
            self.use_file(|file| Ok(fcntl_setfl(file, OFlags::DIRECT)?));
            self.chunk_size = UNCACHED_CHUNK_SIZE;
        }
        self
    }

    /// The file's length when it was opened.
    pub(super) fn get_len(&self) -> u64 {
        self.identity.len
    }

    pub(super) fn get_chunk_size(&self) -> usize {
        self.chunk_size
    }

    pub(super) fn is_relayed(&self) -> bool {
        self.file.is_none()
    }

    /// Runs `operation`, unless this rank is relayed or has had an error.
    pub(super) fn use_file<R>(
        &mut self,
        operation: impl FnOnce(&File) -> io::Result<R>,
    ) -> Option<R> {
        let file = self.file.as_ref().filter(|_| self.error.is_none())?;
        operation(file).map_err(|error| self.record_error(error)).ok()
    }

    pub(super) fn record_error(&mut self, error: io::Error) {
        self.error.get_or_insert(error);
    }

    /// Returns the first I/O error since the last call of this.
    pub(super) fn take_result(&mut self) -> io::Result<()> {
        self.error.take().map_or(Ok(()), Err)
    }

    /// Records an error if the file has been written to since it was opened.
    pub(super) fn check_unmodified(&mut self) {
        if self.use_file(FileIdentity::read).is_some_and(|it| !it.has_same_content(&self.identity))
        {
            self.record_error(io::Error::other("the file was modified while it was being read"));
        }
    }

    /// Waits until this rank's writes are on disk, and closes the file.
    pub(super) fn sync(mut self) -> io::Result<()> {
        self.use_file(File::sync_data);
        self.take_result()
    }

    /// Writes the next chunk of this rank's range. After the last, call [`Self::relay_writes`].
    pub(super) fn write_chunk(&mut self, chunk: &[u8], offset: u64) -> Result<()> {
        if self.is_relayed() {
            self.call.recv::<u8, [u8]>(0, &mut [])?;
            return self.call.send(0, chunk);
        }
        self.use_file(|file| file.write_all_at(chunk, offset));
        Ok(())
    }

    /// On rank 0, receives and writes the chunks of each relayed rank.
    pub(super) fn relay_writes(&mut self, get_range: RangeOfRank) -> Result<()> {
        let mut chunk = Vec::<u8>::new();
        for rank in self.relayed_ranks.clone() {
            let Range { start: mut offset, end } = get_range(rank);
            while offset < end {
                self.call.send_recv(Some(rank), &[], Some(rank), &mut chunk)?;
                self.use_file(|file| file.write_all_at(&chunk, offset));
                offset += chunk.len() as u64;
            }
        }
        Ok(())
    }

    /// Passes this rank's `range` to `consume` in chunks. Then call [`Self::relay_reads`].
    pub(super) fn read_range(
        &mut self,
        range: Range<u64>,
        mut consume: impl FnMut(&[u8]),
    ) -> Result<()> {
        let mut chunk = Vec::new();
        for range in split_range(range, self.chunk_size) {
            match self.is_relayed() {
                true => self.call.send_recv(Some(0), &[], Some(0), &mut chunk)?,
                false => self.read_chunk(range, &mut chunk),
            }
            consume(&chunk);
        }
        Ok(())
    }

    /// On rank 0, reads and sends the chunks of each relayed rank.
    pub(super) fn relay_reads(&mut self, get_range: RangeOfRank) -> Result<()> {
        let mut chunk = Vec::new();
        for rank in self.relayed_ranks.clone() {
            // A relayed rank's `chunk_size` is always `CHUNK_SIZE`.
            for range in split_range(get_range(rank), CHUNK_SIZE) {
                self.read_chunk(range, &mut chunk);
                self.call.recv::<u8, [u8]>(rank, &mut [])?;
                self.call.send(rank, &chunk)?;
            }
        }
        Ok(())
    }

    /// The ranks whose ranges this rank reads from the file: itself and those that it relays for.
    pub(super) fn list_served_ranks(&self) -> Vec<usize> {
        let local = self.file.as_ref().map(|_| self.call.rank());
        local.into_iter().chain(self.relayed_ranks.iter().copied()).collect()
    }

    /// After an error, `chunk` is empty.
    fn read_chunk(&mut self, range: Range<u64>, chunk: &mut Vec<u8>) {
        chunk.resize((range.end - range.start) as usize, 0);
        if self.use_file(|file| file.read_exact_at(chunk, range.start)).is_none() {
            chunk.clear();
        }
    }
}

fn split_range(range: Range<u64>, size: usize) -> impl Iterator<Item = Range<u64>> {
    let end = range.end;
    range.step_by(size).map(move |start| start..end.min(start.saturating_add(size as u64)))
}
