//! Draws a trace as one self-contained HTML page.

mod page;
mod run;
mod timeline;
mod verdict;

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use serde::Deserialize;

use self::run::Run;
use crate::atomic_file::Output;
pub use crate::atomic_file::is_same_file;
use crate::error::{Error, Result};
use crate::job::trace_file::{Event, FORMAT, TraceFile};

/// A page that can be written. An earlier one at its path stays until it is drawn.
pub struct Page {
    path: PathBuf,
    output: Output,
}

impl Page {
    /// Call this before a run, so that a bad path does not cost one.
    pub fn create(path: &Path) -> Result<Self> {
        let output = Output::open(path).map_err(|error| unwritable(path, &error))?;
        Ok(Self { path: path.to_owned(), output })
    }

    /// Draws `trace`, which errors call `origin`. Returns the sentence on the largest loss.
    pub fn draw(self, trace: &[u8], origin: &Path) -> Result<String> {
        let run = parse(trace).and_then(Run::new);
        let run = run.map_err(|problem| Error::File { path: origin.to_owned(), problem })?;
        self.output
            .write(|mut file| file.write_all(page::render(&run).into_string().as_bytes()))
            .map_err(|error| unwritable(&self.path, &error))?;
        Ok(verdict::largest_loss(&run))
    }
}

fn unwritable(path: &Path, error: &io::Error) -> Error {
    Error::File { path: path.to_owned(), problem: format!("cannot write the report: {error}") }
}

fn parse(text: &[u8]) -> Result<TraceFile<Event<'static>>, String> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Envelope {
        other_data: Version,
    }
    #[derive(Deserialize)]
    struct Version {
        ragtag_format: u32,
    }
    let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
    let unreadable = |error| format!("this is not a whole trace from RAGTAG_TRACE ({error})");
    match serde_json::from_slice::<Envelope>(text).map_err(unreadable)?.other_data.ragtag_format {
        FORMAT => serde_json::from_slice(text).map_err(unreadable),
        other => Err(format!(
            "this trace has format {other}, and this ragtag reads {FORMAT}; use a newer one"
        )),
    }
}
