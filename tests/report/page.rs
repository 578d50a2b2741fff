use std::fs;
use std::path::Path;
use std::process::Command;

use crate::skip::skip;
use crate::support::{Finished, Run, example, ragtag};
use crate::{lopsided, traced};

fn report(trace: &Path, page: &Path) -> Finished {
    ragtag(["report", "--out"]).args([page, trace]).finish()
}

/// The page as Chromium has it once it is loaded, and any script in it has run.
fn in_chromium(page: &Path) -> Option<String> {
    Command::new("chromium").arg("--version").output().ok()?;
    let profile = tempfile::tempdir().unwrap();
    let mut command = Command::new("chromium");
    command.args(["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--dump-dom"]);
    command.args([
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
    ]);
    command.arg("--host-resolver-rules=MAP * ~NOTFOUND");
    command.args(rustix::process::geteuid().is_root().then_some("--no-sandbox"));
    command.arg(format!("--user-data-dir={}", profile.path().display()));
    Some(command.arg(format!("file://{}", page.display())).finish().ok().stdout)
}

#[test]
fn the_page_names_the_slow_rank_and_keeps_names_as_text() {
    let folder = tempfile::tempdir().unwrap();
    let (trace, page) = (folder.path().join("trace.json"), folder.path().join("run.html"));
    traced(&trace, &[1, 1, 2], lopsided);
    fs::write(&trace, fs::read_to_string(&trace).unwrap().replace("node2", "<img src=x>")).unwrap();
    let verdict = report(&trace, &page).ok().stdout;
    assert!(verdict.contains("mostly in barrier. The others wait for rank 1 (node1)"), "{verdict}");

    let dom = in_chromium(&page).unwrap_or_else(|| {
        skip("the page was not opened in a browser, as chromium is not installed");
        fs::read_to_string(&page).unwrap()
    });
    assert_eq!(dom.matches("aria-label=\"Timeline of rank").count(), 3, "{dom}");
    for wanted in [
        "<title>ragtag run report</title>",
        ">rank 2 (&lt;img src=x&gt;)<",
        ">&lt;script&gt;document",
        "share of loop items",
        "KiB",
    ] {
        assert!(dom.contains(wanted), "{wanted}: {dom}");
    }
    assert!(
        !dom.contains("<script") && !dom.contains("http://") && !dom.contains("https://"),
        "{dom}"
    );
}

#[test]
fn a_trace_in_the_first_format_opens() {
    let page = tempfile::NamedTempFile::new().unwrap();
    let trace = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/report/format-1.json");
    let verdict = report(&trace, page.path()).ok().stdout;
    assert!(
        verdict.starts_with(
            "The largest loss is waiting: 71% of the cores' time, mostly in collect_on"
        ),
        "{verdict}"
    );
    assert!(fs::read_to_string(page.path()).unwrap().contains(">stealing<"));
}

#[test]
fn a_trace_that_release_0_1_1_wrote_opens_whole() {
    let page = tempfile::NamedTempFile::new().unwrap();
    let trace = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/report/release-0.1.1.json");
    let summary = report(&trace, page.path()).ok().stdout;
    assert!(summary.contains("44% of the cores' time, mostly in collect_on"), "{summary}");
    let text = fs::read_to_string(page.path()).unwrap();
    // Its phases, its shares of the loop items, its traffic and its nodes.
    for expected in [
        ">equal<",
        ">by cores<",
        ">stealing<",
        ">measured<",
        "123.80ms on rank 1 (sim2)",
        ">42.5%<",
        ">57.5%<",
        "0 → 1: 877 B",
        "1 → 0: 11.68 KiB",
        "2 ranks, 3 cores",
    ] {
        assert!(text.contains(expected), "{expected}: {text}");
    }
}

#[test]
fn a_bad_trace_is_one_clear_error() {
    let whole = include_str!("format-1.json");
    let folder = tempfile::tempdir().unwrap();
    let (trace, page) = (folder.path().join("trace.json"), folder.path().join("run.html"));
    report(&trace, &page).fails_with(&["trace.json", "No such file"]);
    for (text, words) in [
        (String::new(), "not a whole trace"),
        (whole[..whole.len() / 2].to_owned(), "not a whole trace"),
        (whole.replace("\"ragtag_format\":1", "\"ragtag_format\":2"), "has format 2"),
        (whole.replace("\"pid\":1", "\"pid\":7"), "rank 7"),
    ] {
        fs::write(&trace, text).unwrap();
        report(&trace, &page).fails_with(&["trace.json", words]);
        assert!(!page.exists());
    }
}

#[test]
fn run_writes_the_page_and_says_its_verdict() {
    let folder = tempfile::tempdir().unwrap();
    let run = |page: &str, program: &Path| {
        let mut command = ragtag(["run", "--simulate", "4,8,12,16", "--report", page]);
        command.arg(program).current_dir(folder.path()).finish()
    };
    assert!(run("run.html", &example("hello")).ok().stderr.contains("of the"));
    let page = fs::read_to_string(folder.path().join("run.html")).unwrap();
    assert_eq!(page.matches("Timeline of rank").count(), 4);

    let refused =
        run("no/run.html", &example("hello")).fails_with(&["no/run.html", "cannot write"]);
    assert_eq!(refused.stdout, "");
    run("run.html", Path::new("true")).fails_with(&["no report"]);
    assert_eq!(fs::read_to_string(folder.path().join("run.html")).unwrap(), page);
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
}
