//! The tasks of a sweep: a range of indices, or the lines of a file.

use std::borrow::Cow;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::str::FromStr;

use super::place::Place;

const MAX_LIST_BYTES: u64 = 256 << 20;

/// Linux takes 128 KiB in one argument or variable.
const MAX_VALUE_BYTES: usize = 120 << 10;

/// `FIRST-LAST[:STEP]`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Range {
    first: u64,
    step: u64,
    count: u64,
    /// Indices are padded with zeros to this width.
    width: usize,
}

impl FromStr for Range {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (ends, step) = text.split_once(':').unwrap_or((text, "1"));
        let (first, last) = ends.split_once('-').ok_or("write FIRST-LAST or FIRST-LAST:STEP")?;
        let [first, last, step] = [first, last, step].map(str::trim);
        let number = |text: &str| {
            let number = text.parse::<u64>().ok().filter(|&number| number < 10u64.pow(18));
            number.ok_or_else(|| format!("{text:?} is not a whole number of up to 18 digits"))
        };
        let width = if first.starts_with('0') { first.len() } else { 1 };
        let (first, last, step) = (number(first)?, number(last)?, number(step)?);
        if first > last {
            return Err(format!("the range is reversed; write {last}-{first}"));
        }
        let count = (last - first).checked_div(step).ok_or("the step must be 1 or more")? + 1;
        Ok(Self { first, step, count, width })
    }
}

/// What a file's entries are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Entries {
    /// An argument on each line.
    Arguments,
    /// Arguments that each end in a NUL, and are taken exactly.
    NullTerminated,
    /// A shell command on each line.
    Commands,
}

/// The entries of a file.
#[derive(Debug, Default)]
pub struct List {
    bytes: Vec<u8>,
    ends: Vec<u32>,
    /// The tasks that name a place, each with its line's number.
    places: Vec<(u64, Place, usize)>,
}

impl List {
    /// Reads a file, or stdin for `-`.
    pub fn read(path: &Path, entries: Entries) -> Result<Self, String> {
        let read = |source: &mut dyn Read| {
            let mut bytes = Vec::new();
            source.take(MAX_LIST_BYTES + 1).read_to_end(&mut bytes).map(|_| bytes)
        };
        let (name, bytes) = match path == Path::new("-") {
            true => ("stdin".into(), read(&mut io::stdin())),
            false => (path.to_string_lossy(), File::open(path).and_then(|mut it| read(&mut it))),
        };
        let list = bytes.map_err(|error| error.to_string());
        list.and_then(|bytes| Self::parse(&bytes, entries)).map_err(|it| format!("{name}: {it}"))
    }

    fn parse(bytes: &[u8], entries: Entries) -> Result<Self, String> {
        if bytes.len() as u64 > MAX_LIST_BYTES {
            return Err(format!("a list can have at most {} MiB", MAX_LIST_BYTES >> 20));
        }
        let mut list = Self::default();
        if entries == Entries::NullTerminated {
            let values = bytes.split(|&byte| byte == 0).filter(|value| !value.is_empty());
            for (value, number) in values.zip(1..) {
                list.push(value).map_err(|problem| format!("entry {number}: {problem}"))?;
            }
            return Ok(list);
        }
        for (line, number) in without_mark(bytes).split(|&byte| byte == b'\n').zip(1..) {
            for line in line.split(|&byte| byte == b'\r').map(<[u8]>::trim_ascii) {
                let pushed = match (entries, line) {
                    (_, []) | (Entries::Commands, [b'#', ..]) => Ok(()),
                    (Entries::Commands, [.., before, b'&']) if *before != b'\\' => {
                        Err("with & at its end, a command would count as done at once".into())
                    }
                    _ => list.push_line(line, number),
                };
                pushed.map_err(|problem| format!("line {number}: {problem}"))?;
            }
        }
        Ok(list)
    }

    fn push_line(&mut self, line: &[u8], number: usize) -> Result<(), String> {
        let Some([b' ' | b'\t' | b'=', rest @ ..]) = line.strip_prefix(b"--on") else {
            return self.push(line);
        };
        let rest = rest.trim_ascii();
        let end = rest.iter().position(u8::is_ascii_whitespace);
        let (place, value) = rest.split_at(end.ok_or("a task must follow --on HOST[:CORE]")?);
        self.places.push((self.ends.len() as u64, String::from_utf8_lossy(place).parse()?, number));
        self.push(value.trim_ascii())
    }

    fn push(&mut self, value: &[u8]) -> Result<(), String> {
        if value.contains(&0) {
            return Err("it holds a NUL byte; for a list from `find -print0`, add --null".into());
        }
        if value.len() > MAX_VALUE_BYTES {
            return Err(format!("it is longer than {} KiB", MAX_VALUE_BYTES >> 10));
        }
        self.bytes.extend_from_slice(value);
        self.ends.push(self.bytes.len() as u32);
        Ok(())
    }

    fn get(&self, at: usize) -> &OsStr {
        let start = at.checked_sub(1).map_or(0, |before| self.ends[before]);
        OsStr::from_bytes(&self.bytes[start as usize..self.ends[at] as usize])
    }

    pub(super) fn values(&self) -> impl Iterator<Item = &OsStr> {
        (0..self.ends.len()).map(|at| self.get(at))
    }
}

/// Follows a byte order mark. Other files stay as they are, as names need not be UTF-8.
fn without_mark(bytes: &[u8]) -> Cow<'_, [u8]> {
    match encoding_rs::Encoding::for_bom(bytes) {
        Some((encoding, mark)) if encoding == encoding_rs::UTF_8 => bytes[mark..].into(),
        Some((encoding, _)) => encoding.decode(bytes).0.into_owned().into_bytes().into(),
        None => bytes.into(),
    }
}

/// All tasks of a sweep.
#[derive(Debug)]
pub enum Tasks {
    /// One for each index.
    Range(Range),
    /// One for each entry. Their indices count from 1.
    List(List),
}

impl Tasks {
    pub(super) fn count(&self) -> u64 {
        match self {
            Self::Range(range) => range.count,
            Self::List(list) => list.ends.len() as u64,
        }
    }

    fn first_and_step(&self) -> (u64, u64) {
        match self {
            Self::Range(range) => (range.first, range.step),
            Self::List(_) => (1, 1),
        }
    }

    /// The number by which the user knows the task at this position.
    pub(super) fn index(&self, position: u64) -> u64 {
        let (first, step) = self.first_and_step();
        first + position * step
    }

    pub(super) fn position(&self, index: u64) -> Option<u64> {
        let (first, step) = self.first_and_step();
        let position = index.checked_sub(first)? / step;
        (position < self.count() && self.index(position) == index).then_some(position)
    }

    /// The padded index, the argument or the command.
    pub(super) fn value(&self, position: u64) -> OsString {
        match self {
            Self::Range(range) => format!("{:01$}", self.index(position), range.width).into(),
            Self::List(list) => list.get(position as usize).into(),
        }
    }

    /// The tasks that name a place, each with its line's number.
    pub(super) fn places(&self) -> &[(u64, Place, usize)] {
        match self {
            Self::Range(_) => &[],
            Self::List(list) => &list.places,
        }
    }

    /// Adds what tells these tasks from any others. Their places are no part of that.
    pub(super) fn identify(&self, mut add: impl FnMut(&[u8])) {
        match self {
            Self::Range(Range { first, step, count, width }) => {
                add(format!("range {first} {step} {count} {width}").as_bytes());
            }
            Self::List(list) => {
                add(format!("list {}", self.count()).as_bytes());
                list.values().for_each(|value| add(value.as_bytes()));
            }
        }
    }
}
