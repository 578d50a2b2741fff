//! Huge pages for large buffers. With small ones, the faults of a fresh buffer cost more than
//! receiving into it does, and a sweep over an array spends time on address translations.

use std::sync::Once;

use rustix::mm::{Advice, madvise};

const HUGE_PAGE: usize = 2 << 20;

/// Asks for huge pages within `memory`. It has the most effect before the first write.
#[allow(unsafe_code, reason = "a system call on memory")]
pub(crate) fn prefer_huge_pages<T>(memory: &mut [T]) {
    let start = memory.as_mut_ptr().cast::<u8>();
    let skipped = start.addr().wrapping_neg() % HUGE_PAGE;
    let len = size_of_val(memory).saturating_sub(skipped) / HUGE_PAGE * HUGE_PAGE;
    if len > 0 {
        // SAFETY: the range lies within `memory`, and this advice changes none of its bytes. A
        // kernel that has no huge pages refuses, which costs only speed.
        let _ = unsafe { madvise(start.add(skipped).cast(), len, Advice::LinuxHugepage) };
    }
}

/// An empty vector that is about to get `len` items.
pub(crate) fn with_room<T>(len: usize) -> Vec<T> {
    let mut items = Vec::new();
    reserve_capacity(&mut items, len);
    items
}

/// Reserves memory for `additional_count` items that are about to be appended.
pub(crate) fn reserve_capacity<T>(items: &mut Vec<T>, additional_count: usize) {
    retain_freed_memory(additional_count.saturating_mul(size_of::<T>()));
    items.reserve(additional_count);
    prefer_huge_pages(items.spare_capacity_mut());
}

/// Call it before allocating `byte_count` bytes that the user will free and ask for again.
///
/// glibc returns free memory to the kernel once there is twice as much as the largest block that
/// has been freed. A call that returns two vectors would then pay for their page faults every time.
/// Freeing one untouched block of the largest size that glibc adapts to raises that threshold to
/// 64 MiB. A threshold that the user has set stays as it is.
pub(crate) fn retain_freed_memory(byte_count: usize) {
    const MAX_ADAPTIVE_SIZE: usize = (32 << 20) - (64 << 10);
    static HAS_RUN: Once = Once::new();
    if byte_count >= 64 << 10 {
        HAS_RUN.call_once(|| {
            let mut block = Vec::<u8>::new();
            // Without the memory, calls are only slower.
            let _ = block.try_reserve_exact(MAX_ADAPTIVE_SIZE);
            drop(std::hint::black_box(block));
        });
    }
}
