//! Limits how many slots copy files at once, over all nodes. A state machine without I/O.

use std::collections::{BTreeSet, VecDeque};

/// A node, and one of its slots.
type Holder = (usize, usize);

pub(super) struct Gate {
    width: usize,
    inside: BTreeSet<Holder>,
    waiting: VecDeque<Holder>,
}

impl Gate {
    pub(super) fn new(width: usize) -> Self {
        Self { width, inside: BTreeSet::new(), waiting: VecDeque::new() }
    }

    pub(super) fn arrive(&mut self, holder: Holder) {
        self.waiting.push_back(holder);
    }

    pub(super) fn leave(&mut self, holder: Holder) {
        self.inside.remove(&holder);
    }

    pub(super) fn lose(&mut self, node: usize) {
        self.inside.retain(|holder| holder.0 != node);
        self.waiting.retain(|holder| holder.0 != node);
    }

    /// Lets in whoever has waited longest, if there is room.
    pub(super) fn admit(&mut self) -> Option<Holder> {
        let holder = (self.inside.len() < self.width).then(|| self.waiting.pop_front())??;
        self.inside.insert(holder);
        Some(holder)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lost_node_frees_its_turns() {
        let mut gate = Gate::new(2);
        [(0, 0), (1, 0), (0, 1), (1, 1), (2, 0)].into_iter().for_each(|it| gate.arrive(it));
        assert_eq!([(); 3].map(|()| gate.admit()), [Some((0, 0)), Some((1, 0)), None]);
        gate.lose(0);
        assert_eq!([(); 2].map(|()| gate.admit()), [Some((1, 1)), None]);
        gate.leave((1, 0));
        assert_eq!(gate.admit(), Some((2, 0)));
    }
}
