//! Reports a test that cannot run here. Include it with `#[path]`.

use std::io::Write;

/// Says that the current test is skipped, and why. libtest would swallow an `eprintln!`.
pub fn skip(reason: &str) {
    let thread = std::thread::current();
    let line = format!("SKIPPED {}: {reason}\n", thread.name().unwrap_or("a test"));
    std::io::stderr().write_all(line.as_bytes()).expect("stderr is open");
}
