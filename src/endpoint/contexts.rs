//! Which groups exist on this rank, so that messages for a dropped one are freed.
//!
//! `split` opens its context before it sends anything, and no peer can finish that `split` without
//! hearing from this rank. So a frame for a context that is not open is late, never early, and
//! nothing needs to be kept about closed contexts.

use std::sync::Arc;

use rustc_hash::FxHashSet;

use super::Endpoint;
use super::tracing::RECORDS;
use crate::cluster::PartitionLog;

/// The job's own two groups have the contexts up to this one. Their frames can arrive at any time.
const LAST_RESERVED: u64 = 1;

#[derive(Default)]
pub(super) struct Contexts(FxHashSet<u64>);

impl Contexts {
    #[inline]
    pub(super) fn is_open(&self, context: u64) -> bool {
        context <= LAST_RESERVED || context == RECORDS.context || self.0.contains(&context)
    }
}

impl Endpoint {
    /// The log for a new group. The endpoint shares the job's own, which it compares when leaving.
    pub(crate) fn get_partition_log(&self, context: u64) -> Arc<PartitionLog> {
        if context <= LAST_RESERVED { self.partition_log.clone() } else { Arc::default() }
    }

    pub(crate) fn open_context(&self, context: u64) {
        self.state.lock().contexts.0.insert(context);
    }

    /// Frees what is kept about a group, and its unread messages. Frames of a collective that this
    /// rank never called stay, so that leaving reports them.
    pub(crate) fn close_context(&self, context: u64) {
        let mut state = self.state.lock();
        state.contexts.0.remove(&context);
        state.calls.forget(context);
        state.mailbox.discard_messages(|other| other == context);
        (0..state.neighbours.len()).for_each(|peer| state.resume_if_drained(peer));
    }
}
