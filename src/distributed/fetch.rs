//! Fetches the same scattered entries of a vector again and again.
//!
//! The entries land behind the vector's own, so one index reaches both and nothing local is copied.

use std::ops::{Deref, Index};
use std::sync::Arc;

use rayon::prelude::*;

use super::Array;
use super::directory::Directory;
use super::layout::{Layout, take_front};
use super::slot_range::SlotRange;
use crate::cluster::Partition;
use crate::error::{Error, Result};
use crate::group::Group;
use crate::wire::{Element, Operation};

/// Which entries of a vector each rank needs from which other, as in a sparse matrix × vector
/// product. It comes from [`Group::fetch_plan`], and serves any vector on its partition.
///
/// ```
/// # ragtag::testing::cluster(&[1, 3], |job| {
/// let partition = job.partition(100);
/// let (plan, slots) = job.fetch_plan(&partition, &[99, 0, 50]).unwrap();
/// let mut squares = job.vector(&partition, |i| i * i).unwrap();
/// let fetched = plan.fetch(&mut squares).unwrap();
/// assert_eq!([fetched[slots[0]], fetched[slots[2]]], [9801, 2500]);
/// # });
/// ```
pub struct FetchPlan {
    layout: Arc<Layout>,
    /// The number of the call that made it, which tells it from the group's other plans.
    number: u64,
    /// To whom, and which own entries, in ascending order.
    sends: Vec<(usize, Vec<u32>)>,
    /// From whom, and how many.
    receives: Vec<(usize, usize)>,
    /// The number of own and fetched entries together.
    entry_count: usize,
    /// One slot number for each of those entries.
    slot_range: SlotRange,
}

/// Where a [`FetchPlan`] puts an entry. It is valid only with that plan.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Slot(u32);

/// A vector with the entries that a [`FetchPlan`] has brought. Index it with that plan's
/// [`Slot`]s. It also dereferences to the vector.
#[derive(Clone, Copy)]
pub struct Fetched<'a, T> {
    vector: &'a Array<T>,
    entries: &'a [T],
    /// The slot number of `entries[0]`.
    first_slot: u32,
}

impl Group {
    /// Plans to fetch the entries at `indices` of vectors on `partition`, and returns the slot for
    /// each index. Indices may repeat, come in any order, and name this rank's own entries.
    ///
    /// It is a collective. A plan takes one slot number for each of the rank's own and fetched
    /// entries. The plans that exist in a process at one time share 2³² slot numbers.
    pub fn fetch_plan(
        &self,
        partition: &Partition,
        indices: &[usize],
    ) -> Result<(FetchPlan, Vec<Slot>)> {
        let layout = self.check_arguments(Layout::new("fetch_plan", self, partition, 1))?;
        let own = partition.local();
        let mut remote: Vec<_> = indices.iter().copied().filter(|it| !own.contains(it)).collect();
        self.shared.pool.run_parallel(|| remote.par_sort_unstable());
        remote.dedup();
        let (peer, len) = (self.peer(self.rank()), partition.len());
        let entry_count = own.len().saturating_add(remote.len());
        let slot_range = match remote.last() {
            Some(last) if *last >= len => Err(format!("{peer} wants entry {last} of only {len}")),
            _ => SlotRange::reserve(entry_count).ok_or_else(|| {
                format!(
                    "{peer} needs {entry_count} consecutive slot numbers, and too few of its 2³² \
                     are free; drop other plans, or add ranks"
                )
            }),
        };

        let call = layout.call(Operation::FetchPlan, usize::CODE, 0);
        let plan = self.collective(call, |call| {
            let errors = call.all_gather_values(&slot_range.as_ref().err().cloned())?;
            let slot_range = match errors.into_iter().flatten().next().map_or(slot_range, Err) {
                Ok(slot_range) => slot_range,
                Err(problem) => return Ok(Err(Error::invalid("fetch_plan", problem))),
            };
            let before = |index| remote.partition_point(|&it| it < index);
            let wanted = partition.ranges().map(|theirs| {
                let indices = &remote[before(theirs.start)..before(theirs.end)];
                indices.iter().map(|index| (index - theirs.start) as u32).collect()
            });
            let wanted: Vec<Vec<u32>> = wanted.collect();
            let mut asked = vec![Vec::<u32>::new(); call.size()];
            call.all_to_all(&wanted, &mut asked)?;
            let is_sound = |list: &Vec<u32>| {
                list.is_sorted_by(|a, b| a < b) && list.iter().all(|&it| (it as usize) < own.len())
            };
            if let Some(from) = asked.iter().position(|list| !is_sound(list)) {
                return Err(call.misfit(from, "other indices".into(), format!("some of {own:?}")));
            }
            Ok(Ok(FetchPlan {
                layout: layout.clone(),
                number: call.route.key.tag,
                sends: asked.into_iter().enumerate().filter(|(_, it)| !it.is_empty()).collect(),
                receives: wanted.iter().map(Vec::len).enumerate().filter(|it| it.1 > 0).collect(),
                entry_count,
                slot_range,
            }))
        })??;

        let (directory, first_slot) = (Directory::of(&remote), plan.slot_range.get_start());
        let slot = |&index: &usize| match own.contains(&index) {
            true => Slot(first_slot + (index - own.start) as u32),
            false => Slot(first_slot + (own.len() + directory.position(index)) as u32),
        };
        Ok((plan, self.shared.pool.run_parallel(|| indices.par_iter().map(slot).collect())))
    }
}

