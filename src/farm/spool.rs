//! Holds tasks' output until its turn: a little in memory, and the rest in one nameless file.

use std::fs::File;
use std::io::{self, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use parking_lot::Mutex;
use rustix::fs::{FallocateFlags, fallocate};

const PIECE: usize = 64 << 10;

/// The most memory for all output together.
const IN_MEMORY: usize = 4 << 20;

#[derive(Default)]
struct Store {
    file: Option<Arc<File>>,
    end: u64,
    on_disk: u64,
    in_memory: usize,
}

/// The store that all captures share.
#[derive(Clone, Default)]
pub(super) struct Spool(Arc<Mutex<Store>>);

/// One stream of one attempt.
pub(super) struct Capture {
    spool: Spool,
    /// Its start, in memory.
    head: Vec<u8>,
    extents: Vec<Range<u64>>,
}

impl Capture {
    pub(super) fn new(spool: &Spool) -> Self {
        Self { spool: spool.clone(), head: Vec::new(), extents: Vec::new() }
    }

    pub(super) fn len(&self) -> u64 {
        self.head.len() as u64 + self.extents.iter().map(|it| it.end - it.start).sum::<u64>()
    }

    pub(super) fn push(&mut self, bytes: &[u8]) -> io::Result<()> {
        let mut store = self.spool.0.lock();
        if self.extents.is_empty() && store.in_memory + bytes.len() <= IN_MEMORY {
            store.in_memory += bytes.len();
            self.head.extend_from_slice(bytes);
            return Ok(());
        }
        let file = store.file.clone().map_or_else(|| tempfile::tempfile().map(Arc::new), Ok)?;
        let added = store.end..store.end + bytes.len() as u64;
        file.write_all_at(bytes, added.start)?;
        (store.file, store.end) = (Some(file), added.end);
        store.on_disk += bytes.len() as u64;
        match self.extents.last_mut() {
            Some(last) if last.end == added.start => last.end = added.end,
            _ => self.extents.push(added),
        }
        Ok(())
    }

    /// Writes all of it, and gives the last byte.
    pub(super) fn copy_to(&self, out: &mut impl Write) -> io::Result<Option<u8>> {
        out.write_all(&self.head)?;
        let (mut piece, file) = (Vec::new(), self.spool.0.lock().file.clone());
        for (extent, file) in self.extents.iter().zip(file.iter().cycle()) {
            for start in extent.clone().step_by(PIECE) {
                piece.resize((extent.end - start).min(PIECE as u64) as usize, 0);
                file.read_exact_at(&mut piece, start)?;
                out.write_all(&piece)?;
            }
        }
        Ok(piece.last().or(self.head.last()).copied())
    }
}

impl Drop for Capture {
    fn drop(&mut self) {
        let mut store = self.spool.0.lock();
        store.in_memory -= self.head.len();
        store.on_disk -= self.len() - self.head.len() as u64;
        if store.on_disk == 0 {
            (store.file, store.end) = (None, 0);
        }
        for (extent, file) in self.extents.iter().zip(store.file.iter().cycle()) {
            // Where a filesystem has no holes, the room comes back when the file is let go.
            let hole = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
            let _ = fallocate(file, hole, extent.start, extent.end - extent.start);
        }
    }
}
