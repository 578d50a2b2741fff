//! What a wait's check tells the loop that [drives the transport](super::progress).

use smallvec::SmallVec;

/// What a caller still waits for.
#[derive(Default)]
pub(super) struct Awaited {
    pub(super) peers: SmallVec<usize, 4>,
    /// A message has begun, so a time limit no longer applies.
    pub(super) is_committed: bool,
    /// The pool is busy, and must be left its cores.
    pub(super) is_beside_workers: bool,
    /// A peer is reading our memory, and nothing will be seen to move until it is done.
    pub(super) is_lending: bool,
    pub(super) needs_room: bool,
    pub(super) looks_again: bool,
}

impl Awaited {
    /// `peer` may be `ANY`.
    pub(super) fn message_from(&mut self, peer: usize) {
        self.peers.push(peer);
    }

    pub(super) fn room_at(&mut self, peer: usize) {
        self.peers.push(peer);
        self.needs_room = true;
    }

    /// Asks to be checked again at once.
    pub(super) fn look_again(&mut self) {
        self.looks_again = true;
    }
}
