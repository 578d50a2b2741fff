//! The values in the files `version-*-rich.checkpoint` and `version-1-deep.checkpoint`. Release 0.1.1
//! wrote those of version 1. They must always load, so the names and values here cannot change.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::json;

#[derive(Debug, PartialEq, Serialize, Deserialize)]
enum External {
    Unit,
    Newtype(i8),
    Tuple(char, bool),
    Struct { limit: Option<f32> },
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
enum Internal {
    FixedStep { dt: f64 },
    Adaptive,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", content = "data")]
enum Adjacent {
    Weights(Vec<u16>),
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
enum Untagged {
    Number(i64),
    Text(String),
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Settings {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    comment: Option<String>,
    #[serde(flatten)]
    other: BTreeMap<String, u32>,
}

/// Compares bits, so that NaN equals itself and the zeros differ.
#[derive(Debug, Serialize, Deserialize)]
struct Float(f64);

impl PartialEq for Float {
    fn eq(&self, other: &Self) -> bool {
        self.0.to_bits() == other.0.to_bits()
    }
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct RichValue {
    external: [External; 4],
    tagged: ([Internal; 2], Adjacent, [Untagged; 2]),
    options: [Option<u32>; 2],
    names: HashMap<u32, String>,
    edges: BTreeMap<(u8, u8), Vec<i32>>,
    visited: HashSet<u64>,
    floats: Vec<Float>,
    integers: (u128, i128, u64, i64, usize),
    addresses: ([IpAddr; 2], SocketAddr),
    #[serde(with = "serde_bytes")]
    bytes: Vec<u8>,
    elapsed: Duration,
    settings: Settings,
    document: serde_json::Value,
}

pub fn create_rich_value() -> RichValue {
    RichValue {
        external: [
            External::Unit,
            External::Newtype(-128),
            External::Tuple('ß', true),
            External::Struct { limit: Some(0.1) },
        ],
        tagged: (
            [Internal::FixedStep { dt: 0.25 }, Internal::Adaptive],
            Adjacent::Weights(vec![1, 65535]),
            [Untagged::Number(-7), Untagged::Text("seven".into())],
        ),
        options: [None, Some(0)],
        names: (0..20).map(|id| (id, format!("name {id}"))).collect(),
        edges: [((0, 1), vec![-1, 1]), ((2, 3), Vec::new())].into(),
        visited: (0..20).map(|index| 1 << (3 * index)).collect(),
        floats: [-0.0, 1.5, 0.1, 5e-324, f64::MAX, f64::NEG_INFINITY, f64::NAN].map(Float).into(),
        integers: (u128::MAX, i128::MIN, u64::MAX, i64::MIN, 12345),
        addresses: (
            ["192.0.2.1", "2001:db8::1"].map(|text| text.parse().unwrap()),
            "192.0.2.2:80".parse().unwrap(),
        ),
        bytes: (0..=255).collect(),
        elapsed: Duration::new(3, 141_592_653),
        settings: Settings { comment: None, other: [("seed".into(), 42)].into() },
        document: json!({ "list": [1, -2, 2.5, null, "größe"], "empty": {} }),
    }
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Tree(pub Vec<Tree>);

pub fn create_tree(depth: usize) -> Tree {
    (1..depth).fold(Tree(Vec::new()), |child, _| Tree(vec![child]))
}
