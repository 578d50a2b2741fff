use std::path::PathBuf;
use std::process::Command;

use crate::rig::Rig;
use crate::support::{Run, test_as_rank, when_rank};
use crate::{column, nas_ep};

/// The folder of the s390x builds that `make test-cluster` makes.
pub fn s390x_builds() -> PathBuf {
    let mut cross = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cluster/cross.sh"));
    PathBuf::from(cross.args(["output", "s390x"]).finish().ok().stdout.trim()).join("debug")
}

#[test]
#[ignore = "needs root"]
fn nas_ep_runs_on_four_unlike_hosts() {
    let rig = Rig::new(4);
    rig.install(nas_ep(), "nas_ep");
    rig.write("hosts", "\u{feff}# the lab\r\nnode1\r\n\r\nnode[2-3]\tslots=1\r\nnode4:1");
    let done = rig.user("node1", "./ragtag run --hostfile hosts ./nas_ep S").finish().ok();
    assert_eq!(done.lines("pairs "), ["13176389"]);
    assert!(done.stdout.contains("verified"));
    assert_eq!([1, 2, 3, 4].map(|host| rig.logins(&format!("node{host}")).len()), [0, 1, 1, 1]);
    assert_eq!(column(&rig, "--hostfile hosts", "cores"), [4, 8, 12, 16]);
    assert_eq!(column(&rig, "-H node2,node2,node3:5,node4:99", "cores"), [2, 5, 16]);
    assert_eq!(column(&rig, "-H node3:5", "cap"), [5]);
    assert_eq!(column(&rig, "-np 6 --host node1,node2,node3", "cores"), [2, 2, 4, 4, 6, 6]);
}

#[test]
#[ignore = "needs root"]
fn nas_ep_runs_with_an_s390x_host_and_no_shared_folder() {
    let rig = Rig::new(4);
    rig.emulate("node2", "s390x");
    let arch = std::env::consts::ARCH;
    rig.install(nas_ep(), &format!("ep-{arch}"));
    rig.install(&s390x_builds().join("examples/nas_ep"), "ep-s390x");
    rig.install(&s390x_builds().join("ragtag"), "ragtag-s390x");
    rig.user("node1", "mkdir /tmp/own && mv ep-* /tmp/own").finish().ok();
    let run = |words| rig.user("node1", &format!("cd /tmp/own; ~/ragtag run {words}")).finish();

    run("-H node[1-4] ./ep-{arch} S").fails_with(&["node2: ./ep-s390x is not there", "--stage"]);
    run("-H node3 --stage ./ep-s390x").fails_with(&["node3: ./ep-s390x", "for s390x", arch]);
    let done = run("-H node[1-4] --stage ./ep-{arch} S").ok();
    assert_eq!(done.lines("pairs "), ["13176389"]);
    assert!(done.stdout.contains("s390x") && done.stdout.contains("verified"));

    let orders = column(&rig, "-H node2,node3 --agent ./ragtag-{arch}", "byte_order");
    assert_eq!(orders, ["big", "little"]);
}

#[test]
#[ignore = "needs root"]
fn nodes_build_from_staged_sources() {
    let rig = Rig::new(3);
    let line = "mkdir /tmp/own; cd /tmp/own; echo 'int main() { return puts(\"built\") < 0; }' >p.c
        ~/ragtag run -H node2,node3 --stage=p.c --build 'cc -march=native -include stdio.h p.c' ./a.out";
    let done = rig.user("node1", line).finish().ok();
    assert_eq!(done.stdout, "built\nbuilt\n");
    assert_eq!(done.stderr.matches("building").count(), 1);
}

#[test]
#[ignore = "needs root"]
fn two_ranks_on_a_host_are_pinned_to_different_cores() {
    when_rank(|| {
        let job = ragtag::init()?;
        let status =
            rayon::broadcast(|_| std::fs::read_to_string("/proc/thread-self/status").unwrap());
        for line in status.iter().flat_map(|text| text.lines()) {
            if let Some(cpus) = line.strip_prefix("Cpus_allowed_list:") {
                println!("host {} cpus {}", job.rank() / 2, cpus.trim());
            }
        }
        job.finish()
    });
    let rig = Rig::with_cores(3, "real");
    let cores = column(&rig, "", "cores")[0].as_u64().unwrap() as usize;
    rig.install(&std::env::current_exe().unwrap(), "test");
    let mut rank = test_as_rank();
    rank[2] = "./test".into();
    let mut run = rig.user("node1", "./ragtag run -np 6 --host node1,node2,node3 \"$0\" \"$@\"");
    let done = run.args(rank).finish().ok();
    let mut pins = done.lines("host ");
    pins.dedup();
    assert_eq!(pins.len(), 3 * cores, "{pins:?}");
}
