//! Finds the programs that tests run.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::Command;

const AS_RANK: &str = "RAGTAG_TEST_AS_RANK";

/// The `ragtag` command of this build.
pub fn ragtag_path() -> &'static Path {
    Path::new(env!("CARGO_BIN_EXE_ragtag"))
}

/// `ragtag` with these arguments, and with an empty stdin.
pub fn ragtag(args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Command {
    let mut command = Command::new(ragtag_path());
    command.args(args).stdin(std::process::Stdio::null());
    command
}

/// An example of this build. A plain `cargo test` builds them, but `cargo test --test X` does not.
#[track_caller]
pub fn example(name: &str) -> PathBuf {
    let path = ragtag_path().with_file_name("examples").join(name);
    assert!(path.exists(), "{} is missing; run `cargo build --examples`", path.display());
    path
}

/// The program and arguments that run the calling test again as a rank; see [`when_rank`].
pub fn test_as_rank() -> Vec<OsString> {
    let test = std::thread::current().name().expect("a test's thread has its name").to_owned();
    let program = std::env::current_exe().unwrap().into();
    let options = ["--exact", "--nocapture", "--include-ignored", "--quiet", &test].map(Into::into);
    ["env".into(), format!("{AS_RANK}=1").into(), program].into_iter().chain(options).collect()
}

/// In a process that [`test_as_rank`] started, runs `main` as the whole program and exits.
/// Elsewhere it does nothing. The test harness prints two lines of its own first.
pub fn when_rank(main: impl FnOnce() -> ragtag::Result<()>) {
    if std::env::var_os(AS_RANK).is_some() {
        let result = main().inspect_err(|error| eprintln!("Error: {error}"));
        std::process::exit(result.is_err().into());
    }
}
