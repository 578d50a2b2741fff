//! The examples, under the launcher.

#[path = "../support/example.rs"]
mod example;

use self::example::optimised_example;
use crate::probe::Probe;

fn run(placement: [&str; 2]) -> Probe {
    Probe::new().args([env!("CARGO_BIN_EXE_ragtag"), "run"]).args(placement)
}

#[test]
fn hello_prints_one_table_with_each_node_s_share() {
    let hello = optimised_example("hello");
    let [table, _] = run(["--simulate", "4,8,12,16"]).args([&hello]).succeed();
    let shares: Vec<_> = table.split_whitespace().filter(|word| word.ends_with('%')).collect();
    assert_eq!(shares, ["10%", "20%", "30%", "40%"]);
    assert_eq!(table.matches("modelled").count(), 4, "{table}");
    assert!(Probe::new().args([hello]).args(["--help"]).succeed()[0].contains("Usage"));
}

#[test]
fn nas_ep_verifies_on_one_to_seven_ranks() {
    let nas_ep = optimised_example("nas_ep");
    for (class, pairs, bins) in [
        ("S", 13_176_389, "6140517 5865300 1100361 68546 1648 17"),
        ("w", 26_354_769, "12281576 11729692 2202726 137368 3371 36"),
        ("A", 210_832_767, "98257395 93827014 17611549 1110028 26536 245"),
    ] {
        let expected =
            [format!("pairs {pairs}"), format!("bins {bins} 0 0 0 0"), "verified".into()];
        let counts = ["1", "2", "3", "4", "5", "6", "7"].map(|ranks| ["-n", ranks]);
        for placement in counts.into_iter().chain([["--simulate", "4,8,12,16"]]) {
            let [stdout, _] = run(placement).args([&nas_ep]).args([class]).succeed();
            let is_printed = |wanted: &String| stdout.lines().any(|line| line == wanted);
            assert!(expected.iter().all(is_printed), "{placement:?}: {stdout}");
        }
    }
    let unknown = Probe::new().args([nas_ep]).args(["Z"]).output();
    let stderr = String::from_utf8_lossy(&unknown.stderr);
    assert!(!unknown.status.success() && stderr.contains("S, W, A, B"), "{stderr}");
}
