//! A program per node: `{arch}`, `--stage`, `--build`, and programs that do not fit.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::process::Command;

use crate::mock::Hosts;
use crate::support::Run;

#[test]
fn arch_picks_each_nodes_build() {
    let hosts = Hosts::new();
    for (host, arch) in [("a", "one"), ("b", "one"), ("c", "two")] {
        hosts.set_arch(host, arch);
    }
    hosts.write("p-one", "#!/bin/sh\necho $HOST 1");
    hosts.write("p-two", "#!/bin/sh\necho $HOST 2");
    for options in ["", "--stage"] {
        let done = hosts.run(&format!("-H a,b,c {options} ./p-{{arch}}")).finish().ok();
        assert_eq!(done.lines(""), ["a 1", "b 1", "c 2"]);
    }
}

#[test]
fn staged_files_are_cached_by_content() {
    let hosts = Hosts::new();
    hosts.write("my program", "#!/bin/sh\necho \"$0\"; cat 'data/deep/a b' empty list");
    hosts.write("data/deep/a b", "first\n");
    hosts.write("empty", "");
    hosts.write("list", "listed\n");
    let launch = || {
        let done =
            hosts.run("-H a --stage=data,empty --stage=list").arg("./my program").finish().ok();
        let (copy, data) = done.stdout.split_once('\n').unwrap();
        assert!(copy.starts_with(hosts.folder().join("a/.cache").to_str().unwrap()), "{copy}");
        let entries = fs::read_dir(hosts.folder().join("a/.cache/ragtag/files")).unwrap();
        let mut paths = entries.map(|entry| entry.unwrap().path().join("my program"));
        (paths.find_map(|path| fs::metadata(path).ok()).unwrap().ino(), data.to_owned())
    };
    let (inode, data) = launch();
    assert_eq!(data, "first\nlisted\n");
    hosts.write("data/deep/a b", "other\n");
    assert_eq!(launch(), (inode, "other\nlisted\n".into()));
    hosts.run("-H a --stage=absent true").finish().fails_with(&["cannot stage absent"]);
}

#[test]
fn many_files_of_any_name_are_staged() {
    let hosts = Hosts::new();
    let mut names = vec![".hidden".to_owned(), "-n".into(), "two\necho 'lines' $HOME".into()];
    names.extend((0..250).map(|number| number.to_string()));
    let launch = |names: &[String]| {
        // Most contents stand under several names.
        let content = |name: &String| format!("{}\n", name.len());
        names.iter().for_each(|name| hosts.write(&format!("data/{name}"), content(name)));
        let mut run = hosts.run("-H a --stage=data cat");
        let done = run.args(names.iter().map(|name| format!("data/{name}"))).finish().ok();
        assert_eq!(done.stdout, String::from_iter(names.iter().map(content)));
    };
    launch(&names);
    names.push("new".into());
    launch(&names);
    let cache = fs::read_dir(hosts.folder().join("a/.cache/ragtag")).unwrap();
    assert_eq!(cache.count(), 2, "only files and work remain");
}

#[test]
fn a_cache_that_cannot_be_written_is_named() {
    let hosts = Hosts::new();
    hosts.write("a/.cache", "a file");
    hosts.run("-H a --stage /bin/true").finish().fails_with(&["a: cannot stage", "XDG_CACHE_HOME"]);
}

#[test]
fn each_kind_builds_once_and_runs_its_own_product() {
    let hosts = Hosts::new();
    hosts.write("p.c", "#include <stdio.h>\nint main(void) { return puts(NAME) < 0; }");
    hosts.write("c/bin/getconf", "#!/bin/sh\necho glibc 2.17");
    let build = r#"echo $HOST >>builds; cc -DNAME="\"by $HOST\"" -o p p.c"#;
    let done = hosts.run("-H a,b,c --build").args([build, "./p"]).finish().ok();
    assert_eq!(done.lines(""), ["by a", "by a", "by c"]);
    assert_eq!(fs::read_to_string(hosts.folder().join("builds")).unwrap().lines().count(), 2);

    // A tool that finds its product up to date would hand one kind's code to the other.
    let lazy = |file| format!("[ -e {file} ] || cc -DNAME='\"{{kind}}\"' -o {file} p.c");
    hosts.run("-H a,c --build").args([&lazy("q"), "./q"]).finish().fails_with(&["put {kind}"]);
    let done = hosts.run("-H a,c --build").args([&lazy("q{kind}"), "./q{kind}"]).finish().ok();
    assert_ne!(done.lines("")[0], done.lines("")[1]);
}

#[test]
fn a_failed_build_shows_its_errors() {
    let hosts = Hosts::new();
    let done = hosts.run("-H a --build").args(["echo p.c:1: oops >&2; false", "./p"]).finish();
    done.fails_with(&["p.c:1: oops"]).fails_with(&["a: the build for", "failed"]);
    hosts.run("--build true ./p").finish().fails_with(&["the build made no ./p"]);
}

#[test]
fn a_program_that_does_not_fit_is_one_line() {
    let hosts = Hosts::new();
    let refuses = |words: &str, expected: &[&str]| {
        let done = hosts.run(words).finish().fails_with(expected);
        assert_eq!((done.stderr.lines().count(), &*done.stdout), (1, ""), "{}", done.stderr);
    };
    hosts.write("a/bin/tool", "#!/bin/sh\necho ran");
    refuses("-H a,b tool", &["b: tool is not on the PATH"]);
    refuses("-H a ./absent", &["a: ./absent is not there"]);
    refuses("-H a ./a", &["a: ./a is not an executable file"]);

    hosts.write("sparc", b"\x7fELF\x02\x02\x01\0\0\0\0\0\0\0\0\0\0\x02\0\x2b\0\0\0\x01");
    let own = rustix::system::uname().machine().to_str().unwrap().to_owned();
    refuses("-H a ./sparc", &["a: ./sparc", "sparc64", &own]);
    refuses("./sparc", &["./sparc", "sparc64", &own]);

    hosts.write("p.c", "int main(void) { return 0; }");
    let compile =
        "mkdir lib; cc -shared -o lib/libgone.so p.c; cc -o p p.c -Wl,--no-as-needed -Llib -lgone";
    Command::new("sh").args(["-c", compile]).current_dir(hosts.folder()).finish().ok();
    refuses("-H a ./p", &["a: ./p", "libgone.so"]);
    hosts.run("-H a -x LD_LIBRARY_PATH=lib ./p").finish().ok();

    hosts.set_arch("c", "sparc64");
    hosts.ragtag("info -H c").finish().fails_with(&["c: ", "sparc64", "--agent"]);
}
