//! An all-gather on top of a launcher's key store.

use std::time::Instant;

use super::line::Channel;
use crate::error::Result;

/// What PMI-1 and PMIx have in common.
pub(super) trait Store: Send {
    fn rank_and_size(&self) -> (usize, usize);

    fn put(&mut self, key: &str, value: &[u8], deadline: Instant) -> Result<()>;

    /// Waits for all ranks, and makes what they have put visible.
    fn fence(&mut self, deadline: Instant) -> Result<()>;

    fn get(&mut self, rank: usize, key: &str, deadline: Instant) -> Result<Vec<u8>>;

    /// As [`Channel::close`].
    fn close(&mut self, must_abort: bool);
}

pub(super) struct KeyStore<S>(pub(super) S);

impl<S: Store> Channel for KeyStore<S> {
    fn rank_and_size(&self) -> (usize, usize) {
        self.0.rank_and_size()
    }

    fn all_gather(&mut self, round: u64, mine: &[u8], deadline: Instant) -> Result<Vec<Vec<u8>>> {
        let (key, (_, size)) = (format!("ragtag-{round}"), self.rank_and_size());
        self.0.put(&key, mine, deadline)?;
        self.0.fence(deadline)?;
        let all = (0..size).map(|rank| self.0.get(rank, &key, deadline)).collect::<Result<_>>()?;
        // Open MPI 5 can hang if a rank ends while another still asks for its value.
        self.0.fence(deadline)?;
        Ok(all)
    }

    fn close(&mut self, must_abort: bool) {
        self.0.close(must_abort);
    }
}
