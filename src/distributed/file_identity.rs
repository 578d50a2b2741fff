//! Decides whether a rank has opened the same file as rank 0, and can safely use it in parallel.
//!
//! Equal paths prove nothing, since a node may have a copy of its own. Equal inode numbers and
//! change times do, since no program can give them to a copy. In any doubt the answer is no, which
//! costs only speed.

use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;

use serde::{Deserialize, Serialize};

use crate::boot_id::get_boot_id;
use crate::wire::TypeCode;

/// What concurrent writes to disjoint byte ranges of one file do on a file system.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum FileSystem {
    /// They are coherent on this host, and with NFS clients of this host.
    Local,
    /// They are coherent between hosts.
    Parallel,
    /// They are coherent between hosts with `O_DIRECT`.
    Nfs,
    /// They may overwrite each other between hosts, as with SMB or an object store behind FUSE.
    Unknown,
}

impl FileSystem {
    fn detect(file: &File) -> Self {
        const EXT4: u32 = 0xef53;
        const XFS: u32 = 0x5846_5342;
        const BTRFS: u32 = 0x9123_683e;
        const ZFS: u32 = 0x2fc1_2fc1;
        const TMPFS: u32 = 0x0102_1994;
        const LUSTRE: u32 = 0x0bd0_0bd0;
        const GPFS: u32 = 0x4750_4653;
        const CEPH: u32 = 0x00c3_6400;
        const NFS: u32 = 0x6969;
        #[allow(clippy::unnecessary_cast, reason = "the field's type depends on the architecture")]
        match rustix::fs::fstatfs(file).map(|status| status.f_type as u32) {
            Ok(EXT4 | XFS | BTRFS | ZFS | TMPFS) => Self::Local,
            Ok(LUSTRE | GPFS | CEPH) => Self::Parallel,
            Ok(NFS) => Self::Nfs,
            _ => Self::Unknown,
        }
    }
}

/// An open file, as one rank sees it.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct FileIdentity {
    pub(super) file_system: FileSystem,
    pub(super) len: u64,
    /// Seconds and nanoseconds.
    modification_time: (i64, i64),
    /// A hash of the boot id and the device number, which together name one page cache.
    mount: u64,
    /// A hash of the inode number and the status change time.
    version: u64,
}

impl FileIdentity {
    pub(super) fn read(file: &File) -> io::Result<Self> {
        let metadata = file.metadata()?;
        let hash = TypeCode::default();
        let change_time = [metadata.ctime(), metadata.ctime_nsec()].map(i64::cast_unsigned);
        Ok(Self {
            file_system: FileSystem::detect(file),
            len: metadata.len(),
            modification_time: (metadata.mtime(), metadata.mtime_nsec()),
            mount: hash.with_number(get_boot_id()).with_number(metadata.dev()).0,
            version: change_time
                .into_iter()
                .fold(hash.with_number(metadata.ino()), TypeCode::with_number)
                .0,
        })
    }

    /// Whether both are one file, in which each rank can read and write its own byte range.
    pub(super) fn is_shared_with(&self, other: &Self) -> bool {
        use FileSystem::{Local, Unknown};
        let is_coherent = self.mount == other.mount
            || !matches!(
                (self.file_system, other.file_system),
                (Unknown, _) | (_, Unknown) | (Local, Local)
            );
        is_coherent && self.version == other.version && self.has_same_content(other)
    }

    /// Compares two views of one file. Renaming another file over it changes only its `version`.
    pub(super) fn has_same_content(&self, other: &Self) -> bool {
        (self.len, self.modification_time) == (other.len, other.modification_time)
    }
}

#[test]
fn a_file_is_shared_only_on_one_mount_or_on_a_coherent_network_file_system() {
    use FileSystem::{Local, Nfs, Parallel, Unknown};
    let create = |file_system, mount, version| FileIdentity {
        file_system,
        len: 1,
        modification_time: (0, 0),
        mount,
        version,
    };
    for (root, other, expected) in [
        (Local, Nfs, true),
        (Nfs, Nfs, true),
        (Parallel, Parallel, true),
        (Local, Local, false),
        (Unknown, Unknown, false),
        (Nfs, Unknown, false),
    ] {
        assert_eq!(create(root, 0, 0).is_shared_with(&create(other, 1, 0)), expected);
        assert!(create(root, 0, 0).is_shared_with(&create(root, 0, 0)));
        assert!(!create(root, 0, 0).is_shared_with(&create(other, 0, 1)));
    }
}
