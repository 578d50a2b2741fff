//! The stream of frames to and from one peer.

use std::io::{self, ErrorKind, IoSlice, IoSliceMut};
use std::net::Shutdown;
use std::time::{Duration, Instant};

use mio::net::TcpStream;
use rustix::net::{RecvFlags, SendAncillaryBuffer, SendFlags, sockopt};

use crate::transport::Sink;
use crate::wire::{Decoder, HEADER_LEN, Header};

/// Gathered frames leave when they reach this size, and small frames wait when more is unsent.
const GATHER_LIMIT: usize = 64 << 10;
/// Up to this size, copying a body costs less than a system call does.
const SMALL_BODY: usize = 4 << 10;
/// So many sends in quick succession leave one by one, as a halo exchange needs. More are a burst.
const SENDS_BEFORE_GATHERING: u32 = 4;
const BURST_GAP: Duration = Duration::from_micros(50);
/// The first read takes little, as a large body's place is unknown until its header is in.
const FIRST_READ: usize = 8 << 10;
/// After so many reads the other peers get their turn.
const READS_PER_TURN: usize = 8;

#[derive(Default)]
pub(super) struct Link {
    stream: Option<TcpStream>,
    decoder: Decoder,
    /// Accepted bytes; those before `written` have left.
    outgoing: Vec<u8>,
    written: usize,
    /// The socket is full, and an event will say when it is not.
    is_blocked: bool,
    is_closing: bool,
    /// Nothing more can be sent.
    is_mute: bool,
    /// The peer has closed, so a short read no longer means that an event will follow.
    pub(super) peer_has_closed: bool,
    last_send: Option<Instant>,
    quick_sends: u32,
}

/// How a turn of reading ended.
pub(super) enum Reading {
    Idle,
    Drained,
    Interrupted,
    Ended(String),
}

impl Link {
    pub(super) fn is_up(&self) -> bool {
        self.stream.is_some()
    }

    pub(super) fn is_mute(&self) -> bool {
        self.is_mute
    }

    pub(super) fn attach(&mut self, stream: TcpStream, last_word: Vec<u8>) {
        self.stream = Some(stream);
        self.outgoing.splice(..0, last_word);
        self.flush();
    }

    pub(super) fn sever(&mut self) {
        *self = Self { is_mute: true, ..Self::default() };
    }

    pub(super) fn close(&mut self) {
        self.is_closing = true;
        self.flush();
    }

    pub(super) fn has_room(&self, length: usize) -> bool {
        let unsent = self.outgoing.len() - self.written;
        // A large body that is posted behind a full socket has to be copied.
        let is_stuck = self.is_blocked || !self.is_up();
        let fits = unsent == 0 || !is_stuck || (length <= SMALL_BODY && unsent < GATHER_LIMIT);
        fits && !self.is_mute && !self.is_closing
    }

    pub(super) fn is_gathering(&self) -> bool {
        !self.outgoing.is_empty() && !self.is_blocked && self.is_up()
    }

    /// Returns whether the frame was gathered.
    #[inline]
    pub(super) fn post(&mut self, header: &Header, body: &[u8], may_gather: bool) -> bool {
        if self.is_mute || self.is_closing {
            return false;
        }
        let header = header.encode();
        if body.len() > SMALL_BODY {
            self.write_large(&header, body);
            return false;
        }
        let gathers = may_gather && (self.is_gathering() || self.is_in_burst());
        self.outgoing.extend_from_slice(&header);
        self.outgoing.extend_from_slice(body);
        if !gathers || self.outgoing.len() >= GATHER_LIMIT {
            self.flush();
            self.last_send = may_gather.then(Instant::now);
        }
        self.is_gathering()
    }

    fn is_in_burst(&mut self) -> bool {
        let is_quick = self.last_send.is_some_and(|last| last.elapsed() < BURST_GAP);
        self.quick_sends = if is_quick { self.quick_sends.saturating_add(1) } else { 0 };
        self.quick_sends >= SENDS_BEFORE_GATHERING
    }

    /// A caller that waits between sends is in a conversation, not a burst.
    pub(super) fn end_burst(&mut self) {
        self.last_send = None;
        self.flush();
    }

    pub(super) fn unblock(&mut self) {
        self.is_blocked = false;
        self.flush();
    }

    /// Writes from the caller's memory, and keeps only what the socket did not take.
    fn write_large(&mut self, header: &[u8; HEADER_LEN], body: &[u8]) {
        self.outgoing.extend_from_slice(header);
        let taken = self.write(body);
        if !self.is_mute {
            self.outgoing.extend_from_slice(&body[taken..]);
        }
    }

