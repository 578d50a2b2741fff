//! A temporary folder that has its name before it exists. A warden that is told the name first
//! removes it, at whatever moment its maker is killed.

use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};

/// It is removed when it is dropped.
pub(crate) struct PrivateFolder(PathBuf);

impl PrivateFolder {
    /// The name is too random for any other folder to have it.
    pub(crate) fn name(parent: &Path, prefix: &str) -> io::Result<Self> {
        let random = BASE64_URL_SAFE_NO_PAD.encode(&super::random_bytes()?[..12]);
        std::path::absolute(parent.join(format!("{prefix}.{random}"))).map(Self)
    }

    pub(crate) fn make(&self) -> io::Result<()> {
        DirBuilder::new().mode(0o700).create(&self.0)
    }

    pub(crate) fn remove(&self) {
        let _ = fs::remove_dir_all(&self.0);
    }

    pub(crate) fn path(&self) -> &Path {
        &self.0
    }
}

impl Drop for PrivateFolder {
    fn drop(&mut self) {
        self.remove();
    }
}
