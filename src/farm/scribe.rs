//! Writes the tasks' output, the log and the progress bar, on a thread of its own so that a slow
//! reader or disk never keeps the foreman from a signal.
//!
//! An attempt is logged only after its output is out. So whatever the log calls done is whole.

use std::collections::BTreeMap;
use std::io::{self, BufWriter, IsTerminal, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender};
use indicatif::{ProgressBar, ProgressStyle};

use super::inbox::{Mail, Output};
use super::ledger::Verdict;
use super::log::{Log, Record};
use super::protocol::{Attempt, Outcome};
use super::spool::Capture;
use super::tasks::Tasks;
use crate::error::notice;
use crate::launch::{Failure, Outlet};

/// Past these, no new task starts until the reader has caught up, or the oldest task has ended.
const MOST_UNWRITTEN_BYTES: u64 = 64 << 20;
const MOST_HELD: u64 = 20_000;

/// What an entry counts as, beside its output.
const ENTRY_BYTES: u64 = 4096;

/// An attempt that has ended.
pub(super) struct Entry {
    pub(super) position: u64,
    pub(super) slot: usize,
    pub(super) number: u32,
    pub(super) verdict: Verdict,
    pub(super) attempt: Attempt,
    pub(super) output: Output,
}

#[derive(Default)]
pub(super) struct Batch {
    pub(super) entries: Vec<Entry>,
    pub(super) notices: Vec<String>,
    pub(super) first_unsettled: u64,
}

impl Batch {
    fn weight(&self) -> u64 {
        let output = self.entries.iter().flat_map(|entry| entry.output.iter().flatten());
        output.map(Capture::len).sum::<u64>() + ENTRY_BYTES * self.entries.len() as u64
    }
}

#[derive(Default)]
struct Backlog {
    unwritten_bytes: AtomicU64,
    held: AtomicU64,
}

/// The foreman's end. When it is dropped, the scribe finishes and says [`Mail::Written`].
pub(super) struct Tray {
    batches: Sender<Batch>,
    backlog: Arc<Backlog>,
}

impl Tray {
    pub(super) fn put(&self, batch: Batch) {
        self.backlog.unwritten_bytes.fetch_add(batch.weight(), Relaxed);
        let _ = self.batches.send(batch);
    }

    /// The first position at which no task should start yet.
    pub(super) fn horizon(&self, first_unsettled: u64) -> u64 {
        if self.backlog.unwritten_bytes.load(Relaxed) > MOST_UNWRITTEN_BYTES {
            0
        } else if self.backlog.held.load(Relaxed) > MOST_HELD {
            first_unsettled + 1
        } else {
            u64::MAX
        }
    }
}

pub(super) struct Scribe {
    tasks: Arc<Tasks>,
    /// Each slot's host and cores.
    places: Vec<(Box<str>, Vec<usize>)>,
    log: Option<Log>,
    /// With `--keep-order`, what waits for earlier tasks, by position and attempt.
    held: Option<BTreeMap<(u64, u32), Entry>>,
    streams: [BufWriter<Outlet>; 2],
    /// Whether the last line on each is unfinished, in a place where the farm itself writes.
    line_is_open: [bool; 2],
    bar: ProgressBar,
    failed: u64,
}

impl Scribe {
    pub(super) fn new(
        tasks: Arc<Tasks>,
        places: Vec<(Box<str>, Vec<usize>)>,
        log: Option<Log>,
        keep_order: bool,
        outlets: [Outlet; 2],
    ) -> Self {
        let (held, streams) = (keep_order.then(BTreeMap::new), outlets.map(BufWriter::new));
        let bar = ProgressBar::hidden();
        Self { tasks, places, log, held, streams, line_is_open: [false; 2], bar, failed: 0 }
    }

    /// Starts the thread, with a progress bar if it is given the number of tasks to do.
    pub(super) fn start(mut self, count: Option<u64>, mail: Sender<Mail>) -> io::Result<Tray> {
        let template = "{wide_bar} {human_pos}/{human_len}{msg}, {per_sec:1}, {eta} left";
        let style = ProgressStyle::with_template(template).expect("the template is valid");
        self.bar = count.map_or_else(ProgressBar::hidden, ProgressBar::new).with_style(style);
        let (batches, queue) = crossbeam_channel::unbounded();
        let backlog = Arc::<Backlog>::default();
        let tray = Tray { batches, backlog: backlog.clone() };
        std::thread::Builder::new().spawn(move || {
            let written = self.run(&queue, &backlog);
            self.bar.finish_and_clear();
            let _ = self.end_line(1);
            written.err().into_iter().for_each(|it| _ = mail.send(Mail::Trouble(it)));
            let _ = mail.send(Mail::Written);
        })?;
        Ok(tray)
    }

