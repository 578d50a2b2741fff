//! Big- and little-endian, 64- and 32-bit ranks in one job. The s390x and i686 ranks are real
//! builds that run under qemu. `make test-cross` builds them and runs these tests.

#[path = "../support/mod.rs"]
mod support;

use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

use support::{Finished, Run};

const RANK: &str = "mixed-rank";

/// The words that start a rank: on x86-64, s390x and i686.
static PROGRAMS: LazyLock<[Vec<String>; 3]> =
    LazyLock::new(|| [native(RANK), foreign("s390x", RANK), foreign("i686", RANK)]);

fn native(program: &str) -> Vec<String> {
    vec![support::ragtag_path().with_file_name(program).display().to_string()]
}

fn foreign(arch: &str, program: &str) -> Vec<String> {
    let script = PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("tests/cluster/cross.sh");
    let ask = |question| Command::new(&script).args([question, arch]).finish().ok().stdout;
    let program = format!("{}/debug/{program}", ask("output").trim_end());
    ask("runner").split_whitespace().map(Into::into).chain([program]).collect()
}

/// `size` ranks, which take the `programs` in turn.
fn job(programs: &[Vec<String>], size: usize, arguments: &[&str]) -> Command {
    let mut command = support::ragtag(["run"]);
    for (rank, program) in programs.iter().cycle().take(size).enumerate() {
        command.args((rank > 0).then_some(":")).args(["-n", "1"]).args(program).args(arguments);
    }
    command
}

/// Runs a case of `rank/main.rs`.
fn run(size: usize, case: &[&str]) -> Finished {
    job(&*PROGRAMS, size, case).finish()
}

#[track_caller]
fn passes(size: usize, case: &[&str]) -> Finished {
    let done = run(size, case).ok();
    let expected = ["s390x", "x86", "x86_64"].map(|arch| vec![arch; size / 3]).concat();
    assert_eq!(done.lines("passed on "), expected);
    done
}

#[test]
#[ignore = "needs the builds of `make test-cross`"]
fn the_table_shows_each_architecture() {
    let table = passes(3, &["table"]).stdout;
    let rows: Vec<_> = table.lines().filter(|line| !line.starts_with("passed")).collect();
    assert!(rows[1].contains("x86_64") && rows[2].contains("s390x"), "{table}");
}

#[test]
#[ignore = "needs the builds of `make test-cross`"]
fn every_message_and_collective_is_right() {
    passes(3, &["suite"]);
    passes(6, &["suite"]);
}

#[test]
#[ignore = "needs the builds of `make test-cross`"]
fn a_size_too_large_for_32_bits_is_an_error() {
    let said = passes(3, &["narrow-message"]).stdout;
    assert_eq!(said.matches("expected sizes that fit in 32 bits").count(), 2, "{said}");
    run(3, &["narrow-gather"]).fails_with(&["rank 2 (", "fit in 32 bits"]);
    run(3, &["narrow-sum"]).fails_with(&["rank 2 (", "integer overflow", "32 bits on this rank"]);
}

#[test]
#[ignore = "needs the builds of `make test-cross`"]
fn six_ranks_start_and_finish_200_times() {
    // Starting qemu takes far longer than a job does.
    for _ in 0..20 {
        passes(6, &["ten-jobs"]);
    }
}

#[test]
#[ignore = "needs the builds of `make test-cross`"]
fn loops_give_the_same_bits_on_every_architecture() {
    let alone = run(1, &["loops"]).ok();
    assert_eq!(passes(3, &["loops"]).lines("bits "), [alone.lines("bits ")[0]; 3]);
}

/// What the last of `runs` writes. They share a folder, and each is its ranks and their arguments.
fn last_output(runs: &[(&[Vec<String>], &str)]) -> Vec<u8> {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("a.mtx"), include_str!("../distributed/springs.mtx")).unwrap();
    for (programs, arguments) in runs {
        let arguments: Vec<_> = arguments.split(' ').chain(["--out", "out"]).collect();
        job(programs, programs.len(), &arguments).current_dir(&folder).finish().ok();
    }
    fs::read(folder.path().join("out")).unwrap()
}

#[test]
#[ignore = "needs the builds of `make test-cross`"]
fn solvers_write_the_same_bytes_with_an_s390x_rank() {
    for (example, arguments) in [("heat", "--size 60 --steps 40"), ("cg", "a.mtx --jacobi")] {
        let example = format!("examples/{example}");
        let ranks = [foreign("s390x", &example), native(&example), native(&example)];
        assert!(last_output(&[(&ranks, arguments)]) == last_output(&[(&ranks[2..], arguments)]));
    }
}

#[test]
#[ignore = "needs the builds of `make test-cross`"]
fn a_checkpoint_resumes_in_the_other_byte_order() {
    let [big, little] = [[foreign("s390x", "examples/heat")], [native("examples/heat")]];
    let saving = |steps| format!("--size 60 --steps {steps} --checkpoint saved --every 10");
    let resumed = last_output(&[(&big, &saving(10)), (&little, &saving(20)), (&big, &saving(30))]);
    assert!(resumed == last_output(&[(&little, "--size 60 --steps 30")]));
}
