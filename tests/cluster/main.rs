//! Real ssh hosts in namespaces, real schedulers and real MPIs. These need root: run `make test-cluster`.

#[path = "../support/example.rs"]
mod example;
#[path = "../support/skip.rs"]
mod skip;
#[path = "../support/mod.rs"]
mod support;

mod claims;
#[path = "../failure/cut_link.rs"]
mod cut_link;
mod ending;
mod farm;
mod files;
mod grid_engine;
mod logins;
mod mpi;
mod mpirun;
mod network;
mod over_mpi;
mod probe;
mod programs;
mod rig;
mod slurm;

use std::path::Path;
use std::sync::LazyLock;

use rig::Rig;
use support::Run;

fn nas_ep() -> &'static Path {
    static PATH: LazyLock<std::path::PathBuf> =
        LazyLock::new(|| example::optimised_example("nas_ep"));
    &PATH
}

/// One field of each rank's row in `ragtag info OPTIONS`, run on node1.
#[track_caller]
fn column(rig: &Rig, options: &str, field: &str) -> Vec<serde_json::Value> {
    let done = rig.user("node1", &format!("./ragtag info --json {options}")).finish().ok();
    let cluster: serde_json::Value = serde_json::from_str(&done.stdout).unwrap();
    cluster["nodes"].as_array().unwrap().iter().map(|node| node[field].clone()).collect()
}
