//! Loops on ranks that are processes, and the examples.

use std::thread::sleep;
use std::time::Duration;

use rustix::process::{Signal, getpid, kill_process};

use crate::support::{Run, example, ragtag, test_as_rank, when_rank};

#[test]
fn a_rank_killed_in_a_loop_gives_the_others_an_error_and_no_sum() {
    when_rank(|| {
        let job = ragtag::init()?;
        let item = |index: usize| {
            sleep(Duration::from_millis(1));
            if job.rank() == 2 && index % 100 == 50 {
                kill_process(getpid(), Signal::KILL).unwrap();
            }
            index
        };
        let outcome = job.par_range(0..1_000_000).map(item).sum::<usize>();
        println!("outcome {outcome:?}");
        outcome.map(drop)
    });
    let finished = ragtag(["run", "--grace", "60", "--simulate", "1,2,1,3"])
        .args(test_as_rank())
        .finish()
        .exits(128 + 9);
    let outcomes = finished.lines("outcome");
    assert_eq!(outcomes.len(), 3, "{outcomes:?}");
    assert!(
        outcomes.iter().all(|line| line.contains("Err(sum failed because rank 2 (")),
        "{outcomes:?}"
    );
}

#[test]
fn monte_carlo_prints_the_same_on_any_cluster() {
    let output = |cores: &str, seed: &str| {
        let mut command = ragtag(["run", "--simulate", cores]);
        command
            .arg(example("monte_carlo"))
            .args(["--walks", "10000", "--seed", seed])
            .finish()
            .ok()
            .stdout
    };
    let alone = output("1", "0");
    assert!(alone.contains("mean squared distance 6"), "{alone}");
    assert_eq!(output("4,8,12,16", "0"), alone);
    assert_ne!(output("1", "1"), alone);
}

#[test]
fn mandelbrot_draws_the_same_picture_on_any_cluster() {
    let folder = tempfile::tempdir().unwrap();
    let pictures = ["1", "4,8,12,16"].map(|cores| {
        let (mut command, out) = (ragtag(["run", "--simulate", cores]), folder.path().join(cores));
        let finished = command
            .arg(example("mandelbrot"))
            .args(["--size", "100", "--out"])
            .arg(&out)
            .finish()
            .ok();
        for strategy in ["equal", "by cores", "measured", "stealing"] {
            assert_eq!(finished.lines(strategy).len(), 1, "{}", finished.stdout);
        }
        std::fs::read(out).unwrap()
    });
    assert!(pictures[0].starts_with(b"\x89PNG") && pictures[0] == pictures[1]);
}

#[test]
fn a_progress_bar_shows_only_on_a_terminal() {
    when_rank(|| {
        let job = ragtag::init()?;
        job.par_range(0..100).progress("sifting").for_each(|_| sleep(Duration::from_millis(10)))?;
        job.finish()
    });
    let stderr = |words: &[&str]| {
        ragtag(["run", "--simulate", "1,1", "env"])
            .args(words)
            .args(test_as_rank())
            .finish()
            .ok()
            .stderr
    };
    let drawn = stderr(&["RAGTAG_TERMINAL=1"]);
    assert!(drawn.contains("sifting [=") && drawn.ends_with("\x1b[2K\r"), "{drawn:?}");
    assert_eq!(stderr(&[]), "");
}
