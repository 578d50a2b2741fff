//! The thread that runs one slot's tasks, one after another.

use std::ffi::OsString;
use std::io;
use std::path::Path;
use std::process::Command;
use std::sync::{Arc, Once};
use std::time::{Duration, Instant, UNIX_EPOCH};

use crossbeam_channel::{Receiver, Sender};

use super::Agent;
use super::berth::Berth;
use super::files::{self, Scratch};
use super::process::{self, Watch};
use crate::error::notice;
use crate::farm::place::core_list;
use crate::farm::protocol::{Attempt, Duty, News, Outcome, Task};
use crate::farm::recipe::{Recipe, shell_words};
use crate::launch::restore_file_limit;
use crate::node::confine_to;

/// A task that has waited this long behind others goes back to the farm.
const PATIENCE: Duration = Duration::from_millis(150);

/// What the launcher sets for ranks, and would mislead a task.
const RANK_VARIABLES: [&str; 3] = ["RAGTAG_RANK", "RAGTAG_SIZE", "RAGTAG_TERMINAL"];

/// A task, and when it came.
type Arrival = (Task, Instant);
type Queue = Receiver<Arrival>;

/// The agent's end of a slot.
pub(super) struct Post {
    number: usize,
    /// For tasks, and for turns to copy. `None` once it is closed.
    senders: Option<(Sender<Arrival>, Sender<()>)>,
    queue: Queue,
    watch: Arc<Watch>,
}

impl Post {
    pub(super) fn give(&self, task: Task) {
        let _ = self.senders.as_ref().map(|(tasks, _)| tasks.send((task, Instant::now())));
    }

    pub(super) fn let_copy(&self) {
        let _ = self.senders.as_ref().map(|(_, turns)| turns.send(()));
    }

    pub(super) fn close(&mut self) {
        self.senders = None;
    }

    /// Ends a task whose time has come, and hands back those that wait behind a long one.
    pub(super) fn tend(&self, agent: &Agent) {
        self.watch.enforce(agent);
        while self.watch.is_busy_for(PATIENCE) {
            let Ok((Task { position, .. }, _)) = self.queue.try_recv() else { break };
            agent.uplink.add(&News::Returned { slot: self.number, position });
        }
    }
}

pub(super) struct Slot {
    pub(super) agent: Arc<Agent>,
    pub(super) number: usize,
    pub(super) watch: Arc<Watch>,
    turns: Receiver<()>,
    /// What to set, or to remove, for each of its tasks.
    variables: Vec<(&'static str, Option<OsString>)>,
}

impl Slot {
    /// Starts the thread, which holds `running` until it ends.
    pub(super) fn start(
        agent: &Arc<Agent>,
        number: usize,
        berth: Berth,
        duty: Duty,
        running: Sender<()>,
    ) -> io::Result<Post> {
        let ((tasks, queue), (permits, turns)) =
            (crossbeam_channel::unbounded(), crossbeam_channel::unbounded());
        let watch = Arc::<Watch>::default();
        let post = Post {
            number,
            senders: Some((tasks, permits)),
            queue: queue.clone(),
            watch: watch.clone(),
        };
        let variables = variables(agent, &berth);
        let slot = Self { agent: agent.clone(), number, watch, turns, variables };
        agent.warden.note(number, None);
        let (answer, pinned) = crossbeam_channel::bounded(1);
        let cores = core_list(&berth.cores);
        let pins = agent.node.pinned || duty == Duty::Named && !agent.node.modelled;
        std::thread::Builder::new().spawn(move || {
            let _ = answer.send(!pins || confine_to(&berth.cpus));
            slot.work(&queue);
            drop(slot);
            drop(running);
        })?;
        if pinned.recv() != Ok(true) {
            if duty == Duty::Named {
                return Err(io::Error::other(format!(
                    "the system refuses to pin a task to {cores}"
                )));
            }
            static SAID: Once = Once::new();
            SAID.call_once(|| {
                notice(format!("{} refuses pinning, so tasks there run unpinned", agent.node.host))
            });
        }
        Ok(post)
    }

