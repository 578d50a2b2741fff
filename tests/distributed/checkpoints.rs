use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use ragtag::testing::cluster;
use ragtag::{Array, Halo, Job, Result};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::assert_all_say;
use crate::saved_value::{RichValue, Tree, create_rich_value, create_tree};

/// What `save_sample` wrote when the format was new. It must open for ever, so never replace it.
const VERSION_1: &[u8] = include_bytes!("version-1.checkpoint");

ragtag::element! {
    #[derive(Clone, Copy, Debug, PartialEq)]
    struct Particle {
        id: usize,
        position: [f32; 2],
        flags: (bool, i16),
    }
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Progress {
    step: u64,
    time: f64,
    note: String,
}

fn progress() -> Progress {
    Progress { step: 1234, time: 0.1, note: "größe".into() }
}

fn sample(job: &Job, seed: usize) -> (Array<f64>, Array<Particle>) {
    let cell = |row, column| (seed + 3 * row + column) as f64 / 7.0;
    let particle = |i| Particle { id: seed + i, position: [i as f32, -0.5], flags: (i > 1, -300) };
    (
        job.grid(&job.partition(5), 3, Halo::periodic(1), cell).unwrap(),
        job.vector(&job.partition(3), particle).unwrap(),
    )
}

fn save_sample(job: &Job, path: &Path) -> Result<()> {
    let (field, particles) = sample(job, 1);
    job.save(path, &progress(), &[("field", &field), ("particles", &particles)])
}

/// Checks that the arrays end up as saved, or else untouched.
fn load_arrays<V: DeserializeOwned>(job: &Job, path: &Path) -> Result<V> {
    let (mut field, mut particles) = sample(job, 9);
    let loaded = job.load(path, &mut [("particles", &mut particles), ("field", &mut field)]);
    let expected = sample(job, if loaded.is_ok() { 1 } else { 9 });
    assert_eq!((field.local(), particles.local()), (expected.0.local(), expected.1.local()));
    loaded
}

fn load_sample(job: &Job, path: &Path) -> Result<()> {
    load_arrays(job, path).map(|value: Progress| assert_eq!(value, progress()))
}

#[test]
fn every_cluster_reads_version_1_and_writes_the_same_file_of_version_2() {
    let directory = tempfile::tempdir().unwrap();
    let [old, new] = ["old", "new"].map(|name| directory.path().join(name));
    fs::write(&old, VERSION_1).unwrap();
    cluster(&[2], |job| save_sample(job, &new).unwrap());
    let expected = fs::read(&new).unwrap();
    assert!(expected.starts_with(b"\x89RAGTAG\n\x02\0\0\0"));
    for cores in [&[1][..], &[3, 1], &[1, 2, 1, 4, 1, 1, 2]] {
        cluster(cores, |job| {
            save_sample(job, &new).unwrap();
            load_sample(job, &old).unwrap();
            load_sample(job, &new).unwrap();
            assert_eq!(job.load::<Progress>(&old, &mut []).unwrap(), progress());
        });
        assert_eq!(fs::read(&new).unwrap(), expected);
    }
}

#[test]
fn any_changed_byte_and_any_other_length_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let flipped = (0..VERSION_1.len()).map(|at| {
        let mut bytes = VERSION_1.to_vec();
        bytes[at] ^= 1 << (at % 8);
        let words = match at {
            ..8 => "not a ragtag checkpoint",
            8..12 => "and this ragtag reads versions 1 to 2",
            16..32 => "bytes, not",
            _ => "damaged",
        };
        (bytes, words)
    });
    let short = (0..VERSION_1.len()).map(|len| (VERSION_1[..len].to_vec(), "cut short"));
    let cases = flipped.chain(short).chain([([VERSION_1, b"\n"].concat(), "damaged")]);
    let write = |(at, (bytes, words)): (usize, (Vec<u8>, _))| {
        let path = folder.path().join(at.to_string());
        fs::write(&path, bytes).unwrap();
        (path, words)
    };
    let cases: Vec<_> = cases.enumerate().map(write).collect();
    cluster(&[1, 1], |job| {
        for (path, words) in &cases {
            let error = load_sample(job, path).unwrap_err().to_string();
            assert!(error.contains(words), "{error}");
        }
    });
}

#[test]
fn another_type_shape_or_name_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("sample");
    fs::write(&path, VERSION_1).unwrap();
    cluster(&[1, 1], |job| {
        let refuses = |name, array: &mut dyn ragtag::AnyArray, words| {
            let error = job.load::<Progress>(&path, &mut [(name, array)]).unwrap_err().to_string();
            assert!(error.contains(words), "{error}");
        };
        let mut integers = job.grid(&job.partition(5), 3, Halo::none(), |_, _| 0_u64).unwrap();
        refuses("field", &mut integers, "5 × 3 cells of f64, but the array has 5 × 3 cells of u64");
        refuses("field", &mut job.vector(&job.partition(15), |_| 0.0).unwrap(), "has 15 × 1");
        refuses("feld", &mut integers, r#"no array "feld", only ["field", "particles"]"#);
        let error = job.load::<u64>(&path, &mut []).unwrap_err().to_string();
        assert!(error.contains("value is not a u64"), "{error}");
        let error = job.save(&path, &(), &[("a", &integers), ("a", &integers)]).unwrap_err();
        assert!(error.to_string().contains("names two arrays"), "{error}");
    });
}

