//! The checkpoint file, as the book's "Checkpoint format" gives it. Released files must always
//! open, so any change needs a new version number, and a reader for the old one.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::{fmt, io};

use byteorder::{ByteOrder, LittleEndian};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::wire::{TypeCode, decode_value};

/// The first byte is no text, and the last shows a copy that changed line ends.
const MAGIC: &[u8; 8] = b"\x89RAGTAG\n";
const VERSION: u32 = 2;
pub(super) const HEAD_LEN: u64 = 32;
/// Every rank receives all of the index. Large data belongs in arrays.
const LONGEST_INDEX: u64 = 1 << 30;

/// One array in the index. The names of the fields are part of the format.
#[derive(Clone, Serialize, Deserialize)]
pub struct Entry {
    pub(super) name: String,
    pub(super) element: u64,
    pub(super) element_size: u64,
    pub(super) rows: u64,
    pub(super) columns: u64,
    pub(super) crc32: u32,
}

impl Entry {
    pub(super) fn shape(&self) -> [u64; 4] {
        [self.element, self.element_size, self.rows, self.columns]
    }
}

impl fmt::Display for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} × {} cells of {}", self.rows, self.columns, TypeCode(self.element))
    }
}

/// Where each array starts, and then where the index does.
pub(super) fn offsets(entries: &[Entry]) -> Vec<u64> {
    let mut offsets = vec![HEAD_LEN];
    for (at, entry) in entries.iter().enumerate() {
        let len = entry.rows.saturating_mul(entry.columns).saturating_mul(entry.element_size);
        offsets.push(offsets[at].saturating_add(len));
    }
    offsets
}

/// Completes a file whose arrays have been written. `value` is the result of `encode_value`.
pub(super) fn write_index(file: &File, entries: &[Entry], value: &[u8]) -> io::Result<()> {
    let mut index = Vec::new();
    ciborium::into_writer(entries, &mut index).map_err(io::Error::other)?;
    index.extend_from_slice(value);
    if index.len() as u64 > LONGEST_INDEX {
        return Err(io::Error::other("the value takes over 1 GiB; put large data in arrays"));
    }
    let (mut head, start) = ([0; HEAD_LEN as usize], offsets(entries)[entries.len()]);
    head[..8].copy_from_slice(MAGIC);
    LittleEndian::write_u32_into(&[VERSION, crc32fast::hash(&index)], &mut head[8..16]);
    LittleEndian::write_u64_into(&[start, index.len() as u64], &mut head[16..]);
    file.write_all_at(&index, start)?;
    file.write_all_at(&head, 0)
}

/// A checkpoint's value, as the file has it.
#[derive(Serialize, Deserialize)]
pub(super) struct StoredValue {
    version: u32,
    #[serde(with = "serde_bytes")]
    bytes: Vec<u8>,
}

impl StoredValue {
    pub(super) fn decode<V: DeserializeOwned>(&self) -> io::Result<V> {
        let decoded = match self.version {
            1 => decode_version_1(&self.bytes),
            _ => decode_value(&self.bytes),
        };
        decoded.map_err(|expected| {
            io::Error::other(format!("the checkpoint's value is not {expected}"))
        })
    }
}

/// Version 1 has ciborium's mapping from serde to CBOR, and any depth. ciborium's reader recurses
/// without checking its stack, so each attempt runs on a stack that suits its depth limit.
fn decode_version_1<V: DeserializeOwned>(bytes: &[u8]) -> Result<V, String> {
    use ciborium::de::{Error, from_reader_with_recursion_limit};
    const MAX_DEPTH: usize = 1 << 16;
    const STACK_BYTES_PER_LEVEL: usize = 16 << 10;
    let mut depth_limit = 1 << 8;
    let reason = loop {
        let decode = || from_reader_with_recursion_limit(bytes, depth_limit);
        match stacker::grow(depth_limit * STACK_BYTES_PER_LEVEL, decode) {
            Ok(value) => return Ok(value),
            Err(Error::RecursionLimitExceeded) if depth_limit < MAX_DEPTH => depth_limit *= 4,
            Err(Error::RecursionLimitExceeded) => {
                break format!("it is nested more than {MAX_DEPTH} levels deep");
            }
            Err(Error::Semantic(_, reason)) => break reason,
            Err(other) => break other.to_string(),
        }
    };
    Err(format!("a {} ({reason})", std::any::type_name::<V>()))
}

/// Verifies the header and the index of a file of `len` bytes.
pub(super) fn read_index(file: &File, len: u64) -> io::Result<(Vec<Entry>, StoredValue)> {
    let refuse = |problem: String| Err(io::Error::other(problem));
    let mut head = [0; HEAD_LEN as usize];
    let present = len.min(HEAD_LEN) as usize;
    file.read_exact_at(&mut head[..present], 0)?;
    if !MAGIC.starts_with(&head[..present.min(MAGIC.len())]) {
        return refuse("it is not a ragtag checkpoint".into());
    }
    if len < HEAD_LEN {
        return refuse(format!("the checkpoint is cut short: it has only {len} bytes"));
    }
    let [version, crc32] = [8, 12].map(|at| LittleEndian::read_u32(&head[at..]));
    let [start, index_len] = [16, 24].map(|at| LittleEndian::read_u64(&head[at..]));
    if !(1..=VERSION).contains(&version) {
        return refuse(format!(
            "the checkpoint has format version {version}, and this ragtag reads versions 1 to {VERSION}"
        ));
    }
    let expected = start.saturating_add(index_len);
    if len != expected || index_len > LONGEST_INDEX {
        let state = if len < expected { "cut short" } else { "damaged" };
        return refuse(format!("the checkpoint is {state}: it has {len} bytes, not {expected}"));
    }
    let mut index = vec![0; index_len as usize];
    file.read_exact_at(&mut index, start)?;
    let mut rest = index.as_slice();
    let entries = (crc32fast::hash(&index) == crc32)
        .then(|| ciborium::from_reader::<Vec<Entry>, _>(&mut rest).ok())
        .flatten()
        .filter(|entries| offsets(entries).last() == Some(&start));
    let Some(entries) = entries else {
        return refuse("the checkpoint is damaged: its index fails its check".into());
    };
    index.drain(..index.len() - rest.len());
    Ok((entries, StoredValue { version, bytes: index }))
}
