//! Proves that both ends of a new connection hold the job's secret, and picks one connection for
//! each pair of ranks. A state machine without I/O.
//!
//! 1. The dialler sends a hello: magic, version, capability bits, its rank, a nonce and a badge.
//! 2. The listener answers with its own hello and a MAC of both hellos.
//! 3. The dialler checks that, and that it reached the rank it wanted, and sends its own MAC.
//!
//! Two ranks may dial each other at once, and on several addresses, so the lower rank chooses. It
//! has the last word, and says it on one connection only: as the dialler that is step 3, and as
//! the listener it is one more byte.
//!
//! So a dialler may count on a connection before the listener has its proof, and the listener must
//! not drop that one to make room for strangers. The badge, a MAC of the hello, tells them apart.
//! It could be replayed, and so it admits nobody.

use byteorder::{ByteOrder, LittleEndian as Order};

use crate::wire::PROTOCOL_VERSION;

const MAGIC: &[u8; 7] = b"ragtag\0";
const MAC_LEN: usize = blake3::OUT_LEN;
const BADGE_AT: usize = 32;
const HELLO_LEN: usize = BADGE_AT + MAC_LEN;
const CHOSEN: u8 = b'!';
/// Room for options such as encryption. The MACs cover it, so nobody in between can strip one.
const CAPABILITIES: u32 = 0;

/// Who this rank is.
#[derive(Clone, Copy)]
pub(crate) struct Identity {
    pub(crate) rank: usize,
    pub(crate) size: usize,
    pub(crate) secret: [u8; 32],
}

/// What the connection's owner does next.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Step {
    /// Send these bytes, which may be none, and read on.
    Continue(Vec<u8>),
    /// It is `peer`. Unless there is a link to it already, send `last_word` and use this one.
    Done { peer: usize, last_word: Vec<u8> },
    /// Drop the connection: the other end is what the text says.
    Refuse(&'static str),
}

#[derive(Clone, Copy)]
enum Awaiting {
    Hello,
    Answer { peer: usize },
    Proof { peer: usize },
    Choice { peer: usize },
}

pub(crate) struct Handshake {
    identity: Identity,
    awaiting: Awaiting,
    my_hello: [u8; HELLO_LEN],
    their_hello: [u8; HELLO_LEN],
    received: Vec<u8>,
    /// The other end's hello was made with the secret.
    pub(crate) has_badge: bool,
}

impl Handshake {
    /// For a connection that was dialled to reach `peer`, or accepted if that is `None`.
    pub(crate) fn new(identity: Identity, peer: Option<usize>, nonce: [u8; 16]) -> Self {
        let mut my_hello = [0; HELLO_LEN];
        my_hello[..7].copy_from_slice(MAGIC);
        my_hello[7] = PROTOCOL_VERSION;
        Order::write_u32_into(&[CAPABILITIES, identity.rank as u32], &mut my_hello[8..16]);
        my_hello[16..BADGE_AT].copy_from_slice(&nonce);
        let badge = blake3::keyed_hash(&identity.secret, &my_hello[..BADGE_AT]);
        my_hello[BADGE_AT..].copy_from_slice(badge.as_bytes());
        let awaiting = peer.map_or(Awaiting::Hello, |peer| Awaiting::Answer { peer });
        let (their_hello, received) = ([0; HELLO_LEN], Vec::new());
        Self { identity, awaiting, my_hello, their_hello, received, has_badge: false }
    }

    /// What a dialler sends first.
    pub(crate) fn hello(&self) -> &[u8] {
        &self.my_hello
    }

    /// The most bytes to read next. Frames may follow the handshake, and are not its to take.
    pub(crate) fn wanted(&self) -> usize {
        let whole = match self.awaiting {
            Awaiting::Hello => HELLO_LEN,
            Awaiting::Answer { .. } => HELLO_LEN + MAC_LEN,
            Awaiting::Proof { .. } => MAC_LEN,
            Awaiting::Choice { .. } => 1,
        };
        whole - self.received.len()
    }

    pub(crate) fn receive(&mut self, bytes: &[u8]) -> Step {
        self.received.extend_from_slice(bytes);
        if self.wanted() > 0 {
            return Step::Continue(Vec::new());
        }
        let message = std::mem::take(&mut self.received);
        self.answer(&message).unwrap_or_else(Step::Refuse)
    }

