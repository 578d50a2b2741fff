//! The cluster as a table for people.

use std::fmt;

use super::Cluster;
use crate::node::{ByteOrder, Node};

enum Align {
    Left,
    Right,
}

const COLUMNS: [(&str, Align); 9] = [
    ("rank", Align::Right),
    ("host", Align::Left),
    ("arch", Align::Left),
    ("cores", Align::Right),
    ("workers", Align::Right),
    ("memory", Align::Right),
    ("share", Align::Right),
    ("cpu", Align::Left),
    ("notes", Align::Left),
];

impl fmt::Display for Cluster {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut rows = vec![COLUMNS.map(|(title, _)| title.to_owned())];
        let nodes = self.nodes.iter().zip(self.weights.fractions()).enumerate();
        rows.extend(nodes.map(|(rank, (node, share))| row(rank, node, share)));
        let widths: [usize; COLUMNS.len()] = std::array::from_fn(|column| {
            let widths = rows.iter().map(|row| row[column].chars().count());
            let is_used = widths.clone().skip(1).any(|width| width > 0);
            if is_used { widths.max().unwrap_or(0) } else { 0 }
        });

        for row in &rows {
            let cells = row.iter().zip(widths).zip(&COLUMNS).filter(|((_, width), _)| *width > 0);
            let cells = cells.map(|((cell, width), (_, align))| match align {
                Align::Left => format!("{cell:<width$}"),
                Align::Right => format!("{cell:>width$}"),
            });
            writeln!(f, "{}", cells.collect::<Vec<_>>().join("  ").trim_end())?;
        }
        let ranks = counted(self.nodes.len(), "rank");
        write!(f, "{ranks}, {}", counted(self.total_cores(), "core"))
    }
}

fn row(rank: usize, node: &Node, share: f64) -> [String; COLUMNS.len()] {
    let percent = format!("{:.1}", share * 100.0);
    [
        rank.to_string(),
        printable(&node.host),
        printable(&node.architecture),
        node.cores.to_string(),
        node.workers.to_string(),
        format!("{:.1} GiB", node.memory as f64 / f64::from(1 << 30)),
        format!("{}%", percent.trim_end_matches(".0")),
        printable(node.cpu_model.as_deref().unwrap_or_default()),
        printable(&notes(node)),
    ]
}

/// Whatever sets a node apart from a plain, pinned, little-endian one.
fn notes(node: &Node) -> String {
    let kinds: Vec<_> = node.kinds.iter().map(u32::to_string).collect();
    let rounded = |number: f64| (number * 1e3).round() / 1e3;
    let notes = [
        node.modelled.then(|| "modelled".to_owned()),
        (kinds.len() > 1).then(|| format!("{} cores by kind", kinds.join(" + "))),
        (node.packages > 1).then(|| format!("{} packages", node.packages)),
        (node.numa_nodes > 1).then(|| format!("{} NUMA nodes", node.numa_nodes)),
        (node.byte_order == ByteOrder::Big).then(|| node.byte_order.to_string()),
        node.cap.map(|cap| format!("capped at {cap}")),
        node.quota.map(|quota| format!("CPU quota {}", rounded(quota))),
        node.oversubscribed.then(|| "oversubscribed".to_owned()),
        node.crowded.then(|| "too few free cores".to_owned()),
        (node.weight != f64::from(node.cores)).then(|| format!("weight {}", rounded(node.weight))),
        (!node.pinned && !node.modelled).then(|| "unpinned".to_owned()),
    ];
    notes.into_iter().flatten().collect::<Vec<_>>().join(", ")
}

/// Another machine's text must not steer the terminal or stretch the table.
fn printable(text: &str) -> String {
    const MAX_CHARACTERS: usize = 255;
    text.chars().take(MAX_CHARACTERS).map(|c| if c.is_control() { '?' } else { c }).collect()
}

fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
