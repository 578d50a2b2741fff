//! Raises the soft limit on open files as far as the process's jobs need. Child processes inherit
//! the limit, and `select` breaks above 1024, so a sufficient limit is left unchanged.

use std::fs;

use parking_lot::Mutex;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// For the launcher's connection, hwloc, the listeners, the pollers and the program's own files.
const SPARE_COUNT: u64 = 64;

/// The sum of all reservations. Jobs connect on demand, so their sockets may not be open yet.
static RESERVED_COUNT: Mutex<u64> = Mutex::new(0);

/// Descriptors that a job may open until this is dropped.
pub(super) struct FileReservation(u64);

impl FileReservation {
    /// A hard limit that is too low is no error, since most jobs connect only some pairs of ranks.
    pub(super) fn new(count: usize) -> Self {
        let mut reserved_count = RESERVED_COUNT.lock();
        *reserved_count += count as u64;
        let limit = getrlimit(Resource::Nofile);
        let (soft_limit, free_count) =
            (limit.current.unwrap_or(u64::MAX), *reserved_count + SPARE_COUNT);
        // Descriptors are allocated lowest first, so probing one usually spares listing them all.
        let is_open =
            |descriptor| fs::symlink_metadata(format!("/proc/self/fd/{descriptor}")).is_ok();
        if soft_limit.checked_sub(free_count).is_none_or(is_open) {
            // Listing fails when every descriptor is in use.
            let open_count =
                fs::read_dir("/proc/self/fd").map_or(soft_limit, |it| it.count() as u64);
            let current =
                (open_count + free_count).clamp(soft_limit, limit.maximum.unwrap_or(u64::MAX));
            // After a failure, the call that needs a descriptor reports EMFILE.
            let _ = setrlimit(Resource::Nofile, Rlimit { current: Some(current), ..limit });
        }
        Self(count as u64)
    }
}

impl Drop for FileReservation {
    fn drop(&mut self) {
        *RESERVED_COUNT.lock() -= self.0;
    }
}
