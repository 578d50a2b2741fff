use crate::support::{Run, ragtag};
use crate::{run_script, shell};

#[test]
fn groups_get_their_own_programs_and_settings() {
    let show = |name| {
        format!("echo {name} $RAGTAG_RANK/$RAGTAG_SIZE $RAGTAG_TIMEOUT ${{RAGTAG_CORES-all}} $A")
    };
    let done = run_script("-np 2 --timeout 7 --cores 1 -x A=a", &show("first"))
        .args([":", "-n", "1", "-x", "A=b", "sh", "-c", &show("second")])
        .finish()
        .ok();
    assert_eq!(done.lines(""), ["first 0/3 7 1 a", "first 1/3 7 1 a", "second 2/3 7 all b"]);
}

#[test]
fn the_program_ends_option_parsing() {
    let done = ragtag(["run", "printf", "<%s>", "-np", "--help", "", "--", "-n"]).finish().ok();
    assert_eq!(done.stdout, "<-np><--help><><--><-n>");
}

#[test]
fn hwloc_plugins_are_off_unless_the_user_chose_some() {
    let mut run = run_script("", "echo \"<${HWLOC_PLUGINS_PATH-unset}>\"");
    assert_eq!(run.env_remove("HWLOC_PLUGINS_PATH").finish().stdout, "<>\n");
    assert_eq!(run.env("HWLOC_PLUGINS_PATH", "/mine").finish().stdout, "</mine>\n");
}

#[test]
fn bad_input_is_refused_before_anything_runs() {
    for (options, words) in [
        ("-n 0", "--np"),
        ("-n 9999999", "65536"),
        ("--simulate 4,x", "--simulate"),
        ("--cores 0", "--cores is \"0\""),
        ("--grace soon", "--grace is \"soon\""),
        ("-x RAGTAG_PORTS=0", "RAGTAG_PORTS"),
        ("-x a;b=1", "letters, digits"),
        ("-x NOT_SET_ANYWHERE", "no such variable"),
        ("--no-such-flag", "--no-such-flag"),
    ] {
        assert_eq!(run_script(options, "echo ran").finish().fails_with(&[words]).stdout, "");
    }
    run_script("", "true").env("RAGTAG_TIMEOUT", "-1").finish().fails_with(&["RAGTAG_TIMEOUT"]);
    let mut two_reports = run_script("--report a.html", "true");
    two_reports
        .args([":", "--report", "b.html", "true"])
        .finish()
        .fails_with(&["--report", "twice"]);
    run_script("", "true").arg(":").finish().fails_with(&["required"]);
}

#[test]
fn a_missing_program_is_one_line() {
    let done = ragtag(["run", "-n", "3", "/no/such/program"]).finish().exits(127);
    assert_eq!(done.fails_with(&["/no/such/program"]).stderr.lines().count(), 1);
}

#[test]
fn bash_completes_subcommands_and_flags() {
    let offers = |line: &str| {
        let script = r#"source <("$0" completions bash)
            COMP_WORDS=("$@") COMP_CWORD=$(($# - 1))
            _ragtag ragtag "${@: -1}" "${@: -2:1}"
            printf '%s\n' "${COMPREPLY[@]}""#;
        shell(script).args(line.split(' ')).finish().ok().lines("").join(" ")
    };
    assert_eq!(offers("ragtag r"), "rankfile report run");
    assert_eq!(offers("ragtag run --si"), "--simulate");
    assert_eq!(offers("ragtag farm --no-"), "--no-claims --no-pinning");
    assert_eq!(offers("ragtag a"), "");
}
