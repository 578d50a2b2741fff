//! Turns what a node sends into events and output, on a thread of its own.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, Engine};
use crossbeam_channel::Sender;

use super::records::{Part, Splitter};
use crate::launch::Context;
use crate::launch::events::{Event, Report};
use crate::launch::output::Stream;
use crate::launch::pipes::Pipes;

/// How much of a login's own talk is kept, to explain a failure.
const KEPT_REMARKS: usize = 4096;

pub(super) struct Listener {
    machine: usize,
    events: Sender<Event>,
    /// Each time that rank 0 can take more of stdin.
    hungry: Sender<()>,
    /// By rank, the streams that have not ended, for each of the two pipes.
    streams: [HashMap<usize, Stream>; 2],
    /// The rank that each pipe's plain bytes belong to.
    plain: [Option<usize>; 2],
    /// Plain bytes that belong to no rank: banners, and errors of ssh and the shell.
    remarks: [Vec<u8>; 2],
    answer: Vec<u8>,
}

impl Listener {
    pub(super) fn new(context: &Context, machine: usize, hungry: Sender<()>) -> Self {
        let mut streams = [HashMap::new(), HashMap::new()];
        for &rank in &context.plan.machines[machine].ranks {
            let [out, err] = context.console.streams(&context.plan.peer(rank));
            streams[0].insert(rank, out);
            streams[1].insert(rank, err);
        }
        let events = context.events.sender.clone();
        let (plain, remarks, answer) = Default::default();
        Self { machine, events, hungry, streams, plain, remarks, answer }
    }

    /// Listens until the session ends or has been silent for `timeout`.
    pub(super) fn run(mut self, mut pipes: Pipes, mark: &str, timeout: Duration) {
        let mut splitters = [Splitter::new(mark), Splitter::new(mark)];
        let mut heard = Instant::now();
        while pipes.are_open() {
            let due = self.all_streams().filter_map(Stream::flush_if_due).min();
            let active = pipes.read(Some(due.unwrap_or(heard + timeout)), |pipe, bytes| {
                splitters[pipe].push(bytes, |part| self.take(pipe, part));
            });
            if active {
                heard = Instant::now();
            } else if due.is_none() {
                break;
            }
        }
        self.all_streams().for_each(Stream::flush);
        let remarks =
            String::from_utf8_lossy(&self.remarks[usize::from(!self.remarks[1].is_empty())]);
        self.report(Report::Closed { silent: pipes.are_open(), remarks: remarks.into_owned() });
    }

    fn all_streams(&mut self) -> impl Iterator<Item = &mut Stream> {
        self.streams.iter_mut().flat_map(HashMap::values_mut)
    }

    fn report(&self, report: Report) {
        let _ = self.events.send(Event::Machine(self.machine, report));
    }

    fn take(&mut self, pipe: usize, part: Part) {
        match part {
            Part::Record(text) => _ = self.obey(pipe, text),
            Part::Plain(bytes) => {
                match self.plain[pipe].and_then(|rank| self.streams[pipe].get_mut(&rank)) {
                    Some(stream) => stream.push(bytes),
                    None => {
                        let remarks = &mut self.remarks[pipe];
                        remarks.extend_from_slice(bytes);
                        remarks.drain(..remarks.len().saturating_sub(KEPT_REMARKS));
                    }
                }
            }
        }
    }

    /// Gives `None` for a record that makes no sense, which is ignored.
    fn obey(&mut self, pipe: usize, record: &str) -> Option<()> {
        match record.split(' ').collect::<Vec<_>>()[..] {
            ["beat"] => {}
            ["ready", arch] => {
                self.remarks = Default::default();
                self.report(Report::Ready { arch: arch.into() });
            }
            ["answer", piece] => BASE64_STANDARD.decode_vec(piece, &mut self.answer).ok()?,
            ["answered", status] => {
                let output = std::mem::take(&mut self.answer);
                self.report(Report::Answer { succeeded: status == "0", output });
            }
            ["pruning"] => self.report(Report::Pruning),
            ["kept", ref path @ ..] => self.report(Report::Kept(path.join(" "))),
            ["hungry"] => self.hungry.try_send(()).ok()?,
            ["plain", rank] => self.plain[pipe] = rank.parse().ok(),
            ["output", rank, piece] => {
                let stream = self.streams[pipe].get_mut(&rank.parse().ok()?)?;
                stream.push(&BASE64_STANDARD.decode(piece.strip_prefix(':')?).ok()?);
            }
            ["end", rank] => {
                let rank = rank.parse().ok()?;
                self.streams[pipe].remove(&rank)?.flush();
                if !self.streams[1 - pipe].contains_key(&rank) {
                    self.events.send(Event::Drained(rank)).ok()?;
                }
            }
            _ => self.events.send(Event::from_desk(record)?).ok()?,
        }
        Some(())
    }
}
