//! TCP on mio: one connection for each pair of ranks that talk, opened when they first do.

#[cfg(any(test, fuzzing))]
pub(crate) mod fuzz;
pub(crate) mod handshake;
mod link;
mod listen;
mod lobby;
mod sleeper;

use std::collections::VecDeque;
use std::io;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use mio::net::TcpListener;
use mio::{Events, Interest, Poll, Token};

pub(crate) use self::handshake::Identity;
use self::link::{Link, Reading};
pub(crate) use self::listen::listen;
use self::lobby::{Lobby, Outcome};
use super::{LinkEvent, Sink, Sleeper, Transport};
use crate::wire::Header;

const READ_BUFFER: usize = 64 << 10;
const LOBBY_INTERVAL: Duration = Duration::from_millis(10);

/// What an event is about.
enum Socket {
    Listener,
    Guest(usize),
    Link(usize),
}

impl Socket {
    const MAX_NUMBER: usize = usize::MAX >> 2;
}

impl From<Socket> for Token {
    fn from(socket: Socket) -> Self {
        Self(match socket {
            Socket::Listener => 0,
            Socket::Guest(number) => number << 2 | 1,
            Socket::Link(peer) => peer << 2 | 2,
        })
    }
}

impl From<Token> for Socket {
    fn from(Token(token): Token) -> Self {
        match token & 3 {
            0 => Self::Listener,
            1 => Self::Guest(token >> 2),
            _ => Self::Link(token >> 2),
        }
    }
}

#[derive(Default)]
struct Remote {
    link: Link,
    /// Emptied when they are dialled.
    addresses: Vec<SocketAddr>,
    is_in_readable: bool,
    is_in_bursts: bool,
}

pub(crate) struct Tcp {
    poller: Poll,
    events: Events,
    lobby: Lobby,
    lobby_is_due: Instant,
    remotes: Vec<Remote>,
    /// Peers that may have more to read. Events are edges, so this is the only record.
    readable: VecDeque<usize>,
    /// Peers that were sent frames which could be gathered, since the last flush.
    bursts: Vec<usize>,
    scratch: Box<[u8]>,
}

impl Tcp {
    /// `addresses` holds each rank's candidates.
    pub(crate) fn new(
        identity: Identity,
        listeners: Vec<TcpListener>,
        addresses: Vec<Vec<SocketAddr>>,
        timeout: Duration,
    ) -> io::Result<Self> {
        let poller = Poll::new()?;
        let remote = |addresses| Remote { addresses, ..Remote::default() };
        Ok(Self {
            lobby: Lobby::new(identity, timeout, listeners, poller.registry())?,
            poller,
            events: Events::with_capacity(256),
            lobby_is_due: Instant::now(),
            remotes: addresses.into_iter().map(remote).collect(),
            readable: VecDeque::new(),
            bursts: Vec::new(),
            scratch: vec![0; READ_BUFFER].into(),
        })
    }

    /// Returns whether there were any.
    fn take_events(&mut self) -> bool {
        // This fails only when a signal interrupts it, and then it is tried again soon.
        let _ = self.poller.poll(&mut self.events, Some(Duration::ZERO));
        for event in &self.events {
            match event.token().into() {
                Socket::Listener => self.lobby.accept(self.poller.registry()),
                Socket::Guest(number) => self.lobby.attend(number),
                Socket::Link(peer) => {
                    let remote = &mut self.remotes[peer];
                    let has_ended = event.is_read_closed() || event.is_error();
                    remote.link.peer_has_closed |= has_ended;
                    if event.is_writable() || has_ended {
                        remote.link.unblock();
                    }
                    if event.is_readable() || has_ended {
                        enlist(&mut self.readable, &mut remote.is_in_readable, peer);
                    }
                }
            }
        }
        !self.events.is_empty()
    }

