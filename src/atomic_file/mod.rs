//! Replaces a file atomically. Every output file that ragtag writes in one piece goes through here.
//!
//! The content goes to a temporary file in the target's directory, which is synced and then renamed
//! over the target. Each writer has a temporary file of its own, so the target is always one
//! writer's complete file, whatever fails or runs concurrently.

mod output;
mod temporary;

use std::fs::{self, File, Metadata, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags, PROC_SUPER_MAGIC};
use tempfile::{NamedTempFile, TempPath};

pub(crate) use self::output::Output;
#[cfg(feature = "cli")]
pub use self::output::is_same_file;
pub use self::output::replace_file;

/// The mode of a new file that is not a program, before the umask applies.
pub(crate) const DEFAULT_MODE: u32 = 0o666;

/// The next version of a regular file. Dropping it leaves the previous version as it was.
pub(crate) struct AtomicFile {
    temporary: NamedTempFile,
    target: ResolvedPath,
}

impl AtomicFile {
    /// A file that does not exist yet gets `mode`, less the umask.
    pub(crate) fn create(path: &Path, mode: u32) -> io::Result<Self> {
        let target = ResolvedPath::resolve(path)?;
        if target.is_special() {
            return Err(io::Error::other("it is not a regular file"));
        }
        // The new content of a private file is private from the start.
        let mode = target.metadata.as_ref().map_or(mode, |previous| previous.mode() | 0o200);
        Ok(Self { temporary: temporary::create_in(target.get_directory(), mode & 0o777)?, target })
    }

    pub(crate) fn as_file(&self) -> &File {
        self.temporary.as_file()
    }

    /// The temporary file's name, which is unique and ASCII.
    pub(crate) fn get_temporary_name(&self) -> String {
        self.temporary.path().file_name().unwrap_or_default().to_string_lossy().into_owned()
    }

    /// Ends the writing. A file server may report only here that it is full.
    pub(crate) fn sync(self) -> io::Result<SyncedFile> {
        let (file, temporary) = self.temporary.into_parts();
        if let Some(previous) = &self.target.metadata {
            // Only root can set the owner, and some file systems have no owners or modes.
            let _ = fchown(&file, Some(previous.uid()), Some(previous.gid()))
                .or_else(|_| fchown(&file, None, Some(previous.gid())));
            let _ = file.set_permissions(Permissions::from_mode(previous.mode() & 0o777));
        }
        file.sync_all()?;
        Ok(SyncedFile { temporary, target: self.target })
    }
}

/// An [`AtomicFile`] whose content is on disk.
pub(crate) struct SyncedFile {
    temporary: TempPath,
    target: ResolvedPath,
}

impl SyncedFile {
    /// Replaces the target, and waits until the rename is on disk too.
    pub(crate) fn commit(self) -> io::Result<()> {
        use ErrorKind::{InvalidInput, PermissionDenied, Unsupported};
        self.temporary.persist(&self.target.path)?;
        match self.target.open_directory().and_then(|directory| directory.sync_all()) {
            // The directory is not readable, or its file system cannot sync directories.
            Err(error) if matches!(error.kind(), PermissionDenied | InvalidInput | Unsupported) => {
                Ok(())
            }
            result => result,
        }
    }
}

/// The directory entry that a path leads to, after any symbolic links.
pub(crate) struct ResolvedPath {
    /// Absolute.
    pub(crate) path: PathBuf,
    /// `None` if the entry does not exist.
    metadata: Option<Metadata>,
}

impl ResolvedPath {
    /// Unlike `fs::canonicalize`, this follows a link whose target does not exist. It stops at a
    /// link in procfs, as behind `/dev/stdout`, which stands for a descriptor and not for a name.
    pub(crate) fn resolve(path: &Path) -> io::Result<Self> {
        let mut target = Self { path: std::path::absolute(path)?, metadata: None };
        loop {
            // Opening a directory makes an NFS client revalidate its cached lookups there, which
            // otherwise hide another client's changes for up to a minute.
            let _ = target.open_directory();
            target.metadata = match fs::symlink_metadata(&target.path) {
                Err(error) if error.kind() == ErrorKind::NotFound => None,
                result => Some(result?),
            };
            if !target.metadata.as_ref().is_some_and(Metadata::is_symlink)
                || rustix::fs::statfs(target.get_directory())?.f_type == PROC_SUPER_MAGIC
            {
                return Ok(target);
            }
            // The kernel refuses a cycle here, and another user's link in a directory like /tmp.
            fs::exists(&target.path)?;
            target.path = target.get_directory().join(fs::read_link(&target.path)?);
        }
    }

    /// Whether it is a directory, a FIFO, a device, a socket or a descriptor.
    pub(crate) fn is_special(&self) -> bool {
        match &self.metadata {
            Some(metadata) => !metadata.is_file(),
            None => self.path.as_os_str().as_encoded_bytes().ends_with(b"/"),
        }
    }

    pub(crate) fn get_directory(&self) -> &Path {
        self.path.parent().unwrap_or(&self.path)
    }

    fn open_directory(&self) -> io::Result<File> {
        let flags = OFlags::DIRECTORY | OFlags::CLOEXEC;
        Ok(rustix::fs::open(self.get_directory(), flags, Mode::empty())?.into())
    }
}
