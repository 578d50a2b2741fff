//! The cg example, under the launcher.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use crate::example::optimised_example;
use crate::solvers::{ALONE, UNEVEN, run};
use crate::support::{Finished, Run};
use crate::test_data::test_data;

static CG: LazyLock<PathBuf> = LazyLock::new(|| optimised_example("cg"));

const SPRINGS: &str = include_str!("springs.mtx");

/// Solves `matrix` in `folder`, and returns the text of the solution too.
fn cg(placement: [&str; 2], folder: &Path, matrix: &str, options: &str) -> (Finished, String) {
    fs::write(folder.join("a.mtx"), matrix).unwrap();
    let done = run(placement, &CG, folder, &format!("a.mtx --out x.mtx {options}")).finish();
    let solution = fs::read_to_string(folder.join("x.mtx")).unwrap_or_default();
    assert_eq!(fs::remove_file(folder.join("x.mtx")).is_ok(), done.status == 0, "{done:?}");
    (done, solution)
}

fn values(solution: &str) -> Vec<f64> {
    let mut lines = solution.lines();
    assert_eq!(lines.next(), Some("%%MatrixMarket matrix array real general"));
    let values: Vec<_> = lines.clone().skip(1).map(|line| line.parse().unwrap()).collect();
    assert_eq!(lines.next().unwrap(), format!("{} 1", values.len()));
    values
}

fn figure(done: &Finished, label: &str) -> f64 {
    done.lines(label)[0].parse().unwrap()
}

#[test]
fn real_matrices_solve_to_their_references_on_any_cluster_and_with_crlf() {
    let Some(matrices) = test_data("matrices") else { return };
    let folder = tempfile::tempdir().unwrap();
    for (name, rows, nonzeros, iterations, error) in [
        ("1138_bus", 1138, 4054.0, 2697.0, 1e-8),
        ("LFAT5", 14, 46.0, 20.0, 2e-3),
        ("bcsstk01-hdr", 48, 400.0, 145.0, 1e-9),
        ("nos3-hdr", 960, 15844.0, 284.0, 9e-11),
    ] {
        let matrix = fs::read_to_string(matrices.join(format!("{name}.mtx"))).unwrap();
        let (done, solution) = cg(ALONE, folder.path(), &matrix, "");
        let (done, x) = (done.ok(), values(&solution));
        assert_eq!((x.len(), figure(&done, "nonzeros ")), (rows, nonzeros));
        assert!((figure(&done, "iterations ") / iterations - 1.0).abs() <= 0.1, "{done:?}");
        assert!(x.iter().all(|x| (x - 1.0).abs() <= 10.0 * error), "{done:?}");
        assert!(figure(&done, "residual ") <= 1e-10, "{done:?}");
        assert!(
            cg(UNEVEN, folder.path(), &matrix.replace('\n', "\r\n"), "").1 == solution,
            "{name}"
        );
    }
}

#[test]
fn the_solution_has_the_same_bytes_on_any_cluster_however_the_file_was_saved() {
    let folder = tempfile::tempdir().unwrap();
    let solve = |placement, matrix: &str| cg(placement, folder.path(), matrix, "").1;
    let solution = solve(ALONE, SPRINGS);
    assert_eq!(values(&solution).iter().filter(|x| (*x - 1.0).abs() < 1e-8).count(), 20);
    assert_eq!(solve(UNEVEN, SPRINGS), solution);

    let mirror = |line: &str| match line.split(' ').collect::<Vec<_>>()[..] {
        [i, j, value] if i != j => format!("{j} {i} {value}\n"),
        _ => String::new(),
    };
    let general = SPRINGS.replace("symmetric", "general").replace("20 20 51", "20 20 82");
    for matrix in [
        general + &SPRINGS.lines().map(mirror).collect::<String>(),
        format!("\u{feff}{}", SPRINGS.replace('\n', "\r\n")),
        SPRINGS.replace(' ', "\t").to_uppercase(),
        SPRINGS.replace('\n', " \n\n% a note\n  "),
        SPRINGS.replace("real", "integer").trim_end().to_owned(),
    ] {
        assert_eq!(solve(["-n", "2"], &matrix), solution, "{matrix}");
    }
}

#[test]
fn a_right_hand_side_and_jacobi_are_options() {
    let folder = tempfile::tempdir().unwrap();
    let matrix =
        "%%MatrixMarket matrix coordinate real symmetric\n3 3 4\n1 1 4\n2 1 1\n2 2 3\n3 3 1e6\n";
    let solve = |b: &str, options: &str| {
        fs::write(
            folder.path().join("b.mtx"),
            format!("%%MatrixMarket matrix array real general\n{b}"),
        )
        .unwrap();
        cg(UNEVEN, folder.path(), matrix, &format!("--rhs b.mtx {options}"))
    };
    for options in ["", "--jacobi"] {
        let x = values(&solve("3 1\n1\n2\n5\n", options).1);
        assert!(x.iter().zip([1.0 / 11.0, 7.0 / 11.0, 5e-6]).all(|(x, it)| (x - it).abs() < 1e-9));
    }
    assert_eq!(values(&solve("3 1\n0\n0\n0\n", "").1), [0.0; 3]);
    solve("2 1\n1\n2\n", "").0.fails_with(&["b.mtx", "must be 3 × 1"]);

    let diagonal = "%%MatrixMarket matrix coordinate real general\n3 3 3\n1 1 1\n2 2 8\n3 3 64\n";
    let iterations =
        |options| figure(&cg(ALONE, folder.path(), diagonal, options).0, "iterations ");
    assert!(iterations("--jacobi") == 1.0 && iterations("") >= 3.0);
}