    fn answer(&mut self, message: &[u8]) -> Result<Step, &'static str> {
        let rank = self.identity.rank;
        Ok(match self.awaiting {
            Awaiting::Hello => {
                self.awaiting = Awaiting::Proof { peer: self.take_hello(message)? };
                Step::Continue([&self.my_hello[..], self.my_mac(b"listener").as_bytes()].concat())
            }
            Awaiting::Answer { peer } => {
                let (hello, mac) = message.split_at(HELLO_LEN);
                let reached = self.take_hello(hello)?;
                self.check_mac(b"listener", mac)?;
                if reached != peer {
                    return Err("another rank of this job");
                }
                let proof = self.my_mac(b"dialler ").as_bytes().to_vec();
                if rank < peer {
                    return Ok(Step::Done { peer, last_word: proof });
                }
                self.awaiting = Awaiting::Choice { peer };
                Step::Continue(proof)
            }
            Awaiting::Proof { peer } => {
                self.check_mac(b"dialler ", message)?;
                Step::Done { peer, last_word: if rank < peer { vec![CHOSEN] } else { Vec::new() } }
            }
            Awaiting::Choice { peer } if message == [CHOSEN] => {
                Step::Done { peer, last_word: Vec::new() }
            }
            Awaiting::Choice { .. } => return Err("not a ragtag rank"),
        })
    }

    /// Returns the rank that the hello claims to be from.
    fn take_hello(&mut self, hello: &[u8]) -> Result<usize, &'static str> {
        self.their_hello.copy_from_slice(hello);
        let (signed, badge) = hello.split_at(BADGE_AT);
        self.has_badge = blake3::keyed_hash(&self.identity.secret, signed) == *badge;
        let rank = Order::read_u32(&hello[12..]) as usize;
        if !hello.starts_with(MAGIC) {
            Err("not a ragtag rank")
        } else if hello[7] != PROTOCOL_VERSION {
            Err("a rank of another ragtag version")
        } else if rank >= self.identity.size {
            Err("a rank of another job")
        } else {
            Ok(rank)
        }
    }

    fn my_mac(&self, role: &[u8; 8]) -> blake3::Hash {
        blake3::keyed_hash(
            &self.identity.secret,
            &[role, &self.my_hello[..], &self.their_hello].concat(),
        )
    }

    fn check_mac(&self, role: &[u8; 8], mac: &[u8]) -> Result<(), &'static str> {
        let signed = [role, &self.their_hello[..], &self.my_hello].concat();
        // Comparing a `Hash` takes constant time.
        let is_right = blake3::keyed_hash(&self.identity.secret, &signed) == *mac;
        is_right.then_some(()).ok_or("a rank of another job")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn identity(rank: usize, secret: u8) -> Identity {
        Identity { rank, size: 4, secret: [secret; 32] }
    }

    /// Runs a handshake a byte at a time. Returns how it ended for the dialler and for the listener.
    fn converse(
        dialler: Identity,
        wanted: usize,
        listener: Identity,
    ) -> [Option<Result<usize, &'static str>>; 2] {
        let mut ends = [
            Handshake::new(dialler, Some(wanted), [1; 16]),
            Handshake::new(listener, None, [2; 16]),
        ];
        let mut outcomes = [None, None];
        let (mut in_flight, mut turn) = (ends[0].hello().to_vec(), 1);
        while !in_flight.is_empty() {
            assert!(!in_flight.windows(32).any(|bytes| bytes == dialler.secret));
            for byte in std::mem::take(&mut in_flight) {
                match ends[turn].receive(&[byte]) {
                    Step::Continue(reply) => in_flight = reply,
                    Step::Done { peer, last_word } => {
                        (outcomes[turn], in_flight) = (Some(Ok(peer)), last_word);
                    }
                    Step::Refuse(reason) => outcomes[turn] = Some(Err(reason)),
                }
            }
            turn = 1 - turn;
        }
        outcomes
    }

    #[test]
    fn members_meet_whichever_dials() {
        for (from, to) in [(0, 3), (3, 0)] {
            let outcomes = converse(identity(from, 7), to, identity(to, 7));
            assert_eq!(outcomes, [Some(Ok(to)), Some(Ok(from))]);
        }
    }

    #[test]
    fn the_wrong_job_or_rank_is_named() {
        let reach = |listener| converse(identity(0, 7), 1, listener);
        assert_eq!(reach(identity(1, 8)), [Some(Err("a rank of another job")), None]);
        assert_eq!(reach(identity(2, 7)), [Some(Err("another rank of this job")), None]);
    }
}
