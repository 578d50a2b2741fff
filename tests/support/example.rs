//! Builds an example for a test to run. Include it with `#[path]`.

use std::path::PathBuf;
use std::process::Command;

/// Builds the example and returns its path. Only the example itself is optimised, so its kernel is
/// fast while the library and its dependencies are the ones that the tests were built with.
pub fn optimised_example(name: &str) -> PathBuf {
    // The soak builds them once for all its rounds.
    if let Some(folder) = std::env::var_os("RAGTAG_TEST_EXAMPLES") {
        return PathBuf::from(folder).join(name);
    }
    let output = Command::new(env!("CARGO"))
        .args(["rustc", "--offline", "--message-format=json-render-diagnostics", "--example", name])
        .args(["--", "-Copt-level=3", "-Cdebug-assertions=off", "-Coverflow-checks=off"])
        .current_dir(env!("CARGO_MANIFEST_DIR"))
        .output()
        .expect("cargo starts");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let messages = serde_json::Deserializer::from_slice(&output.stdout).into_iter();
    let executable = |message: serde_json::Value| message["executable"].as_str().map(PathBuf::from);
    messages.map(Result::unwrap).filter_map(executable).last().expect("cargo names the executable")
}