impl FetchPlan {
    /// Brings the planned entries of `vector`, each once. It is a collective, in which a rank talks
    /// only to those that it shares entries with. The vector's own entries do not change.
    pub fn fetch<'a, T: Element>(&self, vector: &'a mut Array<T>) -> Result<Fetched<'a, T>> {
        let Self { layout, sends, receives, .. } = self;
        layout.group.check_arguments(self.check_vector(vector))?;
        layout.group.collective(layout.call(Operation::Fetch, T::CODE, self.number), |call| {
            if vector.store.whole().len() < self.entry_count {
                let margins = [0, self.entry_count - vector.local().len()];
                vector.store = vector.store.with_margins(layout, margins)?;
            }
            let (own, [_, mut room]) = vector.store.split_margins();
            // Consecutive entries go straight from the vector.
            let as_run = |list: &[u32]| {
                let run = &own[list[0] as usize..=list[list.len() - 1] as usize];
                (run.len() == list.len()).then_some(run)
            };
            let mut packed = layout.group.borrow_scratch::<T>();
            packed.clear();
            for (_, list) in sends.iter().filter(|(_, list)| as_run(list).is_none()) {
                packed.extend(list.iter().map(|&at| own[at as usize]));
            }
            let mut packed = packed.as_mut_slice();
            call.exchange(
                sends.iter().map(|(to, list)| {
                    (*to, as_run(list).unwrap_or_else(|| take_front(&mut packed, list.len())))
                }),
                receives.iter().map(|&(from, count)| (from, take_front(&mut room, count))),
            )
        })?;
        // The margin may be longer, and hold entries of an earlier fetch by another plan.
        let entries = &vector.store.whole()[..self.entry_count];
        Ok(Fetched { vector, entries, first_slot: self.slot_range.get_start() })
    }

    fn check_vector<T: Element>(&self, vector: &Array<T>) -> Result<()> {
        let (planned, actual) = (&self.layout.partition, vector.partition());
        if planned != actual {
            let problem = format!(
                "the plan is for the partition {planned:?}, but the vector has {actual:?}; call \
                 fetch_plan again after migrate"
            );
            return Err(Error::invalid("fetch", problem));
        }
        if vector.border.halo.width > 0 {
            return Err(Error::invalid("fetch", "the vector must have no halo"));
        }
        self.layout.check_same("fetch", &vector.layout)
    }

    /// How many entries a fetch brings to this rank from others.
    pub fn remote_entries(&self) -> usize {
        self.receives.iter().map(|(_, count)| count).sum()
    }
}

impl<T> Index<Slot> for Fetched<'_, T> {
    type Output = T;

    /// # Panics
    /// If `slot` is from another plan. A dropped plan's slot numbers are reused only after the
    /// process has gone through all 2³².
    #[inline]
    #[track_caller]
    fn index(&self, slot: Slot) -> &T {
        match self.entries.get(slot.0.wrapping_sub(self.first_slot) as usize) {
            Some(entry) => entry,
            None => panic!("the Slot belongs to another FetchPlan than the fetched entries"),
        }
    }
}

impl<T> Deref for Fetched<'_, T> {
    type Target = Array<T>;

    fn deref(&self) -> &Array<T> {
        self.vector
    }
}
