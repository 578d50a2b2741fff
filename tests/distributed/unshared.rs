//! Files whose directory only some ranks share. A path names the file that rank 0 sees.

use std::fs;
use std::path::PathBuf;

use ragtag::testing::cluster;
use ragtag::{Array, Job};
use tempfile::TempDir;

use crate::assert_all_say;

const CORES: [usize; 5] = [1; 5];
/// Each rank's directory. Rank 2 shares rank 0's, ranks 1 and 4 share another, and rank 3 has none.
const DIRECTORIES: [&str; 5] = ["root", "other", "root", "missing", "other"];
/// Rank 1's part takes several messages, and rank 4's is empty.
const COUNTS: [usize; 5] = [3, 1_200_001, 1000, 77, 0];

struct Nodes(TempDir);

impl Nodes {
    fn new() -> Self {
        let parent = tempfile::tempdir().unwrap();
        for name in ["root", "other"] {
            fs::create_dir(parent.path().join(name)).unwrap();
        }
        Self(parent)
    }

    fn get_path(&self, rank: usize) -> PathBuf {
        self.0.path().join(DIRECTORIES[rank]).join("data")
    }

    fn count_files(&self, rank: usize) -> usize {
        fs::read_dir(self.get_path(rank).parent().unwrap()).unwrap().count()
    }
}

fn create_vector(job: &Job, first_value: u64) -> Array<u64> {
    let partition = match job.size() {
        1 => job.partition(COUNTS.iter().sum()),
        _ => job.partition_by_counts(&COUNTS).unwrap(),
    };
    job.vector(&partition, |index| first_value + index as u64).unwrap()
}

fn encode_vector(first_value: u64) -> Vec<u8> {
    (first_value..).take(COUNTS.iter().sum()).flat_map(u64::to_le_bytes).collect()
}

#[test]
fn write_and_write_at_give_rank_0_the_whole_file() {
    let nodes = Nodes::new();
    fs::write(nodes.get_path(1), "stale").unwrap();
    cluster(&CORES, |job| {
        create_vector(job, 1).write(nodes.get_path(job.rank())).unwrap();
        create_vector(job, 2).write_at(nodes.get_path(job.rank()), 3).unwrap();
    });
    assert!(fs::read(nodes.get_path(0)).unwrap() == [vec![1, 0, 0], encode_vector(2)].concat());
    assert_eq!(fs::read(nodes.get_path(1)).unwrap(), b"stale");
    assert_eq!([0, 1].map(|rank| nodes.count_files(rank)), [1, 1]);
}

#[test]
fn write_at_ignores_another_node_s_file_at_the_same_path() {
    let nodes = Nodes::new();
    for rank in 0..2 {
        fs::write(nodes.get_path(rank), "head....tail").unwrap();
    }
    cluster(&[1, 1], |job| {
        let letters = job.vector(&job.partition(4), |index| b'a' + index as u8).unwrap();
        letters.write_at(nodes.get_path(job.rank()), 4).unwrap();
    });
    assert_eq!(fs::read(nodes.get_path(0)).unwrap(), b"headabcdtail");
    assert_eq!(fs::read(nodes.get_path(1)).unwrap(), b"head....tail");
}

#[test]
fn read_ignores_a_stale_copy_of_the_same_size_and_modification_time() {
    let nodes = Nodes::new();
    for (rank, content) in ["fresh bytes!", "stale bytes?"].into_iter().enumerate() {
        fs::write(nodes.get_path(rank), content).unwrap();
        fs::File::open(nodes.get_path(rank)).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
    }
    cluster(&[1, 1], |job| {
        let mut pairs = job.vector(&job.partition(6), |_| (0_u8, 0_u8)).unwrap();
        pairs.read(nodes.get_path(job.rank())).unwrap();
        assert_eq!(pairs.all_gather().unwrap()[3..], [(b'b', b'y'), (b't', b'e'), (b's', b'!')]);
    });
}

