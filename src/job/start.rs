//! Start-up: discover, meet, pin, connect, allgather.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use mio::net::TcpListener;
use serde::{Deserialize, Serialize};

use super::build_id::{BuildId, check_build_ids, list_build_ids};
use super::open_files::FileReservation;
use super::tracing::{self, Destination};
use super::{Builder, Job, Membership};
use crate::bootstrap::call_order::{Caller, InitCall, check_callers, record_order_error};
use crate::bootstrap::{Seat, Starter, parse_failure};
use crate::cluster::Cluster;
use crate::endpoint::{Config, Endpoint};
use crate::error::{Error, Peer, Result, notice};
use crate::group::Group;
use crate::node::{self, Allowance, Machine, Node, Placement, Pool, Reach};
use crate::settings::Settings;
use crate::transport::tcp::{self, Identity, Tcp};
use crate::wire::{Call, Operation, PROTOCOL_VERSION, TypeCode, decode_value, encode_value};

/// Many ranks on one machine each have little memory to their name, and seldom all need it.
const LEAST_UNMATCHED_LIMIT: u64 = 1 << 30;
const WORLD_CONTEXT: u64 = 0;
/// Used by the one call that the world group cannot make, since it needs that call's result.
const START_CONTEXT: u64 = 1;

/// The fields of [`Card`] that every protocol version has, so that any two detect the difference.
#[derive(Deserialize)]
struct VersionInfo {
    protocol: u8,
    host: String,
}

/// What a rank tells the others before they can talk.
#[derive(Serialize, Deserialize)]
struct Card {
    protocol: u8,
    host: String,
    program_version: Option<String>,
    /// Empty if this rank's build may differ from the others'.
    builds: Vec<BuildId>,
    timeout: Duration,
    /// Only rank 0's counts.
    is_traced: bool,
    addresses: Vec<SocketAddr>,
    /// From a rank that shares its node.
    reach: Option<Reach>,
}

/// One call of `init` or `embed`, or one rank of a test cluster.
pub(crate) struct Startup<'a> {
    pub(crate) builder: &'a Builder,
    pub(crate) settings: &'a Settings,
    /// Present if the ranks' calls are matched by their order in the process.
    pub(crate) call: Option<&'a InitCall>,
}

