//! Balance beyond core counts: loops that steal across nodes, and partitions that follow speed.
//!
//! A loop has three layers. The [`crew`] shares a rank's ranges among its workers. The
//! [`protocol`] moves ranges between ranks, and the [`coordinator`] runs it beside the crew. Results
//! are put together by the [`ledger`], along the one [`tree`] that makes them reproducible.

mod advisor;
mod balancer;
mod coordinator;
mod crew;
mod ending;
mod fold;
mod items;
mod ledger;
mod par_range;
mod pieces;
mod plan;
mod progress;
mod progress_bar;
mod protocol;
mod run;
#[cfg(test)]
mod simulation;
#[cfg(test)]
mod simulation_tests;
mod speed;
pub(crate) mod tree;

pub use self::balancer::Balancer;
pub use self::items::Items;
pub use self::par_range::ParRange;
pub use self::progress_bar::ProgressBar;
