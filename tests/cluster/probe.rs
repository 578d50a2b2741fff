//! A rank that links no MPI, and says where the kernel lets its workers run.

use std::fs::{self, File};
use std::io::Write;
use std::process::Command;

use ragtag::Sum;

use crate::rig::Rig;
use crate::skip::skip;
use crate::support::{Finished, Run, eventually, test_as_rank};

/// Prints `counts [..]` on rank 0, and `masks MASK,..` on every rank. With `MEET=FILE` it then adds
/// a byte to that file, and stays until the file has two. With `CHILD=PROGRAM` it runs that first.
pub fn main() -> ragtag::Result<()> {
    let job = ragtag::init()?;
    if let Some(line) = std::env::var_os("CHILD") {
        assert!(Command::new("sh").arg("-c").arg(line).env_remove("CHILD").status()?.success());
    }
    assert_eq!(job.all_reduce(1, Sum)?, job.size());
    let masks = rayon::broadcast(|_| {
        let status = fs::read_to_string("/proc/thread-self/status").unwrap();
        let mask = status.lines().find_map(|line| line.strip_prefix("Cpus_allowed_list:"));
        mask.unwrap().trim().to_owned()
    });
    println!("masks {}", masks.join(" "));
    if job.rank() == 0 {
        println!("counts {:?}", job.cluster().core_counts());
    }
    if let Some(path) = std::env::var_os("MEET") {
        File::options().create(true).append(true).open(&path)?.write_all(b"+")?;
        eventually("the other job", || (fs::metadata(&path).unwrap().len() >= 2).then_some(()));
    }
    job.finish()
}

/// Hosts of 4, 8, 12 and 16 modelled cores, on which `./probe` runs the calling test as a rank.
pub fn modelled_rig() -> Rig {
    install(Rig::new(4))
}

/// One host with `./probe`, on a machine whose first two CPUs are cores of their own. The tests
/// confine their jobs to those with `taskset -c 0,1`.
pub fn real_rig() -> Option<Rig> {
    let rig = install(Rig::with_cores(1, "real"));
    let is_own_core = cpu_file("cpu1/topology/thread_siblings_list").starts_with('1');
    if !is_own_core || run(&rig, "./ragtag info").stdout.contains("quota") {
        skip("needs CPUs 0 and 1 on two cores, and no CPU quota");
        return None;
    }
    Some(rig)
}

/// The same where a scheduler's choice of cores can be foretold.
pub fn plain_real_rig() -> Option<Rig> {
    let has_threads = cpu_file("cpu0/topology/thread_siblings_list") != "0\n";
    if has_threads || cpu_file("cpu0/topology/core_siblings_list") != cpu_file("online") {
        skip("needs one package, with one hardware thread on each core");
        return None;
    }
    real_rig()
}

fn cpu_file(name: &str) -> String {
    fs::read_to_string(format!("/sys/devices/system/cpu/{name}")).unwrap_or_default()
}

fn install(rig: Rig) -> Rig {
    let mut words = test_as_rank();
    rig.install(words[2].as_ref(), "tests");
    words[2] = rig.home().join("tests").into();
    let line = shlex::try_join(words.iter().map(|word| word.to_str().unwrap())).unwrap();
    rig.write("probe.sh", &format!("#!/bin/sh\nexec {line}\n"));
    rig.root("node1", "install probe.sh probe");
    rig
}

/// Runs a shell command on node1, which must succeed.
#[track_caller]
pub fn run(rig: &Rig, line: &str) -> Finished {
    println!("$ {line}");
    rig.user("node1", line).finish().ok()
}

/// Checks that a command ran one job, with these counts of cores.
#[track_caller]
pub fn assert_counts(rig: &Rig, line: &str, counts: &[usize]) {
    let done = run(rig, line);
    assert_eq!(done.lines("counts "), [format!("{counts:?}")], "{line}\n{}", done.stderr);
}

/// Checks each rank's masks, in sorted order.
#[track_caller]
pub fn assert_masks(rig: &Rig, line: &str, masks: &[&str]) {
    let done = run(rig, line);
    assert_eq!(done.lines("masks "), masks, "{line}\n{}", done.stderr);
}