impl Startup<'_> {
    /// `validation` is the result of reading the settings. Like any error before the exchange of
    /// cards, it is sent to the other ranks in place of this rank's card.
    pub(crate) fn run(mut self, seat: Seat, validation: Result<()>) -> Result<Job> {
        let Seat { rank, size, secret, mut placement, starter } = seat;
        let Self { builder, settings, .. } = self;
        self.call = self.call.filter(|_| size > 1);
        let deadline = Instant::now() + settings.timeout();
        let given_transport = starter.as_ref().and_then(|starter| starter.transport());
        let mut membership = Membership::new(starter);
        crate::panics::remember();

        let starter = membership.starter.get_mut();
        let prepared =
            validation.and_then(|()| self.prepare_card(size, &placement, starter.as_deref()));
        let (card, mut machine, listeners) = prepared.inspect_err(|error| {
            if let Some(starter) = starter {
                starter.report_failure(&error.describe_startup_cause(), deadline);
            }
        })?;
        let host = card.host.clone();
        let cards = match starter {
            Some(starter) => exchange_cards(&mut **starter, &card, size, deadline)?,
            None => vec![card],
        };
        let caller = self.call.map(InitCall::identify_caller);
        // Two ranks may dial all of each other's addresses at once. A claim takes up to two sockets.
        let socket_count: usize =
            cards.iter().map(|it| (it.addresses.len() + listeners.len()).max(1)).sum();
        membership.files = Some(FileReservation::new(socket_count + 2 * machine.cores.len()));
        let here = cards.iter().filter(|card| card.host == host).filter_map(|it| it.reach.as_ref());
        let here: Vec<_> = here.collect();
        // There are more where logins to one name lead to different machines.
        if here.len() == placement.sharers && placement.sharers > 1 {
            machine.narrow_to_team(&mut placement, settings, &here);
        }
        let allowance = Allowance::of(machine, settings, &placement);
        let pool = Arc::new(Pool::start(&allowance, builder.private_pool)?);
        let node = Node { pinned: pool.is_pinned(), ..allowance.node() };

        let shortest_timeout =
            cards.iter().map(|card| card.timeout).fold(Duration::MAX, Duration::min);
        let is_traced = cards[0].is_traced;
        let (hosts, addresses) = cards.into_iter().map(|card| (card.host, card.addresses)).unzip();

        let identity = Identity { rank, size, secret };
        let transport = match given_transport {
            Some(transport) => transport,
            None => Box::new(Tcp::new(identity, listeners, addresses, settings.timeout())?),
        };
        let config = Config {
            rank,
            hosts,
            timeout: settings.timeout(),
            shortest_timeout,
            is_traced,
            stall_notice: settings.stall_notice(),
            unmatched_limit: settings
                .unmatched_limit
                .unwrap_or((node.memory / 2).max(LEAST_UNMATCHED_LIMIT)),
            may_spin: allowance.may_spin(),
        };
        // The helper thread must not inherit the pin of a worker that starts a job.
        let endpoint = pool.unpinned(|| Endpoint::start(config, transport))?;
        membership.endpoint = Some(endpoint.clone());

        let group = |context, nodes| {
            Group::new(
                endpoint.clone(),
                pool.clone(),
                (0..size).collect(),
                context,
                Cluster::new(nodes),
            )
        };
        let nodes = self.gather_nodes(&group(START_CONTEXT, vec![node.clone()]), node, caller)?;
        if rank == 0 {
            report_crowding(&nodes);
        }
        let world = group(WORLD_CONTEXT, nodes);
        if is_traced {
            if rank == 0 {
                let destination =
                    Destination::open(settings.trace.as_ref(), world.cluster().clone());
                membership.trace = Some(destination.map_err(|error| world.abort(error))?);
            }
            tracing::begin(&world)?;
        }
        Ok(Job { world, membership })
    }

    fn prepare_card(
        &self,
        size: usize,
        placement: &Placement,
        starter: Option<&dyn Starter>,
    ) -> Result<(Card, Machine, Vec<TcpListener>)> {
        let Self { builder, settings, call } = self;
        call.map_or(Ok(()), InitCall::check_order)?;
        let uses_tcp = size > 1 && starter.and_then(Starter::transport).is_none();
        #[cfg(feature = "mpi")]
        if uses_tcp && settings.transport == Some(crate::settings::TransportKind::Mpi) {
            return Err(crate::bootstrap::mpi::wrong_launcher());
        }
        let (machine, host) = (node::survey(placement)?, placement.host_name());
        let listeners = match uses_tcp {
            true => tcp::listen(settings, &host, placement.ranks_on_machine == size)?,
            false => Vec::new(),
        };
        let may_differ =
            size == 1 || builder.version.is_some() || settings.mixed_builds == Some(true);
        let card = Card {
            protocol: PROTOCOL_VERSION,
            host,
            program_version: builder.version.clone(),
            builds: if may_differ { Vec::new() } else { list_build_ids()? },
            timeout: settings.timeout(),
            is_traced: settings.trace.is_some() || starter.is_some_and(Starter::wants_trace),
            addresses: listeners.iter().map(|it| it.local_addr()).collect::<Result<_, _>>()?,
            reach: (placement.sharers > 1).then(|| machine.reach()),
        };
        Ok((card, machine, listeners))
    }

    /// Up a tree and down again. That takes the fewest connections, and leaves every rank linked to
    /// one that would notice its death.
    ///
    /// It also checks that the ranks are in the same call. As the last step of start-up, it gives a
    /// second thread's concurrent call the most time to be noticed.
    fn gather_nodes(
        &self,
        everyone: &Group,
        node: Node,
        caller: Option<Caller>,
    ) -> Result<Vec<Node>> {
        let entry = match self.call.map_or(Ok(()), InitCall::check_order) {
            Ok(()) => Ok((node, caller)),
            Err(error) => Err(describe_failure(
                everyone.peer(everyone.rank()),
                error.describe_startup_cause(),
            )),
        };
        let check_entries = |entries: Vec<Result<(Node, Option<Caller>), String>>| {
            let (nodes, callers): (Vec<_>, Vec<_>) =
                entries.into_iter().collect::<Result<_, _>>()?;
            let callers = callers.iter().zip(0..everyone.size());
            check_callers(
                callers.filter_map(|(it, rank)| Some((everyone.peer(rank), it.as_ref()?))),
            )?;
            Ok::<_, String>(nodes)
        };
        let nodes =
            everyone.collective(Call::new(Operation::Init, TypeCode::default()), |call| {
                let entries =
                    call.reduce_value(0, vec![entry], |earlier, later| [earlier, later].concat())?;
                call.broadcast_value(0, entries.map(check_entries))
            })?;
        let nodes = nodes.map_err(Error::startup).inspect_err(record_order_error)?;
        match nodes.len() == everyone.size() {
            true => Ok(nodes),
            false => Err(Error::startup("the table of nodes is malformed")),
        }
    }
}

