//! Takes a session's stdout or stderr apart. A state machine without I/O.
//!
//! A record is the session's random mark, some text and a newline. It can stand anywhere, even in
//! the middle of a rank's line. All other bytes are plain, and come out exactly as they went in.

use memchr::memmem::Finder;

/// No record is longer than an atomic write to a pipe.
const LONGEST_RECORD: usize = 4096;

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Part<'a> {
    Plain(&'a [u8]),
    Record(&'a str),
}

pub(super) struct Splitter {
    mark: Finder<'static>,
    /// The start of what may turn out to be a record.
    held: Vec<u8>,
}

impl Splitter {
    pub(super) fn new(mark: &str) -> Self {
        Self { mark: Finder::new(&format!("\x1e{mark}")).into_owned(), held: Vec::new() }
    }

    pub(super) fn push(&mut self, bytes: &[u8], mut take: impl FnMut(Part)) {
        self.held.extend_from_slice(bytes);
        let mark = self.mark.needle();
        let mut rest = &self.held[..];
        loop {
            let unfinished_mark = || {
                let length = (1..mark.len()).rfind(|&length| rest.ends_with(&mark[..length]));
                rest.len() - length.unwrap_or(0)
            };
            let plain;
            (plain, rest) = rest.split_at(self.mark.find(rest).unwrap_or_else(unfinished_mark));
            if !plain.is_empty() {
                take(Part::Plain(plain));
            }
            let Some(body) = rest.strip_prefix(mark) else { break };
            match memchr::memchr(b'\n', body) {
                Some(end) => {
                    take(Part::Record(std::str::from_utf8(&body[..end]).unwrap_or_default()));
                    rest = &body[end + 1..];
                }
                None if body.len() > LONGEST_RECORD => rest = body,
                None => break,
            }
        }
        let used = self.held.len() - rest.len();
        self.held.drain(..used);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parts_do_not_depend_on_where_reads_end() {
        let stream = b"banner\x1eMKone\na\x1e\x1eM\x1eMKtwo 2\n\x1eMK\n\xff\n";
        for size in 1..=stream.len() {
            let (mut splitter, mut plain, mut records) = (Splitter::new("MK"), vec![], vec![]);
            for chunk in stream.chunks(size) {
                splitter.push(chunk, |part| match part {
                    Part::Plain(bytes) => plain.extend_from_slice(bytes),
                    Part::Record(text) => records.push((plain.len(), text.to_owned())),
                });
            }
            assert_eq!(plain, b"bannera\x1e\x1eM\xff\n");
            assert_eq!(records, [(6, "one".into()), (10, "two 2".into()), (10, String::new())]);
        }
    }
}
