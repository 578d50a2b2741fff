//! Merges the ranks' output into the launcher's, in whole lines.
//!
//! Writes block, so a slow reader slows the ranks and memory stays bounded. They happen on the
//! threads that read from the ranks, never on the one that supervises them.

use std::fs::File;
use std::io::{self, IsTerminal};
use std::os::fd::BorrowedFd;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use crossbeam_channel::Sender;
use parking_lot::Mutex;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;

use super::events::Event;
use super::links::{Tap, Taps};
use crate::error::Peer;

/// The most bytes of an unfinished line that are held in memory. The rest go to a temporary file.
const LONGEST_LINE: usize = 1 << 20;

/// A longer line is passed on in chunks, and it is an error if other output comes between them.
const MAX_SPILLED_BYTES: u64 = 64 << 20;

/// How long a prompt or a progress bar is held, in the hope that its line will end.
const PATIENCE: Duration = Duration::from_millis(50);

/// The launcher's stdout or stderr.
#[derive(Clone)]
pub(crate) struct Outlet {
    fd: BorrowedFd<'static>,
    /// The rank whose line is unfinished. Both outlets share it if they are one file.
    open_line: Arc<Mutex<Option<usize>>>,
    /// Whether to pass on unfinished lines, because someone watches or no other rank can cut in.
    eager: bool,
    /// Whether anything was written since this was last looked at.
    written: Arc<AtomicBool>,
}

impl Outlet {
    fn write_all(&self, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            match rustix::io::write(self.fd, bytes) {
                Ok(written) => bytes = &bytes[written..],
                // Whoever shares the descriptor may have made it non-blocking.
                Err(Errno::AGAIN) => _ = poll(&mut [PollFd::new(&self.fd, PollFlags::OUT)], None),
                Err(Errno::INTR) => {}
                Err(error) => return Err(error.into()),
            }
        }
        self.written.store(true, Ordering::Relaxed);
        Ok(())
    }
}

impl io::Write for Outlet {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let _turn = self.open_line.lock();
        Outlet::write_all(self, bytes).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Where all output goes.
#[derive(Clone)]
pub(super) struct Console {
    pub(super) outlets: [Outlet; 2],
    /// What takes the ranks' stdout, if it is not for the user.
    pub(super) taps: Option<Taps>,
    tagged: bool,
    events: Sender<Event>,
}

impl Console {
    pub(super) fn new(ranks: usize, tagged: bool, events: Sender<Event>) -> Self {
        let outlet = |fd: BorrowedFd<'static>| Outlet {
            fd,
            open_line: Arc::default(),
            written: Arc::default(),
            eager: ranks == 1 || fd.is_terminal(),
        };
        let [out, mut err] = [rustix::stdio::stdout(), rustix::stdio::stderr()].map(outlet);
        let identity = |fd| rustix::fs::fstat(fd).map(|stat| (stat.st_dev, stat.st_ino));
        if identity(out.fd) == identity(err.fd) {
            err.open_line = out.open_line.clone();
        }
        Self { outlets: [out, err], taps: None, tagged, events }
    }

    /// A rank's stdout and stderr.
    pub(super) fn streams(&self, peer: &Peer) -> [Stream; 2] {
        let mut tap = self.taps.as_ref().map(|taps| taps(peer.rank));
        self.outlets.clone().map(|outlet| Stream {
            tap: tap.take(),
            outlet,
            rank: peer.rank,
            tag: self.tagged.then(|| format!("[{} {}] ", peer.rank, peer.host)),
            held: Vec::new(),
            spill: None,
            is_mid_line: false,
            due: None,
            events: self.events.clone(),
        })
    }

    /// Whether output has flowed since the last call, or waits for its reader.
    pub(super) fn is_active(&self) -> bool {
        let is_active = |outlet: &Outlet| {
            outlet.open_line.is_locked() | outlet.written.swap(false, Ordering::Relaxed)
        };
        is_active(&self.outlets[0]) | is_active(&self.outlets[1])
    }

