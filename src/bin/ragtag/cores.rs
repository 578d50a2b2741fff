//! `ragtag cores`.

use std::io::{self, Write};

use clap::Args;
use ragtag::launch::{self, Failure, Nodes, Occupancy, Plan, Tenant};

use crate::agent_flags::AgentFlags;

/// The table names this many of a core's pinned processes, and JSON all.
const MOST_NAMED: usize = 3;

#[derive(Args)]
pub struct Cores {
    /// Print JSON instead of a table.
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    flags: AgentFlags,
}

impl Cores {
    pub fn execute(self) -> Result<(), Failure> {
        let task: &[&str] = if self.json { &["cores", "--json"] } else { &["cores"] };
        let (group, options) = self.flags.agents(task)?;
        match group.nodes {
            _ if group.ranks.is_some() => Err(Failure::new("-n: each host is shown once")),
            Nodes::Simulated(_) => Err(Failure::new("--simulate: only real cores are occupied")),
            Nodes::Unstated => print(self.json),
            Nodes::Hosts(_) => launch::run(&Plan::new(vec![group])?, &options),
        }
    }
}

/// Prints the cores of every rank's host.
pub fn print(json: bool) -> Result<(), Failure> {
    let Some(hosts) = launch::survey()? else { return Ok(()) };
    let mut out = io::stdout().lock();
    if json {
        let hosts =
            hosts.iter().map(|(host, cores)| serde_json::json!({"host": host, "cores": cores}));
        return Ok(writeln!(out, "{:#}", serde_json::Value::from_iter(hosts))?);
    }
    let mut rows = vec![["host", "core", "cpus", "load", "claim", "pinned"].map(String::from)];
    rows.extend(hosts.iter().flat_map(|(host, cores)| cores.iter().map(|core| row(host, core))));
    let [host, core, cpus, load, claim] =
        std::array::from_fn(|at| rows.iter().map(|row| row[at].chars().count()).max().unwrap_or(0));
    for [a, b, c, d, e, pinned] in &rows {
        writeln!(out, "{a:host$}  {b:>core$}  {c:cpus$}  {d:>load$}  {e:claim$}  {pinned}")?;
    }
    Ok(())
}

fn row(host: &str, core: &Occupancy) -> [String; 6] {
    // A process chooses its own name, which must not steer the terminal.
    let name = |Tenant { pid, user, command }: &Tenant| {
        format!("{} {pid} ({})", command.escape_debug(), user.escape_debug())
    };
    let claim = if core.claimed { "claimed" } else { "free" };
    let mut pinned = Vec::from_iter(core.pinned.iter().take(MOST_NAMED).map(name));
    match core.pinned.len() {
        0 => pinned.push("-".into()),
        1..=MOST_NAMED => {}
        all => pinned.push(format!("and {} more", all - MOST_NAMED)),
    }
    [
        host.to_owned(),
        core.core.to_string(),
        Vec::from_iter(core.cpus.iter().map(usize::to_string)).join(","),
        format!("{:.0}%", core.load * 100.0),
        core.holder.as_ref().map_or(claim.into(), name),
        pinned.join(", "),
    ]
}