    fn work(&self, queue: &Queue) {
        let (slot, uplink, mut unsent) = (self.number, &self.agent.uplink, 0);
        let mut free_since = Instant::now();
        for (task, given) in queue.iter().take_while(|_| !self.agent.is_stopping()) {
            let position = task.position;
            if free_since.saturating_duration_since(given) > PATIENCE {
                uplink.add(&News::Returned { slot, position });
            } else {
                let (start, clock) = (UNIX_EPOCH.elapsed().unwrap_or_default(), Instant::now());
                self.watch.set_busy(Some(clock));
                let outcome =
                    self.attempt(&task).unwrap_or_else(|error| match self.agent.is_stopping() {
                        true => Outcome::Interrupted,
                        false => Outcome::Error(error),
                    });
                self.watch.set_busy(None);
                free_since = Instant::now();
                let attempt = Attempt { start, took: free_since - clock, outcome };
                uplink.add(&News::Ended { slot, position, attempt });
            }
            // With half of its tasks left, the slot has work until the farm's answer comes.
            unsent += 1;
            if unsent >= queue.len() {
                uplink.flush();
                unsent = 0;
            }
        }
    }

    fn attempt(&self, task: &Task) -> Result<Outcome, String> {
        let Agent { recipe, arch, folder, warden, .. } = &*self.agent;
        let index = OsString::from(task.index.to_string());
        let value = if recipe.words.is_empty() { &index } else { &task.value };
        let mut recipe = recipe.for_task(value);
        if recipe.words.is_empty() {
            recipe.words = shell_words(&task.value, arch);
        }
        let scratch =
            warden.scratch().map(|root| Scratch::new(root, &mut recipe, folder)).transpose()?;
        if let Some(scratch) = scratch.as_ref().filter(|_| !recipe.inputs.is_empty()) {
            self.in_turn(|| scratch.fetch(&recipe.inputs, &self.agent))?;
        }
        let mut command = self.command(&recipe, scratch.as_ref().map(Scratch::path));
        command.env("RAGTAG_TASK", value).env("RAGTAG_TASK_INDEX", &index);
        command.env("RAGTAG_TASK_ATTEMPT", task.attempt.to_string());
        command.stdin(files::open_stdin(&recipe)?);
        let outcome = process::run(self, command, files::Streams::create(&recipe)?)?;
        if let Some(scratch) =
            scratch.filter(|_| outcome == Outcome::SUCCESS && !recipe.outputs.is_empty())
        {
            self.in_turn(|| scratch.deliver(&recipe.outputs, &self.agent))?;
        }
        Ok(outcome)
    }

    fn command(&self, recipe: &Recipe, scratch: Option<&Path>) -> Command {
        let mut command = Command::new(&recipe.words[0]);
        restore_file_limit(&mut command).args(&recipe.words[1..]);
        for (name, value) in &self.variables {
            match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
        if let Some(scratch) = scratch {
            command.current_dir(scratch).env("PWD", scratch);
        }
        command
    }

    /// Copies when the farm says that it is this slot's turn.
    fn in_turn(&self, copy: impl FnOnce() -> Result<(), String>) -> Result<(), String> {
        self.agent.uplink.send(&News::WantsToCopy(self.number));
        self.turns.recv().map_err(|error| error.to_string())?;
        let copied = copy();
        self.agent.uplink.send(&News::HasCopied(self.number));
        copied
    }
}

fn variables(
    agent: &Agent,
    Berth { cores, cpus }: &Berth,
) -> Vec<(&'static str, Option<OsString>)> {
    let threads = OsString::from(cpus.len().to_string());
    let set = [
        ("RAGTAG_TASK_HOST", agent.node.host.clone().into()),
        ("RAGTAG_TASK_CORES", core_list(cores).into()),
        ("RAGTAG_TASK_CPUS", core_list(cpus).into()),
        ("RAGTAG_TASK_FOLDER", agent.folder.clone().into()),
        ("OMP_NUM_THREADS", threads.clone()),
        ("RAYON_NUM_THREADS", threads),
        // A task that uses ragtag itself would find its cores claimed, by the agent.
        ("RAGTAG_NO_CLAIMS", "1".into()),
    ];
    // The launcher turns hwloc's plugins off, but a task may need them to find its GPU.
    let plugins = Some("HWLOC_PLUGINS_PATH")
        .filter(|name| std::env::var_os(name).is_some_and(|it| it.is_empty()));
    let removed = RANK_VARIABLES.into_iter().chain(plugins).map(|name| (name, None));
    set.into_iter().map(|(name, value)| (name, Some(value))).chain(removed).collect()
}
