//! Reads and writes Matrix Market files.

use std::fs;
use std::path::Path;

use nalgebra_sparse::io::load_coo_from_matrix_market_str;
use nalgebra_sparse::{CooMatrix, CsrMatrix};

use crate::solver::Row;

/// Two entries that mirror each other may differ by this much of their rows' diagonals, as rounding
/// in the program that wrote them would cause.
const ASYMMETRY: f64 = 1e-12;

/// The rows of a symmetric matrix with a positive diagonal.
pub fn read_matrix(path: &Path) -> Result<Vec<Row>, String> {
    let entries = read(path)?;
    let (rows, columns) = (entries.nrows(), entries.ncols());
    if rows != columns {
        return Err(format!("the matrix is not square: it is {rows} × {columns}"));
    }
    if rows == 0 {
        return Err("the matrix is empty".into());
    }
    // Before anything is made as large as the header claims.
    if entries.nnz() < rows {
        return Err("the matrix is not positive definite: it has fewer entries than rows".into());
    }
    let matrix = sum_duplicates(&entries)?;
    let at = |i, j| matrix.index_entry(i, j).into_value();
    if let Some(i) = (0..rows).find(|&i| at(i, i) <= 0.0) {
        let (number, value) = (i + 1, at(i, i));
        return Err(format!(
            "the matrix is not positive definite: ({number}, {number}) is {value:?}"
        ));
    }
    let is_uneven =
        |i, j| (at(i, j) - at(j, i)).abs() > ASYMMETRY * at(i, i).sqrt() * at(j, j).sqrt();
    if let Some((i, j, value)) = matrix.triplet_iter().find(|&(i, j, _)| is_uneven(i, j)) {
        let (mirrored, i, j) = (at(j, i), i + 1, j + 1);
        return Err(format!(
            "the matrix is not symmetric: ({i}, {j}) is {value:?}, but ({j}, {i}) is {mirrored:?}"
        ));
    }
    let mut nonzeros = vec![Row::new(); rows];
    matrix
        .triplet_iter()
        .filter(|it| *it.2 != 0.0)
        .for_each(|(i, j, &it)| nonzeros[i].push((j, it)));
    Ok(nonzeros)
}

pub fn read_vector(path: &Path, len: usize) -> Result<Vec<f64>, String> {
    let entries = read(path)?;
    let (rows, columns) = (entries.nrows(), entries.ncols());
    if (rows, columns) != (len, 1) {
        return Err(format!("the right-hand side must be {len} × 1, but is {rows} × {columns}"));
    }
    let mut vector = vec![0.0; len];
    sum_duplicates(&entries)?.triplet_iter().for_each(|(i, _, value)| vector[i] = *value);
    Ok(vector)
}

/// Every value reads back with the same bits.
pub fn write_vector(path: &Path, vector: &[f64]) -> Result<(), String> {
    let mut text = format!("%%MatrixMarket matrix array real general\n{} 1\n", vector.len());
    text.extend(vector.iter().map(|value| format!("{value:.16e}\n")));
    ragtag::replace_file(path, text).map_err(|error| match error {
        ragtag::Error::File { problem, .. } => problem,
        other => other.to_string(),
    })
}

fn read(path: &Path) -> Result<CooMatrix<f64>, String> {
    let bytes = fs::read(path).map_err(|error| error.to_string())?;
    let text = tidy(&String::from_utf8_lossy(&bytes))?;
    load_coo_from_matrix_market_str::<f64>(&text).map_err(|error| {
        let cause = error.message().split_whitespace().collect::<Vec<_>>().join(" ");
        format!("the file is cut short or malformed: {cause:.300}")
    })
}

/// Adds up the entries that have the same indices, and checks that every sum is finite.
fn sum_duplicates(entries: &CooMatrix<f64>) -> Result<CsrMatrix<f64>, String> {
    let matrix = CsrMatrix::from(entries);
    if let Some((i, j, value)) = matrix.triplet_iter().find(|(.., value)| !value.is_finite()) {
        return Err(format!("({}, {}) is {value}, which is not finite", i + 1, j + 1));
    }
    Ok(matrix)
}

/// Whether `number` is not zero, but is so small that it loses digits as an `f64`.
fn is_underflow(number: &str) -> bool {
    let mut mantissa = number.chars().take_while(|&character| character != 'e');
    number.parse::<f64>().is_ok_and(|value| value.abs() < f64::MIN_POSITIVE)
        && mantissa.any(|character| matches!(character, '1'..='9'))
}

/// The parser is strict about spacing and comments, will not read integers as reals, and panics on
/// a size that overflows. Lines keep their numbers, for its errors.
fn tidy(text: &str) -> Result<String, String> {
    let (mut tidy, mut lines_read) = (String::new(), 0);
    for (line, number) in text.trim_start_matches('\u{feff}').lines().zip(1..) {
        let line = line.trim().to_lowercase();
        let words: Vec<_> = line.split_whitespace().collect();
        if lines_read == 0 && !line.is_empty() && !line.starts_with("%%matrixmarket") {
            return Err(format!("line {number} should start with %%MatrixMarket"));
        }
        if line.is_empty() || (lines_read > 0 && line.starts_with('%')) {
            tidy += if lines_read == 1 { "%\n" } else { "\n" };
            continue;
        }
        let sizes = match lines_read {
            0 => &[],
            1 => &words[..],
            _ => &words[..words.len() - 1],
        };
        if let Some(word) = sizes.iter().find(|word| word.parse::<u32>().is_err()) {
            return Err(format!(
                "line {number} has {word:.40?} where a whole number below 2³² belongs"
            ));
        }
        if let Some(word) = words.last().filter(|word| is_underflow(word)) {
            return Err(format!("line {number} has {word:.40?}, which underflows f64"));
        }
        tidy += &(words.join(" ").replace("integer", "real").replace("nan", "NaN") + "\n");
        lines_read += 1;
    }
    Ok(tidy)
}
