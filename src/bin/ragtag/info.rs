//! `ragtag info`.

use std::io::{self, Write};
use std::path::PathBuf;

use clap::Args;
use ragtag::launch::{self, Executable, Failure, Group, Nodes, Options, Plan, Program};

use crate::agent::Agent;
use crate::agent_flags::AgentFlags;

#[derive(Args)]
pub struct Info {
    /// With --check, a program that should be able to run on every host.
    #[arg(requires = "check")]
    program: Option<PathBuf>,

    /// Print JSON instead of a table.
    #[arg(long, conflicts_with = "check")]
    json: bool,

    /// Test each host's login and program, and whether every two hosts can connect.
    #[arg(long)]
    check: bool,

    #[command(flatten)]
    flags: AgentFlags,
}

impl Info {
    pub fn execute(self) -> Result<(), Failure> {
        let (group, options) = self.flags.agents(match (self.check, self.json) {
            (true, _) => &["reach"],
            (false, true) => &["table", "--json"],
            (false, false) => &["table"],
        })?;
        if self.check {
            return check(group, self.program, &options);
        }
        if matches!(group.nodes, Nodes::Unstated)
            && group.ranks.is_none()
            && group.program.env.is_empty()
            && (launch::is_rank() || ragtag::hosts::allocated()?.is_none())
        {
            // This process is the job, or a rank of one that another launcher started.
            return Agent::Table { json: self.json }.execute();
        }
        launch::run(&Plan::new(vec![group])?, &options)
    }
}

/// Reports on every host, and then tests the network between those that passed.
fn check(mut agents: Group, program: Option<PathBuf>, options: &Options) -> Result<(), Failure> {
    let passed = if program.is_some() { "login and program are fine" } else { "login is fine" };
    let users = program.map(|path| Group {
        program: Program { executable: Executable::Named(path), ..agents.program.clone() },
        ..agents.clone()
    });
    let again = Group { nodes: Nodes::Unstated, ..agents.clone() };
    let groups = users.map_or_else(|| vec![agents.clone()], |users| vec![users, again]);
    let findings = launch::check(&Plan::new(groups)?, options)?;
    for finding in &findings {
        writeln!(
            io::stdout(),
            "{}: {}",
            finding.name,
            finding.problem.as_deref().unwrap_or(passed)
        )?;
    }
    let failed = findings.iter().filter(|finding| finding.problem.is_some()).count();
    let summary = format!("{failed} of {} hosts cannot take part", findings.len());
    if failed > 0 {
        let hosts = findings.into_iter().filter(|it| it.problem.is_none()).map(|it| it.host);
        let hosts: Vec<_> = hosts.collect();
        if hosts.is_empty() {
            return Err(Failure::new(summary));
        }
        agents = Group { nodes: Nodes::Hosts(hosts), ranks: None, ..agents };
    }
    launch::run(&Plan::new(vec![agents])?, options)?;
    if failed > 0 { Err(Failure::new(summary)) } else { Ok(()) }
}
