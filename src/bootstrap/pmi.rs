//! The PMI-1 wire protocol, which MPICH's mpiexec and `srun --mpi=pmi2` speak on `PMI_FD`.
//!
//! A request and its reply are each one line of `key=value` words.

use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::os::fd::{BorrowedFd, RawFd};
use std::os::unix::fs::FileTypeExt;
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD as BASE64, Engine};

use super::key_store::Store;
use super::line::overdue;
use crate::error::{Error, Result};
use crate::hosts::variable;

/// With its key and the store's name, a piece fits in the 1024 bytes that servers take for a line.
const PIECE: usize = 600;
/// Ends each piece but a value's last.
const MORE: char = '+';
const LONGEST_REPLY: u64 = 4096;
const TIME_TO_CLOSE: Duration = Duration::from_secs(2);

pub(super) struct Pmi {
    socket: BufReader<UnixStream>,
    store: String,
    rank: usize,
    size: usize,
}

impl Pmi {
    pub(super) fn connect(timeout: Duration) -> Result<Self> {
        let (rank, size) = variable::rank_and_size("PMI_RANK", "PMI_SIZE")?;
        let socket = inherited_socket(variable::required("PMI_FD")?)
            .ok_or_else(|| variable::invalid("PMI_FD", "an open socket to the launcher"))?;
        let mut pmi = Self { socket: BufReader::new(socket), store: String::new(), rank, size };
        let deadline = Instant::now() + timeout;
        pmi.ask("cmd=init pmi_version=1 pmi_subversion=1", "cmd", deadline)?;
        pmi.store = pmi.ask("cmd=get_my_kvsname", "kvsname", deadline)?;
        Ok(pmi)
    }

    /// Sends a request, and returns one field of the reply. Servers differ in the others.
    fn ask(&mut self, request: &str, wanted: &str, deadline: Instant) -> Result<String> {
        let failed = |problem| {
            let command = request.split(' ').next().unwrap_or_default();
            Error::startup(format!("the launcher on PMI_FD answered {command} with {problem}"))
        };
        let reply = self.converse(request, deadline).map_err(|error| match error.kind() {
            ErrorKind::WouldBlock | ErrorKind::TimedOut => overdue(),
            _ => failed(format!("an error: {error}")),
        })?;
        let field = |name: &str| {
            reply.split_whitespace().find_map(|word| word.strip_prefix(name)?.strip_prefix('='))
        };
        let value = field(wanted).filter(|_| field("rc").is_none_or(|code| code == "0"));
        value.map(str::to_owned).ok_or_else(|| failed(format!("{:?}", reply.trim_end())))
    }

    fn converse(&mut self, request: &str, deadline: Instant) -> io::Result<String> {
        let left = deadline.saturating_duration_since(Instant::now());
        self.socket.get_ref().set_read_timeout(Some(left.max(Duration::from_millis(1))))?;
        self.socket.get_mut().write_all(format!("{request}\n").as_bytes())?;
        let mut reply = String::new();
        (&mut self.socket).take(LONGEST_REPLY).read_line(&mut reply)?;
        if reply.ends_with('\n') { Ok(reply) } else { Err(ErrorKind::UnexpectedEof.into()) }
    }
}

#[allow(unsafe_code, reason = "the descriptor comes from the launcher")]
fn inherited_socket(number: RawFd) -> Option<UnixStream> {
    let entry = std::fs::metadata(format!("/proc/self/fd/{number}")).ok();
    entry.filter(|entry| entry.file_type().is_socket())?;
    // SAFETY: it is open, and the launcher handed it down for this use, so nothing else closes it.
    let inherited = unsafe { BorrowedFd::borrow_raw(number) };
    inherited.try_clone_to_owned().ok().map(UnixStream::from)
}

impl Store for Pmi {
    fn rank_and_size(&self) -> (usize, usize) {
        (self.rank, self.size)
    }

    fn put(&mut self, key: &str, value: &[u8], deadline: Instant) -> Result<()> {
        let text = BASE64.encode(value);
        let last = text.len() / PIECE;
        for number in 0..=last {
            let piece = &text[number * PIECE..text.len().min((number + 1) * PIECE)];
            // The mark also keeps a value from being empty.
            let (Self { store, rank, .. }, mark) = (&*self, if number < last { MORE } else { '.' });
            let request =
                format!("cmd=put kvsname={store} key={key}-{rank}-{number} value={piece}{mark}");
            self.ask(&request, "cmd", deadline)?;
        }
        Ok(())
    }

    fn fence(&mut self, deadline: Instant) -> Result<()> {
        self.ask("cmd=barrier_in", "cmd", deadline).map(drop)
    }

    fn get(&mut self, rank: usize, key: &str, deadline: Instant) -> Result<Vec<u8>> {
        let mut text = String::new();
        for number in 0_u32.. {
            let request = format!("cmd=get kvsname={} key={key}-{rank}-{number}", self.store);
            text += &self.ask(&request, "value", deadline)?;
            if text.pop() != Some(MORE) {
                break;
            }
        }
        BASE64.decode(text).map_err(|_| Error::startup(format!("rank {rank}'s card is damaged")))
    }

    fn close(&mut self, must_abort: bool) {
        let request = if must_abort { "cmd=abort exitcode=1" } else { "cmd=finalize" };
        // The process is ending either way.
        let _ = self.converse(request, Instant::now() + TIME_TO_CLOSE);
    }
}
