//! All of a job's logins: opening them, asking them things before the ranks start, and closing
//! them.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::time::{Duration, Instant};

use signal_hook::consts::{SIGCHLD, SIGINT, SIGSTOP, SIGTERM, SIGTSTP, SIGUSR1, SIGUSR2};

use super::script::Script;
use super::session::Session;
use crate::error::notice;
use crate::launch::events::{Event, Report};
use crate::launch::{Context, Failure};

/// How many logins are under way at once, until a server turns one away.
const LOGINS_AT_ONCE: usize = 32;

/// How many after that. By default sshd, perhaps a jump host's, admits ten that are unfinished.
const LOGINS_AT_ONCE_WHEN_BUSY: usize = 8;

/// The pauses between attempts double from 0.1 s, so they add up to about 6 s.
const ATTEMPTS: u32 = 7;

/// How long the launcher waits for one more node to finish cleaning up.
const TIME_TO_CLOSE: Duration = Duration::from_secs(3);

/// What a script printed, and whether it succeeded.
pub(super) struct Answer {
    pub(super) succeeded: bool,
    pub(super) output: Vec<u8>,
}

/// A machine that the launcher is logged in to.
pub(super) struct Member {
    pub(super) session: Session,
    /// As `uname -m` gives it.
    pub(super) arch: String,
}

pub(super) struct Fleet<'a> {
    pub(super) context: &'a Context<'a>,
    pub(super) members: BTreeMap<usize, Member>,
    /// What is wrong with each machine that has dropped out.
    pub(super) problems: BTreeMap<usize, String>,
    /// Whether to go on with the other machines after a problem.
    thorough: bool,
}

impl<'a> Fleet<'a> {
    /// Logs in to every machine.
    pub(super) fn open(context: &'a Context<'a>, thorough: bool) -> Result<Self, Failure> {
        let mut fleet =
            Self { context, members: BTreeMap::new(), problems: BTreeMap::new(), thorough };
        let now = Instant::now();
        let mut queue: BTreeSet<_> =
            (0..context.plan.machines.len()).map(|at| (now, at, 1)).collect();
        let mut pending = BTreeMap::new();
        let mut at_once = LOGINS_AT_ONCE;
        while !queue.is_empty() || !pending.is_empty() {
            let next = queue.first().copied().filter(|_| pending.len() < at_once);
            if let Some((_, machine, attempt)) = next.filter(|(due, ..)| *due <= Instant::now()) {
                queue.pop_first();
                pending.insert(machine, (Session::open(context, machine)?, attempt));
                continue;
            }
            let Some((machine, report)) = fleet.next_report(next.map(|(due, ..)| due))? else {
                continue;
            };
            let Some((session, attempt)) = pending.remove(&machine) else { continue };
            match report {
                Report::Ready { arch } => {
                    session.begin();
                    fleet.members.insert(machine, Member { session, arch });
                }
                Report::Closed { remarks, .. } if is_busy(&remarks) && attempt < ATTEMPTS => {
                    at_once = LOGINS_AT_ONCE_WHEN_BUSY;
                    let pause = Duration::from_millis(50 << attempt);
                    queue.insert((Instant::now() + pause, machine, attempt + 1));
                }
                Report::Closed { silent, remarks } => {
                    fleet.reject(machine, login_problem(silent, &remarks))?
                }
                _ => fleet.reject(machine, "it answered unasked".into())?,
            }
        }
        Ok(fleet)
    }

    /// Runs each script on its machine, all at once. A machine that is lost gives no answer.
    pub(super) fn ask(
        &mut self,
        scripts: impl IntoIterator<Item = (usize, Script)>,
    ) -> Result<BTreeMap<usize, Answer>, Failure> {
        let mut asked = HashSet::new();
        for (machine, script) in scripts {
            if let Some(member) = self.members.get(&machine) {
                member.session.ask(&script);
                asked.insert(machine);
            }
        }
        let mut answers = BTreeMap::new();
        while !asked.is_empty() {
            let Some((machine, report)) = self.next_report(None)? else { continue };
            asked.remove(&machine);
            if let Report::Answer { succeeded, output } = report {
                answers.insert(machine, Answer { succeeded, output });
            }
        }
        answers.retain(|machine, _| self.members.contains_key(machine));
        Ok(answers)
    }

    /// Drops a machine for a reason, which ends the launch unless the fleet is thorough.
    pub(super) fn reject(&mut self, machine: usize, problem: String) -> Result<(), Failure> {
        if !self.thorough {
            return Err(Failure::new(format!(
                "{}: {problem}",
                self.context.plan.machines[machine].name
            )));
        }
        self.members.remove(&machine);
        self.problems.entry(machine).or_insert(problem);
        Ok(())
    }

