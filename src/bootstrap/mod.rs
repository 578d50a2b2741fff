//! How ranks find each other.

mod ancestry;
pub(crate) mod call_order;
pub(crate) mod desk;
mod exit;
pub(crate) mod foreign;
mod greeting;
mod key_store;
mod launched;
mod line;
#[cfg(feature = "mpi")]
pub(crate) mod mpi;
mod open_mpi;
mod pmi;
mod pmix;
mod rendezvous;

use std::borrow::Cow;
use std::time::Instant;

use crate::error::Result;
use crate::hosts::{Allocation, apply_own_grant};
use crate::node::Placement;
use crate::settings::Settings;
use crate::transport::Transport;

/// What a rank knows before it has heard from any other.
pub(crate) struct Seat {
    pub(crate) rank: usize,
    pub(crate) size: usize,
    /// Proves membership of the job to other ranks.
    pub(crate) secret: [u8; 32],
    pub(crate) placement: Placement,
    /// The line to whoever started the job. A job of one rank needs none.
    pub(crate) starter: Option<Box<dyn Starter>>,
}

impl Seat {
    /// The seat of a job of one rank.
    fn alone() -> Self {
        Self { rank: 0, size: 1, secret: [0; 32], placement: Placement::alone(), starter: None }
    }
}

/// Whoever started the ranks, and can pass a few bytes between them.
pub(crate) trait Starter: Send {
    /// Publishes this rank's card, and returns every rank's in rank order. An error at the
    /// deadline names the ranks that are missing.
    fn exchange(&mut self, card: &[u8], deadline: Instant) -> Result<Vec<Vec<u8>>>;

    /// Takes the place of [`Self::exchange`] in an `init` that has failed, so that the same call
    /// fails on the other ranks, and this rank's next call meets their next.
    fn report_failure(&mut self, reason: &str, deadline: Instant) {
        // This rank already has an error to return.
        let _ = self.exchange(&[&[FAILURE_TAG], reason.as_bytes()].concat(), deadline);
    }

    /// Says that this rank is leaving. `blame` is the rank whose failure it saw, which lets the
    /// starter tell a first failure from its consequences.
    fn leave(&mut self, blame: Option<usize>);

    /// Whether the starter wants the job's trace from rank 0.
    fn wants_trace(&self) -> bool {
        false
    }

    /// Gives it that trace.
    fn hand_in_trace(&mut self, _trace: &[u8]) -> Result<()> {
        Ok(())
    }

    /// [`Self::leave`] for a job that has failed, whose other ranks may never follow.
    fn leave_failed_job(&mut self, blame: Option<usize>) {
        self.leave(blame);
    }

    /// What carries the job's messages, if the starter brings that too.
    fn transport(&self) -> Option<Box<dyn Transport>> {
        None
    }
}

/// Starts what [`Starter::report_failure`] publishes. No encoded value starts with this byte.
const FAILURE_TAG: u8 = 0xff;

/// The reason in an entry of an exchange, if its rank called [`Starter::report_failure`].
pub(crate) fn parse_failure(entry: &[u8]) -> Option<Cow<'_, str>> {
    entry.strip_prefix(&[FAILURE_TAG]).map(String::from_utf8_lossy)
}

/// A hash that is equal on every architecture.
pub(crate) fn hash_parts(parts: impl IntoIterator<Item = impl AsRef<[u8]>>) -> u64 {
    let mut hasher = blake3::Hasher::new();
    for part in parts {
        hasher.update(part.as_ref()).update(&[0]);
    }
    u64::from_le_bytes(hasher.finalize().as_bytes().as_chunks().0[0])
}

/// Finds out who started this process.
pub(crate) fn take_seat(settings: &Settings) -> Result<Seat> {
    let mut seat = if let Some(seat) = launched::take_seat()? {
        seat
    } else if let Some(seat) = foreign::take_seat(settings)? {
        return Ok(seat);
    } else {
        ancestry::check_launched_alone()?;
        Seat::alone()
    };
    if seat.placement.simulated_cores.is_none() {
        apply_own_grant(&mut seat.placement.grant)?;
        if seat.placement.grant.slots.is_none() {
            Allocation::from_env()?.iter().for_each(|all| all.apply(&mut seat.placement));
        }
    }
    Ok(seat)
}
