//! A job's trace as a file in Chrome's Trace Event Format, which Perfetto opens.
//!
//! Each rank is a process. Thread 0 holds its calls, thread 1 its steals, and each further thread
//! one phase. What is not an event stands under `otherData`.

use std::borrow::Cow;
use std::io::{self, Write};

use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::node::Node;
use crate::trace::{Record, Span, Totals};

/// Files that users keep must open in every later version, so a change needs a new number.
pub(crate) const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct TraceFile<E> {
    pub(crate) other_data: OtherData,
    pub(crate) trace_events: Vec<E>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct OtherData {
    pub(crate) ragtag_format: u32,
    pub(crate) nodes: Vec<Node>,
    /// `None` for a rank whose record never came.
    pub(crate) totals: Vec<Option<Totals>>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Category {
    Call,
    Steal,
    Phase,
}

/// Times are in microseconds.
#[derive(Serialize, Deserialize)]
#[serde(tag = "ph")]
pub(crate) enum Event<'a> {
    #[serde(rename = "X")]
    Complete {
        name: Cow<'a, str>,
        cat: Category,
        pid: usize,
        tid: usize,
        ts: f64,
        dur: f64,
        args: Amounts,
    },
    #[serde(rename = "M")]
    Metadata { name: Cow<'a, str>, pid: usize, tid: usize, args: serde_json::Value },
}

/// See [`Span`].
#[derive(Serialize, Deserialize)]
pub(crate) struct Amounts {
    pub(crate) count: u64,
    pub(crate) waiting_us: f64,
    pub(crate) active_us: f64,
}

pub(super) fn write(out: impl Write, nodes: &[Node], records: &[Option<Record>]) -> io::Result<()> {
    let mut trace_events = Vec::new();
    for (pid, (node, record)) in nodes.iter().zip(records).enumerate() {
        let label = |name: &'static str, tid, text: &str| Event::Metadata {
            name: name.into(),
            pid,
            tid,
            args: json!({ "name": text }),
        };
        trace_events.push(label("process_name", 0, &format!("rank {pid} ({})", node.host)));
        let Some(Record { calls, steals, phases, .. }) = record else { continue };
        let phases = phases.iter().map(|(name, track)| (Category::Phase, name.as_str(), track));
        let tracks = [(Category::Call, "calls", calls), (Category::Steal, "steals", steals)]
            .into_iter()
            .chain(phases);
        for (tid, (cat, title, track)) in tracks.enumerate() {
            trace_events.push(label("thread_name", tid, title));
            trace_events.extend(track.spans.iter().map(|span| {
                let &Span { start, end, count, waiting, active, .. } = span;
                let [ts, dur, waiting_us, active_us] =
                    [start, end.saturating_sub(start), waiting, active].map(|ns| ns as f64 / 1e3);
                let name = if cat == Category::Phase { title } else { &span.name }.into();
                Event::Complete {
                    name,
                    cat,
                    pid,
                    tid,
                    ts,
                    dur,
                    args: Amounts { count, waiting_us, active_us },
                }
            }));
        }
    }
    let totals = records.iter().map(|record| record.as_ref().map(|it| it.totals.clone())).collect();
    let other_data = OtherData { ragtag_format: FORMAT, nodes: nodes.to_vec(), totals };
    let mut out = io::BufWriter::new(out);
    serde_json::to_writer(&mut out, &TraceFile { other_data, trace_events })?;
    out.flush()
}
