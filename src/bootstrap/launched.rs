//! A rank's side of the [desk](super::desk) that `ragtag run` sets up.

use std::fs::{self, File, TryLockError};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;

use super::desk::{
    Answer, CARD_PIECE, NOTES, Note, REPORT_VARIABLE, SEAT_VARIABLE, TICKETS, Tickets, open_fifo,
};
use super::{Seat, Starter, ancestry, call_order};
use crate::error::{Error, Result};
use crate::node::Placement;
use crate::wire::decode_value;

/// How long past its deadline a rank waits to be told who is missing.
const LAST_WORD: Duration = Duration::from_secs(2);

/// The seat that `ragtag run` keeps for this process, if there is one.
pub(super) fn take_seat() -> Result<Option<Seat>> {
    static LINE: OnceLock<Result<Option<Arc<Line>>, String>> = OnceLock::new();

    let line = LINE.get_or_init(|| {
        let path = std::env::var_os(SEAT_VARIABLE).map(PathBuf::from).unwrap_or_default();
        if path.as_os_str().is_empty()
            || ancestry::has_inherited_marker()
            || ancestry::is_started_by_foreign_launcher()
        {
            return Ok(None);
        }
        Line::open(&path).map_err(|cause| {
            format!("cannot use {SEAT_VARIABLE}={}, set by `ragtag run`: {cause}", path.display())
        })
    });
    let Some(line) = line.as_ref().map_err(Error::startup)? else { return Ok(None) };
    ancestry::mark_as_rank()?;
    Ok(Some(line.next_seat()))
}

/// The process's line to the launcher, which serves each job that it makes in turn.
struct Line {
    desk: PathBuf,
    seat: File,
    notes: File,
    rank: usize,
    size: usize,
    secret: [u8; 32],
    placement: Placement,
    /// How many exchanges there have been. A job takes it away until its own is over.
    round: Mutex<Option<u64>>,
    round_returned: Condvar,
}

impl Line {
    /// Gives `None` if another process is this rank.
    fn open(path: &Path) -> io::Result<Option<Arc<Self>>> {
        let seat = open_fifo(path)?;
        match seat.try_lock() {
            Err(TryLockError::WouldBlock) => return Ok(None),
            other => other?,
        }
        let desk = path.with_file_name("");
        let Tickets { secret, size, placements } =
            Tickets::from_bytes(&fs::read(desk.join(TICKETS))?).ok_or_else(|| {
                io::Error::other(
                    "the launcher and the program come from different versions of ragtag; \
                     build both from the same one",
                )
            })?;
        let (rank, placement) = placements
            .into_iter()
            .find(|(rank, _)| *rank < size && path.ends_with(rank.to_string()))
            .ok_or_else(|| io::Error::other("the job has no such rank"))?;
        let notes = open_fifo(&desk.join(NOTES))?;
        let (round, round_returned) = (Mutex::new(Some(0)), Condvar::new());
        let line = Self { desk, seat, notes, rank, size, secret, placement, round, round_returned };
        Ok(Some(Arc::new(line)))
    }

    fn next_seat(self: &Arc<Self>) -> Seat {
        let mut slot = self.round.lock();
        let round = loop {
            match slot.take() {
                Some(round) => break round,
                None => self.round_returned.wait(&mut slot),
            }
        };
        Seat {
            rank: self.rank,
            size: self.size,
            // Each job has its own secret, so that a late call from one cannot enter the next.
            secret: blake3::keyed_hash(&self.secret, &round.to_le_bytes()).into(),
            placement: self.placement.clone(),
            starter: Some(Box::new(Turn { line: self.clone(), round: Some(round) })),
        }
    }

    fn tell(&self, note: Note) -> io::Result<()> {
        (&self.notes).write_all(note.to_line(self.rank).as_bytes())
    }

    fn await_answer(&self, deadline: Instant) -> io::Result<Option<Answer>> {
        loop {
            let left = Timespec::try_from(deadline.saturating_duration_since(Instant::now())).ok();
            match poll(&mut [PollFd::new(&self.seat, PollFlags::IN)], left.as_ref()) {
                Ok(0) => return Ok(None),
                Ok(_) => break,
                Err(Errno::INTR) => {}
                Err(error) => return Err(error.into()),
            }
        }
        let mut byte = [0];
        (&self.seat).read_exact(&mut byte)?;
        Ok(Some(if byte == [Answer::Cards as u8] { Answer::Cards } else { Answer::Refusal }))
    }

    fn request_answer(&self, card: &[u8], deadline: Instant) -> Result<(Answer, Vec<u8>)> {
        for piece in card.chunks(CARD_PIECE) {
            self.tell(Note::Piece(piece.to_vec()))?;
        }
        self.tell(Note::Waiting)?;
        let mut answer = self.await_answer(deadline)?;
        if answer.is_none() {
            self.tell(Note::Overdue)?;
            answer = self.await_answer(Instant::now() + LAST_WORD)?;
        }
        let answer = answer.ok_or_else(|| Error::startup("the launcher does not answer"))?;
        Ok((answer, fs::read(self.desk.join(answer.file()))?))
    }

    fn exchange(&self, card: &[u8], deadline: Instant) -> Result<Vec<Vec<u8>>> {
        // An answer that arrives late would be taken for the next exchange's.
        let (answer, bytes) =
            self.request_answer(card, deadline).inspect_err(call_order::record_order_error)?;
        match answer {
            Answer::Refusal => Err(Error::startup(String::from_utf8_lossy(&bytes))),
            Answer::Cards => decode_value(&bytes)
                .ok()
                .filter(|cards: &Vec<_>| cards.len() == self.size)
                .ok_or_else(|| Error::startup("the launcher's answer is damaged")),
        }
    }
}

/// One job's use of the line.
struct Turn {
    line: Arc<Line>,
    round: Option<u64>,
}

impl Turn {
    fn return_round(&mut self, exchanges: u64) {
        if let Some(round) = self.round.take() {
            *self.line.round.lock() = Some(round + exchanges);
            self.line.round_returned.notify_one();
        }
    }
}

impl Starter for Turn {
    fn exchange(&mut self, card: &[u8], deadline: Instant) -> Result<Vec<Vec<u8>>> {
        let cards = self.line.exchange(card, deadline);
        self.return_round(1);
        cards
    }

    /// The launcher counts each rank's exchanges, so this does not wait for the other ranks.
    fn report_failure(&mut self, reason: &str, _: Instant) {
        let reason = reason[..reason.floor_char_boundary(CARD_PIECE)].to_owned();
        if let Err(error) = self.line.tell(Note::Failed(reason)) {
            call_order::record_order_error(&error.into());
        }
        self.return_round(1);
    }

    fn leave(&mut self, blame: Option<usize>) {
        if self.round.is_some() {
            self.report_failure("see its error", Instant::now());
        }
        if let Some(culprit) = blame {
            // Without this note the launcher only names the wrong rank as the first to fail.
            let _ = self.line.tell(Note::Blames(culprit));
        }
    }

    fn wants_trace(&self) -> bool {
        std::env::var_os(REPORT_VARIABLE).is_some_and(|value| value == "1")
    }

    fn hand_in_trace(&mut self, trace: &[u8]) -> Result<()> {
        let mut pieces = std::iter::once(&[][..]).chain(trace.chunks(CARD_PIECE));
        Ok(pieces.try_for_each(|piece| self.line.tell(Note::Trace(piece.to_vec())))?)
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        self.return_round(0);
    }
}
