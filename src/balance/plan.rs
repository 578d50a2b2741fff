//! A loop from start to finish: who starts with what, the run, and the results' way to every rank.

use std::iter::{self, Sum};
use std::ops::Range;
use std::time::Instant;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::coordinator::Coordinator;
use super::ending::{Add, Combine, Discard, Ending, Keep};
use super::fold::Blocks;
use super::items::{Items, LoopCall};
use super::ledger::{OWN, Share};
use super::pieces::{gather_pieces, join};
use super::progress::Progress;
use super::protocol::Protocol;
use super::run::{Failure, Run};
use super::speed;
use crate::cluster::Partition;
use crate::error::{Error, Result};
use crate::group::{Collective, Group};
use crate::panics::describe_panic;
use crate::wire::{
    Call, Normalizer, Operation, TypeCode, describe_sum_overflow, from_i128, sum_pair,
};

pub(super) struct Plan<'g> {
    pub(super) group: &'g Group,
    /// The number of positions. After a fold they are blocks.
    pub(super) len: usize,
    pub(super) label: Option<String>,
    /// What the user wrote.
    indices: Range<usize>,
    /// The owners of the indices, in a loop that does not steal.
    partition: Option<Partition>,
    /// Each rank's positions in such a loop.
    fixed: Option<Vec<Range<usize>>>,
    /// Whatever else the ranks must agree on.
    details: Vec<usize>,
}

/// What a run of ranks tells rank 0, and what rank 0 tells everyone.
#[derive(Serialize, Deserialize)]
struct Report<R> {
    outcome: Result<R, Failure>,
    rates: Vec<f64>,
}

/// What one rank has after the items have run.
struct Finished<P> {
    /// The result of its own range. It is empty if an item failed on another rank.
    outcome: Result<P, Failure>,
    rate: f64,
}

impl<'g> Plan<'g> {
    pub(super) fn new(
        group: &'g Group,
        indices: Range<usize>,
        partition: Option<Partition>,
    ) -> Self {
        let fixed: Option<Vec<_>> = partition.as_ref().map(|it| it.ranges().collect());
        let details = fixed.iter().flatten().map(|range| range.end).collect();
        Self { group, len: indices.len(), label: None, indices, partition, fixed, details }
    }

    /// Makes the positions blocks of the old ones. A block goes to the rank with its last item.
    pub(super) fn cut_into_blocks(&mut self, block_size: usize) -> Blocks {
        self.details.push(block_size);
        let (item_count, rank_ranges) = (self.len, self.fixed.clone());
        self.len = item_count.div_ceil(block_size);
        let find_block = |cut| if cut == item_count { self.len } else { cut / block_size };
        for range in self.fixed.iter_mut().flatten() {
            *range = find_block(range.start)..find_block(range.end);
        }
        let positions = match &rank_ranges {
            Some(ranges) => ranges.get(self.group.rank()).cloned().unwrap_or_default(),
            None => 0..item_count,
        };
        Blocks { block_size, positions, rank_ranges }
    }

    pub(super) fn reduce<I, F>(&self, items: &I, combine: F) -> Result<Option<I::Item>>
    where
        I: Items<Item: Send + Serialize + DeserializeOwned>,
        F: Fn(I::Item, I::Item) -> I::Item + Sync,
    {
        let ending = Combine::new(combine);
        self.run(Operation::LoopReduce, None, items, &ending, |call, finished| {
            let append = |part: &mut _, later| ending.append(part, later);
            self.agree(call, finished, append, |whole| ending.get_total(whole))
        })
    }

    pub(super) fn sum<S>(&self, items: &impl Items<Item = S>) -> Result<S>
    where
        S: Sum + Send + Serialize + DeserializeOwned,
    {
        let ending = Add(Combine::new(sum_pair));
        let (integer, other) =
            self.run(Operation::LoopSum, None, items, &ending, |call, finished| {
                let append = |part: &mut _, later| ending.append(part, later);
                self.agree(call, finished, append, |whole| (whole.0, ending.0.get_total(whole.1)))
            })?;
        if from_i128::<S>(0).is_none() {
            return Ok(other.unwrap_or_else(|| iter::empty().sum()));
        }
        from_i128(integer).ok_or_else(|| Error::Overflow {
            operation: "sum",
            problem: describe_sum_overflow::<S>(),
        })
    }

