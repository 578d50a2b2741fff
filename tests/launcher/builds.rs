//! Ranks that run different builds of one program.

use std::ffi::OsString;
use std::fs;
use std::process::Command;

use ragtag::Job;

use crate::launchers::Launcher;
use crate::mock::Hosts;
use crate::run_script;
use crate::support::{Finished, Run, example, test_as_rank, when_rank};

/// Runs `0/program` or `1/program`, from the directory in `$1`, under the path `./program`.
const SAME_PATH: &str = r#"cd "$1/$TEST_RANK"; shift; exec ./program "$@""#;

/// The offset of the type field in the build id's ELF note.
fn find_build_id_note(program: &[u8]) -> usize {
    let header = [&3_u32.to_ne_bytes()[..], b"GNU\0"].concat();
    program.windows(header.len()).position(|window| window == header).unwrap()
}

/// A directory with a copy of `program` for each rank, which `modify` gets with the rank.
fn copy_program(program: impl Into<OsString>, modify: impl Fn(usize, &mut [u8])) -> Hosts {
    let (hosts, original) = (Hosts::new(), fs::read(program.into()).unwrap());
    for rank in 0..2 {
        let mut bytes = original.clone();
        modify(rank, &mut bytes);
        hosts.write(&format!("{rank}/written"), bytes);
        // Another test's child may have inherited the written file, which then cannot be executed.
        let directory = hosts.folder().join(rank.to_string());
        Command::new("cp").args(["written", "program"]).current_dir(directory).finish().ok();
    }
    hosts
}

fn change_build_id(rank: usize, program: &mut [u8]) {
    program[find_build_id_note(program) + 8] ^= rank as u8;
}

#[track_caller]
fn assert_refused(done: Finished) {
    let done =
        done.fails_with(&["rank 0 (", "rank 1 (", "different builds", "RAGTAG_MIXED_BUILDS"]);
    assert_eq!((done.stderr.matches("different builds").count(), &*done.stdout), (2, ""));
}

#[test]
fn different_builds_at_one_path_are_refused_under_every_launcher() {
    let hosts = copy_program(example("hello"), change_build_id);
    for launcher in Launcher::ALL {
        assert_refused(launcher.run_script(SAME_PATH, &[hosts.folder().into()]));
    }
    let on_path = r#"PATH="$1/$TEST_RANK" exec program"#;
    assert_refused(Launcher::Local.run_script(on_path, &[hosts.folder().into()]));
}

#[test]
fn builds_without_a_build_id_are_compared_by_content() {
    for is_modified in [false, true] {
        let hosts = copy_program(example("hello"), |rank, program| {
            let note = find_build_id_note(program);
            program[note..note + 4].fill(0xff);
            if is_modified && rank == 1 {
                let text = program.windows(16).position(|window| window == b"Prints each rank");
                program[text.unwrap()] = b'p';
            }
        });
        let done = Launcher::Local.run_script(SAME_PATH, &[hosts.folder().into()]);
        match is_modified {
            true => assert_refused(done),
            false => assert_eq!(done.ok().lines("2 ranks,").len(), 1),
        }
    }
}

#[test]
fn builds_may_differ_by_path_by_setting_or_with_the_build_flag() {
    let hosts = copy_program(example("hello"), change_build_id);
    let same_path = "cd $RAGTAG_RANK; exec ./program";
    for (options, script) in [
        ("-n 2", "exec $RAGTAG_RANK/program"),
        ("-n 2 --mixed-builds", same_path),
        ("-n 2 --build true", same_path),
    ] {
        let mut command = run_script(options, script);
        let done = command.current_dir(hosts.folder()).finish().ok();
        assert_eq!(done.lines("2 ranks,").len(), 1, "{options}");
    }
}

#[test]
fn builds_that_state_one_version_may_differ() {
    when_rank(|| Job::builder().version("1").init()?.finish());
    let mut words = test_as_rank();
    let hosts = copy_program(std::mem::replace(&mut words[2], "./program".into()), change_build_id);
    words.insert(0, hosts.folder().into());
    Launcher::Local.run_script(r#"cd "$1/$TEST_RANK"; shift; exec "$@""#, &words).ok();
}