#[test]
fn read_at_needs_the_file_only_on_rank_0() {
    let nodes = Nodes::new();
    fs::write(nodes.get_path(0), [b"header".to_vec(), encode_vector(5)].concat()).unwrap();
    cluster(&CORES, |job| {
        let mut vector = create_vector(job, 0);
        vector.read_at(nodes.get_path(job.rank()), 6).unwrap();
        assert!(vector.local() == create_vector(job, 5).local());
    });
}

#[test]
fn a_checkpoint_has_the_bytes_of_a_one_rank_run_and_loads_beside_a_stale_one() {
    let nodes = Nodes::new();
    let save = |job: &Job, path: &PathBuf, step: u64| {
        let flags = job.vector(&job.partition(9), |index| (index > 3, step as u16)).unwrap();
        job.save(path, &step, &[("flags", &flags), ("cells", &create_vector(job, step))]).unwrap();
    };
    let expected_path = nodes.0.path().join("expected");
    cluster(&[1], |job| {
        save(job, &nodes.get_path(1), 1);
        save(job, &expected_path, 2);
    });
    cluster(&CORES, |job| {
        let (path, mut cells) = (nodes.get_path(job.rank()), create_vector(job, 0));
        save(job, &path, 2);
        assert_eq!(job.load::<u64>(&path, &mut [("cells", &mut cells)]).unwrap(), 2);
        assert!(cells.local() == create_vector(job, 2).local());
    });
    let mut bytes = fs::read(nodes.get_path(0)).unwrap();
    assert!(bytes == fs::read(expected_path).unwrap());

    // This byte is in rank 1's part, which only rank 0 can verify.
    bytes[5_000_000] ^= 1;
    fs::write(nodes.get_path(0), bytes).unwrap();
    let errors = cluster(&CORES, |job| {
        let mut cells = create_vector(job, 0);
        let result = job.load::<u64>(nodes.get_path(job.rank()), &mut [("cells", &mut cells)]);
        assert!(cells.local() == create_vector(job, 0).local());
        result.unwrap_err().to_string().split_once("data: ").unwrap().1.to_owned()
    });
    assert_all_say(&errors, "the checkpoint is damaged");
}

#[test]
fn a_write_error_on_rank_0_is_every_rank_s_error_and_the_job_continues() {
    let nodes = Nodes::new();
    let errors = cluster(&CORES, |job| {
        let result = create_vector(job, 0).write_at(nodes.get_path(job.rank()), u64::MAX / 2);
        job.barrier().unwrap();
        result.unwrap_err().to_string().split_once("data: ").unwrap().1.to_owned()
    });
    assert_all_say(&errors, "on rank 0 (node0): Invalid argument");
}

#[test]
fn a_load_that_only_some_ranks_call_is_an_error_on_all() {
    let nodes = Nodes::new();
    for rank_with_file in 0..2 {
        cluster(&[1], |job| job.save(nodes.get_path(rank_with_file), &5, &[]).unwrap());
        for result in cluster(&[1, 1], |job| {
            let path = nodes.get_path(job.rank());
            let step = if path.exists() { job.load(&path, &mut [])? } else { 0 };
            job.all_reduce(step, ragtag::Max)
        }) {
            assert!(result.as_ref().is_err_and(|it| it.to_string().contains("load")), "{result:?}");
        }
        fs::remove_file(nodes.get_path(rank_with_file)).unwrap();
    }
}

#[test]
fn load_if_exists_follows_rank_0_on_every_rank() {
    let nodes = Nodes::new();
    let load = || {
        cluster(&CORES, |job| job.load_if_exists::<u8>(nodes.get_path(job.rank()), &mut []).ok())
    };
    assert_eq!(load(), [Some(None); 5]);
    cluster(&[1], |job| job.save(nodes.get_path(1), &1, &[]).unwrap());
    assert_eq!(load(), [Some(None); 5]);
    cluster(&[1], |job| job.save(nodes.get_path(0), &2, &[]).unwrap());
    assert_eq!(load(), [Some(Some(2)); 5]);
    fs::write(nodes.get_path(0), "").unwrap();
    assert_eq!(load(), [None; 5], "a damaged file is an error");
}
