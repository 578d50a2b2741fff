//! One rank's time as a strip of stacked areas.

use std::fmt::Write;
use std::ops::Range;

use maud::{Markup, html};

use super::run::{Rank, Run};

const COLUMNS: usize = 500;
const HEIGHT: f64 = 20.0;

pub(super) fn strip(run: &Run, rank: &Rank) -> Markup {
    let column_of = |time: f64| (time / run.seconds * COLUMNS as f64).clamp(0.0, COLUMNS as f64);
    let (mut waiting, mut in_calls) = ([0.0; COLUMNS], [0.0; COLUMNS]);
    for call in rank.calls.iter().filter(|call| call.time.end > call.time.start) {
        let (columns, length) =
            (column_of(call.time.start)..column_of(call.time.end), call.time.end - call.time.start);
        spread(&mut waiting, &columns, call.waiting / length);
        spread(&mut in_calls, &columns, (call.waiting + call.active) / length);
    }
    let (start, end) = (column_of(rank.life().start), column_of(rank.life().end));
    let mut ticks: Vec<usize> =
        rank.steals.iter().map(|steal| column_of(steal.time.start) as usize).collect();
    ticks.dedup();
    let ticks: String =
        ticks.iter().map(|column| format!("M{column}.5 {HEIGHT}v-7")).collect::<Vec<_>>().concat();
    html! {
        svg viewBox={ "0 0 " (COLUMNS) " " (HEIGHT) } preserveAspectRatio="none" role="img" aria-label={ "Timeline of " (rank.name) } {
            rect.computing x={ (format!("{start:.1}")) } width={ (format!("{:.1}", (end - start).max(0.0))) } height=(HEIGHT) {}
            path.communicating d=(hanging_area(&in_calls)) {}
            path.waiting d=(hanging_area(&waiting)) {}
            path.steal d=(ticks) {}
        }
    }
}

/// Adds `density` to each column, as far as `columns` covers it.
fn spread(sums: &mut [f64; COLUMNS], columns: &Range<f64>, density: f64) {
    let touched =
        sums.iter_mut().enumerate().take(columns.end.ceil() as usize).skip(columns.start as usize);
    for (column, sum) in touched {
        *sum += density * (columns.end.min(column as f64 + 1.0) - columns.start.max(column as f64));
    }
}

/// The outline of an area that hangs from the top edge by each column's fraction.
fn hanging_area(fractions: &[f64; COLUMNS]) -> String {
    let (mut path, mut last) = ("M0 0".to_owned(), 0.0);
    for (column, fraction) in fractions.iter().enumerate() {
        let depth = (fraction.clamp(0.0, 1.0) * HEIGHT * 2.0).round() / 2.0;
        if std::mem::replace(&mut last, depth) != depth {
            write!(path, "H{column}V{depth}").expect("a string takes any text");
        }
    }
    path + &format!("H{COLUMNS}V0Z")
}
