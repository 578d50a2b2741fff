use std::collections::{HashMap, HashSet};

use proptest::prelude::*;
use serde::{Deserialize, Serialize};

use super::*;

fn encode(value: &impl Serialize) -> Vec<u8> {
    encode_value("test", value).unwrap()
}

/// Checkpoints store these bytes.
#[test]
fn the_encoding_is_the_documented_cbor() {
    #[derive(Serialize)]
    enum Shape {
        Point,
        Circle { r: u8 },
    }
    assert_eq!(
        encode(&(None::<u8>, (), Some(5), Some(None::<u8>))),
        b"\x84\xf6\xf7\x05\xd8\x7a\xf6"
    );
    assert_eq!(encode(&Shape::Point), b"\x65Point");
    assert_eq!(encode(&Shape::Circle { r: 2 }), b"\xa1\x66Circle\xbf\x61r\x02\xff");
    assert_eq!(encode(&vec![1_u16, 0x0302]), b"\xd8\x45\x44\x01\x00\x02\x03");
    assert_eq!(encode(&vec![1_usize]), b"\xd8\x47\x48\x01\0\0\0\0\0\0\0");
    assert_eq!(encode(&HashSet::from([true])), b"\xd9\x01\x02\x81\xf5");
}

#[test]
fn an_independent_decoder_reads_the_encoding() {
    type Value = (i128, f32, String, HashMap<u8, Option<bool>>, [f64; 2]);
    let value: Value = (i128::MIN, 0.1, "é".into(), [(1, None), (2, Some(true))].into(), [0.3; 2]);
    assert_eq!(ciborium::from_reader::<Value, _>(&encode(&value)[..]).unwrap(), value);
}

#[test]
fn a_custom_visitor_sees_every_number() {
    struct Doubler;
    impl<'de> serde::de::Visitor<'de> for Doubler {
        type Value = Vec<f64>;
        fn expecting(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
            formatter.write_str("numbers")
        }
        fn visit_seq<A: serde::de::SeqAccess<'de>>(self, mut seq: A) -> Result<Vec<f64>, A::Error> {
            let numbers = std::iter::from_fn(|| seq.next_element::<f64>().transpose());
            numbers.map(|number| Ok(2.0 * number?)).collect()
        }
    }
    fn double<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Vec<f64>, D::Error> {
        deserializer.deserialize_seq(Doubler)
    }
    #[derive(Deserialize)]
    struct Doubled(#[serde(deserialize_with = "double")] Vec<f64>);
    assert_eq!(decode_value::<Doubled>(&encode(&vec![1.5, 4.0])).unwrap().0, [3.0, 8.0]);
}

#[test]
fn nesting_is_bounded_by_the_limit_and_not_by_the_stack() {
    let nest = |depth| [vec![0x81; depth], vec![0]].concat();
    decode_value::<serde::de::IgnoredAny>(&nest(20_000)).unwrap();
    let error = decode_value::<serde::de::IgnoredAny>(&nest(MAX_DEPTH + 1)).unwrap_err();
    assert!(error.contains("nested more than 250000 levels"), "{error}");
}

#[test]
fn the_digest_ignores_only_the_order_of_hash_tables() {
    let digest = |last: u32| {
        let numbers = || (0..50).chain([last]);
        let map: HashMap<_, _> =
            numbers().map(|key| (key, HashSet::<u32>::from_iter(0..key))).collect();
        compute_value_digest(&encode(&map))
    };
    assert_eq!(digest(60), digest(60));
    assert_ne!(digest(60), digest(61));
    let [sorted, reversed] = [["a", "b"], ["b", "a"]].map(|it| compute_value_digest(&encode(&it)));
    assert_ne!(sorted, reversed);
}

proptest! {
    #![proptest_config(crate::seeded(512))]

    #[test]
    fn damaged_bytes_cause_no_panic(index: prop::sample::Index, byte: u8, len: prop::sample::Index) {
        type Value = (Vec<f32>, Option<Option<u128>>, HashMap<String, Result<i8, ()>>, char);
        let map = [("a".into(), Ok(-3_i8)), ("b".into(), Err(()))].into();
        let mut bytes = encode(&(vec![1.0_f32; 3], Some(Some(u128::MAX)), map, 'x') as &Value);
        let truncated_len = len.index(bytes.len());
        prop_assert!(decode_value::<Value>(&bytes[..truncated_len]).is_err());
        *index.get_mut(&mut bytes) = byte;
        let _ = (decode_value::<Value>(&bytes), decode_value::<serde_json::Value>(&bytes));
        compute_value_digest(&bytes);
    }
}

#[test]
fn only_types_that_cannot_lose_data_skip_normalizing() {
    // This crate's own types are trusted by name, so the test asks the check behind that.
    use super::normalize::flat::is_lossless;
    #[derive(Serialize, Deserialize)]
    struct Pair<A, B>(A, B);
    #[derive(Serialize, Deserialize)]
    #[expect(dead_code, reason = "the field only takes up memory")]
    struct Hidden(u32, #[serde(skip)] u32);
    assert!(!is_lossless::<Pair<[f64; 3], Pair<i16, u16>>>(), "padding could be a skipped field");
    assert!(is_lossless::<Pair<[f64; 3], Pair<i32, f32>>>());
    assert!(!is_lossless::<Pair<u32, Option<u32>>>());
    assert!(!is_lossless::<Hidden>());
}
