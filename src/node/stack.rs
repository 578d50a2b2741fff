//! The stack size of the threads that run user code. Code that `main` survives must not overflow
//! the stack on one of them.

use std::thread;

use rustix::process::{Resource, getrlimit};

const MIB: u64 = 1 << 20;
/// The standard library's default for a new thread.
const MIN_SIZE: u64 = 2 * MIB;
const IS_32_BIT: bool = usize::BITS == 32;
/// Replaces an unlimited `RLIMIT_STACK`. Only the pages that a thread touches take memory.
const UNLIMITED_SIZE: u64 = if IS_32_BIT { 8 * MIB } else { 256 * MIB };
const ADDRESS_SPACE: u64 = if IS_32_BIT { 3 << 30 } else { 1 << 46 };

/// A builder for one of `thread_count` threads that run user code.
pub(crate) fn build_user_thread(name: impl Into<String>, thread_count: usize) -> thread::Builder {
    let system = rustix::system::sysinfo();
    #[allow(clippy::useless_conversion, reason = "the field has 32 bits on some targets")]
    let memory = u64::from(system.totalram) * u64::from(system.mem_unit);
    let address_space = getrlimit(Resource::As).current.unwrap_or(u64::MAX).min(ADDRESS_SPACE);
    let stack_limit = getrlimit(Resource::Stack).current;
    let size = compute_stack_size(stack_limit, memory, address_space, thread_count);
    let requested = std::env::var("RUST_MIN_STACK").ok().and_then(|text| text.parse().ok());
    thread::Builder::new().name(name.into()).stack_size(requested.unwrap_or(0).max(size as usize))
}

/// The stack of `main` grows on demand, but a thread's is mapped whole. Linux refuses a mapping
/// that exceeds the memory, and the stacks must leave most of the address space to the heap.
fn compute_stack_size(
    stack_limit: Option<u64>,
    memory: u64,
    address_space: u64,
    thread_count: usize,
) -> u64 {
    let max_size = (memory / 2).min(address_space / 8 / thread_count.max(1) as u64);
    stack_limit.unwrap_or(UNLIMITED_SIZE).min(max_size).max(MIN_SIZE)
}

#[test]
fn stacks_follow_the_limit_and_fit_the_machine() {
    let compute_mib = |limit_mib: Option<u64>, address_space, thread_count| {
        let limit = limit_mib.map(|mib| mib * MIB);
        compute_stack_size(limit, 16 << 30, address_space, thread_count) / MIB
    };
    assert_eq!(compute_mib(Some(4096), 1 << 46, 512), 4096);
    assert_eq!(compute_mib(Some(1 << 20), 1 << 46, 1), 8192);
    assert_eq!(compute_mib(Some(1), 1 << 46, 4), 2);
    assert_eq!(compute_mib(Some(8), 3 << 30, 16), 8);
    assert_eq!(compute_mib(None, 3 << 30, 400), 2);
}
