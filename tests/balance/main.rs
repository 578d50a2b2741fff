//! Stealing loops and the balancer, on ranks that are threads and talk over real sockets.

mod failures;
mod loops;
#[path = "../support/pairwise.rs"]
mod pairwise;
mod processes;
mod reproducibility;
mod speed;
mod stealing;
#[path = "../support/mod.rs"]
mod support;
