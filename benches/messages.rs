//! Latency, bandwidth and message rate between two ranks, against each MPI over TCP and a bare
//! socket.

pub mod harness;
pub mod operations;

use std::io::{self, ErrorKind, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::thread;
use std::time::Instant;

use core_affinity::CoreId;
use harness::{Bench, Result, Role, Side, ensure};

/// Each case with the speed-up that it should reach.
const CASES: [(&str, f64); 9] = [
    ("ping_pong/8B/n2", 1.25),
    ("ping_pong/96KiB/n2", 1.0),
    ("ping_pong/4MiB/n2", 1.0),
    ("barrier/0B/n2", 1.25),
    ("all_reduce/8B/n2", 1.25),
    ("all_reduce/96KiB/n2", 1.25),
    ("all_reduce/16MiB/n2", 1.0),
    ("stream/8B/n2", 10.0),
    ("threaded_stream/8B/n2", 5.0),
];
/// Many short rounds, since a shared machine's speed changes from second to second.
const ROUNDS: usize = 15;
const MILLISECONDS: u32 = 60;

fn main() -> Result<()> {
    harness::main(drive, |arguments| match arguments {
        ["socket", first, second, budget, bytes] => {
            bare_socket([first.parse()?, second.parse()?], budget.parse()?, bytes.parse()?)
        }
        _ => operations::rank(arguments),
    })
}

fn drive(bench: &Bench) -> Result<()> {
    let mut rows = Vec::new();
    for (case, _) in CASES {
        let mut sides = operations::sides(bench, 2, MILLISECONDS)?;
        if let ("ping_pong", bytes) = operations::parse(case)? {
            sides.push(Side::new("socket", Role::Reference, move |_| {
                let mut command = harness::this_program()?;
                command.arg("socket").args(bench.two_cpus()?.map(|cpu| cpu.to_string()));
                command.args([bench.options.seconds(MILLISECONDS).to_string(), bytes.to_string()]);
                bench.run(&mut command)?.figures("seconds")
            }));
        }
        rows.extend(bench.measure(ROUNDS, &[case], &sides));
    }
    let target = |case: &str| CASES.iter().find(|it| it.0 == case).map(|it| it.1);
    harness::compare("Two ranks over TCP, for one call or one message one way", &rows, target);
    Ok(())
}

/// The limit for TCP: a ping-pong between two pinned threads that spin on their sockets.
fn bare_socket(cpus: [usize; 2], budget: f64, bytes: usize) -> Result<()> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let near = TcpStream::connect(listener.local_addr()?)?;
    let (far, _) = listener.accept()?;
    // It ends with the process.
    thread::spawn(move || -> Result<()> {
        let (mut far, mut received) = (Spinning::on(cpus[1], far)?, vec![0; bytes]);
        let data = vec![2; bytes];
        loop {
            far.read_exact(&mut received)?;
            far.write_all(&data)?;
        }
    });
    let (mut near, mut received) = (Spinning::on(cpus[0], near)?, vec![0; bytes]);
    let data = vec![1; bytes];
    let mut batch = |calls| {
        let start = Instant::now();
        for _ in 0..calls {
            near.write_all(&data)?;
            near.read_exact(&mut received)?;
        }
        Ok(start.elapsed().as_secs_f64())
    };
    batch(1)?;
    let seconds = harness::time_per_call(budget, batch)?;
    ensure!(received.iter().all(|&byte| byte == 2), "the socket gave wrong bytes");
    println!("seconds {}", seconds / 2.0);
    Ok(())
}

struct Spinning(TcpStream);

impl Spinning {
    fn on(cpu: usize, socket: TcpStream) -> Result<Self> {
        ensure!(core_affinity::set_for_current(CoreId { id: cpu }), "cannot pin to CPU {cpu}");
        socket.set_nodelay(true)?;
        socket.set_nonblocking(true)?;
        Ok(Self(socket))
    }
}

fn spin(mut attempt: impl FnMut() -> io::Result<usize>) -> io::Result<usize> {
    loop {
        match attempt() {
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            outcome => return outcome,
        }
    }
}

impl Read for Spinning {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        spin(|| self.0.read(buffer))
    }
}

impl Write for Spinning {
    fn write(&mut self, data: &[u8]) -> io::Result<usize> {
        spin(|| self.0.write(data))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}
