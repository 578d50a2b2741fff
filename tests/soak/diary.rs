//! What a rank has done so far, in a file, since its output is lost with the launcher.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

/// While no file has this name, a job that waits for its fault goes on.
pub const RELEASE: &str = "release";

pub struct Diary(PathBuf);

impl Diary {
    pub fn of(folder: &Path, rank: usize) -> Self {
        Self(folder.join(format!("diary.{rank}")))
    }

    pub fn write(&self, entry: &str) {
        let mut file = File::options().create(true).append(true).open(&self.0).unwrap();
        file.write_all((entry.replace('\n', " ") + "\n").as_bytes()).unwrap();
    }

    pub fn text(&self) -> String {
        fs::read_to_string(&self.0).unwrap_or_default()
    }

    /// The rest of the latest entry that starts with `prefix`.
    pub fn last(&self, prefix: &str) -> Option<String> {
        let text = self.text();
        let entries = text.split_inclusive('\n').filter_map(|line| line.strip_suffix('\n'));
        entries.filter_map(|entry| entry.strip_prefix(prefix)).next_back().map(Into::into)
    }

    pub fn number(&self, prefix: &str) -> Option<u64> {
        self.last(prefix).map(|rest| rest.parse().unwrap())
    }

    pub fn has(&self, prefix: &str) -> bool {
        self.last(prefix).is_some()
    }
}
