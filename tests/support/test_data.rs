//! Finds other people's files, which the repository does not hold. Include it with `#[path]`,
//! beside `skip`.

use std::path::{Path, PathBuf};

/// A folder of `RAGTAG_TEST_DATA`. Where that is not set, reports the test as skipped.
pub fn test_data(folder: &str) -> Option<PathBuf> {
    let data = std::env::var_os("RAGTAG_TEST_DATA");
    if data.is_none() {
        super::skip::skip("RAGTAG_TEST_DATA is not set");
    }
    data.map(|data| Path::new(&data).join(folder))
}
