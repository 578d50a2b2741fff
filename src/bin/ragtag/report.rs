//! `ragtag report`.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::PathBuf;

use clap::Args;
use ragtag::launch::Failure;
use ragtag::report::{Page, is_same_file};

#[derive(Args)]
pub struct Report {
    /// A trace that a job wrote with RAGTAG_TRACE or --trace.
    trace: PathBuf,

    /// The page to write [default: the trace's name with .html added]
    #[arg(short, long, value_name = "FILE")]
    out: Option<PathBuf>,
}

impl Report {
    pub fn execute(self) -> Result<(), Failure> {
        let page = self.out.unwrap_or_else(|| self.trace.with_added_extension("html"));
        let unreadable = |error| Failure::new(format!("{}: {error}", self.trace.display()));
        let (mut file, mut trace) = (File::open(&self.trace).map_err(unreadable)?, Vec::new());
        if is_same_file(&file, &page) {
            let page = page.display();
            return Err(Failure::new(format!(
                "--out {page} is the trace itself; name another file"
            )));
        }
        file.read_to_end(&mut trace).map_err(unreadable)?;
        let summary: &mut dyn Write = match is_same_file(io::stdout(), &page) {
            true => &mut io::stderr(),
            false => &mut io::stdout(),
        };
        let verdict = Page::create(&page)?.draw(&trace, &self.trace)?;
        Ok(writeln!(summary, "{verdict}\nwrote {}", page.display())?)
    }
}