    /// Ends a rank's unfinished line on stderr, so that the launcher can speak.
    pub(super) fn end_line(&self) {
        let stderr = &self.outlets[1];
        if stderr.open_line.try_lock().is_some_and(|mut open| open.take().is_some()) {
            let _ = stderr.write_all(b"\n");
        }
    }
}

/// One rank's stdout or stderr.
pub(super) struct Stream {
    outlet: Outlet,
    tap: Option<Tap>,
    rank: usize,
    tag: Option<String>,
    held: Vec<u8>,
    /// The part of the line that precedes `held`, and its length.
    spill: Option<(File, u64)>,
    /// Whether the start of the current line has been passed on.
    is_mid_line: bool,
    due: Option<Instant>,
    events: Sender<Event>,
}

impl Stream {
    pub(super) fn push(&mut self, bytes: &[u8]) {
        if let Some(tap) = &mut self.tap {
            return tap(bytes);
        }
        let (lines, rest) = bytes.split_at(memchr::memrchr(b'\n', bytes).map_or(0, |at| at + 1));
        if !lines.is_empty() {
            self.held.extend_from_slice(lines);
            self.flush();
        }
        self.held.extend_from_slice(rest);
        if self.held.len() > LONGEST_LINE {
            if self.outlet.eager || self.is_mid_line || self.spill_held().is_err() {
                self.flush();
            }
        } else if self.outlet.eager && !self.held.is_empty() {
            self.due.get_or_insert_with(|| Instant::now() + PATIENCE);
        }
    }

    fn spill_held(&mut self) -> io::Result<()> {
        let (file, length) = match &mut self.spill {
            Some(spill) => spill,
            none => none.insert((tempfile::tempfile()?, 0)),
        };
        if *length >= MAX_SPILLED_BYTES {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        file.write_all_at(&self.held, *length)?;
        *length += self.held.len() as u64;
        self.held.clear();
        Ok(())
    }

    /// Passes on an unfinished line that has waited long enough, or says when it will have.
    pub(super) fn flush_if_due(&mut self) -> Option<Instant> {
        if self.due.is_some_and(|due| due <= Instant::now()) {
            self.flush();
        }
        self.due
    }

    pub(super) fn flush(&mut self) {
        if let Err(error) = self.write_held() {
            let _ = self.events.send(Event::OutputFailed(error));
        }
        self.held.clear();
        self.due = None;
    }

    fn write_held(&mut self) -> io::Result<()> {
        let spill = self.spill.take();
        if self.held.is_empty() && spill.is_none() {
            return Ok(());
        }
        let was_mid_line = std::mem::replace(&mut self.is_mid_line, !self.held.ends_with(b"\n"));
        let mut open_line = self.outlet.open_line.lock();
        let before = std::mem::replace(&mut *open_line, self.is_mid_line.then_some(self.rank));
        let continues = before == Some(self.rank);
        if before.is_some() && !continues {
            self.outlet.write_all(b"\n")?;
        }
        let mut first_tag = self.tag.as_deref().filter(|_| !continues).unwrap_or_default();
        if let Some((file, length)) = spill {
            self.outlet.write_all(std::mem::take(&mut first_tag).as_bytes())?;
            let mut chunk = vec![0; LONGEST_LINE];
            for offset in (0..length).step_by(LONGEST_LINE) {
                chunk.truncate((length - offset) as usize);
                file.read_exact_at(&mut chunk, offset)?;
                self.outlet.write_all(&chunk)?;
            }
        }
        match &self.tag {
            Some(tag) => {
                let mut tagged = Vec::new();
                for (index, line) in self.held.split_inclusive(|&byte| byte == b'\n').enumerate() {
                    tagged.extend_from_slice(if index == 0 { first_tag } else { tag }.as_bytes());
                    tagged.extend_from_slice(line);
                }
                self.outlet.write_all(&tagged)?;
            }
            None => self.outlet.write_all(&self.held)?,
        }
        if was_mid_line && !continues && !self.outlet.eager {
            return Err(io::Error::other(format!(
                "other output split a line of rank {} that exceeds {} MiB or the space in TMPDIR",
                self.rank,
                MAX_SPILLED_BYTES >> 20
            )));
        }
        Ok(())
    }
}