    pub(super) fn run_all(&self, items: &impl Items<Item = ()>) -> Result<()> {
        self.run(Operation::LoopForEach, None, items, &Discard, |call, finished| {
            self.agree_on_success(call, finished)
        })
    }

    pub(super) fn collect_local<I>(&self, items: &I) -> Result<Vec<I::Item>>
    where
        I: Items<Item: Send + Serialize + DeserializeOwned>,
    {
        let finish = |call: &Collective, finished| self.agree_on_success(call, finished);
        self.run(Operation::LoopCollectLocal, None, items, &Keep(Normalizer::new()), finish)
            .map(join)
    }

    /// Gives all items to `root`, or to every rank if that is `None`.
    pub(super) fn collect<I>(&self, root: Option<usize>, items: &I) -> Result<Vec<I::Item>>
    where
        I: Items<Item: Send + Serialize + DeserializeOwned>,
    {
        let operation = root.map_or(Operation::LoopCollect, |_| Operation::LoopCollectOn);
        let member = root.map(|root| self.group.member(operation.name(), root));
        self.group.check_arguments(member.transpose())?;
        self.run(operation, root, items, &Keep(Normalizer::new()), |call, finished| {
            match self.agree_on_success(call, finished)? {
                Ok(own) if call.size() == 1 => Ok(Ok(join(own))),
                Ok(own) => gather_pieces(call, root, own, self.len).map(Ok),
                Err(failure) => Ok(Err(failure)),
            }
        })
    }

    /// Runs the items, and then `finish`, as one collective call. An item's failure is not the
    /// call's, since all ranks agree on it and stay in step.
    fn run<I: Items, E: Ending<I::Item>, R>(
        &self,
        operation: Operation,
        root: Option<usize>,
        items: &I,
        ending: &E,
        finish: impl FnOnce(&Collective, Finished<E::Part>) -> Result<Result<R, Failure>>,
    ) -> Result<R> {
        let group = self.group;
        if let Some(partition) = &self.partition {
            group.check_arguments(group.check_partition("par_partition", partition))?;
        }
        let own = match &self.fixed {
            Some(fixed) => fixed[group.rank()].clone(),
            None if operation == Operation::LoopCollectLocal => {
                group.cluster().partition(group.rank(), self.len).local()
            }
            None => group.split_by_speeds(self.len).local(),
        };
        let details = self.details.iter().chain(&root);
        let element =
            details.fold(TypeCode::of_value::<E::Part>(), |code, &it| code.with_number(it as u64));
        let call = Call::new(operation, element).count(self.indices.len()).root(self.indices.start);
        let outcome = group.collective(call, |call| {
            items.prepare(LoopCall(call))?;
            let finished = self.run_items(call, items, ending, own)?;
            finish(call, finished)
        })?;
        outcome.map_err(|Failure { index, rank, cause }| {
            // A block that spans ranks reports the failures of all of them from its last one.
            let partition = self.partition.as_ref().filter(|partition| index < partition.len());
            let rank = partition.map_or(rank, |partition| partition.owner(index));
            Error::Item { index, peer: group.peer(rank.min(group.size() - 1)), cause: cause.into() }
        })
    }

    /// Runs the user's `combine` on the calling thread, where a panic has the same result as on a
    /// worker.
    fn combine_on_caller<R>(&self, combine: impl FnOnce() -> R) -> Result<R, Failure> {
        self.group.run_as_items(combine).map_err(|payload| {
            let (index, rank) = (self.indices.start, self.group.rank());
            Failure { index, rank, cause: describe_panic(&*payload) }
        })
    }

