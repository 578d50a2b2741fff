//! Creates temporary files, and removes those that killed processes left.
//!
//! A name is `.ragtag.NAMESPACE.PID.RANDOM`, so a process in the same PID namespace can tell whether
//! the writer still runs. Any other goes by the file's age. File locks would not serve: on NFS they
//! may be local to one client, or block for ever. If a running writer's file is removed after all,
//! its rename fails and the target keeps its content.

use std::fs::{self, DirEntry, File};
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;
use std::sync::LazyLock;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use rustix::io::Errno;
use rustix::process::{Pid, getpgid};
use tempfile::NamedTempFile;

use crate::boot_id::get_boot_id;

const PREFIX: &str = ".ragtag.";
/// A temporary file that has not been modified for this long is abandoned.
const IDLE_TIMEOUT: Duration = Duration::from_hours(1);
/// The most directory entries that are scanned for each created file, on average. Without a limit,
/// writing n files to one directory would take time in n².
const ENTRIES_PER_CREATION: usize = 256;

/// Identifies this process's PID namespace among those of all hosts.
static NAMESPACE_ID: LazyLock<u64> = LazyLock::new(|| {
    get_boot_id() ^ fs::metadata("/proc/self/ns/pid").map_or(0, |namespace| namespace.ino())
});

/// Creates a write-only file with `mode`, less the umask.
pub(super) fn create_in(directory: &Path, mode: u32) -> io::Result<NamedTempFile> {
    static SCANS_TO_SKIP: AtomicUsize = AtomicUsize::new(0);
    let prefix = format!("{PREFIX}{:016x}.{}.", *NAMESPACE_ID, std::process::id());
    let open = |path: &Path| File::options().write(true).create_new(true).mode(mode).open(path);
    let created =
        tempfile::Builder::new().prefix(&prefix).rand_bytes(12).make_in(directory, open)?;
    if SCANS_TO_SKIP.try_update(Relaxed, Relaxed, |count| count.checked_sub(1)).is_err() {
        let entry_count = remove_abandoned_files(directory, &created);
        SCANS_TO_SKIP.fetch_add(entry_count / ENTRIES_PER_CREATION, Relaxed);
    }
    Ok(created)
}

/// Returns the number of entries in `directory`. A failure here is no reason to fail the write.
fn remove_abandoned_files(directory: &Path, created: &NamedTempFile) -> usize {
    let mut entry_count = 0;
    for entry in fs::read_dir(directory).into_iter().flatten().map_while(Result::ok) {
        entry_count += 1;
        let name = entry.file_name();
        if let Some((namespace_id, pid)) = name.to_str().and_then(parse_name)
            && created.path().file_name() != Some(&name)
            && (namespace_id == *NAMESPACE_ID && has_exited(pid)
                || get_idle_time(&entry, created.as_file()).is_some_and(|it| it > IDLE_TIMEOUT))
        {
            let _ = fs::remove_file(entry.path());
        }
    }
    entry_count
}

/// The writer's namespace id and process id.
fn parse_name(name: &str) -> Option<(u64, Pid)> {
    let (namespace_id, rest) = name.strip_prefix(PREFIX)?.split_once('.')?;
    let namespace_id =
        u64::from_str_radix(namespace_id, 16).ok().filter(|_| namespace_id.len() == 16)?;
    let pid = rest.split_once('.')?.0.parse().ok().filter(|&pid| pid > 0)?;
    Some((namespace_id, Pid::from_raw(pid)?))
}

/// `getpgid` also finds other users' processes, which procfs may hide. Only procfs shows a zombie.
fn has_exited(pid: Pid) -> bool {
    let read_status = || procfs::process::Process::new(pid.as_raw_pid())?.stat();
    getpgid(Some(pid)) == Err(Errno::SRCH) || read_status().is_ok_and(|status| status.state == 'Z')
}

/// The file that was just `created` gives the file server's time, which may differ from this host's.
fn get_idle_time(entry: &DirEntry, created: &File) -> Option<Duration> {
    let now = created.metadata().ok()?.modified().ok()?;
    now.duration_since(entry.metadata().ok()?.modified().ok()?).ok()
}
