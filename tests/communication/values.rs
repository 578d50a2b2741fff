//! Every kind of serde value travels, and gives one result whether or not it left its rank.

use std::collections::{BTreeMap, HashSet};
use std::fmt::{self, Debug};
use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use ragtag::{Error, Job};
use serde::de::{self, DeserializeOwned, EnumAccess, SeqAccess, VariantAccess};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::json;

use crate::ranks::ranks;

/// What each call that carries values makes of `value`, on this rank.
fn pass_through_every_call<V>(job: &Job, value: &V) -> ragtag::Result<Vec<V>>
where
    V: Clone + Send + Sync + Serialize + DeserializeOwned,
{
    let (rank, size) = (job.rank(), job.size());
    let (values, keep_left) = (vec![value.clone(); size], |left, _| left);
    job.send_value((rank + 1) % size, 0, value)?;
    let mut results = vec![job.recv_value((rank + size - 1) % size, 0)?];
    results.push(job.broadcast_value(0, Some(value.clone()))?);
    results.extend(job.gather_values(0, value)?.into_iter().flatten());
    results.extend(job.all_gather_values(value)?);
    results.push(job.scatter_values(0, &values)?);
    results.extend(job.all_to_all_values(&values)?);
    results.extend(job.reduce_value(0, value.clone(), keep_left)?);
    results.push(job.all_reduce_value(value.clone(), keep_left)?);
    let create_loop = || job.par_range(0..5).map(|_| value.clone());
    results.extend(create_loop().collect::<Vec<V>>()?);
    results.extend(create_loop().collect_on::<Vec<V>>(0)?.into_iter().flatten());
    results.extend(create_loop().collect_local::<Vec<V>>()?);
    results.push(create_loop().reduce(|| unreachable!(), keep_left)?);
    Ok(results)
}

#[track_caller]
fn assert_arrives_as<V>(value: &V, expected: &V)
where
    V: Clone + Debug + PartialEq + Send + Sync + Serialize + DeserializeOwned,
{
    for size in [1, 3] {
        for results in ranks(size, |job| pass_through_every_call(job, value).unwrap()) {
            results.iter().for_each(|result| assert_eq!(result, expected, "on {size} ranks"));
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type")]
enum InternallyTagged {
    Empty,
    Host { address: IpAddr, weights: Vec<f64>, marker: Option<()>, limit: Option<Option<u8>> },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "t", content = "c")]
enum AdjacentlyTagged {
    Empty,
    Pair(u8, char),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
enum Untagged {
    Integer(i64),
    Numbers(Vec<i16>),
    Text(String),
}

#[test]
fn every_enum_representation_travels() {
    let host = InternallyTagged::Host {
        address: [10, 1, 2, 3].into(),
        weights: vec![0.1, -0.0, f64::INFINITY],
        marker: Some(()),
        limit: Some(None),
    };
    let value = (
        [host, InternallyTagged::Empty],
        [AdjacentlyTagged::Empty, AdjacentlyTagged::Pair(7, 'é')],
        [Untagged::Integer(-4), Untagged::Numbers(vec![-300, 2]), Untagged::Text("x".into())],
    );
    assert_arrives_as(&value, &value);
}

#[test]
fn field_attributes_and_json_values_travel() {
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Record {
        #[serde(skip_serializing_if = "Option::is_none")]
        first_choice: Option<u8>,
        #[serde(alias = "other")]
        a_field_whose_name_is_longer_than_23_bytes: Option<u8>,
        #[serde(flatten)]
        rest: BTreeMap<String, serde_json::Value>,
    }
    let json = json!({"a": [1, -2, 0.5, null, "x", {"b": u64::MAX}], "c": true});
    let rest = [("json".into(), json)].into();
    let record =
        Record { first_choice: None, a_field_whose_name_is_longer_than_23_bytes: Some(3), rest };
    let value = (record, Some(json!(null)));
    assert_arrives_as(&value, &value);
}

#[test]
fn names_that_change_case_in_one_direction_travel() {
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    #[serde(rename_all(serialize = "kebab-case"))]
    enum Method {
        RungeKutta,
    }
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    #[serde(rename_all(serialize = "camelCase"))]
    struct Summary {
        best_score: Option<f64>,
        step_method: Method,
    }
    let summary = Summary { best_score: Some(0.5), step_method: Method::RungeKutta };
    assert_arrives_as(&summary, &summary);
}

#[test]
fn values_that_json_cannot_hold_travel() {
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    struct Nested(Option<Box<Nested>>);
    let value = (
        [None, Some(None), Some(Some(None)), Some(Some(Some(())))],
        (u128::MAX, i128::MIN, -(1_i128 << 64), usize::MAX, isize::MIN),
        BTreeMap::from([
            ((1, -1), Ok(vec![1_u128])),
            ((2, 0), Err(serde_bytes::ByteBuf::from([0, 255]))),
        ]),
        (HashSet::from([1, 2, 3]), Box::<[f32]>::from([0.1, 0.2]), Vec::<u8>::new()),
        (Duration::MAX, PathBuf::from("a/b"), "[::1]:80".parse::<SocketAddr>().unwrap(), 3..9),
        (0..300).fold(Nested(None), |inner, _| Nested(Some(Box::new(inner)))),
    );
    assert_arrives_as(&value, &value);
}

#[test]
fn vectors_of_numbers_keep_their_bits() {
    let bits = [f64::NAN.to_bits() | 0x1234, (-0.0_f64).to_bits(), 1];
    // Empty, small, and large enough for a broadcast to be pipelined.
    for len in [0, 3, 500_000] {
        let numbers: Vec<f64> =
            bits.iter().cycle().take(len).map(|&it| f64::from_bits(it)).collect();
        ranks(3, |job| {
            for result in pass_through_every_call(job, &numbers).unwrap() {
                assert!(
                    result.iter().map(|it| it.to_bits()).eq(numbers.iter().map(|it| it.to_bits()))
                );
            }
        });
    }
    let indices = vec![0, usize::MAX];
    assert_arrives_as(&indices, &indices);
}

#[test]
fn a_deserializer_that_takes_only_positions_works() {
    #[derive(Clone, Debug, PartialEq, Serialize)]
    struct Point {
        x: u8,
        axis: Axis,
    }
    #[derive(Clone, Copy, Debug, PartialEq, Serialize)]
    enum Axis {
        X,
        Y,
    }
    struct PointVisitor;
    impl<'de> de::Visitor<'de> for PointVisitor {
        type Value = Point;
        fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
            formatter.write_str("a point")
        }
        fn visit_seq<A: SeqAccess<'de>>(self, mut seq: A) -> Result<Point, A::Error> {
            Ok(Point { x: seq.next_element()?.unwrap(), axis: seq.next_element()?.unwrap() })
        }
    }
    struct AxisVisitor;
    impl<'de> de::Visitor<'de> for AxisVisitor {
        type Value = Axis;
        fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
            formatter.write_str("an axis")
        }
        fn visit_enum<A: EnumAccess<'de>>(self, data: A) -> Result<Axis, A::Error> {
            let (index, variant) = data.variant::<usize>()?;
            variant.unit_variant().map(|()| [Axis::X, Axis::Y][index])
        }
    }
    impl<'de> Deserialize<'de> for Point {
        fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
            deserializer.deserialize_struct("Point", &["x", "axis"], PointVisitor)
        }
    }
    impl<'de> Deserialize<'de> for Axis {
        fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
            deserializer.deserialize_enum("Axis", &["X", "Y"], AxisVisitor)
        }
    }
    let point = Point { x: 4, axis: Axis::Y };
    assert_arrives_as(&point, &point);
}

