//! The log of a sweep, as JSON Lines: a header, and then a record for each attempt.

use std::borrow::Cow;
use std::fs::{File, TryLockError};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::recipe::Recipe;
use super::task_set::TaskSet;
use super::tasks::Tasks;
use crate::error::notice;

const FORMAT: &str = "ragtag farm";
const VERSION: u32 = 1;

/// More than the longest command line, with every byte escaped.
const LONGEST_LINE: u64 = 16 << 20;

/// The most work that a power cut can make the farm do again.
const SYNC_PERIOD: Duration = Duration::from_secs(5);

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Header {
    format: String,
    version: u32,
    /// A hash of the tasks, the command and its files.
    sweep: String,
    tasks: u64,
    command: Vec<String>,
}

impl Header {
    fn of(tasks: &Tasks, recipe: &Recipe) -> Self {
        let mut hasher = blake3::Hasher::new();
        let mut add = |bytes: &[u8]| _ = hasher.update(bytes).update(&[0]);
        tasks.identify(&mut add);
        recipe.identify(&mut add);
        Self {
            format: FORMAT.into(),
            version: VERSION,
            sweep: hasher.finalize().to_hex()[..32].into(),
            tasks: tasks.count(),
            command: recipe.words.iter().map(|word| word.to_string_lossy().into()).collect(),
        }
    }

    fn check(&self, line: &[u8]) -> Result<(), String> {
        let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line);
        let found: Self = serde_json::from_slice(line).unwrap_or_default();
        if found.format != FORMAT {
            Err("this is not a farm's log; name another file".into())
        } else if found.version != VERSION {
            Err(format!("this ragtag reads logs of version {VERSION}, not {}", found.version))
        } else if found.sweep != self.sweep {
            Err(format!(
                "this is the log of a different sweep ({} tasks, command {:?}); name another file",
                found.tasks,
                found.command.join(" ")
            ))
        } else {
            Ok(())
        }
    }
}

/// One attempt.
#[derive(Serialize)]
pub(super) struct Record<'a> {
    pub(super) index: u64,
    pub(super) value: Cow<'a, str>,
    pub(super) attempt: u32,
    pub(super) host: &'a str,
    pub(super) cores: &'a [usize],
    pub(super) start: Option<f64>,
    pub(super) seconds: Option<f64>,
    pub(super) status: Option<i32>,
    pub(super) ok: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) problem: Option<String>,
}

/// What a later run needs of a [`Record`].
#[derive(Deserialize)]
struct Gist {
    index: u64,
    ok: bool,
}

pub(super) struct Log {
    path: PathBuf,
    file: File,
    unwritten: Vec<u8>,
    unsynced_since: Option<Instant>,
}

impl Log {
    /// Opens or starts the log of this sweep, and gives the tasks that have succeeded.
    pub(super) fn open(
        path: &Path,
        tasks: &Tasks,
        recipe: &Recipe,
    ) -> Result<(Self, TaskSet), String> {
        let open = || {
            let file = File::options().read(true).append(true).create(true).open(path)?;
            if !file.metadata()?.is_file() {
                return Err(io::Error::other("it is not an ordinary file"));
            }
            // Some cluster filesystems have no locks, and a farm must run there too.
            if let Err(TryLockError::WouldBlock) = file.try_lock() {
                return Err(io::Error::other("another farm is writing to it"));
            }
            let mut log =
                Self { path: path.into(), file, unwritten: Vec::new(), unsynced_since: None };
            let done = log.replay(&Header::of(tasks, recipe), tasks)?;
            Ok((log, done))
        };
        open().map_err(|error| format!("cannot use the log {}: {error}", path.display()))
    }

    /// Reads the log, and leaves it ready for the next record.
    fn replay(&mut self, header: &Header, tasks: &Tasks) -> io::Result<TaskSet> {
        let (mut reader, mut line) = (BufReader::new(&self.file), Vec::new());
        let mut next = |line: &mut Vec<u8>| {
            line.clear();
            reader.by_ref().take(LONGEST_LINE).read_until(b'\n', line).map(|length| length as u64)
        };
        let (mut done, mut length) = (TaskSet::default(), next(&mut line)?);
        if serde_json::to_vec(header)?.starts_with(&line) {
            self.file.set_len(0)?;
            self.add(header);
            return Ok(done);
        }
        header.check(&line).map_err(io::Error::other)?;
        let (mut ends_whole, mut damaged) = (line.ends_with(b"\n"), 0);
        while let more @ 1.. = next(&mut line)? {
            let gist = serde_json::from_slice::<Gist>(&line).ok();
            match gist.and_then(|gist| Some((tasks.position(gist.index)?, gist.ok))) {
                Some((position, true)) => _ = done.insert(position),
                Some(_) => {}
                None if !line.ends_with(b"\n") && more < LONGEST_LINE => {
                    self.file.set_len(length)?;
                    break;
                }
                None => damaged += u64::from(!line.trim_ascii().is_empty()),
            }
            (length, ends_whole) = (length + more, line.ends_with(b"\n"));
        }
        if damaged > 0 {
            let path = self.path.display();
            notice(format!("{path} has damaged lines ({damaged}), whose tasks will run again"));
        }
        self.unwritten.extend((!ends_whole).then_some(b'\n'));
        Ok(done)
    }

    pub(super) fn add(&mut self, line: &impl Serialize) {
        serde_json::to_writer(&mut self.unwritten, line).expect("a Vec takes any number of bytes");
        self.unwritten.push(b'\n');
    }

    /// Writes what was added, and now and then, or if `durably`, waits for the disk.
    pub(super) fn write(&mut self, durably: bool) -> Result<(), String> {
        let mut write = || {
            if !self.unwritten.is_empty() {
                self.unsynced_since.get_or_insert_with(Instant::now);
                self.file.write_all(&std::mem::take(&mut self.unwritten))?;
            }
            match self.unsynced_since.take_if(|since| durably || since.elapsed() > SYNC_PERIOD) {
                Some(_) => self.file.sync_data(),
                None => Ok(()),
            }
        };
        write().map_err(|error| format!("cannot write the log {}: {error}", self.path.display()))
    }
}
