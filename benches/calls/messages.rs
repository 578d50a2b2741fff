//! Each case is a round trip, or a swap, of `n` items.

use std::time::Duration;

use ragtag::Element;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::harness::Result;
use crate::trial::{Case, Trial, digest, digest_by, value, values};

ragtag::element! {
    #[derive(Clone, Copy)]
    struct Particle {
        id: u32,
        position: [f64; 3],
    }
}

const PLAIN: &str = "send, recv_into";

pub const CASES: &[Case] = &[
    Case("recv", PLAIN, |t| receiving(t, || Ok(t.recv(t.other(), 0)?))),
    Case("recv_any", PLAIN, |t| receiving(t, || Ok(t.recv_any(0)?.1))),
    Case("recv_timeout", PLAIN, |t| {
        receiving(t, || Ok(t.recv_timeout(t.other(), 0, Duration::from_secs(60))?))
    }),
    Case("probe", PLAIN, |t| receiving(t, || Ok(t.recv(t.probe(None, 0)?.source(), 0)?))),
    Case("send_recv", "send_recv_into", |t| {
        let data = values(0..t.n);
        t.compare(|| Ok(digest(&t.send_recv(t.other(), t.other(), 0, &data)?)), swap(t))
    }),
    Case("start_send+start_recv", "send_recv_into", |t| {
        let mut data = values(0..t.n);
        let with_requests = || {
            let incoming = t.start_recv(t.other(), 0)?;
            let outgoing = t.start_send(t.other(), 0, std::mem::take(&mut data))?;
            let received = incoming.wait()?;
            data = outgoing.wait()?;
            Ok(digest(&received))
        };
        t.compare(with_requests, swap(t))
    }),
    Case("send/tuple", PLAIN, |t| elements(t, |i| (value(i), i), |it| it.0, |it| [it, 0.0])),
    Case("send/struct", PLAIN, |t| {
        let particle = |i| Particle { id: i as u32, position: [value(i); 3] };
        elements(t, particle, |it| it.position[2], |it| [it; 4])
    }),
    Case("send_value/floats", PLAIN, |t| serde_values(t, value, |&it| it)),
    Case("send_value/integers", PLAIN, |t| serde_values(t, |i| i as u64, |&it| it as f64)),
    Case("send_value/nested", PLAIN, |t| {
        let data = ("floats".to_owned(), values(0..t.n));
        let receive = || Ok(digest(&t.recv_value::<(String, Vec<f64>)>(t.other(), 0)?.1));
        t.compare(
            || round_trip(t, || t.send_value(t.other(), 0, &data), receive),
            plain_trip(t, data.1.clone(), |&it| it),
        )
    }),
];

fn round_trip(
    t: &Trial,
    send: impl FnOnce() -> ragtag::Result<()>,
    receive: impl FnOnce() -> Result<f64>,
) -> Result<f64> {
    if t.rank() == 0 {
        send()?;
        return receive();
    }
    let received = receive()?;
    send()?;
    Ok(received)
}

fn plain_trip<T: Element>(
    t: &Trial,
    data: Vec<T>,
    figure: impl Fn(&T) -> f64,
) -> impl FnMut() -> Result<f64> {
    let mut buffer = data.clone();
    move || {
        let receive = || {
            t.recv_into(t.other(), 0, &mut buffer)?;
            Ok(digest_by(&buffer, &figure))
        };
        round_trip(t, || t.send(t.other(), 0, &data), receive)
    }
}

fn swap(t: &Trial) -> impl FnMut() -> Result<f64> {
    let (data, mut buffer) = (values(0..t.n), vec![1.0; t.n]);
    move || {
        t.send_recv_into(t.other(), t.other(), 0, &data, &mut buffer)?;
        Ok(digest(&buffer))
    }
}

fn receiving(t: &Trial, receive: impl Fn() -> Result<Vec<f64>>) -> Result<()> {
    let data = values(0..t.n);
    t.compare(
        || round_trip(t, || t.send(t.other(), 0, &data), || Ok(digest(&receive()?))),
        plain_trip(t, data.clone(), |&it| it),
    )
}

/// Against arrays of floats that take as much memory.
fn elements<T: Element, const N: usize>(
    t: &Trial,
    item: fn(usize) -> T,
    figure: fn(&T) -> f64,
    twin: fn(f64) -> [f64; N],
) -> Result<()> {
    t.compare(
        plain_trip(t, (0..t.n).map(item).collect(), figure),
        plain_trip(t, (0..t.n).map(value).map(twin).collect(), |it| it[0]),
    )
}

fn serde_values<T: Element + Serialize + DeserializeOwned>(
    t: &Trial,
    item: fn(usize) -> T,
    figure: fn(&T) -> f64,
) -> Result<()> {
    let data: Vec<T> = (0..t.n).map(item).collect();
    let receive = || Ok(digest_by(&t.recv_value::<Vec<T>>(t.other(), 0)?, figure));
    t.compare(
        || round_trip(t, || t.send_value(t.other(), 0, &data), receive),
        plain_trip(t, data.clone(), figure),
    )
}
