//! What the farm and its agents say to each other. A frame is a length, an encoded message and a newline.

use std::ffi::OsString;
use std::fmt;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::recipe::Recipe;
use crate::wire::{decode_value, encode_message};

/// Changes whenever a type that travels does.
pub(super) const VERSION: u32 = 1;

/// More than the longest command line that Linux takes.
const LONGEST_FRAME: usize = 16 << 20;

/// From the farm to an agent. Slots are numbered within the node.
#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Order {
    Prepare(Box<Briefing>),
    Run(usize, Task),
    /// The slot may copy its files.
    Copy(usize),
    /// End what runs, and leave.
    Stop,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Briefing {
    pub(super) recipe: Recipe,
    /// For each slot.
    pub(super) duties: Vec<Duty>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) enum Duty {
    Unused,
    Used,
    /// The user named its core, so it is pinned even where others have claims.
    Named,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Task {
    pub(super) position: u64,
    pub(super) index: u64,
    pub(super) attempt: u32,
    pub(super) value: OsString,
}

/// From an agent to the farm.
#[derive(Debug, Serialize, Deserialize)]
pub(super) enum News {
    /// The node's number of cores, and each slot's.
    Hello {
        cores: usize,
        slots: Vec<Vec<usize>>,
    },
    /// The answer to a briefing: the folder that tasks run in, or why none can run.
    Ready(Result<OsString, String>),
    /// More of the stdout (0) or stderr (1) of a slot's task.
    Output {
        slot: usize,
        stream: usize,
        bytes: serde_bytes::ByteBuf,
    },
    Ended {
        slot: usize,
        position: u64,
        attempt: Attempt,
    },
    /// The task has not started, and would have to wait.
    Returned {
        slot: usize,
        position: u64,
    },
    WantsToCopy(usize),
    HasCopied(usize),
    Beat,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Attempt {
    /// Since 1970, on the node's clock.
    pub(super) start: Duration,
    pub(super) took: Duration,
    pub(super) outcome: Outcome,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Outcome {
    Exited(i32),
    /// By name, as signals have other numbers on other architectures.
    Killed(String),
    TimedOut,
    /// The farm ended it.
    Interrupted,
    /// Its node was lost.
    Lost,
    /// It could not start, or its files could not be read or written.
    Error(String),
}

impl Outcome {
    pub(super) const SUCCESS: Self = Self::Exited(0);
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exited(status) => write!(f, "exited with status {status}"),
            Self::Killed(signal) => write!(f, "killed by {signal}"),
            Self::TimedOut => f.write_str("timed out"),
            Self::Interrupted => f.write_str("interrupted"),
            Self::Lost => f.write_str("its node was lost"),
            Self::Error(problem) => f.write_str(problem),
        }
    }
}

/// Appends a frame. Its newline keeps a login's records from holding back its last byte.
pub(super) fn encode(message: &impl Serialize, bytes: &mut Vec<u8>) {
    let start = bytes.len();
    bytes.extend([0; 4]);
    bytes.append(&mut encode_message(message));
    let length = (bytes.len() - start - 4) as u32;
    bytes[start..start + 4].copy_from_slice(&length.to_le_bytes());
    bytes.push(b'\n');
}

/// Finds the frames in a stream that arrives in pieces.
#[derive(Default)]
pub(super) struct Decoder(Vec<u8>);

impl Decoder {
    /// The messages that these bytes complete, or `None` if the stream makes no sense.
    pub(super) fn push<T: DeserializeOwned>(&mut self, bytes: &[u8]) -> Option<Vec<T>> {
        let mut held = std::mem::take(&mut self.0);
        held.extend_from_slice(bytes);
        let (mut rest, mut messages) = (&held[..], Vec::new());
        while let Some((length, body)) = rest.split_first_chunk() {
            let length =
                Some(u32::from_le_bytes(*length) as usize).filter(|&it| it < LONGEST_FRAME)?;
            let Some((frame, after)) = body.split_at_checked(length + 1) else { break };
            messages.push(decode_value(frame.strip_suffix(b"\n")?).ok()?);
            rest = after;
        }
        held.drain(..held.len() - rest.len());
        self.0 = held;
        Some(messages)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn frames_do_not_depend_on_where_reads_end() {
        let (sent, mut bytes) = (["", "one\n", "\x1e"], Vec::new());
        sent.iter().for_each(|text| encode(text, &mut bytes));
        for size in 1..=bytes.len() {
            let mut decoder = Decoder::default();
            let heard = bytes.chunks(size).flat_map(|it| decoder.push::<String>(it).unwrap());
            assert_eq!(Vec::from_iter(heard), sent);
        }
        assert!(Decoder::default().push::<String>(b"Welcome to node1\n").is_none());
    }
}
