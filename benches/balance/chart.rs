//! Draws the busy shares on modelled cores as an SVG. It has no background, and its colours are
//! mid-tones, because an image cannot know whether its page is light or dark.

use std::fmt::Write;

use crate::harness::{Result, ensure};
use crate::schemes::{BY_CORES, DISPATCHER, EQUAL, MEASURED, Outcome, STEALING};

const INK: &str = "#777e87";
/// Each side with its label and colour.
const BARS: [(&str, &str, &str); 5] = [
    (EQUAL, "equal split", "#9aa1a9"),
    (BY_CORES, "split by cores", "#72aee0"),
    (MEASURED, "measured speed", "#3b7fc4"),
    (DISPATCHER, "MPI dispatcher", "#9c82c9"),
    (STEALING, "ragtag stealing", "#e8762c"),
];
const COLUMNS: usize = 3;
/// Lengths in pixels.
const HEADING: usize = 58;
const LABELS: usize = 116;
const PANEL_WIDTH: usize = 232;
const PANEL_HEIGHT: usize = 146;
const FULL_BAR: f64 = 176.0;
const PITCH: usize = 21;

/// A panel for each case, with a bar for each scheme.
pub fn draw(outcomes: &[Outcome]) -> Result<String> {
    ensure!(!outcomes.is_empty(), "the chart needs a modelled case, and none ran");
    let width = LABELS + COLUMNS * PANEL_WIDTH;
    let height = HEADING + outcomes.len().div_ceil(COLUMNS) * PANEL_HEIGHT;
    let title = "Share of core time kept busy";
    let mut svg = format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}" role="img" font-family="Helvetica, Arial, sans-serif" font-size="13" fill="{INK}">
<title>{title}</title>
<text y="18" font-size="17" font-weight="bold">{title}</text>
<text y="38">Four modelled nodes of 4, 8, 12 and 16 cores; items are timed waits. Longer is better.</text>
"#
    );
    for (index, (case, row)) in outcomes.iter().enumerate() {
        let left = LABELS + index % COLUMNS * PANEL_WIDTH;
        let top = HEADING + index / COLUMNS * PANEL_HEIGHT;
        writeln!(svg, r#"<g transform="translate({left} {top})">"#)?;
        writeln!(svg, r#"<text y="14" font-weight="bold">{}</text>"#, case.label)?;
        for (place, (side, label, colour)) in BARS.into_iter().enumerate() {
            let (y, baseline) = (24 + place * PITCH, 37 + place * PITCH);
            let weight = if side == STEALING { "bold" } else { "normal" };
            let text = format!(r#"text y="{baseline}" font-weight="{weight}""#);
            if index % COLUMNS == 0 {
                writeln!(svg, r#"<{text} x="-10" text-anchor="end">{label}</text>"#)?;
            }
            let Some(&[_, share]) = row.figures(side) else { continue };
            let bar = format!(r#"rect y="{y}" height="16" rx="2""#);
            writeln!(svg, r#"<{bar} width="{FULL_BAR}" opacity="0.15"/>"#)?;
            writeln!(svg, r#"<{bar} width="{:.1}" fill="{colour}"/>"#, FULL_BAR * share)?;
            writeln!(svg, r#"<{text} x="{}">{:.0}%</text>"#, FULL_BAR + 6.0, 100.0 * share)?;
        }
        writeln!(svg, "</g>")?;
    }
    Ok(svg + "</svg>\n")
}
