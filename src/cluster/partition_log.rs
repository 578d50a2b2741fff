//! The partitions that a rank has made and that have not been compared.
//!
//! The group's next collective that connects all ranks carries their digests in its frame headers.
//! Leaving the job compares those that remain. Partitions are identified by the source location that
//! made them, so one that only some ranks make is compared only among those.

use std::panic::Location;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;

use crate::wire::{PartitionDigest, PartitionDigests, TypeCode};

#[derive(Default)]
pub(crate) struct PartitionLog {
    /// One for each location, in the order of first use.
    entries: Mutex<Vec<Entry>>,
    /// Spares most collectives the lock.
    has_entries: AtomicBool,
    is_paused: AtomicBool,
}

struct Entry {
    location: &'static Location<'static>,
    /// Consecutive equal partitions count once, since ranks may repeat one for each local item.
    count: u64,
    last_hash: u64,
    /// A sum does not depend on the order in which threads record.
    hash_sum: u64,
}

impl PartitionLog {
    pub(super) fn record(&self, location: &'static Location<'static>, hash: u64) {
        if self.is_paused.load(Relaxed) {
            return;
        }
        let mut entries = self.entries.lock();
        match entries.iter_mut().find(|entry| entry.location == location) {
            Some(entry) if entry.last_hash == hash => {}
            Some(entry) => {
                (entry.count, entry.last_hash) = (entry.count + 1, hash);
                entry.hash_sum = entry.hash_sum.wrapping_add(hash);
            }
            None => entries.push(Entry { location, count: 1, last_hash: hash, hash_sum: hash }),
        }
        self.has_entries.store(true, Relaxed);
    }

    /// Recording is paused during a collective, in which each rank runs different items.
    #[inline]
    pub(crate) fn set_paused(&self, is_paused: bool) {
        self.is_paused.store(is_paused, Relaxed);
    }

    /// Empties the log.
    #[inline]
    pub(crate) fn take_digests(&self) -> PartitionDigests {
        let digests = self.get_digests();
        if self.has_entries.load(Relaxed) {
            let mut entries = self.entries.lock();
            self.has_entries.store(false, Relaxed);
            entries.clear();
        }
        digests
    }

    /// Entries for which the header has no slot are merged into its last one.
    #[inline]
    pub(crate) fn get_digests(&self) -> PartitionDigests {
        let mut digests = PartitionDigests::default();
        if self.has_entries.load(Relaxed) {
            for (index, entry) in self.entries.lock().iter().enumerate() {
                let slot = &mut digests.0[index.min(PartitionDigests::LEN - 1)];
                *slot = entry.merge_into(*slot);
            }
        }
        digests
    }
}

impl Entry {
    fn merge_into(&self, digest: PartitionDigest) -> PartitionDigest {
        // The directory is left out, because it differs between builds of one source.
        let file_name = self.location.file().rsplit('/').next().unwrap_or_default();
        let numbers =
            [self.location.column().into(), self.count, digest.line.into(), digest.origin.into()];
        let origin = numbers.into_iter().fold(TypeCode::default(), TypeCode::with_number);
        let cuts = TypeCode::default().with_number(self.hash_sum).with_number(digest.cuts.into());
        PartitionDigest {
            line: self.location.line().clamp(1, u16::MAX.into()) as u16,
            origin: (origin.with_text(file_name).0 >> 48) as u16,
            cuts: (cuts.0 >> 32) as u32,
        }
    }
}