#[test]
fn nested_options_load_as_they_were_saved() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("saved");
    let value = ([None, Some(None), Some(Some(1_u32))], Some(()));
    cluster(&[1, 1], |job| {
        job.save(&path, &value, &[]).unwrap();
        assert_eq!(job.load::<([Option<Option<u32>>; 3], _)>(&path, &mut []).unwrap(), value);
    });
}

/// Has the encoding of a [`Tree`](crate::saved_value::Tree), and needs no deep stack to be dropped.
struct Nested(usize);

impl Serialize for Nested {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq((self.0 > 1).then(|| Nested(self.0 - 1)))
    }
}

#[test]
fn a_deeply_nested_value_loads_or_is_refused_by_save() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("saved");
    cluster(&[1, 1], |job| {
        job.save(&path, &create_tree(300), &[]).unwrap();
        assert!(job.load::<Tree>(&path, &mut []).unwrap() == create_tree(300));
    });
    // The limit is the same for both directions, so the deepest value that is saved also loads.
    cluster(&[1], |job| {
        job.save(&path, &Nested(250_000), &[]).unwrap();
        let error = job.save(&path, &Nested(250_010), &[]).unwrap_err().to_string();
        assert!(error.contains("nested more than 250000 levels deep"), "{error}");
        let (mut tree, mut depth) = (job.load::<Tree>(&path, &mut []).unwrap(), 1);
        while let Some(child) = tree.0.pop() {
            (tree, depth) = (child, depth + 1);
        }
        assert_eq!(depth, 250_000);
    });
}

#[test]
fn stored_files_of_every_version_load_whole() {
    let get_path =
        |name| format!("{}/tests/distributed/{name}.checkpoint", env!("CARGO_MANIFEST_DIR"));
    cluster(&[2, 1], |job| {
        for name in ["version-1-rich", "version-2-rich"] {
            assert_eq!(
                load_arrays::<RichValue>(job, get_path(name).as_ref()).unwrap(),
                create_rich_value()
            );
        }
        assert!(job.load::<Tree>(get_path("version-1-deep"), &mut []).unwrap() == create_tree(300));
    });
}

/// Each rank's hash tables have an order of their own, and NaN is not equal to itself.
#[test]
fn values_that_serialize_to_the_same_data_are_equal_for_save() {
    #[derive(Serialize, Deserialize)]
    struct State {
        value: RichValue,
        #[serde(skip)]
        cached_rank: usize,
    }
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("saved");
    cluster(&[1, 1, 1], |job| {
        let state = State { value: create_rich_value(), cached_rank: job.rank() };
        job.save(&path, &state, &[]).unwrap();
        let loaded: State = job.load(&path, &mut []).unwrap();
        assert_eq!((loaded.value, loaded.cached_rank), (state.value, 0));
    });
}

#[test]
fn a_value_that_one_rank_cannot_serialize_is_every_rank_s_error() {
    let directory = tempfile::tempdir().unwrap();
    let errors = cluster(&[1, 1], |job| {
        let name = Path::new(OsStr::from_bytes([b"a", b"\xff"][job.rank()]));
        let error =
            job.save(directory.path().join("saved"), &name, &[("field", &sample(job, 1).0)]);
        job.barrier().unwrap();
        error.unwrap_err().to_string()
    });
    assert_all_say(&errors, "on rank 1 (node1): cannot serialize the value");
    assert_eq!(fs::read_dir(&directory).unwrap().count(), 0);
}

#[test]
fn a_save_that_one_rank_refuses_is_never_paired_with_its_next_save() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("saved");
    let results = cluster(&[1, 1], |job| {
        let [first, second] = [1, 2].map(|seed| sample(job, seed).0);
        let first_result = job.save(&path, &(), &[("a", &first), (["b", "a"][job.rank()], &first)]);
        if job.rank() == 1 {
            assert!(job.save(&path, &(), &[("a", &second), ("b", &second)]).is_err());
        }
        first_result
    });
    assert!(results.iter().all(Result::is_err) && !path.exists());
}

#[test]
fn a_value_that_differs_between_ranks_is_refused_and_the_old_file_stays() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("saved");
    fs::write(&path, VERSION_1).unwrap();
    let errors = cluster(&[1, 1, 1], |job| {
        let error = job.save(&path, &("seed", job.rank() / 2), &[]).unwrap_err();
        job.barrier().unwrap();
        error.to_string()
    });
    assert_all_say(&errors, "the value differs between rank 0 (node0) and rank 2 (node2)");
    assert_eq!(fs::read(&path).unwrap(), VERSION_1);
    assert_eq!(fs::read_dir(&directory).unwrap().count(), 1);
}
