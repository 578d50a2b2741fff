//! The one error type, and the one way that the library speaks on stderr.

use std::io::Write;
use std::path::PathBuf;
use std::time::Duration;
use std::{fmt, io};

use serde::{Deserialize, Serialize};

/// The result of a ragtag call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A rank, by its number in the whole job and its host.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Peer {
    /// The rank's number in the whole job, also when the error arose in a sub-group.
    pub rank: usize,
    /// The host that the rank runs on.
    pub host: Box<str>,
}

impl fmt::Display for Peer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "rank {} ({})", self.rank, self.host)
    }
}

/// Why a rank can no longer take part.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[non_exhaustive]
pub enum Fate {
    /// It finished, or dropped its job, while another rank still needed it.
    #[error("left the job early")]
    Left,
    /// It died, froze or was cut off.
    #[error("was lost: {0}")]
    Lost(String),
    /// It panicked, or called `abort`.
    #[error("aborted the job: {0}")]
    Aborted(String),
}

/// Everything that can go wrong. `Debug` prints the same sentence as `Display`, because `main`
/// shows `Debug`.
#[derive(thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's message shows what its fields mean")]
pub enum Error {
    /// A variable, flag or builder option has a value that cannot be used.
    #[error("{name} is {value:?}, but must be {expected}")]
    Setting { name: String, value: String, expected: String },

    /// A node's cores could not be found, or its pool could not start.
    #[error("on {host}: {problem}")]
    Node { host: String, problem: String },

    /// Rayon's global pool was already running when `init` wanted to pin it.
    #[error(
        "Rayon's global pool is already running; call ragtag::init() before any other use of \
         Rayon, or use Job::builder().private_pool()"
    )]
    GlobalPoolInUse,

    /// The ranks could not find each other, or do not belong together.
    #[error("the job could not start: {problem}")]
    Startup { problem: String },

    /// A call's arguments are invalid, and nothing was sent. The job can continue, unless the call
    /// is a collective that some other rank did not refuse: then later calls get a `Mismatch`.
    #[error("{operation}: {problem}")]
    Invalid { operation: &'static str, problem: String },

    /// A reduction's result, or a partial result, does not fit in its type. A loop's `sum` and an
    /// array's reduction return this on every rank, and the job can go on. Any other one fails the
    /// job, so the other ranks can get it as the cause in [`PeerGone`](Self::PeerGone).
    #[error("{operation}: {problem}")]
    Overflow { operation: &'static str, problem: String },

    /// A rank that this call depends on is gone. `peer` and `fate` are the first cause.
    #[error("{operation} failed because {peer} {fate}")]
    PeerGone { operation: &'static str, peer: Peer, fate: Fate },

    /// Two ranks made different collective calls, or different partitions, at the same point.
    #[error("{first} called {first_call} while {second} called {second_call}")]
    Mismatch { first: Peer, first_call: String, second: Peer, second_call: String },

    /// A message is not of the type or length that its receiver asked for.
    #[error("{operation}: {from} sent {sent}, but {to} expected {expected}")]
    WrongMessage { operation: &'static str, from: Peer, to: Peer, sent: String, expected: String },

    /// A call with a time limit reached it. The job can go on.
    #[error("{operation} timed out after {after:?}, waiting for {}",
        awaited.as_ref().map_or("any rank".to_owned(), Peer::to_string))]
    TimedOut { operation: &'static str, awaited: Option<Peer>, after: Duration },

    /// An item of a distributed loop, or combining it with others, returned an error or panicked.
    #[error("item {index} failed on {peer}: {cause}")]
    Item { index: usize, peer: Peer, cause: String },

    /// A file could not be read or written, or does not hold what it should.
    #[error("{}: {problem}", path.display())]
    File { path: PathBuf, problem: String },

    /// An error from the operating system.
    #[error(transparent)]
    Io(#[from] io::Error),

    /// An error from the user's own code; see [`Error::user`].
    #[error(transparent)]
    User(Box<dyn std::error::Error + Send + Sync>),
}

impl Error {
    /// Wraps your own error, or a message, so that it can leave a function that returns
    /// [`Result`].
    pub fn user(error: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Self {
        Self::User(error.into())
    }

    pub(crate) fn invalid(operation: &'static str, problem: impl Into<String>) -> Self {
        Self::Invalid { operation, problem: problem.into() }
    }

    pub(crate) fn startup(problem: impl Into<String>) -> Self {
        Self::Startup { problem: problem.into() }
    }

    /// The message without the prefix of [`Self::Startup`], for use inside another such error.
    pub(crate) fn describe_startup_cause(&self) -> String {
        match self {
            Self::Startup { problem } => problem.clone(),
            other => other.to_string(),
        }
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// Tells the user something that is not an error, in one write, so that lines never mix.
pub(crate) fn notice(text: impl fmt::Display) {
    // A closed stderr is no reason to stop a computation.
    let _ = io::stderr().write_all(format!("ragtag: {text}\n").as_bytes());
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::path::Path;

    /// The code under `path` without tests and comments, with continued strings joined.
    fn code(path: &Path) -> String {
        if path.is_dir() {
            return fs::read_dir(path).unwrap().map(|entry| code(&entry.unwrap().path())).collect();
        }
        let is_code = path.extension().is_some_and(|it| it == "rs");
        if !is_code || path.to_string_lossy().ends_with("tests.rs") {
            return String::new();
        }
        let text = fs::read_to_string(path).unwrap();
        let lines = text.lines().take_while(|&line| line != "mod tests {").map(str::trim);
        let lines: Vec<_> = lines.filter(|line| !line.starts_with("//")).collect();
        lines.join("\n").replace("\\\n", "")
    }

    /// Whether one line of `code` has the words of `message`, where `…` stands for anything.
    fn occurs(message: &str, code: &str) -> bool {
        let holds = |line| {
            let after = |rest, words| str::split_once(rest, words).map(|(_, after)| after);
            message.split('…').try_fold(line, after).is_some()
        };
        code.lines().filter(|line| line.contains('"')).any(holds)
    }

    #[test]
    fn the_messages_that_the_book_explains_are_in_the_source() {
        let code = code(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src"));
        // The first table quotes other programs.
        let page = include_str!("../book/src/troubleshooting.md");
        let (_, ours) = page.split_once("## In `init`").unwrap();
        let cells = ours.lines().filter_map(|row| row.strip_prefix("| ")?.split(" | ").next());
        let quotes = cells.filter(|cell| cell.starts_with('`')).flat_map(|cell| cell.split("`, `"));
        let messages: Vec<_> = quotes.map(|quote| quote.trim_matches('`')).collect();
        assert!(messages.len() > 50, "the tables have changed their form: {messages:?}");
        let gone: Vec<_> = messages.iter().filter(|message| !occurs(message, &code)).collect();
        assert!(gone.is_empty(), "troubleshooting.md quotes {gone:#?}");
    }
}
