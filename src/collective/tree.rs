//! A binomial tree in which every subtree is a run of consecutive ranks, whichever rank is the
//! root. That is what keeps a reduction in rank order.

use std::ops::Range;

use smallvec::SmallVec;

use crate::error::Result;
use crate::group::Collective;
use crate::wire::{Buffer, Element};

pub(crate) struct Tree {
    pub(crate) parent: Option<usize>,
    /// Each child and the ranks below it, largest subtree first.
    pub(crate) children: SmallVec<(usize, Range<usize>), 4>,
}

impl Collective<'_> {
    /// This rank's place. Each leader keeps the half of its run that it is in, and hands the other
    /// half to that half's first rank.
    pub(crate) fn tree(&self, root: usize) -> Tree {
        let mut tree = Tree { parent: None, children: SmallVec::new() };
        let (mut run, mut leader) = (0..self.size(), root);
        while run.len() > 1 {
            let middle = run.start + run.len().next_power_of_two() / 2;
            let (low, high) = (run.start..middle, middle..run.end);
            let (kept, given) = if leader < middle { (low, high) } else { (high, low) };
            if leader == self.rank() {
                tree.children.push((given.start, given.clone()));
            } else if given.start == self.rank() {
                tree.parent = Some(leader);
            }
            (leader, run) =
                if kept.contains(&self.rank()) { (leader, kept) } else { (given.start, given) };
        }
        tree
    }

    /// Merges every rank's `mine` into the root's. `merge` also learns who sent the other side, and
    /// so which of the two comes first.
    pub(super) fn merge_up<T: Element, B: Buffer<T> + ?Sized>(
        &self,
        root: usize,
        mine: &mut B,
        mut merge: impl FnMut(&mut B, &[T], usize) -> Result<()>,
    ) -> Result<()> {
        let (tree, mut theirs) = (self.tree(root), self.group.borrow_scratch::<T>());
        for &(child, _) in tree.children.iter().rev() {
            self.recv(child, &mut *theirs)?;
            merge(mine, &theirs, child)?;
        }
        tree.parent.map_or(Ok(()), |parent| self.send(parent, mine.as_ref()))
    }
}
