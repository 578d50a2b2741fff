//! A bad variable gives one error that names it, and never a silent default.

use std::fs;

use crate::probe::Probe;

#[track_caller]
fn assert_refused(variable: &str, value: &str, cause: &str) {
    let output = Probe::new().env(variable, value).rank().output();
    let stderr = String::from_utf8_lossy(&output.stderr);
    let names_all = [variable, value, cause].iter().all(|words| stderr.contains(words));
    let is_one_error = stderr.starts_with("Error: ") && stderr.lines().count() == 1;
    assert!(!output.status.success() && is_one_error && names_all, "{variable}={value}: {stderr}");
}

#[test]
fn a_model_that_cannot_be_used_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let path = |name: &str| format!("{}/{name}", folder.path().display());
    assert_refused("HWLOC_XMLFILE", &path("missing.xml"), "No such file");
    assert_refused("HWLOC_XMLFILE", &path(""), "not a regular file");
    for (content, cause) in [
        (&b""[..], "no whole topology"),
        (b"8 cores", "no whole topology"),
        (b"a\0b", "no whole topology"),
        (b"<topology version=\"2.0\">", "no whole topology"),
        (b"<topology version=\"2.0\"", "no whole topology"),
        (b"<topology version=\"2.0\">\n</topology>", "no whole topology"),
        (b"<topology version=\"2.0\">\n<object type=\"Machine\" os_in", "no whole topology"),
        (b"<topology version=\"9.0\">\n</topology>", "no whole topology"),
        (b"\xff\xfe<", "UTF-8"),
    ] {
        fs::write(path("bad.xml"), content).unwrap();
        assert_refused("HWLOC_XMLFILE", &path("bad.xml"), cause);
    }
    fs::File::create(path("huge.xml")).unwrap().set_len(1 << 30).unwrap();
    assert_refused("HWLOC_XMLFILE", &path("huge.xml"), "larger than 64 MiB");
    assert_refused("HWLOC_SYNTHETIC", "cores:many", "must be a topology");
}

#[test]
fn a_bad_setting_is_refused() {
    for value in ["0", "-1", "1.5", "all", "99999999999999999999999"] {
        assert_refused("RAGTAG_CORES", value, "a whole number");
    }
    for value in ["0", "-2", "NaN", "inf", "heavy"] {
        assert_refused("RAGTAG_WEIGHT", value, "a number from");
    }
    for variable in ["RAGTAG_HARDWARE_THREADS", "RAGTAG_FAST_CORES", "RAGTAG_NO_PINNING"] {
        assert_refused(variable, "maybe", "1 or 0");
    }
    assert_refused("RAGTAG_TIMEOUT", "soon", "seconds");
    assert_refused("RAGTAG_PORTS", "9-1", "ports");
    assert_refused("RAGTAG_INTERFACE", "10.0.0.0/99", "subnet");
    assert_refused("RAGTAG_TRANSPORT", "pigeon", "tcp");
}
