//! Tests whether every pair of ranks can connect, for `ragtag info --check`.
//!
//! It dials as a job does, but compares notes through the launcher, so that a pair which fails
//! hides no other.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use super::agents::share;
use crate::bootstrap::{Seat, take_seat};
use crate::error::Result;
use crate::settings::Settings;
use crate::transport::tcp::{self, Identity, Tcp};
use crate::transport::{LinkEvent, Sink, Transport};
use crate::wire::{FrameSink, Header, Malformed};

/// How long a dial may go unanswered, unless the timeout is shorter.
const PATIENCE: Duration = Duration::from_secs(5);

/// Runs as every rank of a launch. Gives the rank's number and a line for each pair that fails.
pub fn test_reach() -> Result<(usize, Vec<String>)> {
    let settings = Settings::from_env()?;
    // Each peer takes a socket for each of its addresses.
    super::raise_file_limit()?;
    let seat = take_seat(&settings)?;
    let Seat { rank, size, secret, .. } = seat;
    let host = seat.placement.host_name();
    let listeners = tcp::listen(&settings, &host, seat.placement.ranks_on_machine == size)?;
    let addresses =
        listeners.iter().map(|it| it.local_addr()).collect::<Result<Vec<SocketAddr>, _>>()?;
    let (hosts, addresses): (Vec<_>, _) =
        share(seat, settings.timeout() + PATIENCE, (host, addresses))?.into_iter().unzip();

    let patience = settings.timeout().min(PATIENCE);
    let mut transport = Tcp::new(Identity { rank, size, secret }, listeners, addresses, patience)?;
    let sleeper = transport.sleeper()?;
    let mut dials =
        Dials { open: (0..size).filter(|&peer| peer != rank).collect(), failed: Vec::new() };
    dials.open.iter().for_each(|&peer| transport.connect(peer));
    let mut progress = |dials: &mut Dials| {
        if !transport.progress(None, Instant::now(), dials) {
            sleeper.sleep(Duration::from_millis(10));
        }
    };
    while !dials.open.is_empty() {
        progress(&mut dials);
    }
    let line =
        |(peer, why): (usize, _)| format!("{} cannot reach {}: {why}", hosts[rank], hosts[peer]);
    let lines: Vec<_> = dials.failed.drain(..).map(line).collect();
    // Slower ranks are still dialling this one.
    let sharing = std::thread::spawn(move || {
        share(take_seat(&settings)?, settings.timeout() + PATIENCE, lines)
    });
    while !sharing.is_finished() {
        progress(&mut dials);
    }
    let lines = sharing.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
    Ok((rank, lines.concat()))
}

struct Dials {
    open: std::collections::BTreeSet<usize>,
    failed: Vec<(usize, String)>,
}

impl Sink for Dials {
    fn link_changed(&mut self, peer: usize, event: LinkEvent) {
        if let (true, LinkEvent::Unreachable(why)) = (self.open.remove(&peer), event) {
            self.failed.push((peer, why));
        }
    }

    fn space(&mut self, _: usize) -> Option<&mut [u8]> {
        None
    }

    fn filled(&mut self, _: usize, _: usize) {}

    fn has_enough(&self) -> bool {
        false
    }
}

/// No frame is ever sent.
impl FrameSink for Dials {
    fn begin(&mut self, _: usize, _: &Header, _: &[u8]) -> Result<(), Malformed> {
        Ok(())
    }

    fn extend(&mut self, _: usize, _: &[u8]) {}
}
