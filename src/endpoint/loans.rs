//! Sends that a transport goes on reading from the caller's memory, after they were posted.
//!
//! Only a blocking transfer lends, and [`Borrowing`] keeps it from returning, by any way out, until
//! the transport has given everything back.

#![allow(unsafe_code, reason = "the other side of a loan is MPI")]

use std::time::{Duration, Instant};

use parking_lot::MutexGuard;

use super::Dispatch;
use super::progress::Guard;
use crate::transport::{LONGEST_LOAN, Loan, Transport};
use crate::wire::{Header, MAX_CHUNK, Source};

const PAUSE: Duration = Duration::from_micros(100);

/// What one send has lent.
#[derive(Default)]
pub(super) struct Loans {
    may_lend: bool,
    /// Loans to a peer end in order.
    latest: Option<Loan>,
}

impl Loans {
    /// How much of the `rest` of a send goes in its next frame.
    #[inline]
    pub(super) fn next_chunk(
        &self,
        transport: &mut dyn Transport,
        peer: usize,
        source: &dyn Source,
        rest: u64,
    ) -> usize {
        let longest = rest.min(LONGEST_LOAN as u64) as usize;
        let is_whole = longest <= MAX_CHUNK
            || self.may_lend && transport.lender(peer, longest).and(source.memory()).is_some();
        if is_whole { longest } else { MAX_CHUNK }
    }

    /// Posts the frame that starts at `offset` in the send's source, if its body can be lent.
    #[inline]
    pub(super) fn offer(
        &mut self,
        transport: &mut dyn Transport,
        peer: usize,
        header: &Header,
        source: &dyn Source,
        offset: u64,
    ) -> bool {
        let length = header.chunk as usize;
        let lender = transport.lender(peer, length).filter(|_| self.may_lend);
        let Some((lender, memory)) = lender.and_then(|it| Some((it, source.memory()?))) else {
            return false;
        };
        let body = &memory[offset as usize..][..length];
        // SAFETY: only `Borrowing` sets `may_lend`. It borrows the source, and outlasts the loan.
        self.latest = Some(unsafe { lender.lend(peer, header, body) });
        true
    }

    #[inline]
    pub(super) fn are_out(&mut self, transport: &dyn Transport, peer: usize) -> bool {
        self.latest.take_if(|loan| !transport.is_lent(peer, *loan));
        self.latest.is_some()
    }
}

/// The endpoint's lock, and the sends that may lend while this lives.
pub(super) struct Borrowing<'a, 'b, 's> {
    pub(super) state: Guard<'a>,
    pub(super) sends: &'b mut [Dispatch<'s>],
}

impl<'a, 'b, 's> Borrowing<'a, 'b, 's> {
    #[inline]
    pub(super) fn new(state: Guard<'a>, sends: &'b mut [Dispatch<'s>]) -> Self {
        sends.iter_mut().for_each(|send| send.cursor.loans.may_lend = true);
        Self { state, sends }
    }
}

impl Drop for Borrowing<'_, '_, '_> {
    /// Only a transfer that has failed still has loans.
    #[inline]
    fn drop(&mut self) {
        for cursor in self.sends.iter_mut().map(|send| &mut send.cursor) {
            while cursor.loans.are_out(&*self.state.transport, cursor.to) {
                if !self.state.progress(None, Instant::now(), &mut []) {
                    MutexGuard::unlocked(&mut self.state, || std::thread::sleep(PAUSE));
                }
            }
        }
    }
}
