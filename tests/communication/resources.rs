//! What a rank takes from its machine. Each test has processes of its own to measure.

use std::fs;
use std::process::Command;
use std::thread::sleep;
use std::time::Duration;

use ragtag::{Job, Sum};
use rustix::time::{ClockId, clock_gettime};

use crate::ranks::{alone, launch, own_sockets, own_tcp_sockets};
use crate::support::{Run, eventually, when_rank};

fn peak_mib() -> usize {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    line.trim_end_matches("kB").trim().parse::<usize>().unwrap() >> 10
}

#[test]
fn repeated_jobs_leak_no_thread_and_no_descriptor() {
    when_rank(|| {
        let count =
            || ["task", "fd"].map(|it| fs::read_dir(format!("/proc/self/{it}")).unwrap().count());
        let before = count();
        for round in 0..20 {
            let job = Job::builder().private_pool().init()?;
            assert_eq!(job.install(|| job.all_reduce(1, Sum))?, 1);
            ragtag::testing::cluster(&[2, 1, 1], |job| {
                if round % 5 == 0 && job.rank() == 1 {
                    job.abort("on purpose");
                }
                assert_eq!(job.all_to_all(&[0_u8; 3]).is_err(), round % 5 == 0);
            });
            if round % 2 == 0 {
                job.finish()?;
            }
        }
        eventually("threads and descriptors to end", || (count() == before).then_some(()));
        Ok(())
    });
    alone().finish().ok();
}

#[test]
fn one_rank_opens_no_socket() {
    when_rank(|| {
        let inherited = own_sockets();
        let job = ragtag::init()?;
        assert_eq!(job.send_recv(0, 0, 0, &[job.all_reduce(1, Sum)?])?, [1]);
        assert_eq!(own_sockets(), inherited);
        assert_eq!(own_tcp_sockets(), []);
        job.finish()
    });
    alone().finish().ok();
}

#[test]
fn one_machine_listens_on_loopback_only() {
    when_rank(|| {
        let job = ragtag::init()?;
        for (address, ..) in own_tcp_sockets().into_iter().filter(|socket| socket.2) {
            let address = u32::from_str_radix(&address, 16).unwrap().to_ne_bytes();
            println!("listens on {}", std::net::Ipv4Addr::from(address));
        }
        job.finish()
    });
    assert_eq!(launch("-n 2").finish().ok().lines("listens on "), ["127.0.0.1"; 2]);
}

#[test]
fn large_sends_and_in_place_reductions_need_no_second_copy() {
    when_rank(|| {
        let job = ragtag::init()?;
        let mut data = [job.rank() as u128 + 1].repeat(8 << 20);
        let before = peak_mib();
        job.barrier()?;
        if job.rank() == 0 { job.send(1, 0, &data) } else { job.recv_into(0, 0, &mut data) }?;
        job.all_reduce_in_place(&mut data, Sum)?;
        assert_eq!(data.last(), Some(&2));
        assert!(peak_mib() < before + 40, "128 MiB took {} more", peak_mib() - before);
        job.finish()
    });
    launch("-n 2").finish().ok();
}

#[test]
fn ranks_that_wait_five_seconds_use_under_one_percent_of_a_core() {
    when_rank(|| {
        let job = ragtag::init()?;
        let used = || Duration::try_from(clock_gettime(ClockId::ProcessCPUTime)).unwrap();
        let before = used();
        if job.rank() == 0 {
            sleep(Duration::from_secs(5));
        }
        job.barrier()?;
        assert!(used() - before < Duration::from_millis(50), "{:?}", used() - before);
        job.finish()
    });
    launch("-n 2").finish().ok();
}

#[test]
fn two_hundred_ranks_fit_in_1024_descriptors_with_few_links_each() {
    when_rank(|| {
        let job = ragtag::init()?;
        let inherited = own_sockets().len();
        assert_eq!(job.all_gather(job.rank())?, Vec::from_iter(0..200));
        assert_eq!(job.all_to_all(&[job.rank(); 200])?, Vec::from_iter(0..200));
        // Three patterns of at most 2 log P links each.
        assert!(own_sockets().len() < inherited + 48);
        job.barrier()?;
        println!("finishing");
        job.finish()
    });
    let (inner, mut shell) = (launch("-n 200"), Command::new("sh"));
    shell.args(["-c", r#"ulimit -n 1024 && exec "$@" </dev/null"#, "sh"]);
    let done = shell.arg(inner.get_program()).args(inner.get_args()).finish().ok();
    assert_eq!(done.lines("finishing").len(), 200);
}
