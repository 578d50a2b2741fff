use proptest::prelude::*;

use super::*;

fn show(hosts: Vec<Host>) -> String {
    let show = |host: Host| {
        let user = host.user.map_or(String::new(), |user| format!("{user}@"));
        let port = host.port.map_or(String::new(), |port| format!("/{port}"));
        let slots = host.slots.map_or("*".into(), |slots| slots.to_string());
        format!("{user}{}{port}={slots}", host.name)
    };
    hosts.into_iter().map(show).collect::<Vec<_>>().join(" ")
}

#[test]
fn hostfiles() {
    for (text, expected) in [
        ("a slots=4\nb slots = 2 max_slots=8 # x", "a=4 b=2"),
        ("a\nb\nA", "a=2 b=1"),
        ("a:2\na:3\nb:*", "a=5 b=*"),
        ("me@a port=2222 cpu=3", "me@a/2222=3"),
        ("a Max-Slots=6", "a=6"),
        ("a:2 user=me binding=core", "me@a=2"),
        ("2001:db8::1 slots=2\n[::1]:2\n0::1\nfe80::1%eth0", "2001:db8::1=2 ::1=3 fe80::1%eth0=1"),
        ("\r\n\ta\tslots=2 \r\n\r\nb\rc", "a=2 b=1 c=1"),
        ("a // x\n/* b\nc */ d /* e */ slots=2\n# f /*", "a=1 d=2"),
        ("n[1-3] slots=2\n^n2", "n1=2 n3=2"),
        ("rank 0=a slot=1-2\nrank 1 = a slot=0:3;1:0", "a=2"),
        ("ssh://me@a:2222 slots=3\na", "me@a/2222=3 a=1"),
    ] {
        assert_eq!(show(from_text(text).unwrap()), expected, "{text:?}");
    }
}

#[test]
fn lists() {
    for (text, expected) in [
        ("a,b,a", "a=2 b=1"),
        ("a:2, a:3,", "a=5"),
        ("b04-[09-10],c[1-2]:4", "b04-09=1 b04-10=1 c1=4 c2=4"),
        ("n[098-100,7]", "n098=1 n099=1 n100=1 n7=1"),
        ("n[9-010]-ib", "n9-ib=1 n10-ib=1"),
        ("r[1-2]n[01-02]", "r1n01=1 r1n02=1 r2n01=1 r2n02=1"),
        ("n1-n3,10.0.0.[1-2]", "n1-n3=1 10.0.0.1=1 10.0.0.2=1"),
        ("me@[2001:db8::1]:2,::2", "me@2001:db8::1=2 ::2=1"),
    ] {
        assert_eq!(show(from_lists(&[text.into()]).unwrap()), expected, "{text:?}");
    }
}

#[test]
fn bad_lines_give_their_number_and_reason() {
    for (line, reason) in [
        ("10.0.0.1 a", "not key=value"),
        ("a 4", "not key=value"),
        ("a:x", "count \"x\""),
        ("a slots=0", "count \"0\""),
        ("a:2 slots=2", "twice"),
        ("a slots=1 cpu=2", "twice"),
        ("first slots=2", "already listed"),
        ("you@first", "another user"),
        ("a slots=4 max_slots=2", "exceeds"),
        ("a cores=4", "unknown key"),
        ("a port=70000", "port"),
        (":4", "not a host name"),
        ("-oProxyCommand", "not a host name"),
        ("a;b", "not a host name"),
        ("$(a)", "not a host name"),
        ("fe80::1%`a`", "not a host name"),
        ("-F@a", "not a user name"),
        ("+n2", "allocation"),
        ("n[3-1]", "rising range"),
        ("n[]", "rising range"),
        ("n[a-c]", "rising range"),
        ("n[1-]", "rising range"),
        ("n[1-2", "no ]"),
        ("n[1-65537]", "at most 65536"),
        ("n[0-9999999999999999999]", "at most 65536"),
        ("n[1-999][1-999][1-999]", "at most 65536"),
        ("/* a", "never ends"),
    ] {
        let problem = from_text(&format!("me@first\n{line}\n")).unwrap_err();
        assert!(problem.starts_with("line 2: ") && problem.contains(reason), "{line}: {problem}");
    }
    assert_eq!(from_text("# none\n\n").unwrap_err(), "no host is listed");
}

#[test]
fn a_byte_order_mark_is_no_part_of_a_name() {
    let text = "\u{feff}a slots=2\r\nb\r\n";
    let utf16 = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [text.as_bytes().to_vec(), utf16] {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, bytes).unwrap();
        assert_eq!(show(from_file(file.path()).unwrap()), "a=2 b=1");
    }
}

proptest! {
    #![proptest_config(crate::seeded(3000))]

    #[test]
    fn any_text_gives_plain_names_or_an_error(text in r"(a|1|é|slots|rank|ssh://|[-\[\]:,=@%^/*#$; \n]){0,12}") {
        for host in from_text(&text).unwrap_or_default() {
            for word in host.user.iter().chain([&host.name]) {
                prop_assert!(!word.is_empty() && !word.starts_with('-'));
                prop_assert!(word.chars().all(|c| c.is_ascii_alphanumeric() || "-:%@".contains(c)));
            }
        }
    }
}
