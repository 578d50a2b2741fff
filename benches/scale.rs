//! The steal protocol at 16 to 4,096 nodes, on a virtual clock. A simulation, not a measurement.

#![allow(dead_code, reason = "the library's private modules are built in whole")]

#[path = "../src/balance/ledger.rs"]
mod ledger;
#[path = "../src/balance/protocol.rs"]
mod protocol;
#[path = "../src/balance/simulation.rs"]
mod simulation;

use std::time::Duration;

use simulation::{Node, simulate};

const ITEMS_PER_CORE: usize = 300;
const LATENCY: Duration = Duration::from_micros(50);

/// A name, each node's slowdown, and the seconds of the item at a fraction of the range.
type Case = (&'static str, fn(usize) -> f64, fn(f64) -> f64);

const CASES: [Case; 3] = [
    ("uniform", |_| 1.0, |_| 0.005),
    ("every 16-core node 3× slower", |rank| if rank % 4 == 3 { 3.0 } else { 1.0 }, |_| 0.005),
    ("cost falls from 13 ms to 1 ms", |_| 1.0, |at| 0.013 - 0.012 * at),
];

fn main() {
    println!(
        "Simulated: nodes of 4, 8, 12 and 16 cores in turn, {ITEMS_PER_CORE} items a core, {LATENCY:?} a message.\n"
    );
    println!("| case | nodes | core time busy | messages per node | most at one node |");
    println!("|---|---|---|---|---|");
    for (name, slowdown, cost) in CASES {
        for size in [16, 64, 256, 1024, 4096] {
            let node = |rank| Node {
                cores: 4 * (rank % 4 + 1),
                slowdown: slowdown(rank),
                arrival: Duration::ZERO,
            };
            let nodes: Vec<Node> = (0..size).map(node).collect();
            let len = ITEMS_PER_CORE * nodes.iter().map(|node| node.cores).sum::<usize>();
            let outcome = simulate(&nodes, len, |item| cost(item as f64 / len as f64), || LATENCY);
            let (efficiency, each, most) =
                (outcome.efficiency, outcome.messages / size, outcome.most_received);
            println!("| {name} | {size} | {efficiency:.3} | {each} | {most} |");
        }
    }
}
