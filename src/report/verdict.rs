//! Says in a sentence where most time was lost.

use indicatif::BinaryBytes;

use super::run::{Rank, Run};

/// A smaller loss is not worth anyone's effort.
const NEGLIGIBLE: f64 = 0.03;
/// One rank holds the others up if it computes this much longer than they do on average.
const LAGGING: f64 = 1.1;

pub(super) fn largest_loss(run: &Run) -> String {
    // A rank that has finished is as idle as one that waits.
    let idle = run.part_of_core_time(|rank| run.seconds - rank.computing() - rank.communicating());
    let communicating = run.part_of_core_time(Rank::communicating);
    let percent = |part: f64| format!("{:.0}%", 100.0 * part);
    if idle.max(communicating) < NEGLIGIBLE {
        return format!(
            "Little was lost: the ranks computed for {} of the run.",
            percent(1.0 - idle - communicating)
        );
    }
    if communicating > idle {
        let bytes =
            BinaryBytes(run.ranks.iter().map(Rank::bytes_sent).fold(0, u64::saturating_add));
        return format!(
            "The largest loss is communication: {} of the cores' time went into moving {bytes}. \
             Send less, or compute more between messages.",
            percent(communicating)
        );
    }
    let lost = format!(
        "The largest loss is waiting: {} of the cores' time{}",
        percent(idle),
        mostly_in(run)
    );
    let busy = |rank: &Rank| rank.computing() + rank.communicating();
    let mean = run.part_of_core_time(busy) * run.seconds;
    match run.ranks.iter().max_by(|one, other| busy(one).total_cmp(&busy(other))) {
        Some(last)
            if busy(last) > LAGGING * mean && busy(last) - mean > idle * run.seconds / 4.0 =>
        {
            format!(
                "{lost}. The others wait for {}, which was busy for {} of the run against an average of {}. \
             Give it less: par_range and the Balancer do that by themselves.",
                last.name,
                percent(busy(last) / run.seconds),
                percent(mean / run.seconds)
            )
        }
        _ => format!(
            "{lost}. The ranks are about equally busy, so the cause is the network's delay, or loads \
             that change from step to step. Use fewer, larger steps."
        ),
    }
}

/// Names the call that has most of the waiting, if there is one.
fn mostly_in(run: &Run) -> String {
    let mut names: Vec<&String> = run.ranks.iter().flat_map(|rank| rank.waits.keys()).collect();
    names.sort_unstable();
    names.dedup();
    let waiting_in =
        |name: &String| run.part_of_core_time(|rank| rank.waits.get(name).copied().unwrap_or(0.0));
    let half =
        run.part_of_core_time(|rank| run.seconds - rank.computing() - rank.communicating()) / 2.0;
    names
        .into_iter()
        .find(|name| waiting_in(name) > half)
        .map_or_else(String::new, |name| format!(", mostly in {name}"))
}
