//! The heat, nas_cg and nbody examples, under the launcher.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use crate::example::optimised_example;
use crate::support::{Run, eventually, ragtag};

pub const ALONE: [&str; 2] = ["-n", "1"];
pub const UNEVEN: [&str; 2] = ["--simulate", "4,8,12,16"];

static HEAT: LazyLock<PathBuf> = LazyLock::new(|| optimised_example("heat"));

/// `program` with `arguments`, working in `folder`.
pub fn run(placement: [&str; 2], program: &Path, folder: &Path, arguments: &str) -> Command {
    let mut command = ragtag(["run"]);
    command.args(placement).arg(program).args(arguments.split_whitespace()).current_dir(folder);
    command
}

#[test]
fn heat_writes_the_same_bytes_on_any_cluster() {
    let folder = tempfile::tempdir().unwrap();
    // With 3 rows, some ranks have none.
    for size in [150, 3] {
        let results = [ALONE, UNEVEN, ["-n", "3"]].map(|placement| {
            let arguments = format!("--size {size} --steps 200 --out plate --png plate.png");
            let done = run(placement, &HEAT, folder.path(), &arguments).finish().ok();
            assert_eq!(done.lines("verified").len(), 1);
            let files = ["plate", "plate.png"].map(|it| fs::read(folder.path().join(it)).unwrap());
            assert_eq!(files[0].len(), size * size * 8);
            let picture = png::Decoder::new(std::io::Cursor::new(&files[1])).read_info().unwrap();
            assert_eq!(picture.info().size(), (size as u32, size as u32));
            (files, done.lines("norm ").concat())
        });
        assert!(results.iter().all(|result| *result == results[0]));
    }
}

#[test]
fn heat_is_killed_and_resumes_on_another_cluster() {
    let folder = tempfile::tempdir().unwrap();
    let heat =
        |placement, more: &str| run(placement, &HEAT, folder.path(), &format!("--size 90 {more}"));
    let saved_step = || {
        let load = |job: &ragtag::Job| job.load::<usize>(folder.path().join("saved"), &mut []).ok();
        ragtag::testing::cluster(&[1], load)[0]
    };

    // It saves all the time, so it is likely to die in the middle of that.
    let endless = heat(UNEVEN, "--steps 1000000000 --checkpoint saved --every 2").start();
    eventually("a few checkpoints", || saved_step().filter(|&step| step >= 20));
    let family = endless.family();
    drop(endless);
    crate::support::assert_all_end(&family);

    let step = saved_step().expect("the last checkpoint is whole");
    let steps = format!("--steps {}", step + 51);
    let resume = format!("{steps} --checkpoint saved --every 7 --out resumed");
    let resumed = heat(["--simulate", "3,1"], &resume).finish().ok();
    assert_eq!(resumed.lines("from step "), [step.to_string()]);
    heat(ALONE, &format!("{steps} --out straight")).finish().ok();
    let read = |name| fs::read(folder.path().join(name)).unwrap();
    assert!(read("resumed") == read("straight"));
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 3, "no partial file is left");

    heat(ALONE, "--steps 1 --checkpoint saved").finish().fails_with(&["past --steps 1"]);
    run(ALONE, &HEAT, folder.path(), "--checkpoint saved").finish().fails_with(&["90 × 90"]);
    heat(UNEVEN, "--checkpoint straight").finish().fails_with(&["not a ragtag checkpoint"]);
}

#[test]
fn nas_cg_verifies() {
    let nas_cg = optimised_example("nas_cg");
    let zeta = |placement, class| {
        let done = run(placement, &nas_cg, Path::new("."), class).finish().ok();
        assert_eq!(done.lines("verified").len(), 1);
        done.lines("zeta ").concat()
    };
    assert_eq!(zeta(UNEVEN, "S"), zeta(ALONE, ""));
    for (placement, class, published) in [
        (["-n", "2"], "S", 8.5971775078648),
        (["-n", "3"], "w", 10.362595087124),
        (ALONE, "A", 17.130235054029),
    ] {
        let zeta = zeta(placement, class);
        assert_eq!(zeta.split_once('.').unwrap().1.len(), 13);
        assert!((zeta.parse::<f64>().unwrap() / published - 1.0).abs() <= 1e-10, "{zeta}");
    }
}

#[test]
fn nbody_matches_direct_summation_with_the_same_bits_on_any_cluster() {
    let nbody = optimised_example("nbody");
    for bodies in [3000, 2] {
        let results =
            [(ALONE, ""), (UNEVEN, ""), (UNEVEN, "--by-cores")].map(|(placement, more)| {
                let arguments = format!("--bodies {bodies} --steps 3 {more}");
                let done = run(placement, &nbody, Path::new("."), &arguments).finish().ok();
                ["kinetic energy ", "error "].map(|it| done.lines(it)[0].parse::<f64>().unwrap())
            });
        assert!(results.iter().all(|result| *result == results[0]), "{results:?}");
        assert!(results[0][0] > 0.0 && results[0][1] < 0.01, "{results:?}");
    }
}
