//! A file is replaced completely or not at all.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{FileTypeExt, PermissionsExt, symlink};
use std::path::Path;
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, SystemTime};

use ragtag::testing::cluster;

use crate::support::{Finished, Run, test_as_rank, when_rank};

fn list_names(directory: &Path) -> Vec<String> {
    let entries = fs::read_dir(directory).unwrap();
    let mut names =
        Vec::from_iter(entries.map(|it| it.unwrap().file_name().into_string().unwrap()));
    names.sort();
    names
}

/// Runs the calling test as a rank in `directory`, after the shell commands in `setup`.
fn run_rank(directory: &Path, setup: &str) -> Finished {
    let mut command = Command::new("sh");
    command.args(["-c", &format!("{setup}; exec \"$@\""), "sh"]).args(test_as_rank());
    command.current_dir(directory).finish()
}

/// Saves 800 kB to the file that the variable `CHECKPOINT` names.
fn save_large_checkpoint() -> ragtag::Result<()> {
    let job = ragtag::init()?;
    let cells = job.vector(&job.partition(100_000), |index| index)?;
    job.save(std::env::var("CHECKPOINT").unwrap(), &(), &[("cells", &cells)])
}

#[test]
fn concurrent_saves_all_succeed_and_the_file_is_always_one_of_them() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("saved");
    let job_count = AtomicUsize::new(0);
    let run_job = || {
        let id = job_count.fetch_add(1, Ordering::Relaxed);
        cluster(&[1, 1], |job| {
            let cells = job.vector(&job.partition(5000), |_| id).unwrap();
            let mut loaded = cells.clone();
            for _ in 0..40 {
                job.save(&path, &id, &[("cells", &cells)]).unwrap();
                let saved_id: usize = job.load(&path, &mut [("cells", &mut loaded)]).unwrap();
                assert!(loaded.local().iter().all(|&cell| cell == saved_id));
            }
        })
    };
    std::thread::scope(|scope| (0..3).for_each(|_| _ = scope.spawn(run_job)));
    assert_eq!(list_names(directory.path()), ["saved"]);
}

#[test]
fn a_failed_or_killed_save_keeps_the_old_file_and_temporary_files_do_not_accumulate() {
    when_rank(save_large_checkpoint);
    let directory = tempfile::tempdir().unwrap();
    let directory = directory.path();
    fs::write(directory.join("saved"), "old").unwrap();
    run_rank(directory, "export CHECKPOINT=saved; trap '' XFSZ; ulimit -f 100")
        .fails_with(&["saved", "File too large"]);
    assert_eq!(list_names(directory), ["saved"]);
    // SIGXFSZ kills the rank in the middle of its write.
    for name in ["saved", "step-1", "step-2"] {
        let setup = format!("export CHECKPOINT={name}; ulimit -c 0; ulimit -f 100");
        run_rank(directory, &setup).exits(-rustix::process::Signal::XFSZ.as_raw());
        assert_eq!(list_names(directory).len(), 2, "{:?}", list_names(directory));
    }
    assert_eq!(fs::read(directory.join("saved")).unwrap(), b"old");
    run_rank(directory, "export CHECKPOINT=saved").ok();
    assert_eq!(list_names(directory), ["saved"]);
}

#[test]
fn another_host_s_temporary_file_is_removed_only_when_it_is_old() {
    let directory = tempfile::tempdir().unwrap();
    let [active, abandoned, unrelated] =
        [".ragtag.0123456789abcdef.7.a", ".ragtag.0123456789abcdef.7.b", ".ragtag.my.own.notes"];
    for (name, age_seconds) in [(active, 60), (abandoned, 7200), (unrelated, 7200)] {
        let file = File::create(directory.path().join(name)).unwrap();
        file.set_modified(SystemTime::now() - Duration::from_secs(age_seconds)).unwrap();
    }
    cluster(&[1], |job| job.save(directory.path().join("saved"), &1, &[]).unwrap());
    assert_eq!(list_names(directory.path()), [active, unrelated, "saved"]);
}

#[test]
fn a_new_file_follows_the_umask_and_a_replaced_file_keeps_its_mode() {
    when_rank(save_large_checkpoint);
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("saved");
    let save_and_get_mode = || {
        run_rank(directory.path(), "export CHECKPOINT=saved; umask 027").ok();
        path.metadata().unwrap().permissions().mode() & 0o777
    };
    assert_eq!(save_and_get_mode(), 0o640);
    fs::set_permissions(&path, Permissions::from_mode(0o464)).unwrap();
    assert_eq!(save_and_get_mode(), 0o464);
}

#[test]
fn a_dangling_symlink_is_written_through_and_special_files_are_refused() {
    let directory = tempfile::tempdir().unwrap();
    let join = |name: &str| directory.path().join(name);
    fs::create_dir(join("disk")).unwrap();
    Command::new("mkfifo").arg(join("fifo")).finish().ok();
    for (link, target) in [("link", "disk/link"), ("disk/link", "saved"), ("loop", "loop")] {
        symlink(target, join(link)).unwrap();
    }
    cluster(&[1, 1], |job| {
        job.save(join("link"), &7, &[]).unwrap();
        assert_eq!(job.load::<u8>(join("disk/saved"), &mut []).unwrap(), 7);
        for (name, expected) in [("fifo", "not a regular file"), ("loop", "symbolic links")] {
            let error = job.save(join(name), &7, &[]).unwrap_err().to_string();
            assert!(error.contains(expected), "{error}");
        }
    });
    assert!(["link", "disk/link", "loop"].iter().all(|name| join(name).is_symlink()));
    assert!(join("fifo").metadata().unwrap().file_type().is_fifo());
}

#[test]
fn a_file_name_of_the_maximum_length_can_be_saved() {
    let directory = tempfile::tempdir().unwrap();
    let name = "n".repeat(255);
    cluster(&[1, 1], |job| job.save(directory.path().join(&name), &7, &[]).unwrap());
    assert_eq!(list_names(directory.path()), [name]);
}
