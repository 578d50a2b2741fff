//! Chooses the addresses that a rank listens on.

use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use mio::net::TcpListener;

use crate::error::{Error, Result};
use crate::settings::{Interface, Ports, Settings};

/// Opens one listener for each address that peers may use.
pub(crate) fn listen(
    settings: &Settings,
    host: &str,
    one_machine: bool,
) -> Result<Vec<TcpListener>> {
    let failed = |problem| Error::startup(format!("{host} {problem}"));
    let mut addresses = Vec::new();
    if !one_machine || settings.interface.is_some() {
        addresses = usable_addresses(settings.interface.as_ref()).map_err(failed)?;
    }
    if one_machine {
        addresses = vec![Ipv4Addr::LOCALHOST.into()];
    }
    // An address can be listed and still refuse a listener, as a new IPv6 one does.
    let (mut listeners, mut problem) = (Vec::new(), String::new());
    for address in addresses {
        match bind(address, settings.ports.as_ref()) {
            Ok(listener) => {
                // Past the usual queue of 128, a rank that many dial at once would cost them a second.
                rustix::net::listen(&listener, i32::MAX).map_err(io::Error::from)?;
                listeners.push(listener);
            }
            Err(error) if error.kind() == io::ErrorKind::AddrInUse => {
                problem = format!("has no free port on {address}; RAGTAG_PORTS needs one per rank");
            }
            Err(error) => problem = format!("cannot listen on {address}: {error}"),
        }
    }
    if listeners.is_empty() { Err(failed(problem)) } else { Ok(listeners) }
}

fn usable_addresses(choice: Option<&Interface>) -> Result<Vec<IpAddr>, String> {
    let all = if_addrs::get_if_addrs().map_err(|error| format!("lists no interfaces: {error}"))?;
    let is_chosen = |interface: &&if_addrs::Interface| match choice {
        None => !interface.is_loopback(),
        Some(Interface::Named(name)) => interface.name == *name,
        Some(Interface::Subnet(subnet)) => subnet.contains(&interface.ip()),
    };
    let chosen: Vec<IpAddr> = all.iter().filter(is_chosen).map(if_addrs::Interface::ip).collect();
    if !chosen.is_empty() {
        return Ok(chosen);
    }
    let present: Vec<String> = all.iter().map(|it| format!("{} {}", it.name, it.ip())).collect();
    let wanted = match choice {
        None => "that other hosts can reach".to_owned(),
        Some(Interface::Named(name)) => format!("that matches RAGTAG_INTERFACE={name}"),
        Some(Interface::Subnet(subnet)) => format!("that matches RAGTAG_INTERFACE={subnet}"),
    };
    Err(format!("has no address {wanted}; it has {}", present.join(", ")))
}

fn bind(address: IpAddr, ports: Option<&Ports>) -> io::Result<TcpListener> {
    let Some(ports) = ports else { return TcpListener::bind(SocketAddr::new(address, 0)) };
    let attempts =
        ports.iter().cloned().flatten().map(|port| TcpListener::bind((address, port).into()));
    let is_taken = |error: &io::Error| error.kind() == io::ErrorKind::AddrInUse;
    let mut outcomes = attempts.filter(|outcome| !outcome.as_ref().is_err_and(is_taken));
    outcomes.next().unwrap_or_else(|| Err(io::ErrorKind::AddrInUse.into()))
}
