//! Identifies the running kernel, within which process ids and device numbers have a meaning.

use std::sync::LazyLock;

/// Equal for two processes only if one kernel runs both. Without procfs, each process has its own.
pub(crate) fn get_boot_id() -> u64 {
    static BOOT_ID: LazyLock<u64> = LazyLock::new(|| {
        let uuid = procfs::sys::kernel::random::boot_id().unwrap_or_default().replace('-', "");
        u128::from_str_radix(&uuid, 16)
            .map_or_else(|_| getrandom::u64().unwrap_or_default(), |id| id as u64)
    });
    *BOOT_ID
}
