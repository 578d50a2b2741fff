//! Connections that have not yet finished their handshake, dialled or accepted.
//!
//! All of a peer's addresses are dialled at once, and the first to prove itself wins. A stranger
//! costs a descriptor and a few bytes, for a limited time and up to a limited number. A real peer
//! that is pushed out before its hello is read dials again, and after that it is safe.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind, Read, Write};
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use mio::net::{TcpListener, TcpStream};
use mio::{Interest, Registry};
use rustix::io::Errno;

use super::Socket;
use super::handshake::{Handshake, Identity, Step};
use super::link::tune;

const MAX_VISITORS: usize = 256;
const VISITOR_PATIENCE: Duration = Duration::from_secs(10);
const REDIAL_PAUSE: Duration = Duration::from_millis(20);

pub(super) enum Outcome {
    /// Send `last_word` on the stream to make it the link to `peer`.
    Proven {
        peer: usize,
        stream: TcpStream,
        last_word: Vec<u8>,
    },
    Unreachable {
        peer: usize,
        reason: String,
    },
}

struct Guest {
    stream: TcpStream,
    handshake: Handshake,
    /// The peer and its address, if we dialled.
    dialled: Option<(usize, SocketAddr)>,
    hello_is_due: bool,
    since: Instant,
}

/// The attempt to reach one peer.
struct Dial {
    /// The addresses that have not failed for good.
    hopeful: Vec<SocketAddr>,
    failures: Vec<String>,
    redials: Vec<(Instant, SocketAddr)>,
    deadline: Instant,
}

pub(super) struct Lobby {
    identity: Identity,
    timeout: Duration,
    listeners: Vec<TcpListener>,
    /// By number, and so oldest first.
    guests: BTreeMap<usize, Guest>,
    next_guest: usize,
    dials: BTreeMap<usize, Dial>,
    /// A connection waits in a listener's queue, and no new event will say so.
    accept_is_due: bool,
    pub(super) outcomes: Vec<Outcome>,
}

impl Lobby {
    pub(super) fn new(
        identity: Identity,
        timeout: Duration,
        mut listeners: Vec<TcpListener>,
        registry: &Registry,
    ) -> io::Result<Self> {
        for listener in &mut listeners {
            registry.register(listener, Socket::Listener.into(), Interest::READABLE)?;
        }
        let (guests, dials, outcomes) = Default::default();
        let (next_guest, accept_is_due) = (0, false);
        Ok(Self {
            identity,
            timeout,
            listeners,
            guests,
            next_guest,
            dials,
            accept_is_due,
            outcomes,
        })
    }

    pub(super) fn dial(&mut self, peer: usize, addresses: &[SocketAddr], registry: &Registry) {
        let (hopeful, deadline) = (addresses.to_vec(), Instant::now() + self.timeout);
        self.dials.insert(peer, Dial { hopeful, failures: vec![], redials: vec![], deadline });
        addresses.iter().for_each(|&address| self.dial_address(peer, address, registry));
    }

    /// Stops dialling `peer`.
    pub(super) fn cancel(&mut self, peer: usize) {
        self.dials.remove(&peer);
        self.guests.retain(|_, guest| guest.dialled.is_none_or(|(whom, _)| whom != peer));
    }

    pub(super) fn close(&mut self) {
        self.listeners.clear();
        self.guests.clear();
        self.dials.clear();
    }

    pub(super) fn accept(&mut self, registry: &Registry) {
        self.accept_is_due = false;
        for index in 0..self.listeners.len() {
            // The bound keeps a flood of connections from starving the job's own traffic.
            let drained = (0..MAX_VISITORS / 4).any(|_| match self.listeners[index].accept() {
                Ok((stream, _)) => {
                    self.keep_visitors(MAX_VISITORS - 1);
                    // On failure the stream is dropped, and a real peer dials again.
                    let _ = self.admit(stream, None, registry);
                    false
                }
                Err(error) if Errno::from_io_error(&error) == Some(Errno::MFILE) => {
                    self.keep_visitors(0);
                    false
                }
                Err(error) => error.kind() == ErrorKind::WouldBlock,
            });
            self.accept_is_due |= !drained;
        }
    }

    /// Carries one guest's handshake as far as it goes.
    pub(super) fn attend(&mut self, number: usize) {
        let Some(mut guest) = self.guests.remove(&number) else { return };
        match (guest.converse(), guest.dialled) {
            (Ok(Step::Continue(_)), _) => drop(self.guests.insert(number, guest)),
            (Ok(Step::Done { peer, last_word }), _) => {
                self.outcomes.push(Outcome::Proven { peer, stream: guest.stream, last_word });
            }
            (Ok(Step::Refuse(what)), Some((peer, address))) => {
                self.give_up(peer, address, format!("{address} is {what}"));
            }
            (Err(error), Some((peer, address))) => self.dial_failed(peer, address, &error),
            (_, None) => {}
        }
    }

