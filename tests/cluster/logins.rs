use crate::column;
use crate::rig::Rig;
use crate::support::Run;

#[test]
#[ignore = "needs root"]
fn arguments_survive_every_login_shell_and_a_banner() {
    let rig = Rig::new(2);
    rig.root("node2", "mkdir '/tmp/a b'; printf '#!/bin/sh\\nprintf \"<%%s>\" \"$@\"' >'/tmp/a b/app'; chmod +x /tmp/a*/app");
    rig.user("node1", "mkdir -p .config/fish").finish().ok();
    for file in [".bashrc", ".cshrc", ".config/fish/config.fish"] {
        rig.write(file, "printf 'a banner'\n");
    }
    for user in ["hpc", "sh", "tcsh", "fish"] {
        let line =
            format!(r#"./ragtag run -H {user}@node2 '/tmp/a b/app' '' 'x  y' '$HOME' "it's" '!\'"#);
        assert_eq!(rig.user("node1", &line).finish().ok().stdout, r"<><x  y><$HOME><it's><!\>");
    }
}

#[test]
#[ignore = "needs root"]
fn each_way_to_fail_is_one_line_that_names_the_host() {
    let rig = Rig::new(3);
    rig.root("node2", "cp /bin/true /tmp/app");
    for (words, expected) in [
        ("-H node2,node3 /tmp/app", ["node3: ", "/tmp/app is not there"]),
        ("-H node2,nowhere echo ran", ["nowhere: ", "check the name"]),
        ("-H node2,nobody@node3 echo ran", ["node3: ", "Permission denied"]),
        ("-H node2,ssh://node3:23 echo ran", ["node3: ", "Connection refused"]),
    ] {
        let done =
            rig.user("node1", &format!("./ragtag run {words}")).finish().fails_with(&expected);
        assert_eq!((done.stderr.lines().count(), &*done.stdout), (1, ""));
    }
    rig.assert_clean("node2");
}

#[test]
#[ignore = "needs root"]
fn logins_that_a_busy_jump_host_refuses_are_retried() {
    let rig = Rig::new(3);
    let config = "Host far*\n HostName node3\n ProxyJump node2\n";
    rig.user("node1", &format!("echo '{config}' >>.ssh/config")).finish().ok();
    let done = rig.user("node1", "./ragtag run -H 'far[1-30]' hostname").finish().ok();
    assert_eq!(done.lines(""), ["node3"; 30]);
    assert!(rig.sshd_log("node2").contains("MaxStartups"), "no login was refused");
}

#[test]
#[ignore = "needs root"]
fn many_hosts_start_with_no_ssh_between_them() {
    let rig = Rig::new(130);
    for hosts in [64, 65, 130] {
        let line = format!("ulimit -n 1024; ./ragtag run -H node[1-{hosts}] ./ragtag info");
        let done = rig.user("node1", &line).finish().ok();
        assert_eq!(done.lines(&format!("{hosts} ranks, ")).len(), 1);
    }
    for host in 2..=64 {
        assert_eq!(rig.logins(&format!("node{host}")), ["10.77.0.1"; 3]);
    }
}

#[test]
#[ignore = "needs root"]
fn this_host_needs_no_login_under_any_of_its_names() {
    let rig = Rig::new(1);
    rig.root("node1", "echo 10.77.0.1 node1.lab.example >>/etc/hosts");
    assert_eq!(column(&rig, "-H NODE1,node1.lab.example,10.77.0.1,localhost", "host"), ["node1"]);
    assert!(rig.logins("node1").is_empty());
}
