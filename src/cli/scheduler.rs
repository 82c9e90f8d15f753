//! `callsheet scheduler`.

use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener, ToSocketAddrs};
use std::path::{Path, PathBuf};

use callsheet_protocol::connection_file::ConnectionFile;
use callsheet_protocol::{handshake, net};
use futures_util::future::select;
use tokio::signal::unix::{SignalKind, signal};

use super::ClusterChoice;
use crate::{Client, Error, ErrorKind, Result, launch};

const LOOPBACK: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);
const DASHBOARD_PORT: u16 = 8787;

#[derive(clap::Args)]
pub struct Options {
    /// The loopback port for workers and clients; 0 picks a free one
    #[arg(long, default_value_t = 0)]
    port: u16,
    /// Where the dashboard listens: HOST:PORT, or :PORT for loopback [default: port 8787 if it is free]
    #[arg(long, value_name = "ADDRESS", value_parser = parse_address)]
    dashboard_address: Option<SocketAddr>,
    #[command(flatten)]
    cluster: ClusterChoice,
}

fn parse_address(text: &str) -> Result<SocketAddr, &'static str> {
    let on_loopback = text.strip_prefix(':').unwrap_or(text).parse().map(|port| SocketAddr::new(LOOPBACK, port));
    let resolved = || text.to_socket_addrs().ok()?.min();
    on_loopback.ok().or_else(resolved).ok_or("expected HOST:PORT or :PORT, such as 127.0.0.1:8787")
}

pub fn run(options: &Options) -> Result<()> {
    let path = options.cluster.path()?;
    let listener = net::bind(SocketAddr::new(LOOPBACK, options.port), "--port")?;
    let dashboard = bind_dashboard(options.dashboard_address)?;
    let file = ConnectionFile::generate(listener.local_addr()?)?;
    check_replaceable(&path, &file)?;
    let token = file.secret.dashboard_token();
    let mut shown = dashboard.local_addr()?;
    if shown.ip().is_unspecified() {
        shown.set_ip(LOOPBACK);
    }
    let link = format!("http://{shown}/?token={token}");
    let withdraw = withdrawal(path.clone(), file.clone());
    launch::before_ending_with_parent(withdraw.clone());
    let served = callsheet_scheduler::run(listener, file.secret.clone(), Some(link.clone()), async {
        let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
        file.write(&path)?;
        tracing::info!(address = %file.addresses[0], file = %path.display(), "the scheduler is listening");
        if !launch::is_child() {
            // Not through the log, which is often kept where others can read it.
            super::output::line(format!("Dashboard: {link}"))?;
        }
        std::thread::spawn(move || {
            if let Err(error) =
                Client::connect(path).and_then(|client| callsheet_dashboard::start(dashboard, token, client))
            {
                tracing::error!("the dashboard could not start: {error}");
            }
        });
        select(std::pin::pin!(interrupt.recv()), std::pin::pin!(terminate.recv())).await;
        tracing::info!("stopping");
        Ok(())
    });
    withdraw();
    served
}

fn bind_dashboard(chosen: Option<SocketAddr>) -> Result<TcpListener> {
    let bind = |address| net::bind(address, "--dashboard-address");
    let on_loopback = |port| bind(SocketAddr::new(LOOPBACK, port));
    chosen.map_or_else(|| on_loopback(DASHBOARD_PORT).or_else(|_| on_loopback(0)), bind)
}

/// Only an empty file, or that of a scheduler which has ended, may be overwritten.
fn check_replaceable(path: &Path, new: &ConnectionFile) -> Result<()> {
    let refusal =
        |why: String| Err(Error::new(ErrorKind::Invalid, format!("{why}, or choose another --scheduler-file")));
    match ConnectionFile::read(path) {
        Ok(old) => {
            let mut others = old.addresses.iter().filter(|address| !new.addresses.contains(address));
            others.find(|address| handshake::connect(**address, &old.secret).is_ok()).map_or(Ok(()), |address| {
                refusal(format!("{} belongs to the scheduler running at {address}; stop that one", path.display()))
            })
        }
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        Err(_) if path.metadata().is_ok_and(|file| file.is_file() && file.len() == 0) => Ok(()),
        Err(error) if error.kind() == ErrorKind::Io => Err(error),
        Err(_) => refusal(format!("{} exists and is not a connection file; delete it", path.display())),
    }
}

/// Deletes the connection file, unless another scheduler has replaced it.
fn withdrawal(path: PathBuf, file: ConnectionFile) -> impl Fn() + Clone + Send + Sync + 'static {
    move || {
        if ConnectionFile::read(&path).is_ok_and(|current| current == file) {
            let _ = std::fs::remove_file(&path);
        }
    }
}