#[test]
fn a_bad_matrix_is_a_clear_error() {
    let folder = tempfile::tempdir().unwrap();
    let stored = |how, body| format!("%%MatrixMarket matrix coordinate real {how}\n{body}");
    for (matrix, words) in [
        (String::new(), "cut short"),
        (SPRINGS.lines().next().unwrap().into(), "cut short"),
        (SPRINGS[..SPRINGS.len() / 2].into(), "cut short"),
        ("1 1 1\n".into(), "line 1 should start with %%MatrixMarket"),
        (stored("general", "2 3 2\n1 1 1\n2 2 1\n"), "not square"),
        (stored("symmetric", "2 3 2\n1 1 1\n2 2 1\n"), "square"),
        (stored("general", "0 0 0\n"), "empty"),
        (stored("general", "2 2 3\n1 1 2\n2 1 1\n2 2 2\n"), "not symmetric: (2, 1) is 1.0"),
        (stored("symmetric", "2 2 2\n1 1 1\n2 2 -1\n"), "not positive definite: (2, 2)"),
        (stored("symmetric", "2 2 3\n1 1 1\n2 1 2\n2 2 1\n"), "not positive definite"),
        (stored("symmetric", "2 2 3\n1 1 1\n2 1 -1\n2 2 1\n"), "not positive definite"),
        (stored("general", "4000000000 4000000000 1\n1 1 1\n"), "fewer entries than rows"),
        (stored("general", "1 1 99999999999999999999\n1 1 1\n"), "line 2 has"),
        (stored("general", "1 1 1\n0 1 1\n"), "malformed"),
        (stored("general", "1 1 1\n2 1 1\n"), "malformed"),
        (stored("general", "1 1 1\n1 1 nan\n"), "not finite"),
        (stored("general", "1 1 2\n1 1 1e308\n1 1 1e308\n"), "not finite"),
        (stored("general", "1 1 1\n1 1 1e-400\n"), "line 3 has \"1e-400\", which underflows"),
    ] {
        let done = cg(["-n", "2"], folder.path(), &matrix, "").0.fails_with(&[words]);
        assert!(!done.stderr.contains("panicked"), "{done:?}");
    }
    let (done, _) = cg(UNEVEN, folder.path(), SPRINGS, "--max-iterations 3");
    done.fails_with(&["did not converge", "after 3 iterations"]);
    run(ALONE, &CG, folder.path(), "none.mtx").finish().fails_with(&["none.mtx: No such file"]);
}

/// Solves on two ranks. `entries` are the lower triangle, column by column.
fn solve_dense(entries: &[f64], b: &[f64], options: &str) -> (Finished, String) {
    let format_array = |symmetry: &str, columns: usize, values: &[f64]| {
        let lines: String = values.iter().map(|value| format!("{value:e}\n")).collect();
        format!("%%MatrixMarket matrix array real {symmetry}\n{} {columns}\n{lines}", b.len())
    };
    let directory = tempfile::tempdir().unwrap();
    fs::write(directory.path().join("b.mtx"), format_array("general", 1, b)).unwrap();
    let matrix = format_array("symmetric", b.len(), entries);
    cg(["-n", "2"], directory.path(), &matrix, &format!("--rhs b.mtx {options}"))
}

fn create_hilbert_matrix(size: usize) -> Vec<f64> {
    (0..size).flat_map(|j| (j..size).map(move |i| 1.0 / (i + j + 1) as f64)).collect()
}

#[test]
fn convergence_is_decided_by_the_true_residual() {
    for options in ["--tolerance 1e-10", "--tolerance 1e-10 --jacobi"] {
        let b: Vec<_> = (0..11).map(|index| [1.0, -1.0][index % 2]).collect();
        let (finished, _) = solve_dense(&create_hilbert_matrix(11), &b, options);
        finished.fails_with(&["did not converge", "true residual"]);
    }
    let (finished, solution) = solve_dense(&create_hilbert_matrix(4), &[1.0; 4], "");
    assert!(figure(&finished.ok(), "residual ") <= 1e-10);
    for (x, expected) in values(&solution).iter().zip([-4.0, 60.0, -180.0, 140.0]) {
        assert!((x / expected - 1.0).abs() < 1e-6, "{solution}");
    }
}

#[test]
fn a_residual_that_only_rounds_to_zero_is_not_convergence() {
    // 3 × (1.0 / 3.0) rounds to 1, but the exact residual is 2⁻⁵⁴.
    solve_dense(&[3.0], &[1.0], "--tolerance 1e-20").0.fails_with(&["true residual", "5.6e-17"]);
}

#[test]
fn the_magnitudes_of_a_and_b_do_not_matter() {
    for (a_scale, b_scale) in [(1.0, 1e-200), (1.0, 1e200), (1e-300, 1e-300), (1e300, 1e10)] {
        let entries = [4.0, 1.0, 3.0].map(|value| value * a_scale);
        let (finished, solution) = solve_dense(&entries, &[b_scale, 2.0 * b_scale], "");
        finished.ok();
        for (x, expected) in values(&solution).iter().zip([1.0 / 11.0, 7.0 / 11.0]) {
            assert!((x / (expected * b_scale / a_scale) - 1.0).abs() < 1e-9, "{solution}");
        }
    }
}

#[test]
fn a_system_without_a_representable_solution_is_an_error() {
    solve_dense(&[1e-200], &[1e200], "").0.fails_with(&["outside the range of f64"]);
    solve_dense(&[1e200], &[1e-200], "").0.fails_with(&["outside the range of f64"]);
    solve_dense(&[3e160], &[1e-160], "").0.fails_with(&["outside the range of f64"]);
    solve_dense(&[1.0, 1.0, 1.0], &[1.0, 2.0], "").0.fails_with(&["not positive definite"]);
    solve_dense(&[1.0], &[f64::NAN], "").0.fails_with(&["b.mtx", "not finite"]);
}
