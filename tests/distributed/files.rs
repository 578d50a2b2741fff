use std::fs;

use ragtag::Halo;
use ragtag::testing::cluster;

use crate::assert_all_say;

#[test]
fn a_file_holds_little_endian_rows_that_any_cluster_reads() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("grid");
    fs::write(&path, vec![1; 4 << 20]).unwrap();
    cluster(&[1, 2, 3], |job| {
        let rows = job.partition_by_counts(&[70, 0, 630]).unwrap();
        let grid = job.grid(&rows, 500, Halo::periodic(1), |i, j| (i * 500 + j) as u32).unwrap();
        grid.write(&path).unwrap();
    });
    assert!(fs::read(&path).unwrap().into_iter().eq((0..350_000).flat_map(u32::to_le_bytes)));
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
    cluster(&[2, 1], |job| {
        let mut pairs = job.vector(&job.partition(175_000), |_| (0_u32, 0_u32)).unwrap();
        pairs.read(&path).unwrap();
        let expected = pairs.partition().local().map(|i| (2 * i as u32, 2 * i as u32 + 1));
        assert!(pairs.local().iter().copied().eq(expected));
    });
}

#[test]
fn an_offset_leaves_the_rest_of_the_file_alone() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("framed");
    fs::write(&path, "head....tail").unwrap();
    cluster(&[1, 1], |job| {
        let mut letters = job.vector(&job.partition(4), |i| b'a' + i as u8).unwrap();
        letters.write_at(&path, 4).unwrap();
        letters.write_at(folder.path().join("new"), 1).unwrap();
        letters.read_at(&path, 2).unwrap();
        assert_eq!(letters.all_gather().unwrap(), b"adab");
    });
    assert_eq!(fs::read(&path).unwrap(), b"headabcdtail");
    assert_eq!(fs::read(folder.path().join("new")).unwrap(), b"\0abcd");
}

#[test]
fn a_file_that_does_not_fit_is_the_same_error_everywhere() {
    let folder = tempfile::tempdir().unwrap();
    let [short, missing] = ["short", "missing/file"].map(|name| folder.path().join(name));
    fs::write(&short, [0; 31]).unwrap();
    let errors = cluster(&[1, 1], |job| {
        let mut vector = job.vector(&job.partition(4), |_| 1.5).unwrap();
        let outcomes = [
            vector.read(&short),
            vector.read_at(&short, u64::MAX),
            vector.read(&missing),
            vector.write(&missing),
            vector.write(&folder),
            vector.read(&folder),
        ];
        assert_eq!(vector.sum().unwrap(), 6.0);
        outcomes.map(|outcome| outcome.unwrap_err().to_string())
    });
    let expected = [
        "short: it has 31 bytes, but 4 × 1 cells of f64 end at byte 32",
        "it has 31 bytes",
        "file: on rank 0 (node0): No such file",
        "file: on rank 0 (node0): No such file",
        "not a regular file",
        "not a regular file",
    ];
    for (at, words) in expected.into_iter().enumerate() {
        assert_all_say(&[errors[0][at].clone(), errors[1][at].clone()], words);
    }
}

#[test]
fn a_link_stays_a_link() {
    let folder = tempfile::tempdir().unwrap();
    let [link, target] = ["link", "target"].map(|name| folder.path().join(name));
    fs::write(&target, "old").unwrap();
    std::os::unix::fs::symlink(&target, &link).unwrap();
    cluster(&[1, 1], |job| job.vector(&job.partition(2), |_| b'n').unwrap().write(&link).unwrap());
    assert!(link.is_symlink() && fs::read(&target).unwrap() == b"nn");
}
