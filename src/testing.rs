//! Runs several ranks inside one test.

use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;
use std::thread;
use std::time::Instant;

use parking_lot::{Condvar, Mutex};

use crate::bootstrap::{Seat, Starter};
use crate::error::{Error, Result};
use crate::job::{Builder, Job, Startup};
use crate::node::{Placement, build_user_thread};
use crate::panics;
use crate::settings::Settings;

/// Runs `f` on one rank for each entry of `cores`, and returns the results in rank order.
///
/// The ranks are threads that talk over real loopback sockets. Each models a node with that many
/// cores, and has a private, unpinned pool, which `f` runs inside. `RAGTAG_*` variables do not
/// apply, and any number of tests may do this at once.
///
/// ```
/// use ragtag::prelude::*;
///
/// let totals = ragtag::testing::cluster(&[4, 8, 12, 16], |job| {
///     let part: usize = job.partition(100).local().into_par_iter().sum();
///     job.all_reduce(part, Sum).unwrap()
/// });
/// assert_eq!(totals, [4950; 4]);
/// ```
///
/// # Panics
/// With the first panic of any rank, which also aborts the job so that the others do not wait. And
/// if the job cannot start. A failure of the job is left for `f` to find and assert on.
#[track_caller]
pub fn cluster<R: Send>(cores: &[usize], f: impl Fn(&Job) -> R + Sync) -> Vec<R> {
    cluster_with(Job::builder(), cores, f)
}

/// [`cluster`] with the options of `builder`.
#[track_caller]
pub fn cluster_with<R: Send>(
    builder: Builder,
    cores: &[usize],
    f: impl Fn(&Job) -> R + Sync,
) -> Vec<R> {
    let builder = builder.private_pool();
    let mut settings = Settings::default();
    builder.apply_choices(&mut settings).unwrap_or_else(|error| panic!("{error}"));
    let mut secret = [0; 32];
    getrandom::fill(&mut secret).expect("the system has no random numbers");
    let table = Arc::new(Table {
        cards: Mutex::new(Some(vec![None; cores.len()])),
        changed: Condvar::new(),
    });
    let caught = Mutex::new(Vec::new());

    let (starting, all_started) = crossbeam_channel::bounded::<()>(0);

    let run_rank = |rank: usize, starting| {
        let placement = Placement {
            ranks_on_machine: cores.len(),
            simulated_cores: Some(cores[rank]),
            host: Some(format!("node{rank}")),
            ..Placement::alone()
        };
        let starter = Box::new(Place { table: table.clone(), rank });
        let seat = Seat { rank, size: cores.len(), secret, placement, starter: Some(starter) };
        let job =
            Startup { builder: &builder, settings: &settings, call: None }.run(seat, Ok(()))?;
        // A failure that `f` causes at once must not reach a rank that is still starting. This
        // returns when every rank has let go of `starting`.
        drop(starting);
        let _ = all_started.recv();
        let outcome = panic::catch_unwind(AssertUnwindSafe(|| job.install(|| f(&job))));
        let outcome = outcome.map_err(|payload| {
            let cause = String::from(panics::describe_panic(&*payload));
            // A panic inside a collective fails the other ranks before it has unwound to here.
            let is_consequence = job.shared.endpoint.blame().is_some();
            caught.lock().push((is_consequence, payload));
            job.abort(cause)
        });
        job.leave_ignoring_failure();
        Ok(outcome)
    };
    let outcomes: Vec<Result<Result<R>>> = thread::scope(|scope| {
        let ranks: Vec<_> = vec![starting; cores.len()]
            .into_iter()
            .enumerate()
            .map(|(rank, starting)| {
                let builder = build_user_thread(format!("ragtag-rank-{rank}"), cores.len());
                let thread = builder.spawn_scoped(scope, move || run_rank(rank, starting));
                thread.expect("the system refuses to start a rank's thread")
            })
            .collect();
        ranks
            .into_iter()
            .map(|rank| rank.join().unwrap_or_else(|it| panic::resume_unwind(it)))
            .collect()
    });
    if let Some((_, payload)) = caught.into_inner().into_iter().min_by_key(|it| it.0) {
        panic::resume_unwind(payload);
    }
    let (results, errors): (Vec<_>, Vec<_>) =
        outcomes.into_iter().map(|it| it?).partition(Result::is_ok);
    let errors: Vec<Error> = errors.into_iter().filter_map(Result::err).collect();
    assert!(errors.is_empty(), "the test cluster could not start: {errors:#?}");
    results.into_iter().flatten().collect()
}

/// Where the ranks lay down their cards. It is `None` once a rank has left without doing so.
struct Table {
    cards: Mutex<Option<Vec<Option<Vec<u8>>>>>,
    changed: Condvar,
}

struct Place {
    table: Arc<Table>,
    rank: usize,
}

impl Starter for Place {
    fn exchange(&mut self, card: &[u8], deadline: Instant) -> Result<Vec<Vec<u8>>> {
        let mut cards = self.table.cards.lock();
        cards.iter_mut().for_each(|cards| cards[self.rank] = Some(card.to_vec()));
        self.table.changed.notify_all();
        let is_pending = |cards: &mut Option<Vec<Option<_>>>| {
            cards.as_ref().is_some_and(|it| it.contains(&None))
        };
        self.table.changed.wait_while_until(&mut cards, is_pending, deadline);
        let complete = cards.as_ref().and_then(|cards| cards.iter().cloned().collect());
        complete.ok_or_else(|| Error::startup("another rank did not start"))
    }

    fn leave(&mut self, _: Option<usize>) {
        self.table.cards.lock().take_if(|cards| cards[self.rank].is_none());
        self.table.changed.notify_all();
    }
}
