//! Gives each fetch plan of the process its own range of slot numbers.
//!
//! A slot has 32 bits, because the speed of a sparse product is that of reading its slots. That
//! leaves no bits for a plan's id. But with disjoint ranges, the bounds check of a lookup also
//! rejects the slots of every other plan.

use std::collections::BTreeMap;

use parking_lot::Mutex;

const SLOT_COUNT: u64 = 1 << 32;

static ALLOCATOR: Mutex<Allocator> = Mutex::new(Allocator::new());

/// Slot numbers that are reserved until this is dropped.
pub(super) struct SlotRange {
    start: u32,
}

impl SlotRange {
    /// Returns `None` if no `len` consecutive numbers are free.
    pub(super) fn reserve(len: usize) -> Option<Self> {
        ALLOCATOR.lock().allocate(len.max(1) as u64).map(|start| Self { start: start as u32 })
    }

    #[inline]
    pub(super) fn get_start(&self) -> u32 {
        self.start
    }
}

impl Drop for SlotRange {
    fn drop(&mut self) {
        ALLOCATOR.lock().reserved.remove(&self.start.into());
    }
}

/// A next-fit allocator. Slots can outlive their plan, so a freed range is reused as late as
/// possible: after the search has wrapped around.
struct Allocator {
    /// The end of each reserved range, by its start.
    reserved: BTreeMap<u64, u64>,
    /// The end of the latest range.
    cursor: u64,
}

impl Allocator {
    const fn new() -> Self {
        Self { reserved: BTreeMap::new(), cursor: 0 }
    }

    fn allocate(&mut self, len: u64) -> Option<u64> {
        let start = self.find_gap(self.cursor, len).or_else(|| self.find_gap(0, len))?;
        self.cursor = start + len;
        self.reserved.insert(start, self.cursor);
        Some(start)
    }

    /// The first free range of `len` numbers from `start` on. No reserved range straddles `start`.
    fn find_gap(&self, mut start: u64, len: u64) -> Option<u64> {
        for (&reserved_start, &reserved_end) in self.reserved.range(start..) {
            if reserved_start - start >= len {
                break;
            }
            start = reserved_end;
        }
        (SLOT_COUNT - start >= len).then_some(start)
    }
}

#[test]
fn ranges_never_overlap_and_are_reused_last() {
    const QUARTER: u64 = SLOT_COUNT / 4;
    let mut allocator = Allocator::new();
    assert_eq!([QUARTER; 2].map(|len| allocator.allocate(len)), [Some(0), Some(QUARTER)]);
    allocator.reserved.remove(&QUARTER);
    assert_eq!(allocator.allocate(QUARTER), Some(2 * QUARTER));
    assert_eq!(allocator.allocate(QUARTER + 1), None);
    let starts = [QUARTER, QUARTER, 1].map(|len| allocator.allocate(len));
    assert_eq!(starts, [Some(3 * QUARTER), Some(QUARTER), None]);
}
