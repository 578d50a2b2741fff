//! The flags of the subcommands that start `ragtag` itself on each node.

use std::path::PathBuf;

use clap::Args;
use ragtag::launch::{Executable, Failure, Group, Options, Program};
use ragtag::settings::Settings;

use crate::flags::{SettingFlags, Where};

#[derive(Args)]
pub struct AgentFlags {
    #[command(flatten)]
    place: Where,

    /// A build of ragtag for hosts that this one does not fit. {arch} becomes their `uname -m`.
    #[arg(long, value_name = "PATH")]
    agent: Option<PathBuf>,

    #[command(flatten)]
    settings: SettingFlags,
}

impl AgentFlags {
    /// The ranks that run `ragtag agent TASK...`, and how to launch them.
    pub fn agents(&self, task: &[&str]) -> Result<(Group, Options), Failure> {
        let mut options = Options { settings: Settings::from_env()?, ..Options::default() };
        let env = self.settings.apply(&mut options.settings)?;
        let args = ["agent"].iter().chain(task).map(Into::into).collect();
        let program = Program { executable: Executable::Agent(self.agent.clone()), args, env };
        Ok((self.place.group(program)?, options))
    }
}
