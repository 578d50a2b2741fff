//! `ragtag completions`.

use std::io::{self, Write};

use clap::{Args, Command};
use clap_complete::Shell;
use ragtag::launch::Failure;

#[derive(Args)]
pub struct Completions {
    /// The shell to write it for.
    #[arg(ignore_case = true)]
    shell: Shell,
}

impl Completions {
    pub fn execute(self, cli: &Command) -> Result<(), Failure> {
        // The generators would offer hidden subcommands, and panic if stdout is closed.
        let shown = cli.get_subcommands().filter(|it| !it.is_hide_set()).cloned();
        let mut cli = Command::new("ragtag").version(env!("CARGO_PKG_VERSION")).subcommands(shown);
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut cli, "ragtag", &mut script);
        Ok(io::stdout().write_all(&script)?)
    }
}
