//! An array as plain bytes in a file: its cells row by row, little-endian, with nothing between.

use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;

use super::Array;
use super::file_access::FileAccess;
use super::shared_file::Stop;
use crate::error::Result;
use crate::wire::{BIG_ENDIAN, Element, Filler, Operation, Shape, Target};

/// # Files
///
/// A path names the file that rank 0 of the array's group sees. Ranks that share that file read or
/// write their own parts in parallel, and rank 0 relays the others' parts in chunks. So no shared
/// directory is needed, and an array may be larger than any node's memory. The file holds the cells
/// row by row, little-endian and without padding, and a `usize` takes 8 bytes.
///
/// These calls are collectives. A problem on any rank is the same [`Error::File`](crate::Error::File)
/// on all, and the job can go on.
impl<T: Element> Array<T> {
    /// Makes a file of the array. Any earlier file stays as it is until the new one is complete.
    pub fn write(&self, path: impl AsRef<Path>) -> Result<()> {
        let call = self.layout.call(Operation::Write, T::CODE, u64::MAX);
        self.group().on_file(call, path.as_ref(), |shared| {
            shared.replace(|access| self.write_part(access, 0, &mut |_| {}), |_, _| Ok(()))
        })
    }

    /// Writes the array from byte `offset` on, and leaves the rest of the file, such as a header,
    /// as it is. It creates the file if there is none. It writes in place, so after an error the
    /// range may hold both old and new bytes.
    pub fn write_at(&self, path: impl AsRef<Path>, offset: u64) -> Result<()> {
        let call = self.layout.call(Operation::Write, T::CODE, offset);
        self.group().on_file(call, path.as_ref(), |shared| {
            if offset.checked_add(self.bytes_before(self.layout.len())).is_none() {
                return Err(Stop::Agreed(format!("offset {offset} is too large for a file")));
            }
            let mut access = shared.open_for_writing()?;
            self.write_part(&mut access, offset, &mut |_| {})?;
            shared.gather_results(access.sync()).map(drop)
        })
    }

    /// Fills the array from a file of exactly its size.
    pub fn read(&mut self, path: impl AsRef<Path>) -> Result<()> {
        self.read_file(path.as_ref(), None)
    }

    /// Fills the array from byte `offset` on of a file that may hold more.
    pub fn read_at(&mut self, path: impl AsRef<Path>, offset: u64) -> Result<()> {
        self.read_file(path.as_ref(), Some(offset))
    }

    fn read_file(&mut self, path: &Path, offset: Option<u64>) -> Result<()> {
        let call = self.layout.call(Operation::Read, T::CODE, offset.unwrap_or(u64::MAX));
        let start = offset.unwrap_or(0);
        let end = start.saturating_add(self.bytes_before(self.layout.len()));
        self.group().clone().on_file(call, path, |shared| {
            let mut access = shared.open_for_reading()?.bypass_nfs_cache();
            let len = access.get_len();
            if len < end || (len > end && offset.is_none()) {
                let (rows, columns, element) = (self.rows(), self.columns(), T::CODE);
                return Err(Stop::Agreed(format!(
                    "it has {len} bytes, but {rows} × {columns} cells of {element} end at byte {end}"
                )));
            }
            self.read_part(&mut access, start)?;
            shared.gather_results(access.take_result()).map(drop)
        })
    }

    fn bytes_before(&self, cell: usize) -> u64 {
        (cell as u64).saturating_mul(T::WIRE_SIZE as u64)
    }

    /// The bytes of `rank`'s cells, if the array's start at `offset`.
    pub(super) fn get_byte_range(&self, rank: usize, offset: u64) -> Range<u64> {
        let Range { start, end } = self.layout.cells_of(self.partition().range(rank));
        offset + self.bytes_before(start)..offset + self.bytes_before(end)
    }

    /// `inspect` sees all of this rank's bytes, in order.
    pub(super) fn write_part(
        &self,
        access: &mut FileAccess,
        offset: u64,
        inspect: &mut dyn FnMut(&[u8]),
    ) -> Result<()> {
        let mut position = self.get_byte_range(self.group().rank(), offset).start;
        let mut encoded = Vec::new();
        for cells in self.local().chunks((access.get_chunk_size() / T::WIRE_SIZE).max(1)) {
            let bytes = T::wire_bytes(cells).filter(|_| !BIG_ENDIAN).unwrap_or_else(|| {
                encoded.resize(cells.len() * T::WIRE_SIZE, 0);
                let mut out = encoded.as_mut_slice();
                cells.iter().for_each(|cell| cell.write_to(&mut out, BIG_ENDIAN));
                &encoded
            });
            inspect(bytes);
            access.write_chunk(bytes, position)?;
            position += bytes.len() as u64;
        }
        access.relay_writes(&|rank| self.get_byte_range(rank, offset))
    }

    pub(super) fn read_part(&mut self, access: &mut FileAccess, offset: u64) -> Result<()> {
        let range = self.get_byte_range(self.group().rank(), offset);
        let shape = Shape { element: T::CODE, length: range.end - range.start, big_endian: false };
        let mut filler = Filler::new(self.local_mut());
        filler.open(shape).expect("the range has the length of the local cells");
        match filler.space().filter(|_| !access.is_relayed()) {
            Some(memory) => _ = access.use_file(|file| file.read_exact_at(memory, range.start)),
            None => access.read_range(range, |chunk| filler.write(chunk))?,
        }
        if let Err(expected) = filler.close() {
            access.record_error(io::Error::other(format!("this rank can only take {expected}")));
        }
        access.relay_reads(&|rank| self.get_byte_range(rank, offset))
    }
}
