use crate::column;
use crate::rig::Rig;
use crate::support::Run;

const HOSTS: [&str; 3] = ["node1", "node2", "node3"];

/// Drops the connections that come in and match an nftables `condition`.
fn firewall(rig: &Rig, host: &str, condition: &str) {
    let chain = "chain input { type filter hook input priority 0; tcp flags & (syn | ack) == syn";
    rig.root(
        host,
        &format!("echo 'table inet wall {{ {chain} {condition} drop; }}; }}' | nft -f -"),
    );
}

#[test]
#[ignore = "needs root"]
fn an_address_that_every_host_has_does_no_harm() {
    let rig = Rig::new(3);
    for host in HOSTS {
        rig.root(host, "ip link add docker0 up type veth; ip link set veth0 up; ip address add 172.17.0.1/16 dev docker0");
    }
    // With one port for all, a dial to the shared address meets the dialler's own listener.
    assert_eq!(column(&rig, "-H node[1-3] --ports 7000", "host"), HOSTS);
    for choice in ["eth0", "10.77.0.0/24"] {
        assert_eq!(column(&rig, &format!("-H node[1-3] --interface {choice}"), "host"), HOSTS);
    }
    let mut wrong = rig
        .user("node1", "./ragtag info -H node[1-2] --ports 7000 --interface docker0 --timeout 5");
    wrong.finish().fails_with(&["172.17.0.1:7000"]);
}

#[test]
#[ignore = "needs root"]
fn a_name_that_maps_to_loopback_is_not_handed_out() {
    let rig = Rig::new(2);
    rig.root(
        "node1",
        "printf '127.0.0.1 localhost\\n127.0.1.1 node1\\n10.77.0.2 node2\\n' >/etc/hosts",
    );
    assert_eq!(column(&rig, "-H node2,localhost", "host"), ["node2", "node1"]);
}

#[test]
#[ignore = "needs root"]
fn a_firewall_is_passed_with_its_ports_and_named_without() {
    let rig = Rig::new(3);
    for host in HOSTS {
        firewall(&rig, host, "tcp dport != { 22, 7000, 7001 }");
    }
    assert_eq!(column(&rig, "-n 6 -H node[1-3] --ports 7000-7001", "rank").len(), 6);
    let done = rig.user("node1", "./ragtag info -H node[1-2] --timeout 5").finish();
    done.fails_with(&["(node", "10.77.0.", "RAGTAG_PORTS"]);
}

#[test]
#[ignore = "needs root"]
fn hosts_with_ipv6_alone_work() {
    let rig = Rig::new(3);
    for (host, number) in HOSTS.into_iter().zip(1..) {
        rig.root(
            host,
            &format!(
                "ip -4 address flush dev eth0; ip address add fd77::{number}/64 dev eth0 nodad"
            ),
        );
    }
    rig.write("hosts", "::1 slots=2\n[fd77::2]:2\nfd77::3\n");
    assert_eq!(column(&rig, "--hostfile hosts", "cores"), [2, 2, 12]);
}

#[test]
#[ignore = "needs root"]
fn a_launcher_that_cannot_be_dialled_works() {
    let rig = Rig::new(3);
    firewall(&rig, "node1", "");
    assert_eq!(column(&rig, "-H node2,node3", "cores"), [8, 12]);
}

#[test]
#[ignore = "needs root"]
fn both_ranks_name_the_one_that_never_starts() {
    let rig = Rig::new(3);
    let line =
        "./ragtag run -H node1,node2 env RAGTAG_TIMEOUT=4 ./ragtag info : -H node3 sleep 600";
    let done = rig.user("node1", line).finish().exits(1);
    assert_eq!(done.stderr.matches("rank 2 (node3) did not call").count(), 2, "{}", done.stderr);
    rig.assert_clean("node3");
}

#[test]
#[ignore = "needs root"]
fn check_names_just_the_pair_that_cannot_connect() {
    let rig = Rig::new(4);
    let check = || rig.user("node1", "./ragtag info --check -H node[1-4] hostname").finish();
    assert!(check().ok().stdout.contains("every pair"));
    firewall(&rig, "node2", "ip saddr 10.77.0.3");
    firewall(&rig, "node3", "ip saddr 10.77.0.2");
    let done = check().fails_with(&["node2 cannot reach node3", "RAGTAG_PORTS"]);
    assert_eq!(done.stderr.matches("cannot reach").count(), 2, "{}", done.stderr);
}