    fn run(&mut self, queue: &Receiver<Batch>, backlog: &Backlog) -> Result<(), Failure> {
        loop {
            let (batch, is_last) = match queue.recv_timeout(Duration::from_millis(250)) {
                Ok(batch) => (batch, false),
                Err(RecvTimeoutError::Timeout) => (Batch::default(), false),
                Err(_) => (Batch { first_unsettled: u64::MAX, ..Batch::default() }, true),
            };
            let weight = batch.weight();
            self.take(batch).map_err(|error| match error.kind() {
                io::ErrorKind::BrokenPipe => Failure::signalled(signal_hook::consts::SIGPIPE),
                _ => Failure::new(format!("cannot write the tasks' output: {error}")),
            })?;
            self.log.iter_mut().try_for_each(|log| log.write(is_last)).map_err(Failure::new)?;
            backlog.unwritten_bytes.fetch_sub(weight, Relaxed);
            backlog.held.store(self.held.as_ref().map_or(0, |held| held.len() as u64), Relaxed);
            if is_last {
                return Ok(());
            }
        }
    }

    fn take(&mut self, Batch { entries, notices, first_unsettled }: Batch) -> io::Result<()> {
        self.show_progress(&entries);
        let is_silent = |entry: &Entry| entry.output.iter().all(Option::is_none);
        let mut due = entries;
        if let Some(held) = &mut self.held {
            let talkative;
            (due, talkative) = due.into_iter().partition::<Vec<_>, _>(is_silent);
            held.extend(talkative.into_iter().map(|it| ((it.position, it.number), it)));
            let later = held.split_off(&(first_unsettled, 0));
            due.extend(std::mem::replace(held, later).into_values());
        }
        if !notices.is_empty() || !due.iter().all(is_silent) {
            let has_bar = !self.bar.is_hidden();
            self.bar.clone().suspend(|| self.print(&due, &notices, has_bar))?;
        }
        due.iter().for_each(|entry| self.record(entry));
        Ok(())
    }

    fn show_progress(&mut self, entries: &[Entry]) {
        let count = |verdict| entries.iter().filter(|it| it.verdict == verdict).count() as u64;
        if count(Verdict::Failed) > 0 {
            self.failed += count(Verdict::Failed);
            self.bar.set_message(format!(", {} failed", self.failed));
        }
        self.bar.inc(count(Verdict::Failed) + count(Verdict::Succeeded));
    }

    fn print(&mut self, entries: &[Entry], notices: &[String], has_bar: bool) -> io::Result<()> {
        for (stream, capture) in entries.iter().flat_map(|it| it.output.iter().enumerate()) {
            let Some(capture) = capture else { continue };
            // The two may be one file.
            self.streams[1 - stream].flush()?;
            self.line_is_open[stream] = capture.copy_to(&mut self.streams[stream])? != Some(b'\n');
        }
        self.streams.iter_mut().try_for_each(Write::flush)?;
        if has_bar && io::stdout().is_terminal() {
            self.end_line(0)?;
        }
        if has_bar || !notices.is_empty() {
            self.end_line(1)?;
        }
        notices.iter().for_each(notice);
        Ok(())
    }

    fn end_line(&mut self, stream: usize) -> io::Result<()> {
        match std::mem::take(&mut self.line_is_open[stream]) {
            true => self.streams[stream].get_mut().write_all(b"\n"),
            false => Ok(()),
        }
    }

    fn record(&mut self, Entry { position, slot, number, attempt, .. }: &Entry) {
        let Some(log) = &mut self.log else { return };
        let ((host, cores), outcome) = (&self.places[*slot], &attempt.outcome);
        let seconds =
            |time: Duration| (*outcome != Outcome::Lost).then(|| time.as_micros() as f64 / 1e6);
        log.add(&Record {
            index: self.tasks.index(*position),
            value: self.tasks.value(*position).to_string_lossy(),
            attempt: *number,
            host,
            cores,
            start: seconds(attempt.start),
            seconds: seconds(attempt.took),
            status: if let Outcome::Exited(status) = outcome { Some(*status) } else { None },
            ok: *outcome == Outcome::SUCCESS,
            problem: (*outcome != Outcome::SUCCESS).then(|| outcome.to_string()),
        });
    }
}
