//! What endpoints tell each other.

use serde::{Deserialize, Serialize};

use super::calls::Verdict;
use super::chase::{Chase, Cycle};
use super::liveness::Fault;
use super::stall::Stall;
use super::state::State;
use crate::transport::LinkEvent;
use crate::wire::{Call, Class, Header, Key, PartitionDigests, decode_value, encode_message};

#[derive(Serialize, Deserialize)]
pub(super) enum Control {
    Heartbeat,
    /// The job has failed. Whoever hears this first passes it on.
    Failure(Fault),
    /// The sender is leaving. With `wants_verdict`, it waits until its calls have been checked.
    Goodbye {
        grievance: Option<Fault>,
        wants_verdict: bool,
        /// The sender's partitions that no collective has compared.
        partitions: PartitionDigests,
    },
    /// The answer to `Goodbye`: everything has arrived.
    Farewell,
    /// The sender has waited for a while in this call.
    Compare {
        context: u64,
        number: u64,
        call: Call,
    },
    /// The receiver must send no more messages, apart from the keys that `Allow` then names.
    Pause,
    Allow(Key),
    Resume,
    /// Passed from each waiting rank to those that it waits for.
    Chase(Chase),
    /// The receiver's pause holds up a send for which the receiver seems to wait.
    Cycle(Cycle),
    /// What the sender has been waiting for, or `None` when that has ended.
    Stalled(Option<Stall>),
}

impl State {
    pub(super) fn tell(&mut self, peer: usize, control: &Control) {
        let body = encode_message(control);
        if peer == self.config.rank {
            self.on_control(peer, &body);
            return self.announce();
        }
        let (chunk, length) = (body.len() as u32, body.len() as u64);
        let header = Header { is_first: true, chunk, length, ..Header::default() };
        self.transport.post(peer, &header, &body, false);
    }

    pub(super) fn on_control(&mut self, peer: usize, bytes: &[u8]) {
        let size = self.neighbours.len();
        match decode_value(bytes) {
            Ok(Control::Heartbeat) => {}
            Ok(Control::Failure(fault)) => self.fail(fault),
            Ok(Control::Goodbye { grievance, wants_verdict, partitions }) => {
                self.compare_final_partitions(peer, partitions);
                self.on_goodbye(peer, grievance, wants_verdict)
            }
            Ok(Control::Farewell) => self.on_farewell(peer),
            Ok(Control::Compare { context, number, call }) => {
                let key = Key { class: Class::Control, context, tag: number };
                if self.contexts.is_open(context)
                    && let Verdict::Clash(clash) = self.calls.observe(peer, key, call)
                {
                    self.fail_on(clash);
                }
            }
            Ok(Control::Pause) => self.on_pause(peer),
            Ok(Control::Allow(key)) => self.on_allow(peer, key),
            Ok(Control::Resume) => self.on_resume(peer),
            Ok(Control::Chase(chase)) if chase.origin.max(chase.receiver) < size => {
                self.on_chase(chase)
            }
            Ok(Control::Cycle(cycle)) => self.on_cycle(peer, cycle),
            Ok(Control::Stalled(wait)) => self.on_stalled(peer, wait),
            Ok(Control::Chase(_)) | Err(_) => {
                self.transport.sever(peer);
                self.on_link_event(peer, LinkEvent::Down("it sent a malformed message".to_owned()));
            }
        }
    }
}
