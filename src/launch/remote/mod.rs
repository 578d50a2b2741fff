//! Ranks on other hosts.
//!
//! A node may have no ragtag, no shared filesystem and no route back to the launcher. What it has
//! is a login and `sh`. So the launcher logs in once, runs `sh`, and feeds it `node.sh`, which
//! keeps the node's desk, starts its ranks and cleans up after them. Orders go down the login's
//! stdin as lines of shell. Reports and output come up its stdout and stderr as `records`. Both
//! sides send heartbeats, and the node ends its ranks when stdin closes or falls silent.
//!
//! In such a job the launcher's own machine is treated alike, with no login before the `sh`.

mod build;
mod conflicts;
mod fit;
mod fleet;
mod job_directory;
mod listen;
mod prepare;
mod records;
mod script;
mod session;
mod stage;

use std::collections::BTreeMap;
use std::io;

use rustix::process::Signal;

use self::fleet::Fleet;
use self::job_directory::JobDirectory;
use self::prepare::Setup;
use self::script::Script;
use super::exchange::Reply;
use super::supervise::Crew;
use super::{Context, Failure};
use crate::bootstrap::desk::{NOTES, TICKETS};

pub(super) struct Remote<'a> {
    fleet: Fleet<'a>,
}

impl<'a> Remote<'a> {
    pub(super) fn start(context: &'a Context<'a>) -> Result<Self, Failure> {
        let mut fleet = Fleet::open(context, false)?;
        let setup = Setup::new(&mut fleet)?;
        let remote = Self::start_ranks(fleet, &setup);
        remote.fleet.members[&context.plan.ranks[0].machine].session.forward_stdin()?;
        Ok(remote)
    }

    /// Goes on without the machines that are down, but not past any other problem.
    pub(super) fn start_where_up(context: &'a Context<'a>) -> Result<Self, Failure> {
        let mut fleet = Fleet::open(context, true)?;
        fleet.refuse_all_but_outages()?;
        let setup = Setup::new(&mut fleet)?;
        fleet.refuse_all_but_outages()?;
        Ok(Self::start_ranks(fleet, &setup))
    }

    /// What is wrong with each machine that has no ranks running.
    pub(super) fn problems(&self) -> &BTreeMap<usize, String> {
        &self.fleet.problems
    }

    fn start_ranks(fleet: Fleet<'a>, setup: &Setup) -> Self {
        let Context { plan, secret, .. } = fleet.context;
        for (&machine, member) in &fleet.members {
            member.session.put(TICKETS, plan.tickets(&plan.machines[machine], *secret).to_bytes());
            member.session.run(&start_script(&fleet, setup, machine));
        }
        Self { fleet }
    }
}

/// Tries each machine's login and programs, and gives the problem of each that has one.
pub(super) fn check(context: &Context) -> Result<BTreeMap<usize, String>, Failure> {
    let mut fleet = Fleet::open(context, true)?;
    Setup::new(&mut fleet)?;
    Ok(std::mem::take(&mut fleet.problems))
}

fn start_script(fleet: &Fleet, setup: &Setup, machine: usize) -> Script {
    let plan = fleet.context.plan;
    let ranks = &plan.machines[machine].ranks;
    let directory = setup.job_directories.get(&machine);
    let mut script = directory.map(JobDirectory::build_snapshot_script).unwrap_or_default();
    script.code(format!("(cd \"$rt_desk\" && exec mkfifo {NOTES} input feed"));
    for rank in ranks {
        script.code(format!(" {rank} {rank}.out {rank}.err"));
    }
    script.code(") || exit\npass_notes\n");
    for &rank in ranks {
        let program = plan.ranks[rank].program;
        let mode = if rank == ranks[0] { "plain" } else { "framed" };
        let stdin = if rank == 0 { "\"$rt_desk/input\"" } else { "/dev/null" };
        script.code(format!("pass_output {mode} {rank}\n"));
        if rank == 0 {
            script.code("pass_input\n");
        }
        script.code("(\n").code(setup.surroundings(fleet, machine, program));
        script.export(&plan.rank_variables(rank)).code(format!("run_rank {rank} {stdin} "));
        script.code(setup.get_program_word(machine, program));
        for arg in &plan.programs[program].args {
            script.code(" ").text(arg);
        }
        script.code("\n) &\n");
    }
    script
}

impl Crew for Remote<'_> {
    fn reply(&mut self, reply: &Reply) -> io::Result<()> {
        let mut waiting = BTreeMap::<_, String>::new();
        for rank in &reply.ranks {
            let machine = self.fleet.context.plan.ranks[*rank].machine;
            waiting.entry(machine).or_default().push_str(&format!(" {rank}"));
        }
        let (file, byte) = (reply.answer.file(), char::from(reply.answer as u8));
        for (machine, ranks) in waiting {
            if let Some(member) = self.fleet.members.get(&machine) {
                member.session.put("draft", &reply.bytes);
                member.session.order(&format!("announce {file} {byte}{ranks}"));
            }
        }
        Ok(())
    }

    fn tell(&mut self, rank: usize, line: String) {
        if let Some(member) = self.fleet.members.get(&self.fleet.context.plan.ranks[rank].machine) {
            member.session.order(&format!("echo {line} 1<>\"$rt_desk/{rank}\""));
        }
    }

    fn signal(&mut self, signal: Signal) {
        let order = match signal {
            Signal::KILL => "kill_ranks".into(),
            // The launcher would stop before the order had left.
            Signal::TSTP => return,
            // Signals have other numbers on other architectures.
            _ => {
                let name = signal_hook::low_level::signal_name(signal.as_raw()).unwrap_or_default();
                format!("signal_groups {}", name.trim_start_matches("SIG"))
            }
        };
        self.fleet.members.values().for_each(|member| member.session.order(&order));
    }

    fn forget(&mut self, machine: usize) {
        self.fleet.members.remove(&machine);
    }
}
