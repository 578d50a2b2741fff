//! Files and checkpoints on real NFS clients, and on hosts that share no directory.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use ragtag::testing::cluster;

use crate::example::optimised_example;
use crate::rig::Rig;
use crate::support::{Run, ragtag_path, test_as_rank, when_rank};

/// Two mounts of the export with separate caches, as two nodes have.
const CLIENTS: [&str; 2] = ["/a", "/b"];
/// The export itself, as a rank on the server sees it.
const SERVER: &str = "/export";

#[test]
#[ignore = "boots a virtual machine"]
fn nfs_clients_write_the_bytes_of_a_one_rank_run() {
    when_rank(|| {
        run_in_guest();
        Ok(())
    });
    let programs = tempfile::tempdir().unwrap();
    let mut command = test_as_rank();
    let tests = PathBuf::from(std::mem::replace(&mut command[2], "tests".into()));
    for (name, path) in
        [("tests", &*tests), ("ragtag", ragtag_path()), ("heat", &optimised_example("heat"))]
    {
        symlink(path, programs.path().join(name)).unwrap();
    }
    // The script has its own deadline, which is longer than that of `Run::finish`.
    let mut script = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cluster/nfs.sh"));
    script.arg("run").arg(programs.path()).args(command).stdin(Stdio::null());
    let output = script.output().unwrap();
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success() && text.contains("NFS 4.2 passed"), "{text}");
}

fn run_in_guest() {
    run_heat(&["/tmp"], "--steps 6 --every 6 --checkpoint saved --out plate");
    for (version, options, export) in
        [("3", "nolock,proto=tcp", SERVER), ("4.2", "clientaddr=127.0.0.1", "/")]
    {
        let options = format!("vers={version},{options},addr=127.0.0.1,nosharecache");
        for client in CLIENTS {
            fs::create_dir_all(client).unwrap();
            let export = format!("127.0.0.1:{export}");
            Command::new("mount")
                .args(["-t", "nfs", "-o", &options, &export, client])
                .finish()
                .ok();
        }
        check_heat(version);
        for (index, mounts) in
            [CLIENTS, [SERVER, CLIENTS[0]], [CLIENTS[0], SERVER]].into_iter().enumerate()
        {
            let name = format!("{version}-{index}");
            check_write_at(mounts, &name);
            check_repeated_saves(mounts, &name);
        }
        Command::new("umount").args(CLIENTS).finish().ok();
        println!("NFS {version} passed");
    }
}

/// Runs one rank in each of `directories`, and returns the step that it resumed from.
fn run_heat(directories: &[&str], arguments: &str) -> String {
    let script = format!("shift $RAGTAG_RANK; cd $1; exec heat --size 100 --by-cores {arguments}");
    let rank_count = directories.len().to_string();
    let mut command = Command::new("ragtag");
    command.args(["run", "-n", &rank_count, "sh", "-c", &script, "sh"]).args(directories);
    command.finish().ok().lines("from step ").concat()
}

fn check_heat(version: &str) {
    let files = format!("--every 1 --checkpoint saved-{version} --out plate-{version}");
    assert_eq!(run_heat(&CLIENTS, &format!("--steps 3 {files}")), "0");
    // Rank 0 is now on the client that did not create the checkpoint.
    assert_eq!(run_heat(&[CLIENTS[1], CLIENTS[0]], &format!("--steps 6 {files}")), "3");
    for name in ["saved", "plate"] {
        let expected = fs::read(format!("/tmp/{name}")).unwrap();
        assert!(fs::read(format!("{SERVER}/{name}-{version}")).unwrap() == expected, "{name}");
    }
}

/// The ranks' boundary lies inside a page, of which each client has cached the previous content.
fn check_write_at(mounts: [&str; 2], name: &str) {
    const OFFSET: usize = 7;
    const BYTES_PER_RANK: usize = 5000;
    let name = format!("framed-{name}");
    let get_byte = |round: usize, index: usize| (1 + (round + index) % 250) as u8;
    cluster(&[1, 1], |job| {
        let mount = mounts[job.rank()];
        let (path, partition) = (Path::new(mount).join(&name), job.partition(2 * BYTES_PER_RANK));
        for round in 0..5 {
            let written = job.vector(&partition, |index| get_byte(round, index)).unwrap();
            let count_before = count_written_bytes(mount);
            job.barrier().unwrap();
            written.write_at(&path, OFFSET as u64).unwrap();
            if mount != SERVER {
                let count = count_written_bytes(mount) - count_before;
                assert_eq!(count, BYTES_PER_RANK, "each client writes only its own part");
            }
            let cells = (0..partition.len()).map(|index| get_byte(round, index));
            let expected = Vec::from_iter([0; OFFSET].into_iter().chain(cells));
            assert!(fs::read(Path::new(SERVER).join(&name)).unwrap() == expected, "round {round}");

            let mut read = job.vector(&partition, |_| 0_u8).unwrap();
            read.read_at(&path, OFFSET as u64).unwrap();
            assert!(read.local() == written.local(), "round {round}");
            // Fills this client's page cache.
            fs::read(&path).unwrap();
        }
    });
}

fn check_repeated_saves(mounts: [&str; 2], name: &str) {
    cluster(&[1, 1], |job| {
        let path = Path::new(mounts[job.rank()]).join(format!("checkpoint-{name}"));
        let partition = job.partition(3001);
        let mut loaded = job.vector(&partition, |_| 0).unwrap();
        // This leaves a negative entry in the client's lookup cache.
        assert!(!path.exists());
        job.barrier().unwrap();
        for step in 1..5_usize {
            let saved = job.vector(&partition, |index| step + index).unwrap();
            job.save(&path, &step, &[("cells", &saved)]).unwrap();
            assert!(path.exists());
            assert_eq!(job.load::<usize>(&path, &mut [("cells", &mut loaded)]).unwrap(), step);
            assert!(loaded.local() == saved.local(), "step {step}");
        }
    });
}

/// The bytes that the client at `mount` has sent to the server: the sixth of its byte counters.
fn count_written_bytes(mount: &str) -> usize {
    let statistics = fs::read_to_string("/proc/self/mountstats").unwrap();
    let Some((_, rest)) = statistics.split_once(&format!("mounted on {mount} with fstype nfs"))
    else {
        return 0;
    };
    rest.split_once("bytes:").unwrap().1.split_whitespace().nth(5).unwrap().parse().unwrap()
}

#[test]
#[ignore = "needs root"]
fn heat_resumes_on_hosts_that_share_no_directory() {
    let rig = Rig::new(3);
    rig.install(&optimised_example("heat"), "heat");
    let run = |host, line: &str| rig.user(host, line).finish().ok();
    let heat = "~/heat --size 100 --every 5 --checkpoint /tmp/run/saved --out /tmp/run/plate";
    // node2 has a stale checkpoint at the same path, and node3 lacks the directory.
    run("node2", &format!("mkdir /tmp/run && {heat} --steps 5"));
    run("node1", "mkdir /tmp/run");
    for (steps, resumed_step) in [(10, "0"), (20, "10")] {
        let done = run("node1", &format!("./ragtag run -H node[1-3] {heat} --steps {steps}"));
        assert_eq!(done.lines("from step "), [resumed_step]);
    }
    run("node1", "./heat --size 100 --steps 20 --every 20 --checkpoint saved --out plate");
    run("node1", "cmp saved /tmp/run/saved && cmp plate /tmp/run/plate");
}
