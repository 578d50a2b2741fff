//! Traces and pages at paths that already exist.

use std::fs::{self, Permissions};
use std::os::unix::fs::{FileTypeExt, PermissionsExt, symlink};
use std::path::Path;
use std::process::Command;

use tempfile::TempDir;

use crate::support::{Finished, Run, ragtag, test_as_rank, when_rank};
use crate::traced;

const TRACE: &str = include_str!("format-1.json");

fn create_directory() -> TempDir {
    let directory = tempfile::tempdir().unwrap();
    fs::write(directory.path().join("trace.json"), TRACE).unwrap();
    directory
}

fn run_report(directory: &TempDir, page: &str) -> Finished {
    ragtag(["report", "trace.json", "-o", page]).current_dir(directory).finish()
}

fn is_page(text: &str) -> bool {
    text.starts_with("<!DOCTYPE html>") && text.ends_with("</html>")
}

/// Makes a FIFO at `path`, and returns what `write` sends through it.
fn read_fifo(path: &Path, write: impl FnOnce()) -> String {
    Command::new("mkfifo").arg(path).finish().ok();
    let mut reader = Command::new("cat").arg(path).start();
    write();
    assert!(path.metadata().unwrap().file_type().is_fifo());
    reader.finish().ok().stdout
}

#[test]
fn a_page_is_written_through_a_symlink_and_keeps_its_mode() {
    let directory = create_directory();
    let [link, target] = ["link", "target"].map(|name| directory.path().join(name));
    fs::write(&target, "old").unwrap();
    fs::set_permissions(&target, Permissions::from_mode(0o600)).unwrap();
    symlink("target", &link).unwrap();
    run_report(&directory, "link").ok();
    assert!(link.is_symlink() && is_page(&fs::read_to_string(&target).unwrap()));
    assert_eq!(target.metadata().unwrap().permissions().mode() & 0o777, 0o600);
}

#[test]
fn a_page_and_a_trace_are_written_through_a_fifo() {
    let directory = create_directory();
    let [page, trace] = ["page", "trace"].map(|name| directory.path().join(name));
    assert!(is_page(&read_fifo(&page, || _ = run_report(&directory, "page").ok())));
    let text = read_fifo(&trace, || traced(&trace, &[1], |_| {}));
    assert!(serde_json::from_str::<serde_json::Value>(&text).unwrap()["traceEvents"].is_array());
}

#[test]
fn a_page_is_written_through_a_link_to_stdout_or_to_a_device() {
    let directory = create_directory();
    for (link, target) in [("stdout", "/proc/self/fd/1"), ("full", "/dev/full")] {
        symlink(target, directory.path().join(link)).unwrap();
    }
    let done = run_report(&directory, "stdout").ok();
    assert!(is_page(&done.stdout) && done.stderr.contains("The largest loss"), "{done:?}");
    run_report(&directory, "full").fails_with(&["full: cannot write the report", "No space"]);
}

#[test]
fn a_page_never_replaces_its_trace() {
    let directory = create_directory();
    run_report(&directory, "./trace.json").fails_with(&["is the trace itself"]);
    assert_eq!(fs::read_to_string(directory.path().join("trace.json")).unwrap(), TRACE);
}

#[test]
fn an_earlier_trace_stays_until_the_new_one_is_complete() {
    let directory = create_directory();
    let path = directory.path().join("trace.json");
    traced(&path, &[1], |_| {
        assert!(fs::read_to_string(&path).unwrap() == TRACE);
        assert_eq!(fs::read_dir(&directory).unwrap().count(), 1);
    });
    assert!(fs::read_to_string(&path).unwrap().contains("node0"));
}

#[test]
fn a_dropped_job_reports_that_its_trace_was_not_written() {
    when_rank(|| ragtag::init().map(drop));
    let directory = tempfile::tempdir().unwrap();
    let mut command = Command::new("sh");
    command.args(["-c", "trap '' XFSZ; ulimit -f 1; exec \"$@\"", "sh"]).args(test_as_rank());
    let done = command.env("RAGTAG_TRACE", directory.path().join("trace.json")).finish();
    done.fails_with(&["cannot write the trace: File too large"]);
}