    /// Does what falls due with time.
    pub(super) fn tend(&mut self, now: Instant, registry: &Registry) {
        if self.accept_is_due {
            self.accept(registry);
        }
        self.guests.retain(|_, guest| {
            let patience = if guest.is_stranger() { VISITOR_PATIENCE } else { self.timeout };
            guest.dialled.is_some() || now < guest.since + patience
        });
        let (mut redials, mut expired) = (Vec::new(), Vec::new());
        for (&peer, dial) in &mut self.dials {
            if now >= dial.deadline {
                expired.extend(dial.hopeful.iter().map(|&address| (peer, address)));
            } else if dial.redials.first().is_some_and(|&(due, _)| now >= due) {
                redials.extend(dial.redials.drain(..).map(|(_, address)| (peer, address)));
            }
        }
        for (peer, address) in redials {
            self.dial_address(peer, address, registry);
        }
        for (peer, address) in expired {
            let reason = format!(
                "{address} did not answer within {:?}; if a firewall drops that port, open some \
                 and name them in RAGTAG_PORTS",
                self.timeout
            );
            self.give_up(peer, address, reason);
        }
    }

    fn dial_address(&mut self, peer: usize, address: SocketAddr, registry: &Registry) {
        let stream = TcpStream::connect(address);
        if let Err(error) = stream.and_then(|it| self.admit(it, Some((peer, address)), registry)) {
            self.dial_failed(peer, address, &error);
        }
    }

    fn admit(
        &mut self,
        mut stream: TcpStream,
        dialled: Option<(usize, SocketAddr)>,
        registry: &Registry,
    ) -> io::Result<()> {
        let number = self.next_guest;
        self.next_guest = (number + 1) % Socket::MAX_NUMBER;
        let mut nonce = [0; 16];
        getrandom::fill(&mut nonce)?;
        tune(&stream)?;
        let interest = Interest::READABLE | Interest::WRITABLE;
        registry.register(&mut stream, Socket::Guest(number).into(), interest)?;
        let handshake = Handshake::new(self.identity, dialled.map(|(peer, _)| peer), nonce);
        let (hello_is_due, since) = (dialled.is_some(), Instant::now());
        self.guests.insert(number, Guest { stream, handshake, dialled, hello_is_due, since });
        Ok(())
    }

    fn keep_visitors(&mut self, most: usize) {
        let visitors = self.guests.values().filter(|guest| guest.is_stranger()).count();
        let mut excess = visitors.saturating_sub(most);
        self.guests.retain(|_, guest| {
            let goes = excess > 0 && guest.is_stranger();
            excess -= usize::from(goes);
            !goes
        });
    }

    fn dial_failed(&mut self, peer: usize, address: SocketAddr, error: &io::Error) {
        use ErrorKind::{BrokenPipe, ConnectionReset, TimedOut, UnexpectedEof};
        // A listener that hangs up was busy with strangers, or chose another connection.
        let is_passing =
            [UnexpectedEof, ConnectionReset, BrokenPipe, TimedOut].contains(&error.kind());
        match self.dials.get_mut(&peer) {
            Some(dial) if is_passing => dial.redials.push((Instant::now() + REDIAL_PAUSE, address)),
            _ => self.give_up(peer, address, format!("{address}: {error}")),
        }
    }

    fn give_up(&mut self, peer: usize, address: SocketAddr, reason: String) {
        let Some(dial) = self.dials.get_mut(&peer) else { return };
        dial.hopeful.retain(|&other| other != address);
        dial.failures.push(reason);
        if dial.hopeful.is_empty() {
            self.outcomes.push(Outcome::Unreachable { peer, reason: dial.failures.join("; ") });
            self.cancel(peer);
        }
    }
}

impl Guest {
    fn is_stranger(&self) -> bool {
        self.dialled.is_none() && !self.handshake.has_badge
    }

    /// `Continue` means that the socket has nothing more for now.
    fn converse(&mut self) -> io::Result<Step> {
        match self.converse_until_blocked() {
            Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(Step::Continue(Vec::new())),
            outcome => outcome,
        }
    }

    /// A new socket's buffer takes these few bytes whole, so no write is ever left half done.
    fn converse_until_blocked(&mut self) -> io::Result<Step> {
        if self.hello_is_due {
            self.stream.write_all(self.handshake.hello())?;
            self.hello_is_due = false;
        }
        loop {
            let mut bytes = vec![0; self.handshake.wanted()];
            let count = self.stream.read(&mut bytes)?;
            if count == 0 {
                return Err(ErrorKind::UnexpectedEof.into());
            }
            match self.handshake.receive(&bytes[..count]) {
                Step::Continue(reply) => self.stream.write_all(&reply)?,
                ending => return Ok(ending),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn strangers_cannot_push_out_a_dialler_that_has_had_its_answer() {
        let (poller, patience) = (mio::Poll::new().unwrap(), Duration::from_secs(60));
        let identity = |rank| Identity { rank, size: 2, secret: [7; 32] };
        let listener = TcpListener::bind(([127, 0, 0, 1], 0).into()).unwrap();
        let address = listener.local_addr().unwrap();
        let mut lobby =
            Lobby::new(identity(1), patience, vec![listener], poller.registry()).unwrap();
        let mut dialler = std::net::TcpStream::connect(address).unwrap();
        dialler.write_all(Handshake::new(identity(0), Some(1), [1; 16]).hello()).unwrap();
        let began = Instant::now();
        while lobby.guests.get(&0).is_none_or(Guest::is_stranger) {
            assert!(began.elapsed() < patience);
            lobby.accept(poller.registry());
            lobby.attend(0);
        }
        for _ in 0..2 * MAX_VISITORS {
            let _stranger = std::net::TcpStream::connect(address).unwrap();
            lobby.accept(poller.registry());
        }
        assert_eq!(lobby.guests.len(), MAX_VISITORS + 1);
        lobby.tend(Instant::now() + VISITOR_PATIENCE, poller.registry());
        assert!(lobby.guests.keys().eq([&0]));
    }
}
