//! Output that is written from start to end, and can therefore also go to a FIFO or a device.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use super::{AtomicFile, DEFAULT_MODE, ResolvedPath};
use crate::error::{Error, Result};

/// Like [`std::fs::write`], but an earlier file is replaced only when all of `contents` is on disk.
///
/// The file keeps its permissions, and a symbolic link, a FIFO or a device is written through. This
/// is not a collective: call it on the one rank that has the data.
///
/// ```
/// # let directory = tempfile::tempdir()?;
/// # let path = directory.path().join("summary.txt");
/// ragtag::replace_file(&path, "converged\n")?;
/// assert_eq!(std::fs::read_to_string(&path)?, "converged\n");
/// # Ok::<(), ragtag::Error>(())
/// ```
pub fn replace_file(path: impl AsRef<Path>, contents: impl AsRef<[u8]>) -> Result<()> {
    let path = path.as_ref();
    Output::open(path)
        .and_then(|output| output.write(|mut file| file.write_all(contents.as_ref())))
        .map_err(|error| Error::File { path: path.into(), problem: error.to_string() })
}

/// A destination that was found to be writable, possibly long before its content exists.
pub(crate) enum Output {
    /// A regular file to replace. The path is absolute, since the working directory may change.
    Regular(PathBuf),
    Stream(File),
}

impl Output {
    /// Leaves no temporary file until [`Self::write`], so a run that is killed leaves none either.
    pub(crate) fn open(path: &Path) -> io::Result<Self> {
        let target = ResolvedPath::resolve(path)?;
        if !target.is_special() {
            return AtomicFile::create(&target.path, DEFAULT_MODE)
                .map(|_| Self::Regular(target.path));
        }
        // A duplicate shares the stream's offset, so that the process's other output is not
        // overwritten if the stream is redirected to a file.
        let (stdout, stderr) = (io::stdout(), io::stderr());
        match [stdout.as_fd(), stderr.as_fd()].into_iter().find(|it| is_same_file(it, path)) {
            Some(stream) => Ok(Self::Stream(stream.try_clone_to_owned()?.into())),
            None => File::options().append(true).open(path).map(Self::Stream),
        }
    }

    pub(crate) fn write(self, write: impl FnOnce(&File) -> io::Result<()>) -> io::Result<()> {
        match self {
            Self::Stream(stream) => write(&stream),
            Self::Regular(path) => {
                let file = AtomicFile::create(&path, DEFAULT_MODE)?;
                write(file.as_file())?;
                file.sync()?.commit()
            }
        }
    }
}

/// Whether `path` leads to the open `file`.
pub fn is_same_file(file: impl AsFd, path: &Path) -> bool {
    let (Ok(open), Ok(named)) = (rustix::fs::fstat(file), rustix::fs::stat(path)) else {
        return false;
    };
    (open.st_dev, open.st_ino) == (named.st_dev, named.st_ino)
}
