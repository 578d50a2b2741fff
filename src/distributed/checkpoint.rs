//! Saves arrays and a value in one file, which any cluster can load.
//!
//! The file says nothing of who wrote it. Each array has one CRC-32, which can be put together from
//! those of any pieces, so a rank sums only the bytes that it writes or reads.

use std::io;
use std::ops::Range;
use std::path::Path;

use crc32fast::Hasher;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Array;
use super::file_access::FileAccess;
use super::format::{Entry, offsets, read_index, write_index};
use super::layout::Layout;
use super::shared_file::{SharedFile, Stop};
use crate::error::{Error, Result};
use crate::group::Group;
use crate::wire::{Call, Element, Operation, TypeCode, compute_value_digest, encode_value};

/// The offset, length and CRC-32 of one rank's bytes of an array.
type PartChecksum = (u64, u64, u32);

/// An [`Array`] of any element, for [`Group::save`] and [`Group::load`]. You never implement this.
pub trait AnyArray {
    #[doc(hidden)]
    fn describe(&self, name: &str) -> (Entry, &Layout);
    #[doc(hidden)]
    fn get_byte_range(&self, rank: usize, offset: u64) -> Range<u64>;
    #[doc(hidden)]
    fn store(&self, access: &mut FileAccess, offset: u64) -> Result<PartChecksum>;
    #[doc(hidden)]
    fn restore(&mut self, access: &mut FileAccess, offset: u64) -> Result<()>;
}

impl<T: Element> AnyArray for Array<T> {
    fn describe(&self, name: &str) -> (Entry, &Layout) {
        let [element_size, rows, columns] =
            [T::WIRE_SIZE, self.rows(), self.columns()].map(|it| it as u64);
        let (name, element) = (name.to_owned(), T::CODE.0);
        (Entry { name, element, element_size, rows, columns, crc32: 0 }, &self.layout)
    }

    fn get_byte_range(&self, rank: usize, offset: u64) -> Range<u64> {
        self.get_byte_range(rank, offset)
    }

    fn store(&self, access: &mut FileAccess, offset: u64) -> Result<PartChecksum> {
        let range = self.get_byte_range(self.group().rank(), offset);
        compute_checksum(range, |inspect| self.write_part(access, offset, inspect))
    }

    fn restore(&mut self, access: &mut FileAccess, offset: u64) -> Result<()> {
        self.read_part(access, offset)
    }
}

/// # Checkpoints
///
/// These calls are collectives. A path names the file that rank 0 sees, and the other ranks need not
/// share it. A problem on any rank is the same [`Error::File`] on all, and the job can go on.
impl Group {
    /// Writes `value` and the named `arrays` to one file. An earlier file of that name is replaced
    /// only when all of the new one is on disk, so a crash, an error or a concurrent `save` always
    /// leaves one complete checkpoint.
    ///
    /// [`load`](Self::load) gives every rank the same value, so a `value` that differs between ranks
    /// is refused. To save one for each rank, pass the result of
    /// [`all_gather_values`](Self::all_gather_values).
    ///
    /// ```
    /// # let folder = tempfile::tempdir().unwrap();
    /// # let path = folder.path().join("run.checkpoint");
    /// # ragtag::testing::cluster(&[1, 3], |job| {
    /// let mut speed = job.vector(&job.partition(100), |i| i as f64).unwrap();
    /// job.save(&path, &7_u64, &[("speed", &speed)]).unwrap();
    /// let step: u64 = job.load(&path, &mut [("speed", &mut speed)]).unwrap();
    /// # assert_eq!(step, 7);
    /// # });
    /// ```
    pub fn save(
        &self,
        path: impl AsRef<Path>,
        value: &impl Serialize,
        arrays: &[(&str, &dyn AnyArray)],
    ) -> Result<()> {
        let described = arrays.iter().map(|(name, array)| array.describe(name));
        let (call, mut entries) =
            self.check_arguments(self.checkpoint_call(Operation::Save, described))?;
        let offsets = offsets(&entries);
        let value = encode_value(Operation::Save.name(), value).map_err(|error| match error {
            Error::Invalid { problem, .. } => problem,
            other => other.to_string(),
        });
        let write_part = |access: &mut FileAccess| {
            let value = value
                .as_deref()
                .map_err(|reason| access.record_error(io::Error::other(reason.clone())));
            let digest = value.ok().filter(|_| self.size() > 1).map(compute_value_digest);
            let store =
                |((_, array), &offset): (&(_, &dyn AnyArray), _)| array.store(access, offset);
            let checksums = arrays.iter().zip(&offsets).map(store).collect::<Result<Vec<_>>>()?;
            Ok((digest, checksums))
        };
        self.on_file(call, path.as_ref(), |shared| {
            shared.replace(write_part, |file, parts| {
                if let Some(rank) = parts.iter().position(|(digest, _)| *digest != parts[0].0) {
                    let [first, second] = [0, rank].map(|rank| self.peer(rank));
                    return Err(io::Error::other(format!(
                        "the value differs between {first} and {second}; save the result of \
                         broadcast_value or all_gather_values"
                    )));
                }
                for (index, entry) in entries.iter_mut().enumerate() {
                    entry.crc32 =
                        combine_checksums(parts.iter().map(|(_, checksums)| checksums[index]));
                }
                write_index(
                    file,
                    &entries,
                    value.as_ref().expect("every rank has reported its errors"),
                )
            })
        })
    }