    fn settle(&mut self, outcome: Outcome, sink: &mut dyn Sink) {
        match outcome {
            Outcome::Proven { peer, mut stream, last_word } => {
                let remote = &mut self.remotes[peer];
                if remote.link.is_up() || remote.link.is_mute() {
                    return;
                }
                // Registering anew also reports whatever has already arrived.
                let (token, both) =
                    (Socket::Link(peer).into(), Interest::READABLE | Interest::WRITABLE);
                if let Err(error) = self.poller.registry().reregister(&mut stream, token, both) {
                    return sink.link_changed(peer, LinkEvent::Unreachable(error.to_string()));
                }
                remote.addresses.clear();
                remote.link.attach(stream, last_word);
                self.lobby.cancel(peer);
                sink.link_changed(peer, LinkEvent::Up);
            }
            Outcome::Unreachable { peer, reason } if !self.remotes[peer].link.is_up() => {
                sink.link_changed(peer, LinkEvent::Unreachable(reason));
            }
            Outcome::Unreachable { .. } => {}
        }
    }

    /// Returns whether anything came.
    fn read(&mut self, peer: usize, sink: &mut dyn Sink) -> bool {
        let remote = &mut self.remotes[peer];
        match remote.link.read(peer, &mut self.scratch, sink) {
            Reading::Idle => return false,
            Reading::Drained => {}
            Reading::Interrupted => enlist(&mut self.readable, &mut remote.is_in_readable, peer),
            Reading::Ended(reason) => {
                remote.link.sever();
                sink.link_changed(peer, LinkEvent::Down(reason));
            }
        }
        true
    }
}

fn enlist(list: &mut impl Extend<usize>, is_listed: &mut bool, peer: usize) {
    if !std::mem::replace(is_listed, true) {
        list.extend([peer]);
    }
}

impl Transport for Tcp {
    #[inline]
    fn connect(&mut self, peer: usize) {
        if !self.remotes[peer].addresses.is_empty() {
            let addresses = std::mem::take(&mut self.remotes[peer].addresses);
            self.lobby.dial(peer, &addresses, self.poller.registry());
        }
    }

    fn post(&mut self, peer: usize, header: &Header, body: &[u8], may_gather: bool) -> bool {
        self.connect(peer);
        let remote = &mut self.remotes[peer];
        if may_gather {
            enlist(&mut self.bursts, &mut remote.is_in_bursts, peer);
        }
        remote.link.post(header, body, may_gather)
    }

    fn has_room(&self, peer: usize, length: usize) -> bool {
        self.remotes[peer].link.has_room(length)
    }

    fn flush(&mut self) {
        for peer in self.bursts.drain(..) {
            self.remotes[peer].is_in_bursts = false;
            self.remotes[peer].link.end_burst();
        }
    }

    fn progress(&mut self, focus: Option<usize>, now: Instant, sink: &mut dyn Sink) -> bool {
        if let Some(peer) = focus.filter(|&peer| self.remotes[peer].link.is_up()) {
            return self.read(peer, sink);
        }
        let mut moved = self.take_events();
        if now >= self.lobby_is_due {
            self.lobby_is_due = now + LOBBY_INTERVAL;
            self.lobby.tend(now, self.poller.registry());
        }
        for outcome in std::mem::take(&mut self.lobby.outcomes) {
            self.settle(outcome, sink);
            moved = true;
        }
        for _ in 0..self.readable.len() {
            let Some(peer) = self.readable.pop_front() else { break };
            self.remotes[peer].is_in_readable = false;
            moved |= self.read(peer, sink);
        }
        moved
    }

    fn close(&mut self, peer: usize) {
        self.remotes[peer].link.close();
    }

    fn sever(&mut self, peer: usize) {
        self.remotes[peer].addresses.clear();
        self.remotes[peer].link.sever();
        self.lobby.cancel(peer);
    }

    fn shut_down(&mut self) {
        self.lobby.close();
        (0..self.remotes.len()).for_each(|peer| self.sever(peer));
    }

    fn sleeper(&self) -> io::Result<Box<dyn Sleeper>> {
        Ok(Box::new(sleeper::PollerSleeper::new(&self.poller)?))
    }
}
