use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::node::{Placement, discover};
use crate::settings::Settings;

fn node(cores: usize, memory: u64) -> Node {
    let host = Some(format!("n{cores}"));
    let placement = Placement { simulated_cores: Some(cores), host, ..Placement::alone() };
    let node = discover(&Settings::default(), &placement).unwrap().node();
    Node { memory, architecture: "riscv64".to_owned(), ..node }
}

fn cluster(nodes: &[(usize, u64)]) -> Cluster {
    Cluster::new(nodes.iter().map(|&(cores, memory)| node(cores, memory)).collect())
}

fn mixed() -> Cluster {
    cluster(&[4, 8, 12, 16].map(|cores| (cores, 1 << 30)))
}

#[track_caller]
fn assert_covers(partition: &Partition, n: usize) {
    let mut next = 0;
    for (rank, range) in partition.ranges().enumerate() {
        assert!(range.start == next && range.start <= range.end, "{partition:?}");
        next = range.end;
        if !range.is_empty() {
            assert_eq!([range.start, range.end - 1].map(|item| partition.owner(item)), [rank; 2]);
        }
    }
    assert_eq!((next, partition.len()), (n, n));
}

#[test]
fn a_split_follows_the_cores() {
    let partition = mixed().partition(2, 1000);
    assert_eq!((partition.counts(), partition.local()), (vec![100, 200, 300, 400], 300..600));
    assert_eq!(partition.aligned(64).unwrap().counts(), [128, 192, 256, 424]);
}

#[test]
fn weights_keep_their_ratios_at_any_scale() {
    for unit in [f64::from_bits(1), f64::MIN_POSITIVE, 0.1, 1.0, f64::MAX / 4.0] {
        let weights = [unit, -0.0, unit * 4.0, 0.0];
        let partition = mixed().partition_by_weights(0, usize::MAX, &weights).unwrap();
        assert_eq!(partition.counts(), [usize::MAX / 5, 0, usize::MAX / 5 * 4, 0]);
    }
    let extremes = [f64::MAX, f64::MIN_POSITIVE, f64::MAX, 1.0];
    assert_eq!(mixed().partition_by_weights(0, 10, &extremes).unwrap().counts(), [5, 0, 5, 0]);
}

#[test]
fn the_excess_of_a_small_node_is_split_by_weight() {
    let cluster = cluster(&[(4, 8000), (8, 8000), (12, 8000), (16, 800)]);
    let capped = cluster.partition(0, 1000).within_memory(8).unwrap();
    assert_eq!(capped.counts(), [150, 300, 450, 100]);
}

#[test]
fn the_excess_of_a_small_node_is_split_by_cost() {
    let cluster = cluster(&[(1, 100), (1, 10_000), (1, 10_000)]);
    let cost = |item| if item < 1000 { 1.0 } else { 9.0 };
    let partition = cluster.partition_by_cost(0, 1100, cost).unwrap();
    assert_eq!(partition.within_memory(1).unwrap().counts(), [100, 900, 100]);
}

#[test]
fn items_that_cost_nothing_are_split_by_weight() {
    assert_eq!(mixed().partition_by_cost(0, 50, |_| 0.0).unwrap(), mixed().partition(0, 50));
}

#[test]
fn bad_arguments_are_named() {
    let cluster = mixed();
    for (result, words) in [
        (cluster.partition_by_weights(0, 9, &[1.0; 3]), "got 3 weights for 4 ranks"),
        (cluster.partition_by_weights(0, 9, &[0.0; 4]), "every weight is 0"),
        (cluster.partition_by_weights(0, 9, &[1.0, -1.0, 1.0, 1.0]), "rank 1 has weight -1"),
        (cluster.partition_by_weights(0, 9, &[f64::INFINITY; 4]), "rank 0 has weight inf"),
        (cluster.partition_by_cost(0, 9, |i| (3.0 - i as f64).sqrt()), "item 4 has cost NaN"),
        (cluster.partition_by_cost(0, 9, |_| f64::MAX), "costs add up to more"),
        (cluster.partition_by_counts(0, &[usize::MAX, 1, 0, 0]), "counts add up to more"),
        (cluster.partition(0, 9).aligned(0), "block size"),
        (cluster.partition(0, 9).within_memory(1 << 29), "memory holds only 8"),
    ] {
        let error = result.unwrap_err().to_string();
        assert!(error.contains(words), "{error}");
    }
}

#[test]
fn the_table_shows_shares_and_what_is_unusual() {
    let hybrid = Node {
        host: "lab\n1".to_owned(),
        kinds: vec![4, 8],
        cpu_model: Some("Fast 9".to_owned()),
        modelled: false,
        ..node(12, 3 << 29)
    };
    let nodes = [node(4, 1 << 30), hybrid]
        .map(|node| Node { byte_order: crate::ByteOrder::Little, ..node });
    let expected = "\
rank  host   arch     cores  workers   memory  share  cpu     notes
   0  n4     riscv64      4        4  1.0 GiB    25%          modelled
   1  lab?1  riscv64     12       12  1.5 GiB    75%  Fast 9  4 + 8 cores by kind, unpinned
2 ranks, 16 cores";
    assert_eq!(Cluster::new(nodes.into()).to_string(), expected);
}