    /// Fills the named `arrays` from a checkpoint, and returns its value. They must have the
    /// element, rows and columns that they were saved with, and may have any partition and halo.
    /// With no arrays it reads only the value, which may say how large to make them.
    ///
    /// A file that is damaged, cut short, or of another version, shape or type is refused before
    /// any array changes.
    pub fn load<V: DeserializeOwned>(
        &self,
        path: impl AsRef<Path>,
        arrays: &mut [(&str, &mut dyn AnyArray)],
    ) -> Result<V> {
        let described = arrays.iter().map(|(name, array)| array.describe(name));
        let (call, requested) =
            self.check_arguments(self.checkpoint_call(Operation::Load, described))?;
        self.on_file(call, path.as_ref(), |shared| {
            read_checkpoint(shared, shared.open_for_reading()?, &requested, arrays)
        })
    }

    /// Like [`load`](Self::load), but returns `None` on every rank if there is no such file. Use it
    /// to resume, since `Path::exists` can differ between nodes.
    ///
    /// ```
    /// # let directory = tempfile::tempdir().unwrap();
    /// # let path = directory.path().join("run.checkpoint");
    /// # ragtag::testing::cluster(&[1, 3], |job| {
    /// let mut speed = job.vector(&job.partition(100), |_| 0.0).unwrap();
    /// let step: u64 = job.load_if_exists(&path, &mut [("speed", &mut speed)]).unwrap().unwrap_or(0);
    /// # assert_eq!(step, 0);
    /// # });
    /// ```
    pub fn load_if_exists<V: DeserializeOwned>(
        &self,
        path: impl AsRef<Path>,
        arrays: &mut [(&str, &mut dyn AnyArray)],
    ) -> Result<Option<V>> {
        let described = arrays.iter().map(|(name, array)| array.describe(name));
        let (call, requested) =
            self.check_arguments(self.checkpoint_call(Operation::Load, described))?;
        self.on_file(call, path.as_ref(), |shared| {
            let read = |access| read_checkpoint(shared, access, &requested, arrays);
            shared.open_if_exists()?.map(read).transpose()
        })
    }

    fn checkpoint_call<'a>(
        &self,
        operation: Operation,
        arrays: impl Iterator<Item = (Entry, &'a Layout)>,
    ) -> Result<(Call, Vec<Entry>)> {
        let (mut code, mut entries) = (TypeCode::default(), Vec::<Entry>::new());
        for (entry, layout) in arrays {
            let refuse =
                |it| Err(Error::invalid(operation.name(), format!("{:?} {it}", entry.name)));
            if layout.group.shared.members != self.shared.members {
                return refuse("is an array of another group");
            }
            if entries.iter().any(|earlier| earlier.name == entry.name) {
                return refuse("names two arrays");
            }
            code = code.with_text(&entry.name).with_number(entry.element).with_member(layout.code);
            entries.push(entry);
        }
        Ok((Call { argument: Some(code.0), ..Call::new(operation, TypeCode::default()) }, entries))
    }
}

