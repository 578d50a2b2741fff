//! Runs trials side by side, and keeps the output of those that fail.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{TryRecvError, channel};
use std::time::Instant;
use std::{env, hint, thread};

use crate::keeper::{LEFT_OVER, ORPHAN, TRIAL_VARIABLE};

/// A name for its output, and its command.
pub type Trial = (String, Vec<String>);

pub struct Outcome {
    pub passed: bool,
    pub output: String,
}

pub fn cpus() -> usize {
    thread::available_parallelism().unwrap().get()
}

/// Calls `work` while a thread spins for every two CPUs.
pub fn beside_a_hog<T>(work: impl FnOnce() -> T) -> T {
    thread::scope(|scope| {
        let hog = |_| {
            let (leash, held) = channel::<()>();
            scope.spawn(move || {
                while held.try_recv() == Err(TryRecvError::Empty) {
                    hint::spin_loop();
                }
            });
            leash
        };
        let _leashes = Vec::from_iter((0..cpus().div_ceil(2)).map(hog));
        work()
    })
}

/// The words that run one of this binary's ignored tests as a program.
pub fn own_test(name: &str) -> [String; 6] {
    let program = env::current_exe().unwrap();
    [program.to_str().unwrap(), "--exact", "--nocapture", "--ignored", "--quiet", name]
        .map(Into::into)
}

/// Runs named trials, `lanes` at a time. Gives their outcomes in order, and a summary.
pub fn run(trials: &[Trial], lanes: usize) -> (Vec<Outcome>, String) {
    let (start, cpu_before, next) = (Instant::now(), children_cpu_seconds(), AtomicUsize::new(0));
    let lane = || {
        let turns = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
        Vec::from_iter(turns.map_while(|at| Some((at, run_one(trials.get(at)?)))))
    };
    let mut outcomes = thread::scope(|scope| {
        let lanes = Vec::from_iter((0..lanes).map(|_| scope.spawn(lane)));
        Vec::from_iter(lanes.into_iter().flat_map(|lane| lane.join().unwrap()))
    });
    outcomes.sort_by_key(|(at, _)| *at);
    let outcomes = Vec::from_iter(outcomes.into_iter().map(|(_, outcome)| outcome));
    let count = |text| outcomes.iter().map(|it| it.output.matches(text).count()).sum::<usize>();
    let summary = format!(
        "{} failed, {} hangs, {} orphans, {} left-over files; {:.0} s, {:.0} CPU-seconds",
        outcomes.iter().filter(|it| !it.passed).count(),
        count("gave up waiting") + count("the test hung"),
        count(ORPHAN),
        count(LEFT_OVER),
        start.elapsed().as_secs_f64(),
        children_cpu_seconds() - cpu_before,
    );
    (outcomes, summary)
}

fn run_one((name, words): &Trial) -> Outcome {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("soak");
    fs::create_dir_all(&folder).unwrap();
    let path = folder.join(format!("{name}.{}.log", std::process::id()));
    let (log, temporary) = (File::create(&path).unwrap(), tempfile::tempdir().unwrap());
    // Some suites run programs as other users.
    fs::set_permissions(&temporary, Permissions::from_mode(0o1777)).unwrap();
    let [program, arguments @ ..] = own_test("keeper::keeper");
    let mut keeper = Command::new(program);
    keeper.args(arguments).env(TRIAL_VARIABLE, serde_json::to_string(words).unwrap());
    keeper.env("TMPDIR", temporary.path()).stdin(Stdio::null());
    let passed = keeper.stdout(log.try_clone().unwrap()).stderr(log).status().unwrap().success();
    let output = String::from_utf8_lossy(&fs::read(&path).unwrap()).into_owned();
    if passed {
        fs::remove_file(path).unwrap();
    } else {
        let cause = output.lines().skip_while(|line| !line.contains("panicked at")).nth(1);
        let cause = cause.or_else(|| output.lines().next_back());
        println!("{name} failed: {:.200}\n  see {}", cause.unwrap_or_default(), path.display());
    }
    Outcome { passed, output }
}

fn children_cpu_seconds() -> f64 {
    let stat = procfs::process::Process::myself().unwrap().stat().unwrap();
    (stat.cutime + stat.cstime) as f64 / procfs::ticks_per_second() as f64
}
