use std::time::{Duration, Instant};

use crate::rig::Rig;
use crate::support::{Process, Run};

/// Starts two busy ranks, each with children, on node2 and on node3. Gives the launcher's id too.
fn start_stubborn(rig: &Rig, options: &str) -> (Process, String) {
    let rank = "trap '' INT TERM HUP; sleep 600 & setsid sleep 600 & echo up; while :; do :; done";
    let line = format!(
        "echo id $$; exec setsid ./ragtag run -n 4 -H node2,node3 {options} nice sh -c \"{rank}\""
    );
    let process = rig.user("node1", &line).start();
    process.await_lines("up", 4);
    let id = process.await_lines("id ", 1).remove(0);
    (process, id)
}

#[test]
#[ignore = "needs root"]
fn signals_to_the_launcher_leave_nothing_on_any_node() {
    let rig = Rig::new(3);
    // A terminal sends Ctrl-C to the whole process group, ssh included.
    for (signals, status) in
        [("while kill -INT -ID; do sleep 0.2; done", Some(130)), ("kill -KILL ID", None)]
    {
        let (mut process, id) = start_stubborn(&rig, "--grace 600 --timeout 600");
        rig.root("node1", &signals.replace("ID", &id));
        let done = process.finish();
        assert!(status.is_none_or(|status| status == done.status), "{done:?}");
        for host in ["node1", "node2", "node3"] {
            rig.assert_clean(host);
        }
    }
}

#[test]
#[ignore = "needs root"]
fn last_words_after_a_ctrl_c_arrive() {
    let rig = Rig::new(2);
    let rank = "trap 'echo saved; exit' TERM; echo up; while :; do sleep 0.1; done";
    let line = format!("echo id $$; exec setsid ./ragtag run -H node2 --grace 60 sh -c \"{rank}\"");
    let mut process = rig.user("node1", &line).start();
    process.await_lines("up", 1);
    rig.root("node1", &format!("kill -INT -{}", process.await_lines("id ", 1)[0]));
    assert_eq!(process.finish().exits(130).lines("saved").len(), 1);
}

#[test]
#[ignore = "needs root"]
fn a_silent_cut_ends_both_sides() {
    let rig = Rig::new(3);
    let (mut process, _) = start_stubborn(&rig, "--timeout 6 --grace 0.1");
    rig.root("switch", "ip link set port3 nomaster");
    let cut = Instant::now();
    rig.assert_clean("node3");
    assert!(cut.elapsed() < Duration::from_secs(30), "the default timeout was used");
    process.finish().exits(255).fails_with(&["(node3) was lost", "silent"]);
    rig.assert_clean("node1");
    rig.assert_clean("node2");
}