/// Verifies the value and the `requested` arrays, and only then reads those into `arrays`.
///
/// It can use the NFS cache, since `save` never modifies a file, and the checksums cover the rest.
fn read_checkpoint<V: DeserializeOwned>(
    shared: &SharedFile,
    mut access: FileAccess,
    requested: &[Entry],
    arrays: &mut [(&str, &mut dyn AnyArray)],
) -> Result<V, Stop> {
    let (value, locations) = shared.run_on_root(|| {
        let len = access.get_len();
        let parts = access.use_file(|file| {
            let (entries, value) = read_index(file, len)?;
            Ok((
                value,
                requested
                    .iter()
                    .map(|it| find_array(&entries, it))
                    .collect::<io::Result<Vec<_>>>()?,
            ))
        });
        access.take_result().map(|()| parts.expect("rank 0 has the file"))
    })?;
    let value = value.decode().map_err(|error| access.record_error(error));

    let mut checksums = vec![Vec::new(); arrays.len()];
    for (((_, array), &(offset, _)), checksums) in arrays.iter().zip(&locations).zip(&mut checksums)
    {
        for rank in access.list_served_ranks() {
            let range = array.get_byte_range(rank, offset);
            checksums.push(compute_checksum(range.clone(), |inspect| {
                access.read_range(range, inspect)
            })?);
        }
    }
    let checksums = shared.gather_results(access.take_result().map(|()| checksums))?;
    for (index, (Entry { name, .. }, &(_, crc32))) in requested.iter().zip(&locations).enumerate() {
        if combine_checksums(checksums.iter().flat_map(|it| &it[index]).copied()) != crc32 {
            return Err(Stop::Agreed(format!(
                "the checkpoint is damaged: {name:?} fails its check"
            )));
        }
    }

    for ((_, array), &(offset, _)) in arrays.iter_mut().zip(&locations) {
        array.restore(&mut access, offset)?;
    }
    access.check_unmodified();
    shared.gather_results(access.take_result())?;
    Ok(value.expect("every rank has reported its errors"))
}

/// Where the array starts, and its checksum.
fn find_array(entries: &[Entry], requested: &Entry) -> io::Result<(u64, u32)> {
    let name = &requested.name;
    let reason = match entries.iter().zip(offsets(entries)).find(|(it, _)| it.name == *name) {
        Some((saved, offset)) if saved.shape() == requested.shape() => {
            return Ok((offset, saved.crc32));
        }
        Some((saved, _)) => format!("{name:?} was saved as {saved}, but the array has {requested}"),
        None => {
            let names: Vec<_> = entries.iter().map(|entry| &entry.name).collect();
            format!("the checkpoint has no array {name:?}, only {names:?}")
        }
    };
    Err(io::Error::other(reason))
}

/// `transfer` passes the bytes of `range` to its argument.
fn compute_checksum(
    range: Range<u64>,
    transfer: impl FnOnce(&mut dyn FnMut(&[u8])) -> Result<()>,
) -> Result<PartChecksum> {
    let mut hasher = Hasher::new();
    transfer(&mut |chunk| hasher.update(chunk))?;
    Ok((range.start, range.end - range.start, hasher.finalize()))
}

/// The checksum of an array, from those of all its `parts` in any order.
fn combine_checksums(parts: impl Iterator<Item = PartChecksum>) -> u32 {
    let (mut parts, mut whole) = (Vec::from_iter(parts), Hasher::new());
    parts.sort_unstable();
    for (_, len, crc32) in parts {
        whole.combine(&Hasher::new_with_initial_len(crc32, len));
    }
    whole.finalize()
}
