//! Which cores a rank takes, and where its workers really run.

mod bad_input;
#[cfg(feature = "cli")]
mod examples;
mod global_pool;
mod pinning;
mod probe;
mod quota;
#[path = "../support/skip.rs"]
mod skip;
#[path = "../support/test_data.rs"]
mod test_data;
mod topologies;
