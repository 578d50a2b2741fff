//! The page. maud escapes everything that goes into it, so names stay text.

use std::time::Duration;

use indicatif::{BinaryBytes, HumanCount};
use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::run::{Phase, Rank, Run};
use super::{timeline, verdict};

/// With more ranks than this, rows get thin and long tables start folded.
const FEW_RANKS: usize = 16;
/// With more ranks than this, each cell of the traffic map stands for several.
const MAP_CELLS: usize = 64;
const BUSIEST_LINKS: usize = 8;

pub(super) fn render(run: &Run) -> Markup {
    let is_small = run.ranks.len() <= FEW_RANKS;
    let missing: Vec<_> = run.ranks.iter().filter(|rank| rank.totals.is_none()).collect();
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'";
                title { "ragtag run report" }
                style { (PreEscaped(include_str!("page.css"))) }
            }
            body.large[!is_small] {
                h1 { "Run report" }
                p.summary {
                    (plural(run.ranks.len(), "rank")) ", " (plural(run.cluster.total_cores(), "core"))
                    @if run.ranks.iter().any(|rank| rank.node.modelled) { " (modelled)" }
                    ", " (duration(run.seconds))
                }
                p #verdict { (verdict::largest_loss(run)) }
                @if let Some(first) = missing.first() {
                    p { "No record came from " (plural(missing.len(), "rank")) ", starting with " (first.name) ". The job probably failed." }
                }
                h2 { "Timeline" }
                (timelines(run))
                details open[is_small] { summary { h2 { "Cores and work" } } (shares(run)) }
                @if !run.phases.is_empty() { h2 { "Phases" } (phases(run)) }
                @if run.ranks.iter().any(|rank| rank.bytes_sent() > 0) { h2 { "Bytes between ranks" } (traffic(run)) }
                details open[is_small] { summary { h2 { "Cluster" } } pre { (run.cluster) } }
            }
        }
    }
}

fn timelines(run: &Run) -> Markup {
    html! {
        p.legend {
            @for state in ["computing", "communicating", "waiting", "steal"] { span { i class=(state) {} (state) } }
        }
        div.timelines {
            @for rank in &run.ranks { span.name title=(rank.name) { (rank.name) } (timeline::strip(run, rank)) }
            span {}
            div.axis { @for quarter in 0..=4 { span { (duration(run.seconds * f64::from(quarter) / 4.0)) } } }
        }
    }
}

fn shares(run: &Run) -> Markup {
    let columns = [
        ("share of cores", run.shares(Rank::cores)),
        ("share of computing", run.shares(|rank| rank.cores() * rank.computing())),
        ("share of loop items", run.shares(|rank| rank.total(|it| it.items) as f64)),
    ];
    let columns: Vec<_> =
        columns.into_iter().filter_map(|(title, shares)| Some((title, shares?))).collect();
    let largest = columns
        .iter()
        .flat_map(|(_, shares)| shares)
        .fold(0.0, |largest, &share| share.max(largest));
    html! {
        table #shares {
            tr {
                th.name { "rank" }
                @for (title, _) in &columns { th.bar { (title) } }
                th { "waiting" } th { "steals" } th { "items stolen" } th { "sent" }
            }
            @for (number, rank) in run.ranks.iter().enumerate() {
                tr {
                    td.name { (rank.name) }
                    @for (_, shares) in &columns {
                        td.bar { span { (percent(shares[number])) } i style={ "width:" (format!("{:.1}", 5.0 * shares[number] / largest)) "em" } {} }
                    }
                    td { (percent(rank.waiting() / run.seconds)) }
                    td { (HumanCount(rank.steals.iter().fold(0, |sum, it| it.count.saturating_add(sum)))) }
                    td { (HumanCount(rank.total(|it| it.stolen_items))) }
                    td { (BinaryBytes(rank.bytes_sent())) }
                }
            }
        }
    }
}

fn phases(run: &Run) -> Markup {
    let mean = |phase: &Phase, part: fn(&(f64, f64)) -> f64| {
        phase.by_rank.values().map(part).sum::<f64>() / phase.by_rank.len() as f64
    };
    let mut phases: Vec<_> = run.phases.iter().collect();
    phases.sort_by(|(_, one), (_, other)| mean(other, |it| it.0).total_cmp(&mean(one, |it| it.0)));
    html! {
        table #phases {
            tr { th.name { "phase" } th { "times" } th { "mean time" } th { "of it waiting" } th.name { "most computing" } }
            @for (name, phase) in phases {
                @let busiest = phase.by_rank.iter().map(|(rank, (inside, waited))| (inside - waited, *rank)).max_by(|a, b| a.0.total_cmp(&b.0));
                tr {
                    td.name { (name) }
                    td { (HumanCount(phase.count / phase.by_rank.len() as u64)) }
                    td { (duration(mean(phase, |it| it.0))) }
                    td { (duration(mean(phase, |it| it.1))) }
                    td.name { @if let Some((seconds, rank)) = busiest { (duration(seconds)) " on " (run.ranks[rank].name) } }
                }
            }
        }
    }
}

fn traffic(run: &Run) -> Markup {
    let size = run.ranks.len();
    let from_rank = |(from, rank): (usize, &Rank)| {
        let sent = rank
            .totals
            .iter()
            .flat_map(|it| &it.bytes_to)
            .map(|(&to, &bytes)| (bytes, from, to as usize));
        sent.filter(|&(_, _, to)| to < size).collect::<Vec<_>>()
    };
    let mut links: Vec<_> = run.ranks.iter().enumerate().flat_map(from_rank).collect();
    links.sort_by_key(|&(bytes, from, to)| (std::cmp::Reverse(bytes), from, to));
    let ranks_per_cell = size.div_ceil(MAP_CELLS);
    let side = size.div_ceil(ranks_per_cell);
    let mut cells = vec![0_u64; side * side];
    for &(bytes, from, to) in &links {
        let cell = &mut cells[from / ranks_per_cell * side + to / ranks_per_cell];
        *cell = cell.saturating_add(bytes);
    }
    let most = cells.iter().fold(1, |most, &bytes| bytes.max(most)) as f64;
    html! {
        div.traffic {
            figure {
                svg viewBox={ "0 0 " (side) " " (side) } role="img" aria-label="Bytes from each rank to each rank" {
                    @for (cell, &bytes) in cells.iter().enumerate().filter(|(_, bytes)| **bytes > 0) {
                        @let (row, column) = (cell / side, cell % side);
                        rect x=(column) y=(row) width="1" height="1" opacity=(format!("{:.2}", 0.12 + 0.88 * bytes as f64 / most)) {
                            title { (row * ranks_per_cell) " → " (column * ranks_per_cell) ": " (BinaryBytes(bytes)) }
                        }
                    }
                }
                figcaption { "Senders down, receivers across." }
            }
            table #links {
                tr { th.name { "from" } th.name { "to" } th { "bytes" } }
                @for &(bytes, from, to) in links.iter().take(BUSIEST_LINKS) {
                    tr { td.name { (run.ranks[from].name) } td.name { (run.ranks[to].name) } td { (BinaryBytes(bytes)) } }
                }
            }
        }
    }
}

fn percent(part: f64) -> String {
    format!("{:.1}%", 100.0 * part)
}

fn duration(seconds: f64) -> String {
    match Duration::try_from_secs_f64(seconds).unwrap_or_default() {
        Duration::ZERO => "0".to_owned(),
        time => format!("{time:.2?}"),
    }
}

fn plural(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
