use std::path::Path;
use std::time::Duration;

use ragtag::Error;
use serde_json::Value;

use crate::support::{Run, example, ragtag};
use crate::{ODD_NAME, lopsided, traced};

fn read(path: &Path) -> Value {
    serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap()
}

fn events<'a>(trace: &'a Value, rank: usize, name: &'a str) -> impl Iterator<Item = &'a Value> {
    trace["traceEvents"]
        .as_array()
        .unwrap()
        .iter()
        .filter(move |it| it["pid"] == rank && it["name"] == name)
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap()
}

#[test]
fn a_trace_holds_waits_phases_bytes_and_items_on_one_clock() {
    let file = tempfile::NamedTempFile::new().unwrap();
    traced(file.path(), &[1, 1, 2], lopsided);
    let trace = read(file.path());
    let totals = trace["otherData"]["totals"].as_array().unwrap();
    assert!((8000.0..9500.0).contains(&number(&totals[0]["bytes_to"]["1"])), "{totals:?}");
    assert_eq!(totals.iter().map(|it| number(&it["items"])).sum::<f64>(), 300.0);

    let phase = |rank| events(&trace, rank, ODD_NAME).next().unwrap();
    let waiting = |rank| {
        events(&trace, rank, "barrier").map(|it| number(&it["args"]["waiting_us"])).sum::<f64>()
    };
    assert!(waiting(0) > 1e6 && waiting(2) > 1e6 && waiting(1) < 1e6);
    assert!(number(&phase(0)["args"]["waiting_us"]) > 1e6);
    // No rank leaves the barrier before the last has come, give or take a round trip.
    let last_arrival = number(&phase(1)["ts"]) + 1.5e6;
    assert!(
        (0..3)
            .all(|rank| number(&phase(rank)["ts"]) + number(&phase(rank)["dur"])
                > last_arrival - 1e5)
    );
}

#[test]
fn a_long_run_leaves_a_bounded_trace() {
    let file = tempfile::NamedTempFile::new().unwrap();
    traced(file.path(), &[1], |job| {
        for step in 0..100_000 {
            drop(job.phase("step"));
            drop(job.phase(&format!("step {step}")));
        }
    });
    let trace = read(file.path());
    assert!(trace["traceEvents"].as_array().unwrap().len() < 5000);
    assert_eq!(
        events(&trace, 0, "step").map(|it| number(&it["args"]["count"])).sum::<f64>(),
        100_000.0
    );
}

#[test]
fn rank_0_collects_the_records_without_leaving_anyone_waiting() {
    let file = tempfile::NamedTempFile::new().unwrap();
    traced(file.path(), &[1; 6], |job| match job.rank() {
        3 => assert!(matches!(job.recv::<u8>(0, 0), Err(Error::PeerGone { .. }))),
        5 => std::thread::sleep(Duration::from_millis(500)),
        _ => {}
    });
    assert!(
        read(file.path())["otherData"]["totals"].as_array().unwrap().iter().all(Value::is_object)
    );
}

#[test]
fn a_trace_that_cannot_be_written_stops_the_job_at_its_start() {
    let mut command = ragtag(["run", "-n", "2", "--trace", "/no/such/folder/trace.json"]);
    let finished = command
        .arg(example("hello"))
        .finish()
        .fails_with(&["/no/such/folder/trace.json", "cannot write"]);
    assert_eq!(finished.stdout, "");
}
