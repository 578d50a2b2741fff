//! A row of spans that stays short by getting coarser. Its totals stay exact.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

const MIXED: &str = "several calls";

/// One event, or several that lie close together. Times are in nanoseconds.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Span {
    pub(crate) name: Cow<'static, str>,
    pub(crate) start: u64,
    pub(crate) end: u64,
    pub(crate) count: u64,
    /// The time inside the events, which leaves out the gaps between them, is these two together.
    pub(crate) waiting: u64,
    pub(crate) active: u64,
}

impl Span {
    #[inline]
    pub(super) fn new(name: &'static str, start: u64, end: u64, waiting: u64) -> Self {
        let length = end.saturating_sub(start);
        let waiting = waiting.min(length);
        Self { name: name.into(), start, end, count: 1, waiting, active: length - waiting }
    }

    /// Takes in the span that follows, if the two together are no longer than `resolution`.
    #[inline]
    fn absorb(&mut self, next: &Self, resolution: u64) -> bool {
        let fits = next.end - self.start <= resolution;
        if fits {
            (self.end, self.count) = (next.end, self.count + next.count);
            (self.waiting, self.active) = (self.waiting + next.waiting, self.active + next.active);
            if self.name != next.name {
                self.name = MIXED.into();
            }
        }
        fits
    }
}

/// Spans in order, none overlapping.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Track {
    pub(crate) spans: Vec<Span>,
    /// The sum over the spans.
    pub(super) waiting: u64,
    resolution: u64,
}

impl Track {
    #[inline]
    pub(super) fn add(&mut self, mut span: Span, most: usize) {
        // Where threads overlap, time counts once.
        let covered = self.spans.last().map_or(0, |last| last.end);
        if span.start < covered {
            let (end, overlap) = (span.end.max(covered), covered - span.start);
            span = Span {
                name: span.name,
                ..Span::new("", covered, end, span.waiting.saturating_sub(overlap))
            };
        }
        self.waiting += span.waiting;
        if !self.spans.last_mut().is_some_and(|last| last.absorb(&span, self.resolution)) {
            self.spans.push(span);
        }
        if self.spans.len() > most {
            self.coarsen(most / 2);
        }
    }

    #[cold]
    fn coarsen(&mut self, most: usize) {
        while self.spans.len() > most {
            let resolution = (self.resolution * 2).max(1000);
            self.spans.dedup_by(|next, last| last.absorb(next, resolution));
            self.resolution = resolution;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_run_stays_short_and_keeps_its_totals() {
        let mut track = Track::default();
        for step in 0..200_000 {
            track.add(
                Span::new(
                    ["recv", "barrier"][step as usize % 2],
                    step * 1000,
                    step * 1000 + 300,
                    100,
                ),
                256,
            );
            assert!(track.spans.len() <= 256);
        }
        let total = |part: fn(&Span) -> u64| track.spans.iter().map(part).sum::<u64>();
        assert_eq!((total(|it| it.count), total(|it| it.waiting)), (200_000, 20_000_000));
        assert_eq!(total(|it| it.active), 40_000_000);
        assert!(track.spans.len() >= 64 && track.spans.is_sorted_by(|a, b| a.end <= b.start));
    }

    #[test]
    fn overlapping_threads_count_once() {
        let mut track = Track::default();
        track.add(Span::new("recv", 100, 200, 100), 256);
        track.add(Span::new("recv", 50, 300, 250), 256);
        track.add(Span::new("recv", 250, 280, 30), 256);
        assert_eq!(track.waiting, 200);
    }
}
