//! The flags that say where a daemon listens.

use std::ffi::OsString;
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::ops::RangeInclusive;

use crate::{Error, ErrorKind, Result};

#[derive(clap::Args)]
#[command(next_help_heading = "Network")]
pub struct Binding {
    /// The address or name to listen on; 0.0.0.0 or :: for all [default: loopback for a scheduler, and for a worker
    /// the address that it reaches the scheduler from]
    #[arg(long, value_parser = parse_host, conflicts_with = "interface")]
    host: Option<IpAddr>,
    /// Listen on the address of this network interface, such as eth0 or ib0
    #[arg(long, value_name = "NAME")]
    interface: Option<String>,
    /// The port to listen on, or FIRST:LAST for the first that is free [default: any]
    #[arg(long, value_parser = parse_ports)]
    pub port: Option<RangeInclusive<u16>>,
}

impl Binding {
    pub fn host(&self) -> Result<Option<IpAddr>> {
        let Some(name) = &self.interface else { return Ok(self.host) };
        let usable = usable_interfaces()?;
        let own = usable.iter().filter(|interface| interface.name == *name).map(if_addrs::Interface::ip).min();
        own.map(Some).ok_or_else(|| {
            let mut names: Vec<_> = usable.iter().map(|interface| interface.name.as_str()).collect();
            names.sort_unstable();
            names.dedup();
            Error::new(
                ErrorKind::Invalid,
                format!("no interface `{name}` has an address; there are: {}", names.join(", ")),
            )
        })
    }
}

/// An IPv6 address that is local to a link means nothing without the name of the caller's interface.
fn usable_interfaces() -> Result<Vec<if_addrs::Interface>> {
    let is_usable = |interface: &if_addrs::Interface| interface.ip().is_ipv4() || !interface.is_link_local();
    Ok(if_addrs::get_if_addrs()?.into_iter().filter(is_usable).collect())
}

/// The addresses at which a listener can be reached.
pub fn addresses_of(bound: SocketAddr) -> Result<Vec<SocketAddr>> {
    if !bound.ip().is_unspecified() {
        return Ok(vec![bound]);
    }
    let mut hosts: Vec<_> = usable_interfaces()?.iter().map(if_addrs::Interface::ip).collect();
    let has_network = hosts.iter().any(|host| !host.is_loopback() && (host.is_ipv4() || bound.is_ipv6()));
    // A worker that came by loopback would listen there, out of the others' reach.
    hosts.retain(|host| (host.is_ipv4() || bound.is_ipv6()) && host.is_loopback() != has_network);
    hosts.sort_by_key(IpAddr::is_ipv6);
    Ok(hosts.into_iter().map(|host| SocketAddr::new(host, bound.port())).collect())
}

fn parse_host(text: &str) -> Result<IpAddr, &'static str> {
    let resolved = (text.trim_matches(['[', ']']), 0).to_socket_addrs().ok().and_then(Iterator::min);
    resolved.map(|address| address.ip()).ok_or("expected an IP address, or a name that resolves, without a port")
}

/// A missing port is 0.
pub fn parse_advertised(text: &str) -> Result<SocketAddr, &'static str> {
    let with_port = || text.to_socket_addrs().ok()?.min();
    let address = parse_host(text).ok().map(|host| SocketAddr::new(host, 0)).or_else(with_port);
    address
        .filter(|address| !address.ip().is_unspecified())
        .ok_or("expected HOST or HOST:PORT that others can reach, such as 203.0.113.7 or [2001:db8::7]:8786")
}

fn parse_ports(text: &str) -> Result<RangeInclusive<u16>, &'static str> {
    let (first, last) = text.split_once([':', '-']).unwrap_or((text, text));
    let range = first.parse().ok().zip(last.parse().ok()).map(|(first, last)| first..=last);
    range.filter(|range| !range.is_empty()).ok_or("expected a port or FIRST:LAST, such as 9000:9100")
}

/// The flags that give a child these settings.
pub fn words(listening: &callsheet_worker::Listening) -> impl Iterator<Item = OsString> {
    let host = listening.host.map(|host| format!("--host={host}"));
    let ports = listening.ports.as_ref().map(|ports| format!("--port={}:{}", ports.start(), ports.end()));
    let advertised = listening.advertised.map(|address| format!("--advertise={address}"));
    [host, ports, advertised].into_iter().flatten().map(OsString::from)
}
