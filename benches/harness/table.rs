//! Markdown tables of results.

use super::Row;

/// What a figure should reach.
#[derive(Clone, Copy)]
pub enum Target {
    /// This much or more.
    AtLeast(f64),
    /// This much or less.
    AtMost(f64),
}

impl Target {
    /// A cell with the target in `unit`, and whether `figure` meets it.
    pub fn judge(self, figure: f64, unit: &str) -> String {
        let (sign, bound, is_met) = match self {
            Self::AtLeast(bound) => ('≥', bound, figure >= bound),
            Self::AtMost(bound) => ('≤', bound, figure <= bound),
        };
        format!("{sign} {bound}{unit}, {}", if is_met { "met" } else { "**missed**" })
    }
}

/// Prints each side's time, and the subject's speed-up over the fastest rival. `target` gives the
/// least speed-up that a case should reach.
pub fn compare(title: &str, rows: &[Row], target: impl Fn(&str) -> Option<f64>) {
    let mut sides: Vec<&str> = Vec::new();
    for (side, ..) in rows.iter().flat_map(|row| &row.sides) {
        if !sides.contains(&side.as_str()) {
            sides.push(side);
        }
    }
    let cells = |row: &Row| {
        let times = sides.iter().map(|side| row.figures(side).map(|it| duration(it[0])));
        let ratio = row.speed_up().map(|ratio| format!("{ratio:.2}×"));
        let verdict = row.speed_up().zip(target(&row.case));
        let verdict = verdict.map(|(ratio, least)| Target::AtLeast(least).judge(ratio, "×"));
        let cells = [Some(row.case.clone())].into_iter().chain(times).chain([ratio, verdict]);
        cells.map(Option::unwrap_or_default).collect()
    };
    let header = [&["case"], &sides[..], &["speed-up", "target"]].concat();
    print_table(title, &header, &rows.iter().map(cells).collect::<Vec<_>>());
}

/// Prints a table under a heading, without its empty columns. Prints nothing if it has no rows.
pub fn print_table(title: &str, header: &[&str], rows: &[Vec<String>]) {
    if rows.is_empty() {
        return;
    }
    let mut lines = vec![String::from("|"); rows.len() + 2];
    for (column, name) in header.iter().enumerate() {
        let cells = || rows.iter().map(|row| row[column].as_str());
        if cells().all(str::is_empty) {
            continue;
        }
        let width = cells().chain([*name]).map(|cell| cell.chars().count()).fold(3, usize::max);
        let rule = "-".repeat(width - 1) + if column == 0 { "-" } else { ":" };
        for (line, cell) in lines.iter_mut().zip([*name, &rule].into_iter().chain(cells())) {
            *line += &match column {
                0 => format!(" {cell:<width$} |"),
                _ => format!(" {cell:>width$} |"),
            };
        }
    }
    println!("### {title}\n\n{}\n", lines.join("\n"));
}

/// `seconds` to three digits, in the unit that suits it.
pub fn duration(seconds: f64) -> String {
    let units = [(1.0, "s"), (1e-3, "ms"), (1e-6, "µs")];
    let (scale, unit) = units.into_iter().find(|it| seconds >= it.0).unwrap_or((1e-9, "ns"));
    let value = seconds / scale;
    let decimals = usize::from(value < 100.0) + usize::from(value < 10.0);
    format!("{value:.decimals$} {unit}")
}
