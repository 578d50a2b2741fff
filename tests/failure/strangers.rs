use std::io::{ErrorKind, Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::process::Stdio;

use crate::ranks::{launch, own_sockets, own_tcp_sockets};
use crate::support::{DEADLINE, Run, when_rank};

/// A hello from rank 0 of a job with another secret.
fn hello(version: u8) -> Vec<u8> {
    [b"ragtag\0".as_slice(), &[version], &[0; 56]].concat()
}

/// Returns what the rank said before it hung up.
fn await_hang_up(mut stream: TcpStream) -> Vec<u8> {
    stream.set_read_timeout(Some(DEADLINE)).unwrap();
    let mut said = Vec::new();
    if let Err(error) = stream.read_to_end(&mut said) {
        assert_eq!(error.kind(), ErrorKind::ConnectionReset);
    }
    said
}

#[test]
fn strangers_are_dropped_and_the_job_goes_on() {
    when_rank(|| {
        let job = ragtag::init()?;
        match job.rank() {
            0 => drop(std::io::stdin().read_line(&mut String::new())?),
            3 => println!("port {}", own_tcp_sockets().iter().find(|it| it.2).unwrap().1),
            _ => {}
        }
        // Rank 3 is dialled for the first time by ranks 0 and 1, through a full lobby.
        job.broadcast(0, 0_u8)?;
        assert_eq!(job.all_to_all(&[job.rank(); 4])?, [0, 1, 2, 3]);
        assert!(own_sockets().len() < 280);
        job.finish()
    });
    let mut process = launch("-n 4").stdin(Stdio::piped()).start();
    let port: u16 = process.await_lines("port ", 1)[0].parse().unwrap();
    let call = |bytes: &[u8]| {
        let mut stream = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).unwrap();
        // The rank may hang up before the last byte.
        let _ = stream.write_all(bytes);
        stream
    };
    for garbage in [b"GET / HTTP/1.1\r\n".repeat(9), vec![0xff; 1 << 20], hello(200)] {
        assert_eq!(await_hang_up(call(&garbage)), [0_u8; 0]);
    }
    let wrong_proof = [hello(1), vec![0; 32], vec![1; 500]].concat();
    assert!(await_hang_up(call(&wrong_proof)).len() <= 96);

    let openings = [Vec::new(), b"rag".to_vec(), hello(1)];
    let mut lingering: Vec<_> = openings.iter().cycle().take(400).map(|it| call(it)).collect();
    await_hang_up(lingering.remove(0));
    drop(process.child.stdin.take());
    assert_eq!(process.finish().ok().stderr, "");
}
