use proptest::prelude::*;

use std::time::Duration;

use super::simulation::{Node, append, simulate};

fn node() -> impl Strategy<Value = Node> {
    (1..6_usize, 1.0..8.0, prop_oneof![Just(0), 0..50_000_u64]).prop_map(
        |(cores, slowdown, late)| Node { cores, slowdown, arrival: Duration::from_micros(late) },
    )
}

proptest! {
    #![proptest_config(crate::seeded(200))]

    #[test]
    fn each_item_runs_once_and_the_loop_ends(
        nodes in prop::collection::vec(node(), 1..24),
        len in 0..600_usize,
        slowest_message in 1..20_000_u64,
        seed: u64,
    ) {
        let runs = std::cell::RefCell::new(vec![0; len]);
        let cost = |item: usize| {
            runs.borrow_mut()[item] += 1;
            1e-5 / (0.001 + fastrand::Rng::with_seed(seed ^ item as u64).f64().powi(3))
        };
        let mut random = fastrand::Rng::with_seed(seed);
        let outcome = simulate(&nodes, len, cost, || Duration::from_micros(random.u64(0..slowest_message)));
        prop_assert!(runs.borrow().iter().all(|&count| count == 1));
        let mut whole = Vec::new();
        outcome.results.into_iter().for_each(|result| append(&mut whole, result));
        prop_assert_eq!(whole, Vec::from_iter((len > 0).then_some(0..len)));
    }
}

#[test]
fn work_reaches_every_node_from_one() {
    let nodes = [Node { cores: 2, slowdown: 1.0, arrival: Duration::ZERO }; 64];
    let cost = |item| if item < 12_800 / 64 { 1.0 } else { 1e-6 };
    let outcome = simulate(&nodes, 12_800, cost, || Duration::from_micros(50));
    assert!(outcome.efficiency > 0.7 && outcome.most_received < outcome.messages / 4);
    // 200 long items on 128 cores take two rounds.
    assert!(outcome.time < Duration::from_millis(2200), "{:?}", outcome.time);
}
