//! Part of the `cluster` test binary, which has the hosts and runs as root.

use std::path::Path;

use crate::rig::Rig;
use crate::support::{Run, test_as_rank, when_rank};

#[test]
#[ignore = "needs root"]
fn ranks_notice_a_cut_between_them_that_the_launcher_cannot_see() {
    when_rank(|| {
        let job = ragtag::init()?;
        job.barrier()?;
        println!("linked");
        let outcome = job.recv::<u8>(1 - job.rank(), 0);
        outcome.map(drop).inspect_err(|error| println!("failed: {error}"))
    });
    let (rig, mut words) = (Rig::new(3), test_as_rank());
    rig.install(Path::new(&std::mem::replace(&mut words[2], "./rank".into())), "rank");
    let program = words.join(" ".as_ref()).into_string().unwrap();
    let line = format!("./ragtag run -H node2,node3 --timeout 15 --grace 60 {program}");
    let mut process = rig.user("node1", &line).start();
    process.await_lines("linked", 2);
    // Isolated ports reach every port but each other.
    rig.root("switch", "for n in 2 3; do bridge link set dev port$n isolated on; done");
    let done = process.finish().exits(1);
    let errors = done.lines("failed: recv failed because ");
    assert_eq!(errors.len(), 2, "{done:?}");
    assert!(errors[0].starts_with("rank 0 (node2) was lost: it has been silent"), "{errors:?}");
    assert!(errors[1].starts_with("rank 1 (node3) was lost: it has been silent"), "{errors:?}");
}