    fn run_items<I: Items, E: Ending<I::Item>>(
        &self,
        call: &Collective,
        items: &I,
        ending: &E,
        own: Range<usize>,
    ) -> Result<Finished<E::Part>> {
        if self.len == 0 {
            return Ok(Finished { outcome: Ok(E::Part::default()), rate: 0.0 });
        }
        let (group, may_steal) = (self.group, self.fixed.is_none() && call.size() > 1);
        let is_coordinated = call.size() > 1 || self.label.is_some();
        let run = Run::new(group, items, ending, own.clone(), is_coordinated);
        let (weights, traced) = (group.speeds(), group.recorder().map(|it| (it, Instant::now())));
        let part = group.shared.pool.in_place_scope(|scope| {
            run.start(scope, Share { account: OWN, range: own });
            if !is_coordinated {
                return Ok(None);
            }
            let progress =
                self.label.as_ref().map(|it| Progress::new(it, self.len, call.rank(), call.size()));
            let protocol = Protocol::new(call.rank(), &weights);
            let coordinator = Coordinator {
                call,
                run: &run,
                scope,
                protocol,
                len: self.len,
                may_steal,
                progress,
            };
            group.outside_pool(|| coordinator.coordinate()).inspect_err(|_| run.crew.cancel())?
        })?;
        if let Some((recorder, began)) = traced {
            // Workers are mostly idle at a loop's end, so that is where their idle time is shown.
            let ((items, busy), ended) = (run.crew.tally(), Instant::now());
            let computed = ended.min(began + busy / group.shared.pool.workers() as u32);
            recorder.call(call.route.operation, computed, ended, ended - computed);
            recorder.items(if may_steal { items } else { 0 });
        }
        let part = part.or_else(|| run.settled.try_recv().ok().map(|settled| settled.part));
        let rate = if may_steal {
            speed::rate(run.crew.tally(), group.shared.pool.workers())
        } else {
            0.0
        };
        Ok(Finished {
            outcome: run.failure.into_inner().map_or(Ok(part.unwrap_or_default()), Err),
            rate,
        })
    }

    /// Joins the ranks' results in order, and gives every rank what `conclude` makes of the whole.
    /// That is computed once, so that all get the same bits.
    fn agree<P: Serialize + DeserializeOwned, R: Serialize + DeserializeOwned>(
        &self,
        call: &Collective,
        Finished { outcome, rate }: Finished<P>,
        append: impl Fn(&mut P, P),
        conclude: impl FnOnce(P) -> R,
    ) -> Result<Result<R, Failure>> {
        let whole =
            call.reduce_value(0, Report { outcome, rates: vec![rate] }, |earlier, later| {
                let outcome = match (earlier.outcome, later.outcome) {
                    (Ok(mut part), Ok(later)) => {
                        self.combine_on_caller(|| append(&mut part, later)).map(|()| part)
                    }
                    (Err(one), Err(other)) => Err(one.min(other)),
                    (Err(failure), _) | (_, Err(failure)) => Err(failure),
                };
                Report { outcome, rates: [earlier.rates, later.rates].concat() }
            })?;
        let concluded = whole.map(|Report { outcome, rates }| Report {
            outcome: outcome.and_then(|part| self.combine_on_caller(|| conclude(part))),
            rates,
        });
        let Report { outcome, rates } = call.broadcast_value(0, concluded)?;
        if outcome.is_ok() {
            self.group.learn(&rates);
        }
        Ok(outcome)
    }

    /// Leaves each rank's result where it is.
    fn agree_on_success<P: Default>(
        &self,
        call: &Collective,
        finished: Finished<P>,
    ) -> Result<Result<P, Failure>> {
        let mut own = P::default();
        let outcome = finished.outcome.map(|part| own = part);
        let agreed =
            self.agree(call, Finished { outcome, rate: finished.rate }, |(), ()| (), drop)?;
        Ok(agreed.map(|()| own))
    }
}
