//! Each subcommand at three sizes, beside the plain shell that moves the same bytes or starts the
//! same processes. Hosts `a` and `b` are mocked: their login is a local shell.

pub mod harness;

use std::path::Path;
use std::process::Command;

use harness::{Bench, Result, Role, Side};

const ROUNDS: usize = 3;
const RANKS: [usize; 3] = [2, 16, 160];
const BYTES: [usize; 3] = [1_000, 10_000_000, 100_000_000];
const FILES: [usize; 3] = [3, 100, 1_000];
const TASKS: [usize; 3] = [10, 500, 5_000];

const TEXT: &str = "seq -f 'step %012.0f has a residual of 1.234e-05' 99999999 | head -c $N >text";
const COPY: &str = "cat text | cat | wc -c";
const START: &str = "seq $N | xargs -P 0 -n 1 true";
const ECHO: &str = "seq $N | xargs -P $(nproc) -n 1 /bin/echo | wc -l";
const FOLDER: &str = "mkdir -p files; for i in $(seq $N); do seq $i $((i + 999)) >files/$i; done";

/// A name, its sizes, and three lines of shell in which `$N` is the size: what makes the input,
/// ragtag's, and the plain one, if any. The last two must print the same.
type Case = (&'static str, [usize; 3], [&'static str; 3]);

const CASES: &[Case] = &[
    ("run/ranks", RANKS, ["", "ragtag run -n $N true", START]),
    ("run/output", BYTES, [TEXT, "ragtag run cat text | wc -c", COPY]),
    ("run/input", BYTES, [TEXT, "cat text | ragtag run wc -c", "cat text | wc -c"]),
    (
        "run/tagged",
        BYTES,
        [TEXT, "ragtag run --tag-output cat text | wc -l", "cat text | sed 's/^/[0 a] /' | wc -l"],
    ),
    ("run/remote_output", BYTES, [TEXT, "ragtag run -H a cat text | wc -c", COPY]),
    (
        "run/second_rank_output",
        BYTES,
        [TEXT, "ragtag run -H a -n 2 sh -c '[ $RAGTAG_RANK = 0 ] || cat text' | wc -c", COPY],
    ),
    ("run/remote_input", BYTES, [TEXT, "ragtag run -H a wc -c <text", COPY]),
    (
        "run/stage_bytes",
        BYTES,
        [TEXT, "ragtag run -H a --stage=text true", "tar -c text | tar -x -C hosts"],
    ),
    (
        "run/stage_files",
        FILES,
        [FOLDER, "ragtag run -H a --stage=files true", "tar -c files | tar -x -C hosts"],
    ),
    ("info", RANKS, ["", "ragtag info -n $N >/dev/null", START]),
    ("info/check", [1, 4, 40], ["", "ragtag info -H a -n $N --check >/dev/null", ""]),
    ("cores", [1; 3], ["", "ragtag cores >/dev/null", ""]),
    ("rankfile", [1; 3], ["", "ragtag rankfile -n 1 cat {} >/dev/null", ""]),
    ("completions", [1; 3], ["", "ragtag completions bash >/dev/null", ""]),
    (
        "report",
        RANKS,
        ["ragtag run -n $N --trace trace \"$0\" --child", "ragtag report trace >/dev/null", ""],
    ),
    ("farm/tasks", TASKS, ["", "seq $N | ragtag farm /bin/echo | wc -l", ECHO]),
    ("farm/in_order", TASKS, ["", "ragtag farm -k --range 1-$N /bin/echo {} | wc -l", ECHO]),
    ("farm/remote", TASKS, ["", "ragtag farm -H a --range 1-$N /bin/echo {} | wc -l", ECHO]),
    ("farm/output", BYTES, [TEXT, "echo text | ragtag farm cat | wc -c", COPY]),
    ("farm/remote_output", BYTES, [TEXT, "echo text | ragtag farm -H a cat | wc -c", COPY]),
    (
        "farm/scratch",
        FILES,
        [
            FOLDER,
            "ragtag farm --range 1-$N --input files/{} --output hosts/{} cp files/{} hosts/{}",
            "seq $N | xargs -P $(nproc) -I {} dd if=files/{} of=hosts/{} conv=fsync",
        ],
    ),
    (
        "farm/resume",
        TASKS,
        [
            "ragtag farm --range 1-$N --log log true {}",
            "ragtag farm --range 1-$N --log log true {}",
            "",
        ],
    ),
];

fn main() -> Result<()> {
    harness::main(drive, |_| traced_job())
}

fn drive(bench: &Bench) -> Result<()> {
    let mut rows = Vec::new();
    for (name, sizes, [prepare, ours, plain]) in CASES {
        let mut sizes = sizes[..if bench.options.quick { 1 } else { 3 }].to_vec();
        sizes.dedup();
        for n in sizes {
            let (folder, printed) = (tempfile::tempdir()?, std::cell::OnceCell::new());
            let side = |side, role, line: &'static str| {
                let (folder, printed) = (folder.path(), &printed);
                Side::new(side, role, move |_| {
                    if printed.get().is_none() {
                        shell(bench, folder, n, prepare)?;
                    }
                    shell(bench, folder, n, "rm -rf hosts; mkdir hosts")?;
                    let harness::Output { text, seconds } = shell(bench, folder, n, line)?;
                    let first = printed.get_or_init(|| text.clone());
                    harness::ensure!(text == *first, "{name} printed {first:?}, and then {text:?}");
                    Ok(vec![seconds])
                })
            };
            let sides = [side("ragtag", Role::Subject, ours), side("plain", Role::Rival, plain)];
            let sides = &sides[..if plain.is_empty() { 1 } else { 2 }];
            rows.extend(bench.measure(ROUNDS, &[format!("{name}/{n}")], sides));
        }
    }
    harness::compare("Whole commands, with nothing staged before", &rows, |_| None);
    Ok(())
}

fn shell(bench: &Bench, folder: &Path, n: usize, line: &str) -> Result<harness::Output> {
    let ragtag = Path::new(env!("CARGO_BIN_EXE_ragtag")).with_file_name("");
    let mut command = Command::new("bash");
    command.args(["-ec", &format!("PATH=$1:$PATH N={n}\n{line}")]);
    command.arg(std::env::current_exe()?).arg(ragtag).current_dir(folder);
    command.env("RAGTAG_SSH", concat!(env!("CARGO_MANIFEST_DIR"), "/tests/launcher/mock-ssh"));
    // Cargo's library path would slow every start, on both sides.
    bench.run(command.env("MOCK_HOSTS", folder.join("hosts")).env_remove("LD_LIBRARY_PATH"))
}

/// Enough calls to fill a rank's part of the trace.
fn traced_job() -> Result<()> {
    let job = ragtag::init()?;
    for _ in 0..500 {
        job.par_range(0..job.size()).for_each(drop)?;
    }
    Ok(job.finish()?)
}