fn describe_failure(rank: impl Display, reason: impl Display) -> String {
    format!("init failed on {rank}: {reason}")
}

fn report_crowding(nodes: &[Node]) {
    let hosts = BTreeSet::from_iter(nodes.iter().filter(|it| it.crowded).map(|it| &it.host));
    let Some(first) = hosts.first().map(|host| host.escape_debug()) else { return };
    let others = if hosts.len() > 1 { format!(" and {} more", hosts.len() - 1) } else { "".into() };
    notice(format!(
        "too few cores are free on {first}{others}, so workers there run unpinned; \
         `ragtag cores` shows who has them"
    ));
}

fn exchange_cards(
    starter: &mut dyn Starter,
    mine: &Card,
    size: usize,
    deadline: Instant,
) -> Result<Vec<Card>> {
    let encoded = starter.exchange(&encode_value("init", mine)?, deadline)?;
    if encoded.len() != size {
        return Err(Error::startup(format!(
            "{} of {size} ranks introduced themselves",
            encoded.len()
        )));
    }
    if let Some((rank, reason)) =
        (0..).zip(&encoded).find_map(|(rank, it)| Some((rank, parse_failure(it)?)))
    {
        return Err(Error::startup(describe_failure(format!("rank {rank}"), reason)));
    }
    let read = |(rank, bytes): (usize, &Vec<u8>)| match decode_value(bytes) {
        Ok(VersionInfo { protocol, host }) if protocol != PROTOCOL_VERSION => {
            Err(Error::startup(format!(
                "{} speaks version {protocol} of ragtag's protocol, and this rank version \
             {PROTOCOL_VERSION}; build both with the same ragtag",
                Peer { rank, host: host.into() }
            )))
        }
        _ => decode_value(bytes)
            .map_err(|_| Error::startup(format!("rank {rank} sent a malformed address"))),
    };
    let cards: Vec<Card> = encoded.iter().enumerate().map(read).collect::<Result<_>>()?;
    let Some(odd) = cards.iter().position(|card| card.program_version != cards[0].program_version)
    else {
        let builds = cards.iter().map(|card| (card.host.as_str(), card.builds.as_slice()));
        return check_build_ids(&Vec::from_iter(builds)).map(|()| cards);
    };
    let [first, second] = [0, odd].map(|rank| {
        let Card { host, program_version, .. } = &cards[rank];
        let version = program_version
            .as_ref()
            .map_or("no version".to_owned(), |it| format!("version {it:?}"));
        format!("{} states {version}", Peer { rank, host: host.as_str().into() })
    });
    Err(Error::startup(format!(
        "{first}, but {second}; run the same version of the program everywhere"
    )))
}
