//! Turns what an agent sends into news for the foreman, on the thread that reads it. Output goes
//! straight to the spool, so a large one never queues up in memory.

use std::collections::HashMap;

use crossbeam_channel::Sender;

use super::protocol::{Decoder, News};
use super::spool::{Capture, Spool};
use crate::launch::Failure;

/// An attempt's stdout and stderr.
pub(super) type Output = [Option<Capture>; 2];

pub(super) enum Mail {
    /// From a node. An attempt's end comes with its output. Even an empty list is a sign of life.
    News(usize, Vec<(News, Output)>),
    /// What this node sends makes no sense.
    Garbled(usize),
    /// Output or the log cannot be written, so the sweep must end.
    Trouble(Failure),
    /// The scribe has written everything.
    Written,
}

pub(super) struct Inbox {
    node: usize,
    spool: Spool,
    /// `None` after an error, so that no task counts whose output has a gap.
    mail: Option<Sender<Mail>>,
    decoder: Decoder,
    running: HashMap<usize, Output>,
}

impl Inbox {
    pub(super) fn new(node: usize, spool: Spool, mail: Sender<Mail>) -> Self {
        Self { node, spool, mail: Some(mail), decoder: Decoder::default(), running: HashMap::new() }
    }

    pub(super) fn push(&mut self, bytes: &[u8]) {
        let Some(sender) = self.mail.take() else { return };
        let mail = self.sort(bytes);
        let is_sound = matches!(mail, Mail::News(..));
        self.mail = (sender.send(mail).is_ok() && is_sound).then_some(sender);
    }

    fn sort(&mut self, bytes: &[u8]) -> Mail {
        let Some(messages) = self.decoder.push(bytes) else { return Mail::Garbled(self.node) };
        let mut sorted = Vec::new();
        for news in messages {
            match news {
                News::Output { slot, stream: stream @ 0..2, bytes } => {
                    let capture = &mut self.running.entry(slot).or_default()[stream];
                    let capture = capture.get_or_insert_with(|| Capture::new(&self.spool));
                    if let Err(error) = capture.push(&bytes) {
                        let folder = std::env::temp_dir();
                        return Mail::Trouble(Failure::new(format!(
                            "cannot hold the tasks' output in {} (TMPDIR): {error}",
                            folder.display()
                        )));
                    }
                }
                News::Ended { slot, .. } => {
                    sorted.push((news, self.running.remove(&slot).unwrap_or_default()));
                }
                news => sorted.push((news, Output::default())),
            }
        }
        Mail::News(self.node, sorted)
    }
}