#[test]
fn json_has_each_node_with_its_rank_and_share() {
    let json = serde_json::to_value(mixed()).unwrap();
    let last = &json["nodes"][3];
    assert_eq!(json["total_cores"], 40);
    assert!(last["rank"] == 3 && last["cores"] == 16 && last["share"] == 0.4, "{last}");
}

#[test]
fn a_peer_s_unusable_weight_does_not_panic() {
    let nodes = vec![Node { weight: f64::NAN, ..node(1, 0) }, node(2, 0)];
    assert_covers(&Cluster::new(nodes).partition(0, 7), 7);
}

fn any_length() -> impl Strategy<Value = usize> {
    prop_oneof![0..8_usize, 0..5000_usize, any::<usize>(), Just(usize::MAX)]
}

fn any_cluster() -> impl Strategy<Value = Cluster> {
    vec((1..64_usize, 0..3000_u64), 1..9).prop_map(|nodes| cluster(&nodes))
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(2),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn each_range_is_within_one_item_of_its_ideal(
        n in any_length(),
        weights in vec(prop_oneof![0..4_u64, 0..1_u64 << 53], 1..40),
    ) {
        let total: u128 = weights.iter().map(|&weight| u128::from(weight)).sum();
        prop_assume!(total > 0);
        let cluster = Cluster::new(vec![node(1, 0); weights.len()]);
        let floats: Vec<_> = weights.iter().map(|&weight| weight as f64 / 1024.0).collect();
        let partition = cluster.partition_by_weights(0, n, &floats).unwrap();
        assert_covers(&partition, n);
        for (count, weight) in partition.counts().into_iter().zip(weights) {
            prop_assert!((count as u128 * total).abs_diff(n as u128 * u128::from(weight)) < total);
        }
    }

    /// Scaling every weight up forces the long multiplication, which must agree with the short one.
    #[test]
    fn wide_weights_give_the_same_cuts(n in any_length(), weights in vec(1..1_u128 << 40, 1..9)) {
        let wide = Weights::new(weights.iter().map(|weight| weight * ((1 << 56) - 1)));
        prop_assert_eq!(wide.cuts(n), Weights::new(weights).cuts(n));
    }

    #[test]
    fn counts_are_kept_exactly(counts in vec(prop_oneof![0..3_usize, 0..usize::MAX / 4], 4)) {
        prop_assert_eq!(mixed().partition_by_counts(0, &counts).unwrap().counts(), counts);
    }

    #[test]
    fn each_cost_is_within_one_item_of_its_ideal(
        cluster in any_cluster(),
        n in prop_oneof![0..50_usize, 0..40_000_usize],
        pattern in vec(prop_oneof![Just(0.0), 0.0..100.0], 1..20),
    ) {
        let cost = |item: usize| pattern[item * pattern.len() / n];
        let partition = cluster.partition_by_cost(0, n, cost).unwrap();
        assert_covers(&partition, n);
        let total: f64 = (0..n).map(cost).sum();
        let dearest = pattern.iter().copied().fold(0.0, f64::max);
        for (range, share) in partition.ranges().zip(cluster.shares()) {
            prop_assert!((range.map(cost).sum::<f64>() - total * share).abs() <= dearest + 1e-3);
        }
    }

    #[test]
    fn aligned_cuts_move_by_at_most_half_a_block(n in any_length(), block in any_length()) {
        prop_assume!(block > 0);
        let plain = mixed().partition(0, n);
        let aligned = plain.aligned(block).unwrap();
        assert_covers(&aligned, n);
        for (moved, ideal) in aligned.ranges().zip(plain.ranges()) {
            prop_assert!(moved.end % block == 0 || moved.end == n);
            prop_assert!(moved.end.abs_diff(ideal.end) <= block / 2);
        }
    }

    #[test]
    fn memory_and_blocks_hold_together_in_either_order(
        cluster in any_cluster(),
        n in 0..3000_usize,
        block in prop_oneof![Just(1), 1..200_usize],
        bytes in 1..4_usize,
        by_cost: bool,
    ) {
        let plain = match by_cost {
            true => cluster.partition_by_cost(0, n, |item| (item / 100 % 3) as f64).unwrap(),
            false => cluster.partition(0, n),
        };
        let one_way = plain.aligned(block).and_then(|it| it.within_memory(bytes)).ok();
        let other_way = plain.within_memory(bytes).and_then(|it| it.aligned(block)).ok();
        prop_assert_eq!(&one_way, &other_way);

        let room: Vec<_> = cluster.nodes().iter().map(|node| node.memory as usize / bytes).collect();
        let fill = |end: usize, room: &usize| if end + room >= n { n } else { end + room / block * block };
        prop_assert_eq!(one_way.is_some(), room.iter().fold(0, fill) == n);
        if let Some(partition) = one_way {
            assert_covers(&partition, n);
            for (range, room) in partition.ranges().zip(room) {
                prop_assert!(range.len() <= room && (range.end % block == 0 || range.end == n));
            }
        }
    }
}
