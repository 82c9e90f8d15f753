//! `callsheet scheduler`.

use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener, ToSocketAddrs};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use callsheet_protocol::connection_file::ConnectionFile;
use callsheet_protocol::{handshake, net};
use callsheet_scheduler::{Ending, Settings, StateFolder};
use futures_util::future::select;
use tokio::signal::unix::{SignalKind, signal};

use super::ClusterChoice;
use crate::{Client, Error, ErrorKind, Result, launch};

const LOOPBACK: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);
const DASHBOARD_PORT: u16 = 8787;
const TIMEOUT_MIN: Duration = Duration::from_millis(100);
const REBIND_PATIENCE: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub struct Options {
    /// The loopback port for workers and clients; 0 picks a free one
    #[arg(long, default_value_t = 0)]
    port: u16,
    /// Where the dashboard listens: HOST:PORT, or :PORT for loopback [default: port 8787 if it is free]
    #[arg(long, value_name = "ADDRESS", value_parser = parse_address)]
    dashboard_address: Option<SocketAddr>,
    /// Keep a journal, the secret and the ports here, so that the cluster goes on when this scheduler is started again
    #[arg(long, value_name = "DIR")]
    state_dir: Option<PathBuf>,
    /// Seconds of silence after which a worker is given up
    #[arg(long, value_name = "SECONDS", default_value = "10", value_parser = parse_timeout)]
    worker_timeout: Duration,
    /// Seconds for which the work of a silent or cut-off client is kept
    #[arg(long, value_name = "SECONDS", default_value = "60", value_parser = parse_timeout)]
    client_timeout: Duration,
    #[command(flatten)]
    cluster: ClusterChoice,
}

fn parse_address(text: &str) -> Result<SocketAddr, &'static str> {
    let on_loopback = text.strip_prefix(':').unwrap_or(text).parse().map(|port| SocketAddr::new(LOOPBACK, port));
    let resolved = || text.to_socket_addrs().ok()?.min();
    on_loopback.ok().or_else(resolved).ok_or("expected HOST:PORT or :PORT, such as 127.0.0.1:8787")
}

fn parse_timeout(text: &str) -> Result<Duration, &'static str> {
    let timeout = super::parse_seconds(text).ok().filter(|timeout| *timeout >= TIMEOUT_MIN);
    timeout.ok_or("expected a number of seconds from 0.1 to 10000000")
}

pub fn run(options: &Options) -> Result<()> {
    let path = options.cluster.path()?;
    let state = options.state_dir.as_deref().map(StateFolder::open).transpose()?;
    let before = state.as_ref().map(StateFolder::identity).transpose()?.flatten();
    let listener = match before.as_ref().filter(|_| options.port == 0) {
        Some(before) => rebind(before.addresses[0])?,
        None => net::bind(SocketAddr::new(LOOPBACK, options.port), "--port")?,
    };
    let dashboard = bind_dashboard(options.dashboard_address, before.as_ref().and_then(|before| before.dashboard))?;
    let mut file = before.map_or_else(|| ConnectionFile::generate(listener.local_addr()?), Ok)?;
    (file.addresses, file.dashboard) = (vec![listener.local_addr()?], Some(dashboard.local_addr()?));
    check_replaceable(&path, &file)?;
    state.as_ref().map(|state| state.keep_identity(&file)).transpose()?;
    let token = file.secret.dashboard_token();
    let mut shown = dashboard.local_addr()?;
    if shown.ip().is_unspecified() {
        shown.set_ip(LOOPBACK);
    }
    let link = format!("http://{shown}/?token={token}");
    let withdraw = withdrawal(path.clone(), file.clone());
    launch::before_ending_with_parent(withdraw.clone());
    let (secret, worker_timeout, client_timeout) =
        (file.secret.clone(), options.worker_timeout, options.client_timeout);
    let settings =
        Settings { secret, dashboard: Some(link.clone()), worker_timeout, client_timeout, state: state.as_ref() };
    let served = callsheet_scheduler::run(listener, settings, async {
        // A write past a limit on file sizes is then an error that can be explained.
        let _handled = signal(SignalKind::from_raw(libc::SIGXFSZ))?;
        let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
        if ConnectionFile::read(&path).as_ref() != Ok(&file) {
            file.write(&path)?;
        }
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
    // While the cluster waits for the next scheduler, its file stays.
    if state.is_none() || served == Ok(Ending::Final) {
        withdraw();
    }
    served.map(drop)
}

/// The kernel frees a killed scheduler's port a moment after its lock.
fn rebind(address: SocketAddr) -> Result<TcpListener> {
    let began = Instant::now();
    loop {
        match net::bind(address, "--port, though workers and clients look for the scheduler at the old one") {
            Err(_) if began.elapsed() < REBIND_PATIENCE => std::thread::sleep(REBIND_PATIENCE / 400),
            bound => return bound,
        }
    }
}

/// Unless a port is chosen, it is where it was before the restart, if that is free.
fn bind_dashboard(chosen: Option<SocketAddr>, before: Option<SocketAddr>) -> Result<TcpListener> {
    let bind = |address| net::bind(address, "--dashboard-address");
    let on_loopback = |port| bind(SocketAddr::new(LOOPBACK, port));
    let is_allowed = |before: &SocketAddr| {
        chosen.map_or(before.ip() == LOOPBACK, |chosen| (chosen.ip(), chosen.port()) == (before.ip(), 0))
    };
    let afresh = || chosen.map_or_else(|| on_loopback(DASHBOARD_PORT).or_else(|_| on_loopback(0)), bind);
    before.filter(is_allowed).and_then(|before| bind(before).ok()).map_or_else(afresh, Ok)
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
