//! Shows a plan, for `--dry-run`.

use std::ffi::OsStr;
use std::fmt;

use super::plan::Plan;
use crate::hosts::Scheduler;
use crate::node::Slots;

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let header = ["rank", "host", "login", "cores", "command"].map(String::from);
        let rows: Vec<_> =
            [header].into_iter().chain((0..self.size()).map(|rank| self.row(rank))).collect();
        let [rank, host, login, cores] =
            [0, 1, 2, 3].map(|at| rows.iter().map(|row| row[at].len()).max().unwrap_or(0));
        for [a, b, c, d, command] in &rows {
            writeln!(f, "{a:>rank$}  {b:host$}  {c:login$}  {d:cores$}  {command}")?;
        }
        Ok(())
    }
}

impl Plan {
    fn row(&self, rank: usize) -> [String; 5] {
        let node = &self.nodes[self.ranks[rank].node];
        let login = node.login.as_ref().map_or("none".into(), |host| {
            let user = host.user.as_ref().map_or(String::new(), |user| format!(" as {user}"));
            let port = host.port.map_or(String::new(), |port| format!(" on port {port}"));
            match host.scheduler {
                Some(Scheduler::Slurm) => "srun".into(),
                Some(Scheduler::GridEngine) => "qrsh".into(),
                _ => format!("ssh{user}{port}"),
            }
        });
        let cap = node.cap().into_iter().chain(node.grant.slots.map(Slots::count)).min();
        let mut cores = match (node.simulated_cores, cap) {
            (Some(cores), _) => format!("{cores} modelled"),
            (None, Some(cap)) => format!("at most {cap}"),
            (None, None) => "all".into(),
        };
        if node.ranks.len() > 1 {
            cores += &format!(", split {} ways", node.ranks.len());
        }
        let quoted = |word: &OsStr| {
            shlex::try_quote(&word.to_string_lossy()).unwrap_or_default().into_owned()
        };
        let program = self.program(rank);
        let variables =
            program.env.iter().map(|(name, value)| format!("{}={}", quoted(name), quoted(value)));
        let path = quoted(program.executable.path().unwrap_or_default().as_os_str());
        let words: Vec<_> =
            variables.chain([path]).chain(program.args.iter().map(|arg| quoted(arg))).collect();
        [rank.to_string(), node.name.clone(), login, cores, words.join(" ")]
    }
}
