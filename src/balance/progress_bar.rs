//! A progress bar for a loop that the user writes.

use super::progress::Progress;
use crate::group::Group;

/// A bar from [`Group::progress_bar`]. It is wiped when it is dropped.
pub struct ProgressBar(Progress);

impl Group {
    /// A bar for `len` steps of your own loop. It shows only on rank 0, and only if its stderr
    /// leads to a terminal. It needs no communication.
    pub fn progress_bar(&self, label: &str, len: usize) -> ProgressBar {
        ProgressBar(Progress::new(label, len, self.rank(), 1))
    }
}

impl ProgressBar {
    /// Says how many steps are done. It is cheap enough to call in each.
    pub fn set(&mut self, done: usize) {
        self.0.update(0, done);
    }
}
