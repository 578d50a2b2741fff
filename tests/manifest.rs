//! Cargo unifies features, so each feature that ragtag enables also applies to a user's own use of
//! that dependency.

use std::process::Command;

/// Features that only add items to any crate.
const ALWAYS_ADDITIVE: [&str; 3] = ["alloc", "derive", "std"];

/// Other features that leave existing code's behaviour unchanged. Before adding one, read its
/// documentation: blake3's `pure`, for example, turns SIMD off, and serde_json's `preserve_order`
/// reorders maps.
const ADDITIVE: [(&str, &[&str]); 4] = [
    ("clap", &["string"]),
    ("hwlocality", &["hwloc-2_5_0"]),
    ("mio", &["net", "os-ext", "os-poll"]),
    (
        "rustix",
        &["event", "fs", "mm", "net", "pipe", "process", "stdio", "system", "termios", "thread"],
    ),
];

#[test]
fn every_enabled_feature_of_a_dependency_is_additive() {
    let output = Command::new(env!("CARGO"))
        .args(["metadata", "--format-version=1", "--no-deps", "--offline"])
        .current_dir(env!("CARGO_MANIFEST_DIR"))
        .output()
        .unwrap();
    let metadata: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
    let list = |value: &serde_json::Value| value.as_array().unwrap().clone();
    let package =
        list(&metadata["packages"]).into_iter().find(|it| it["name"] == "ragtag").unwrap();

    let mut enabled = Vec::new();
    for dependency in list(&package["dependencies"]).iter().filter(|it| it["kind"] != "dev") {
        let name = dependency["name"].as_str().unwrap();
        let features = list(&dependency["features"]);
        enabled.extend(features.iter().map(|it| format!("{name}/{}", it.as_str().unwrap())));
    }
    let implied = package["features"].as_object().unwrap().values().flat_map(list);
    enabled.extend(implied.map(|it| it.as_str().unwrap().replace('?', "")));
    assert!(enabled.contains(&"serde/derive".to_owned()), "{enabled:?}");

    let is_additive = |&(name, feature): &(&str, &str)| {
        ALWAYS_ADDITIVE.contains(&feature)
            || ADDITIVE
                .iter()
                .any(|(known, features)| *known == name && features.contains(&feature))
    };
    let pairs = enabled.iter().filter_map(|entry| entry.split_once('/'));
    let unreviewed: Vec<_> = pairs.filter(|pair| !is_additive(pair)).collect();
    assert!(unreviewed.is_empty(), "not known to be additive: {unreviewed:?}");
}