    fn flush(&mut self) {
        if !self.outgoing.is_empty() {
            self.write(&[]);
        }
        if let Some(stream) = self.stream.as_ref().filter(|_| self.is_closing && !self.is_mute)
            && self.outgoing.is_empty()
        {
            self.is_mute = true;
            // If this fails the connection is gone, and the next read says so.
            let _ = stream.shutdown(Shutdown::Write);
        }
    }

    /// Writes `outgoing` and then `more`, and returns how much of `more` went.
    fn write(&mut self, more: &[u8]) -> usize {
        let Some(stream) = self.stream.as_ref().filter(|_| !self.is_blocked) else { return 0 };
        let mut taken = 0;
        while self.written < self.outgoing.len() || taken < more.len() {
            let own = &self.outgoing[self.written..];
            match send(stream, own, &more[taken..]) {
                Ok(count) => {
                    self.written += count.min(own.len());
                    taken += count.saturating_sub(own.len());
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    self.is_blocked = true;
                    break;
                }
                // What the peer sent before it went is still worth reading, so the reading side
                // is the one to report this.
                Err(_) => {
                    (self.is_mute, self.written) = (true, self.outgoing.len());
                    break;
                }
            }
        }
        if self.written * 2 >= self.outgoing.len() {
            self.outgoing.drain(..self.written);
            self.written = 0;
        }
        taken
    }

    pub(super) fn read(&mut self, peer: usize, scratch: &mut [u8], sink: &mut dyn Sink) -> Reading {
        let Some(stream) = &self.stream else { return Reading::Idle };
        for turn in 0..READS_PER_TURN {
            let body_left = self.decoder.body_left();
            let space = if body_left > SMALL_BODY { sink.space(peer) } else { None };
            let (space, scratch) = match space {
                // Take the next header too, so that its body can go straight to its place.
                Some(space) => (&mut space[..body_left], &mut scratch[..HEADER_LEN]),
                None if turn == 0 && body_left == 0 => (&mut [][..], &mut scratch[..FIRST_READ]),
                None => (&mut [][..], &mut *scratch),
            };
            let (direct_room, room) = (space.len(), space.len() + scratch.len());
            let count = match receive(stream, space, scratch) {
                Ok(0) => return Reading::Ended("its connection closed".to_owned()),
                Ok(count) => count,
                Err(error) if error.kind() != ErrorKind::WouldBlock => {
                    return Reading::Ended(format!("its connection broke ({})", error.kind()));
                }
                Err(_) if turn == 0 => return Reading::Idle,
                Err(_) => return Reading::Drained,
            };
            let direct = count.min(direct_room);
            if direct > 0 {
                self.decoder.skip_body(direct);
                sink.filled(peer, direct);
            }
            if let Err(malformed) = self.decoder.feed(peer, &scratch[..count - direct], sink) {
                return Reading::Ended(format!("it sent {}", malformed.0));
            }
            if count < room && !self.peer_has_closed {
                return Reading::Drained;
            }
            if sink.has_enough() {
                break;
            }
        }
        Reading::Interrupted
    }
}

/// Sets a new connection up for bursts of messages.
pub(super) fn tune(stream: &TcpStream) -> io::Result<()> {
    // BBR paces a burst at the rate of the traffic before it, and large messages take half as long
    // again. Reno is the one that the kernel lets any user choose.
    if sockopt::tcp_congestion(stream).is_ok_and(|name| name.starts_with("bbr")) {
        let _ = sockopt::set_tcp_congestion(stream, "reno");
    }
    stream.set_nodelay(true)
}

/// `NOSIGNAL`, because a host program written in C may not ignore SIGPIPE.
fn send(stream: &TcpStream, first: &[u8], second: &[u8]) -> io::Result<usize> {
    Ok(if second.is_empty() {
        rustix::net::send(stream, first, SendFlags::NOSIGNAL)?
    } else {
        let slices = [IoSlice::new(first), IoSlice::new(second)];
        let mut no_control = SendAncillaryBuffer::default();
        rustix::net::sendmsg(stream, &slices, &mut no_control, SendFlags::NOSIGNAL)?
    })
}

fn receive(stream: &TcpStream, first: &mut [u8], second: &mut [u8]) -> io::Result<usize> {
    Ok(if first.is_empty() {
        rustix::net::recv(stream, second, RecvFlags::empty())?.0
    } else {
        rustix::io::readv(stream, &mut [IoSliceMut::new(first), IoSliceMut::new(second)])?
    })
}

#[test]
fn bbr_is_replaced() {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let stream = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    if sockopt::set_tcp_congestion(&stream, "bbr").is_err() {
        return crate::skip::skip("the kernel does not offer BBR");
    }
    tune(&stream).unwrap();
    assert_eq!(sockopt::tcp_congestion(&stream).unwrap(), "reno");
}
