use std::fs::{self, File};

use crate::support::{Run, eventually};
use crate::{THREE_RANKS, run_script, shell};

/// Three megabytes of every byte value, with a line that is longer than the launcher holds.
fn binary_file() -> (tempfile::NamedTempFile, Vec<u8>) {
    let mixed = (0..1_500_000_u32).map(|i| (i.wrapping_mul(2_654_435_761) >> 24) as u8);
    let bytes: Vec<u8> = mixed.chain(std::iter::repeat_n(0x1e, 1_500_000)).collect();
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, &bytes).unwrap();
    (file, bytes)
}

#[test]
fn lines_stay_whole() {
    let script =
        "for i in $(seq 200); do printf a$RAGTAG_RANK; printf %9000s; echo z$RAGTAG_RANK; done";
    for place in THREE_RANKS {
        let done = run_script(place, script).finish().ok();
        let expected = (0..600).map(|line| format!("a{0}{1}z{0}", line / 200, " ".repeat(9000)));
        assert!(done.lines("").into_iter().eq(expected), "{place}");
    }
}

#[test]
fn unfinished_last_lines_arrive_apart_and_tagged() {
    for place in THREE_RANKS {
        let options = format!("{place} --tag-output");
        let done = run_script(&options, "echo out; printf last; printf err >&2").finish().ok();
        for rank in 0..3 {
            let texts = done.lines(&format!("[{rank} "));
            let texts: Vec<_> = texts.iter().map(|line| line.split_once("] ").unwrap().1).collect();
            assert_eq!(texts, ["last", "out"], "{place}");
        }
        assert_eq!(done.stderr.lines().filter(|line| line.ends_with("] err")).count(), 3);
    }
}

#[test]
fn stdin_reaches_rank_0_alone_and_unchanged() {
    let (file, bytes) = binary_file();
    for place in THREE_RANKS {
        let done = run_script(place, "cat").stdin(File::open(&file).unwrap()).finish().ok();
        assert!(done.bytes == bytes, "{place}");
    }
}

#[test]
fn binary_output_of_any_rank_is_unchanged() {
    let (file, bytes) = binary_file();
    let script = format!("[ $RAGTAG_RANK != 1 ] || cat {}", file.path().display());
    for place in THREE_RANKS {
        assert!(run_script(place, &script).finish().ok().bytes == bytes, "{place}");
    }
}

#[test]
fn a_slow_reader_gets_everything_from_a_failed_job() {
    for place in THREE_RANKS {
        let rank = "[ $RAGTAG_RANK = 0 ] || exit 0; seq 20000; exit 3";
        let script = format!("\"$0\" run {place} --grace 0.1 sh -c '{rank}' | (sleep 1; tail -1)");
        assert_eq!(shell(&script).finish().exits(3).stdout, "20000\n", "{place}");
    }
}

#[test]
fn a_closed_or_full_stdout_ends_the_job() {
    for place in THREE_RANKS {
        let done = shell(&format!("\"$0\" run {place} yes | head -1")).finish().exits(141);
        assert_eq!((&*done.stdout, &*done.stderr), ("y\n", ""));
        shell(&format!("\"$0\" run {place} echo >/dev/full")).finish().fails_with(&["No space"]);
    }
}

#[test]
fn memory_stays_bounded_on_an_endless_line() {
    let rank = "head -c 200000000 /dev/zero; grep VmHWM /proc/$PPID/status >&2";
    let done = shell(&format!("\"$0\" run sh -c '{rank}' : true | wc -c")).finish().ok();
    assert_eq!(done.stdout.trim(), "200000000");
    let kilobytes: u32 = done.stderr.split_whitespace().nth(1).unwrap().parse().unwrap();
    assert!(kilobytes < 50_000, "{kilobytes}");
}

#[test]
fn a_terminal_shows_progress_before_the_line_ends() {
    let folder = tempfile::tempdir().unwrap();
    let rank = r#"[ $RAGTAG_RANK = 0 ] || exit 0; printf "\rbar$RAGTAG_TERMINAL" >&2; head -1"#;
    fs::write(folder.path().join("rank"), rank).unwrap();
    let mut process = shell(r#"SHELL=/bin/sh script -qefc "$0 run -n 2 sh rank" screen"#)
        .current_dir(&folder)
        .stdin(std::process::Stdio::piped())
        .start();
    let screen = || fs::read_to_string(folder.path().join("screen")).unwrap_or_default();
    eventually("the bar", || screen().contains("\rbar1").then_some(()));
    std::io::Write::write_all(process.child.stdin.as_mut().unwrap(), b"typed\n").unwrap();
    assert_eq!(process.finish().ok().stdout.matches("typed").count(), 2, "echoed, then read");
    assert_eq!(run_script("", "echo $RAGTAG_TERMINAL").finish().stdout, "0\n");
}

/// Rank 1 writes a line while rank 0 is `length` bytes into one of its own.
fn interleave_long_line(options: &str, length: usize) -> crate::support::Finished {
    let directory = tempfile::tempdir().unwrap();
    let script = format!(
        "case $RAGTAG_RANK in
        0) head -c {length} /dev/zero; touch started; until [ -e written ]; do sleep 0.01; done
           echo end ;;
        1) until [ -e started ]; do sleep 0.01; done; echo short; sleep 0.3; touch written ;;
        esac"
    );
    run_script(options, &script).current_dir(&directory).finish()
}

#[test]
fn a_line_of_megabytes_stays_whole() {
    for options in THREE_RANKS {
        let done = interleave_long_line(options, 3_000_000).ok();
        let lengths = Vec::from_iter(done.lines("").into_iter().map(str::len));
        assert_eq!(lengths, [3_000_003, 5], "{options}");
    }
}

#[test]
fn a_line_that_another_rank_splits_fails_the_job() {
    interleave_long_line("-n 2", 70_000_000).fails_with(&["rank 0", "64 MiB"]);
}
