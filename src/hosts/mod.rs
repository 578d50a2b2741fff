//! Host lists, as Open MPI, MPICH and Slurm users write them, and schedulers' allocations.

#![cfg_attr(not(feature = "cli"), allow(dead_code, reason = "ranks read only allocations"))]

mod allocation;
mod entry;
#[cfg(feature = "cli")]
mod local;
mod range;
#[cfg(test)]
mod tests;
pub(crate) mod variable;

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io::Read;
use std::path::Path;

pub use self::allocation::allocated;
#[cfg(feature = "cli")]
pub(crate) use self::allocation::within_allocation;
pub(crate) use self::allocation::{Allocation, Scheduler, apply_own_grant};
use self::entry::{Count, Entry};
#[cfg(feature = "cli")]
pub(crate) use self::local::ThisMachine;
use crate::error::{Error, Result};
use crate::node::Grant;

/// The most hosts in a list.
const MAX_HOSTS: usize = 65_536;

/// The most times that a list may name a host, repeats included: schedulers write one per core.
const MAX_MENTIONS: usize = 1 << 22;

const MAX_FILE_BYTES: u64 = 64 << 20;

/// A value, or the reason why the text gives none.
type Parsed<T> = std::result::Result<T, String>;

/// A host, and how to log in to it. No part of it can be taken for an option or for shell code.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Host {
    pub(crate) name: String,
    pub(crate) user: Option<String>,
    pub(crate) port: Option<u16>,
    /// The sum of its counts, where a bare name counts 1. `None` stands for all of its cores.
    pub(crate) slots: Option<usize>,
    /// Who gave it to the job that this process runs in.
    pub(crate) scheduler: Option<Scheduler>,
    pub(crate) grant: Grant,
}

impl Host {
    pub(crate) fn localhost() -> Self {
        Self {
            name: "localhost".into(),
            user: None,
            port: None,
            slots: None,
            scheduler: None,
            grant: Grant::default(),
        }
    }

    /// What two mentions of one host have in common.
    pub(crate) fn identity(&self) -> (String, Option<u16>) {
        (self.name.to_ascii_lowercase(), self.port)
    }
}

/// Reads lists such as `a,b:4,me@n[01-16]`.
pub fn from_lists(lists: &[String]) -> Result<Vec<Host>> {
    let mut hosts = HostList::default();
    let text = lists.join(",");
    range::split_list(&text)
        .try_for_each(|item| hosts.add_line(item))
        .and_then(|()| hosts.finish())
        .map_err(|problem| Error::invalid("--host", problem))
}

/// Reads a hostfile of Open MPI's or MPICH's.
pub fn from_file(path: &Path) -> Result<Vec<Host>> {
    let hosts = read_text(path).and_then(|text| from_text(&text));
    hosts.map_err(|problem| Error::File { path: path.to_owned(), problem })
}

fn read_text(path: &Path) -> Parsed<String> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
        .map_err(|error| format!("cannot read the hostfile: {error}"))?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err(format!("a hostfile can have at most {} MiB", MAX_FILE_BYTES >> 20));
    }
    Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
}

fn from_text(text: &str) -> Parsed<Vec<Host>> {
    let mut hosts = HostList::default();
    let mut comment_since = None;
    for (line, number) in text.lines().flat_map(|line| line.split('\r')).zip(1..) {
        let line = without_comments(line, number, &mut comment_since);
        hosts.add_line(&line).map_err(|problem| format!("line {number}: {problem}"))?;
    }
    match comment_since {
        Some(number) => Err(format!("line {number}: this /* comment never ends")),
        None => hosts.finish(),
    }
}

/// `open_since` is the line on which a `/*` that is still open stands.
fn without_comments(mut line: &str, number: usize, open_since: &mut Option<usize>) -> String {
    let mut kept = String::new();
    while let Some(next) = line.chars().next() {
        let mut length = next.len_utf8();
        if open_since.is_some() {
            if line.starts_with("*/") {
                (*open_since, length) = (None, 2);
                kept.push(' ');
            }
        } else if line.starts_with("/*") {
            (*open_since, length) = (Some(number), 2);
        } else if next == '#' || line.starts_with("//") && !kept.ends_with("ssh:") {
            break;
        } else {
            kept.push(next);
        }
        line = &line[length..];
    }
    kept
}

/// Hosts in the order of their first mention, with repeats merged.
#[derive(Default)]
struct HostList {
    hosts: Vec<Host>,
    positions: HashMap<(String, Option<u16>), usize>,
    excluded: HashSet<String>,
    mentions: usize,
}

impl HostList {
    fn add_line(&mut self, line: &str) -> Parsed<()> {
        entry::parse_line(line, |entry| {
            self.mentions += 1;
            if self.mentions > MAX_MENTIONS {
                return Err(format!("a list can have at most {MAX_MENTIONS} entries"));
            }
            self.add(entry)
        })
    }

    fn add(&mut self, Entry { host, count, excluded }: Entry) -> Parsed<()> {
        if excluded {
            self.excluded.insert(host.name.to_ascii_lowercase());
            return Ok(());
        }
        let position = *self.positions.entry(host.identity()).or_insert(self.hosts.len());
        let Some(known) = self.hosts.get_mut(position) else {
            self.hosts.push(host);
            return if position < MAX_HOSTS { Ok(()) } else { Err(range::too_many_hosts()) };
        };
        if count == Count::Total {
            return Err(format!("{} is already listed; give its slots once", host.name));
        }
        if known.user.as_ref().zip(host.user.as_ref()).is_some_and(|(old, new)| old != new) {
            return Err(format!("{} is already listed with another user", host.name));
        }
        known.user = known.user.take().or(host.user);
        known.slots = known.slots.zip(host.slots).map(|(old, new)| old.saturating_add(new));
        Ok(())
    }

    fn finish(mut self) -> Parsed<Vec<Host>> {
        self.hosts.retain(|host| !self.excluded.contains(&host.name.to_ascii_lowercase()));
        if self.hosts.is_empty() { Err("no host is listed".into()) } else { Ok(self.hosts) }
    }
}
