//! The farm's process on a node. Each slot has a thread that is pinned to its cores and starts its
//! tasks, which so are pinned from their first instruction, at no cost.

mod berth;
mod files;
mod process;
mod slot;
mod uplink;
mod warden;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender};

use self::berth::Berth;
use self::slot::{Post, Slot};
use self::uplink::Uplink;
use self::warden::Warden;
use super::protocol::{self, Briefing, Decoder, Duty, News, Order};
use super::recipe::{Recipe, has_braces};
use crate::bootstrap::take_seat;
use crate::error::notice;
use crate::launch::{self, Failure};
use crate::node::{self, Node};
use crate::settings::Settings;

/// How often the agent looks at its tasks' clocks, and sends what has gathered.
const TICK: Duration = Duration::from_millis(50);

/// Both ends of two pipes, and three files.
const DESCRIPTORS_PER_SLOT: usize = 7;

/// What the slots of a node share.
struct Agent {
    recipe: Recipe,
    node: Node,
    arch: String,
    folder: PathBuf,
    grace: Duration,
    uplink: Arc<Uplink>,
    warden: Warden,
    stopping: AtomicBool,
}

impl Agent {
    fn new(
        mut recipe: Recipe,
        node: Node,
        grace: Duration,
        uplink: Arc<Uplink>,
    ) -> io::Result<Arc<Self>> {
        let (arch, folder) = (launch::architecture(), std::env::current_dir()?);
        recipe.localise(&arch);
        if let Some(program) = recipe.words.first().filter(|word| !has_braces(word)) {
            // A node that lacks it would fail task after task, faster than others finish them.
            launch::check_here(Path::new(program)).map_err(io::Error::other)?;
        }
        let warden = Warden::start(&recipe).map_err(io::Error::other)?;
        let stopping = AtomicBool::new(false);
        Ok(Arc::new(Self { recipe, node, arch, folder, grace, uplink, warden, stopping }))
    }

    /// Each slot that is in use holds `running` until it ends.
    fn start_slots(
        self: &Arc<Self>,
        duties: Vec<(Berth, Duty)>,
        running: Sender<()>,
    ) -> io::Result<Vec<Option<Post>>> {
        if self.node.crowded && duties.iter().any(|(_, duty)| *duty == Duty::Used) {
            notice(format!(
                "too few cores are free on {}, so tasks there run unpinned",
                self.node.host
            ));
        }
        let start = |(number, (berth, duty))| match duty {
            Duty::Unused => Ok(None),
            _ => Slot::start(self, number, berth, duty, running.clone()).map(Some),
        };
        duties.into_iter().enumerate().map(start).collect()
    }

    fn is_stopping(&self) -> bool {
        self.stopping.load(Ordering::Relaxed)
    }
}

/// Works as an agent until the farm says to stop. The arguments are from `Farm::agent_arguments`.
pub fn serve(version: u32, cores_per_task: usize) -> Result<(), Failure> {
    let settings = Settings::from_env()?;
    let placement = take_seat(&settings)?.placement;
    if version != protocol::VERSION {
        let host = placement.host_name();
        let problem = "the agent is another version of ragtag; rebuild what --agent names";
        return Err(Failure::new(format!("{host}: {problem}")));
    }
    // Each core's claim is an open file.
    launch::raise_file_limit()?;
    let mut allowance = node::discover(&settings, &placement)?;
    let berths = Berth::divide(&allowance, cores_per_task.max(1));
    launch::reserve_descriptors(DESCRIPTORS_PER_SLOT * berths.len(), 0)?;
    let (orders, uplink) = (listen()?, Arc::new(Uplink::new()?));
    let slots = berths.iter().map(|berth| berth.cores.clone()).collect();
    uplink.send(&News::Hello { cores: allowance.workers().len(), slots });

    let beat_period = (settings.timeout() / 10).min(Duration::from_secs(1));
    let next_order = || loop {
        match orders.recv_timeout(beat_period) {
            Err(RecvTimeoutError::Timeout) => uplink.send(&News::Beat),
            order => return order.ok(),
        }
    };
    let Some(Order::Prepare(briefing)) = next_order() else { return Ok(()) };
    let Briefing { recipe, duties } = *briefing;
    let duties = Vec::from_iter(berths.into_iter().zip(duties));
    let used = duties.iter().filter(|(_, duty)| *duty != Duty::Unused);
    allowance.keep_claims_on(&Vec::from_iter(used.flat_map(|(it, _)| &it.cores).copied()));
    let (running, all_ended) = crossbeam_channel::bounded(0);
    let prepared = Agent::new(recipe, allowance.node(), settings.grace(), uplink.clone())
        .and_then(|agent| Ok((agent.start_slots(duties, running)?, agent)));
    match prepared {
        Ok((posts, agent)) => {
            uplink.send(&News::Ready(Ok(agent.folder.clone().into())));
            work(&agent, posts, &orders, &all_ended, beat_period);
        }
        Err(error) => {
            uplink.send(&News::Ready(Err(error.to_string())));
            // The farm may have no use for this node, and go on.
            next_order();
        }
    }
    Ok(())
}

/// Passes orders to the slots and keeps their clocks, until they have all ended.
fn work(
    agent: &Agent,
    mut posts: Vec<Option<Post>>,
    orders: &Receiver<Order>,
    all_ended: &Receiver<()>,
    beat_period: Duration,
) {
    let (mut next_tick, mut next_beat) = (Instant::now(), Instant::now());
    loop {
        if agent.is_stopping() {
            if all_ended.recv_deadline(next_tick) == Err(RecvTimeoutError::Disconnected) {
                return agent.uplink.flush();
            }
        } else {
            let post = |slot: usize| posts.get(slot).into_iter().flatten();
            match orders.recv_deadline(next_tick) {
                Ok(Order::Run(slot, task)) => _ = post(slot).next().map(|post| post.give(task)),
                Ok(Order::Copy(slot)) => post(slot).for_each(Post::let_copy),
                Ok(Order::Prepare(_)) | Err(RecvTimeoutError::Timeout) => {}
                Ok(Order::Stop) | Err(RecvTimeoutError::Disconnected) => {
                    agent.stopping.store(true, Ordering::Relaxed);
                    posts.iter_mut().flatten().for_each(Post::close);
                    next_tick = Instant::now();
                }
            }
        }
        let now = Instant::now();
        if now >= next_tick {
            next_tick = now + TICK.min(beat_period);
            posts.iter().flatten().for_each(|post| post.tend(agent));
            if now >= next_beat {
                next_beat = now + beat_period;
                agent.uplink.add(&News::Beat);
            }
            agent.uplink.flush();
        }
    }
}

/// The farm's orders, as they come.
fn listen() -> io::Result<Receiver<Order>> {
    let (sender, orders): (Sender<Order>, _) = crossbeam_channel::unbounded();
    let (pieces, mut decoder) = (launch::downlink()?, Decoder::default());
    std::thread::Builder::new().spawn(move || {
        let mut heard = pieces.map_while(|bytes| decoder.push(&bytes)).flatten();
        let _ = heard.try_for_each(|order| sender.send(order));
    })?;
    Ok(orders)
}
