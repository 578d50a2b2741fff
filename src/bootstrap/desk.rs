//! What `ragtag run` and its ranks say to each other.
//!
//! On every machine the launcher sets up a *desk*: a private folder that holds nothing which a
//! plain `sh` could not make, so that a node needs no ragtag. Paths, unlike descriptors, also
//! survive wrappers that close what they inherit.
//!
//! | entry | kind | holds |
//! |---|---|---|
//! | `tickets` | file | the secret, and each local rank's placement |
//! | `notes` | FIFO | lines from all local ranks to the launcher |
//! | `0`, `1`, … | FIFO | a rank's *seat*, where one byte says that its answer is ready |
//! | `cards`, `refusal` | file | the answer: every rank's card, or why there is none |
//!
//! `RAGTAG_SEAT` names a rank's seat. The first process to call `init` locks it for life. A
//! program that the rank starts is [a job of its own](super::ancestry).

#![cfg_attr(not(feature = "cli"), allow(dead_code, reason = "half of this is the launcher's"))]

use std::fs::File;
use std::io;
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};

use crate::node::Placement;
use crate::wire::{decode_value, encode_message};

pub(crate) const SEAT_VARIABLE: &str = "RAGTAG_SEAT";
/// Set where the launcher wants the job's trace.
pub(crate) const REPORT_VARIABLE: &str = "RAGTAG_REPORT_WANTED";
pub(crate) const TICKETS: &str = "tickets";
pub(crate) const NOTES: &str = "notes";

/// Opens the tickets. It changes whenever anything in this file does, `Placement` included.
pub(crate) const FORMAT: &[u8] = b"ragtag desk 4\n";

/// The most card bytes in one note. It keeps a line under `PIPE_BUF`, so that lines never mix.
pub(crate) const CARD_PIECE: usize = 1500;

/// Opens a FIFO both ways, so that `open` never blocks and reading never reaches an end.
pub(crate) fn open_fifo(path: &Path) -> io::Result<File> {
    File::options().read(true).write(true).open(path)
}

/// What the ranks of one machine need to know before they can talk.
#[derive(Serialize, Deserialize)]
pub(crate) struct Tickets {
    pub(crate) secret: [u8; 32],
    pub(crate) size: usize,
    pub(crate) placements: Vec<(usize, Placement)>,
}

impl Tickets {
    pub(crate) fn to_bytes(&self) -> Vec<u8> {
        [FORMAT, &encode_message(self)].concat()
    }

    pub(crate) fn from_bytes(bytes: &[u8]) -> Option<Self> {
        decode_value(bytes.strip_prefix(FORMAT)?).ok()
    }
}

/// What a rank tells the launcher.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Note {
    /// The next part of its card.
    Piece(Vec<u8>),
    /// Its card is complete, and it waits for the others'.
    Waiting,
    /// It has reached its deadline, and wants to know who is missing.
    Overdue,
    /// It leaves because this rank failed.
    Blames(usize),
    /// The next part of its job's trace. An empty one starts a new trace.
    Trace(Vec<u8>),
    /// Its `init` failed for this reason before it had a card, so this exchange fails on every rank.
    Failed(String),
}

impl Note {
    pub(crate) fn to_line(&self, rank: usize) -> String {
        let bytes = encode_message(&(rank, self));
        format!("note {}\n", BASE64_STANDARD.encode(bytes))
    }

    pub(crate) fn from_line(line: &str) -> Option<(usize, Self)> {
        decode_value(&BASE64_STANDARD.decode(line.strip_prefix("note ")?).ok()?).ok()
    }
}

/// The kinds of answer, each as the byte that announces it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub(crate) enum Answer {
    /// Every rank's card.
    Cards = b'c',
    /// A sentence that says why the job cannot start.
    Refusal = b'r',
}

impl Answer {
    /// The file that holds it. A refusal has its own, as it may come while cards are being read.
    pub(crate) fn file(self) -> &'static str {
        match self {
            Self::Cards => "cards",
            Self::Refusal => "refusal",
        }
    }
}