#[test]
fn a_skipped_field_is_reset_on_every_rank_and_cluster() {
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    struct Sample<T> {
        kept: T,
        #[serde(skip)]
        skipped: u8,
        #[serde(skip_deserializing)]
        ignored: u8,
    }
    fn check<T: Clone + Debug + PartialEq + Send + Sync + Serialize + DeserializeOwned>(kept: T) {
        let expected = Sample { kept: kept.clone(), skipped: 0, ignored: 0 };
        assert_arrives_as(&Sample { kept, skipped: 7, ignored: 9 }, &expected);
    }
    check(1.5);
    check("on the heap".to_owned());
}

#[test]
fn a_field_that_is_rounded_when_serialized_is_rounded_everywhere() {
    fn round<S: serde::Serializer>(value: &f64, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_f64(value.round())
    }
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    struct Score(#[serde(serialize_with = "round")] f64, u64);
    assert_arrives_as(&Score(1.25, 2), &Score(1.0, 2));
}

#[test]
fn a_value_that_cannot_travel_fails_on_one_rank_too() {
    #[derive(Clone, Debug, Serialize, Deserialize)]
    enum Handle {
        #[serde(skip)]
        Open,
    }
    for size in [1, 3] {
        ranks(size, |job| {
            let error = job.par_range(0..9).map(|_| Handle::Open).collect::<Vec<_>>().unwrap_err();
            assert!(matches!(&error, Error::Item { cause, .. } if cause.contains("Handle::Open")));
            let error = job.all_reduce_value(Handle::Open, |left, _| left).unwrap_err();
            assert!(matches!(error, Error::Invalid { .. }), "{error}");
            assert!(matches!(job.all_gather_values(&Handle::Open), Err(Error::Invalid { .. })));
            assert_eq!(job.all_gather(1).unwrap().len(), size);
        });
    }
}

/// Types of one name stand for two builds of one program.
mod builds {
    macro_rules! build {
        ($name:ident, [$($field:ident),+], [$($variant:ident),+]) => {
            pub mod $name {
                #[derive(Debug, serde::Serialize, serde::Deserialize)]
                pub struct Config { $(pub $field: f64),+ }
                #[derive(Debug, PartialEq, serde::Serialize, serde::Deserialize)]
                pub enum Method { $($variant),+ }
            }
        };
    }
    build!(original, [dt, t_end], [Euler, Verlet]);
    build!(reordered, [t_end, dt], [Verlet, Euler]);
    build!(renamed, [t_stop, dt], [Leapfrog, Euler]);
}

#[test]
fn builds_match_fields_and_variants_by_name() {
    use builds::{original, renamed, reordered};
    ranks(1, |job| {
        for _ in 0..2 {
            job.send_value(0, 0, &original::Config { dt: 0.1, t_end: 50.0 }).unwrap();
            job.send_value(0, 1, &original::Method::Verlet).unwrap();
        }
        let config: reordered::Config = job.recv_value(0, 0).unwrap();
        assert_eq!((config.dt, config.t_end), (0.1, 50.0));
        assert_eq!(job.recv_value::<reordered::Method>(0, 1).unwrap(), reordered::Method::Verlet);
        let error = job.recv_value::<renamed::Config>(0, 0).unwrap_err().to_string();
        assert!(error.contains("missing field `t_stop`"), "{error}");
        let error = job.recv_value::<renamed::Method>(0, 1).unwrap_err().to_string();
        assert!(error.contains("unknown variant `Verlet`"), "{error}");
    });
}

#[test]
fn a_serializer_may_reorder_fields_or_write_them_as_a_sequence() {
    #[derive(Clone, Debug, PartialEq, Serialize)]
    struct Reversed {
        y: f64,
        x: f64,
    }
    macro_rules! point {
        ($name:ident, $path:literal, $stored:ty, |$x:ident, $y:ident| $convert:expr) => {{
            #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
            #[serde(into = $path)]
            struct $name {
                $x: f64,
                $y: f64,
            }
            impl From<$name> for $stored {
                fn from($name { $x, $y }: $name) -> Self {
                    $convert
                }
            }
            let point = $name { $x: 1.0, $y: 2.0 };
            assert_arrives_as(&point, &point);
        }};
    }
    point!(Reordered, "Reversed", Reversed, |x, y| Reversed { y, x });
    point!(AsTuple, "(f64, f64)", (f64, f64), |x, y| (x, y));

    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    struct AsSlice(#[serde(serialize_with = "<[f64]>::serialize")] [f64; 2]);
    assert_arrives_as(&AsSlice([1.0, 2.0]), &AsSlice([1.0, 2.0]));
}

#[test]
fn a_skipped_variant_does_not_shift_the_others() {
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    enum Stage {
        #[serde(skip)]
        #[expect(dead_code, reason = "it only takes an index")]
        Unset,
        Grid1Refined,
        Grid2Refined,
    }
    assert_arrives_as(&Stage::Grid1Refined, &Stage::Grid1Refined);
}

#[test]
fn a_deserializer_may_assert_or_clamp() {
    fn assert_positive<'de, D: Deserializer<'de>>(deserializer: D) -> Result<f64, D::Error> {
        f64::deserialize(deserializer).inspect(|&mass| assert!(mass > 0.0))
    }
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    struct Mass(#[serde(deserialize_with = "assert_positive")] f64);
    assert_arrives_as(&Mass(1.5), &Mass(1.5));

    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    struct Body {
        #[serde(skip_serializing_if = "Option::is_none")]
        radius: Option<f64>,
        charge: f64,
        mass: Mass,
    }
    let body = Body { radius: None, charge: 0.0, mass: Mass(1.5) };
    assert_arrives_as(&body, &body);

    // Only field `INDEX` is clamped, because each field is tested with its own samples.
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    #[serde(from = "[f64; 8]", into = "[f64; 8]")]
    struct Clamped<const INDEX: usize>([f64; 8]);
    impl<const INDEX: usize> From<[f64; 8]> for Clamped<INDEX> {
        fn from(mut values: [f64; 8]) -> Self {
            values[INDEX] = values[INDEX].clamp(0.0, f64::INFINITY);
            Self(values)
        }
    }
    impl<const INDEX: usize> From<Clamped<INDEX>> for [f64; 8] {
        fn from(clamped: Clamped<INDEX>) -> Self {
            clamped.0
        }
    }
    fn check<const INDEX: usize>() {
        assert_arrives_as(&Clamped::<INDEX>([-1.0; 8]), &[-1.0; 8].into());
    }
    check::<0>();
    check::<1>();
    check::<2>();
}