    /// Fails if a machine has dropped out for any reason but that it is down or was lost.
    pub(super) fn refuse_all_but_outages(&self) -> Result<(), Failure> {
        let faults = self.problems.iter().filter(|(_, problem)| !is_outage(problem));
        let name = |machine: usize| &self.context.plan.machines[machine].name;
        let problems =
            Vec::from_iter(faults.map(|(&at, problem)| format!("{}: {problem}", name(at))));
        if problems.is_empty() { Ok(()) } else { Err(Failure { status: 1, problems }) }
    }

    /// Gives `None` at the deadline, and after any other event.
    fn next_report(
        &mut self,
        deadline: Option<Instant>,
    ) -> Result<Option<(usize, Report)>, Failure> {
        match self.context.events.next(deadline) {
            Some(Event::Machine(machine, report)) => {
                if let Report::Closed { silent, remarks } = &report
                    && self.members.remove(&machine).is_some()
                {
                    self.reject(machine, Report::loss(*silent, remarks))?;
                }
                return Ok(Some((machine, report)));
            }
            Some(Event::Signal(SIGTSTP)) => _ = signal_hook::low_level::raise(SIGSTOP),
            Some(Event::Signal(SIGCHLD | SIGUSR1 | SIGUSR2)) => {}
            Some(Event::Signal(signal)) => return Err(Failure::signalled(signal)),
            _ => {}
        }
        Ok(None)
    }
}

impl Drop for Fleet<'_> {
    /// Waits for the nodes to clean up, so that nothing is left when the launcher has gone.
    fn drop(&mut self) {
        self.members.values().for_each(|member| member.session.hang_up());
        let mut deadline = Instant::now() + TIME_TO_CLOSE;
        // These are waited for until they close or fall silent, as they may have results to report.
        let mut pruning = HashSet::new();
        while !self.members.is_empty() {
            match self.context.events.next(pruning.is_empty().then_some(deadline)) {
                Some(Event::Machine(machine, Report::Closed { .. })) => {
                    self.members.remove(&machine);
                    pruning.remove(&machine);
                    deadline = Instant::now() + TIME_TO_CLOSE;
                }
                Some(Event::Machine(machine, Report::Pruning))
                    if self.members.contains_key(&machine) =>
                {
                    pruning.insert(machine);
                }
                Some(Event::Machine(machine, Report::Kept(path))) => {
                    let host = &self.context.plan.machines[machine].name;
                    self.context.console.end_line();
                    notice(format!("the job left files on {host} in {path}"));
                }
                Some(Event::Signal(SIGINT | SIGTERM)) => pruning.clear(),
                Some(_) => {}
                None => break,
            }
        }
    }
}

/// Whether OpenSSH says that the server hung up before the login began, as one under load does.
fn is_busy(remarks: &str) -> bool {
    let signs = [
        "exchange_identification",
        "banner exchange",
        "Connection reset by",
        "Connection closed by",
    ];
    signs.iter().any(|sign| remarks.contains(sign))
        && !ADVICE.iter().any(|(sign, _)| remarks.contains(sign))
}

/// What OpenSSH says, and what to do about it.
const ADVICE: [(&str, &str); 6] = [
    ("resolve hostname", "check the name, or give it a HostName in ~/.ssh/config"),
    ("Permission denied", "check the user, and install your key there with ssh-copy-id"),
    ("Host key verification failed", "log in with ssh once, to check and accept its key"),
    ("Connection refused", "check that sshd runs there, and on which port"),
    ("No route to host", "check that the host is up"),
    ("Network is unreachable", "check this machine's network"),
];

fn is_outage(problem: &str) -> bool {
    let signs = ["the host is up", "Connection refused", "Connection timed out"];
    signs.iter().any(|sign| problem.contains(sign))
        || [true, false].iter().any(|&silent| problem.starts_with(&Report::loss(silent, "")))
}

fn login_problem(silent: bool, remarks: &str) -> String {
    if silent {
        return "cannot log in: no answer within RAGTAG_TIMEOUT; check that the host is up".into();
    }
    let explained = remarks.lines().rev().find_map(|line| {
        let (_, advice) = ADVICE.iter().find(|(sign, _)| line.contains(sign))?;
        Some(format!("{}; {advice}", Report::last_line(line)?.trim_end_matches('.')))
    });
    let cause = explained.or_else(|| Report::last_line(remarks));
    let wordless = "the login ended without a word; check that `ssh HOST true` succeeds";
    format!("cannot log in: {}", cause.as_deref().unwrap_or(wordless))
}
