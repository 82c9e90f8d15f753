//! `callsheet scheduler`.

use std::ffi::OsString;
use std::io::{IsTerminal, stdout};
use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener, ToSocketAddrs};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use callsheet_protocol::connection_file::{ConnectionFile, secret_from_environment};
use callsheet_scheduler::{Ending, STOP_PATIENCE, Settings, StateFolder};
use callsheet_transport::{handshake, net};
use futures_util::future::select;
use rustix::process::{Signal, getpid, kill_process};
use tokio::signal::unix::{SignalKind, signal};
use tracing::level_filters::LevelFilter;

use super::ClusterChoice;
use super::encryption::Encryption;
use super::logging;
use super::network::{self, Binding};
use crate::launch::{self, LaunchCommand};
use crate::supervised::Supervised;
use crate::temporary_folder::{self, TemporaryFolder};
use crate::{Error, ErrorKind, Result};

const LOOPBACK: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);
const DASHBOARD_PORT: u16 = 8787;
const TIMEOUT_MIN: Duration = Duration::from_millis(100);
const REBIND_PATIENCE: Duration = Duration::from_secs(2);
/// How long a scheduler whose parent has gone may take to tell its peers.
const FAREWELL_PATIENCE: Duration = Duration::from_secs(2);
/// After this many deaths in a row, what a temporary journal holds is taken for the cause.
const DEATHS_MAX: u32 = 20;
/// The exit status that has a supervisor try again: `EX_TEMPFAIL`.
const TRY_AGAIN: u8 = 75;

#[derive(clap::Args)]
pub struct Options {
    /// Where the dashboard listens: HOST:PORT, or :PORT for the scheduler's host [default: port 8787 if it is free]
    #[arg(long, value_name = "ADDRESS", value_parser = parse_address)]
    dashboard_address: Option<(Option<IpAddr>, u16)>,
    /// Keep a journal, the secret and the ports here, so that the cluster goes on when this command is run again
    /// [default: a temporary folder, and a scheduler that dies is started again at once]
    #[arg(long, value_name = "DIR")]
    state_dir: Option<PathBuf>,
    /// Keep no temporary journal, and let the scheduler's death end the cluster
    #[arg(long)]
    no_restart: bool,
    /// A supervisor's folder for the journal
    #[arg(long, hide = true)]
    temporary_dir: Option<PathBuf>,
    /// How often in a row the supervised scheduler has died
    #[arg(long, hide = true)]
    deaths: Option<u32>,
    /// The supervisor is this command, and leaves the printing of the link to its child
    #[arg(long, hide = true)]
    announce: bool,
    /// Seconds of silence after which a worker is given up
    #[arg(long, value_name = "SECONDS", default_value = "10", value_parser = parse_timeout)]
    worker_timeout: Duration,
    /// Seconds for which the work of a silent or cut-off client is kept
    #[arg(long, value_name = "SECONDS", default_value = "60", value_parser = parse_timeout)]
    client_timeout: Duration,
    #[command(flatten)]
    cluster: ClusterChoice,
    #[command(flatten)]
    binding: Binding,
    /// An address that others reach it at, if not its own, as behind a NAT; it may be repeated
    #[arg(long, value_name = "HOST[:PORT]", value_parser = network::parse_advertised, help_heading = "Network")]
    advertise: Vec<SocketAddr>,
    #[command(flatten)]
    encryption: Encryption,
}

fn parse_address(text: &str) -> Result<(Option<IpAddr>, u16), &'static str> {
    let port_alone = text.strip_prefix(':').unwrap_or(text).parse().map(|port| (None, port));
    let resolved = || text.to_socket_addrs().ok()?.min().map(|address| (Some(address.ip()), address.port()));
    port_alone.ok().or_else(resolved).ok_or("expected HOST:PORT or :PORT, such as 127.0.0.1:8787")
}

fn parse_timeout(text: &str) -> Result<Duration, &'static str> {
    let timeout = super::parse_seconds(text).ok().filter(|timeout| *timeout >= TIMEOUT_MIN);
    timeout.ok_or("expected a number of seconds from 0.1 to 10000000")
}

/// `words` are the command's arguments, with its settings. It returns the exit status.
pub fn run(options: &Options, words: Vec<OsString>) -> u8 {
    // SAFETY: no handler is installed. A write past a limit on file sizes is then an error that can be explained.
    unsafe { libc::signal(libc::SIGXFSZ, libc::SIG_IGN) };
    callsheet_os::signals::outlive(callsheet_os::signals::WARNINGS);
    if options.state_dir.is_none() && options.deaths.is_none() && !options.no_restart {
        return supervise(options, words).unwrap_or_else(|error| super::output::fail(&error));
    }
    let mut has_served = options.deaths > Some(0);
    match serve(options, &mut has_served) {
        Ok(Ending::Crashed) => TRY_AGAIN,
        Ok(Ending::Final | Ending::Interim) => 0,
        Err(error) => match super::output::fail(&error) {
            // A full disk, or a port that is taken, may pass.
            _ if has_served && options.deaths.is_some() => TRY_AGAIN,
            status => status,
        },
    }
}

/// Runs the scheduler as a child, until that has ended for good.
fn supervise(options: &Options, mut words: Vec<OsString>) -> Result<u8> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let stop = runtime.block_on(async { stop_signal() })?;
    let (mut command, folder) = (LaunchCommand::this_program()?, TemporaryFolder::new());
    command.environment.push((logging::FILTER_VARIABLE.into(), logging::directives(LevelFilter::INFO).into()));
    words.extend(["--announce".into(), "--temporary-dir".into(), folder.path().into()]);
    let scheduler = Arc::new(Supervised::start_scheduler(&command, words, true)?);
    let signalled = Arc::clone(&scheduler);
    std::thread::Builder::new().spawn(move || {
        runtime.block_on(stop);
        signalled.terminate();
    })?;
    let status = scheduler.ending(Duration::MAX).unwrap_or_default();
    // One that was stopped between two lives has left its file.
    if let (Ok(path), Ok(Some(file))) = (options.cluster.path(), StateFolder::identity_in(folder.path())) {
        withdraw(&path, &file);
    }
    Ok(u8::from(!status.success() && status.signal().is_none()))
}

/// Ready after `SIGTERM` or Ctrl-C.
fn stop_signal() -> Result<impl Future<Output = ()> + use<>> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    Ok(async move { _ = select(std::pin::pin!(interrupt.recv()), std::pin::pin!(terminate.recv())).await })
}

/// Without a `--state-dir`, a folder that cannot be written is no reason to stop.
fn unless_temporary<T>(options: &Options, outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(error) if options.state_dir.is_none() => {
            tracing::warn!("the scheduler's death would end every job: {error}; set TMPDIR to a folder with room");
            Ok(None)
        }
        outcome => outcome.map(Some),
    }
}

fn serve(options: &Options, has_served: &mut bool) -> Result<Ending> {
    let (path, is_restarted) = (options.cluster.path()?, options.deaths > Some(0));
    let (is_durable, temporary) = (options.state_dir.is_some(), options.temporary_dir.clone());
    let own_file = Arc::new(OnceLock::new());
    let clear_up = {
        let (path, own_file) = (path.clone(), Arc::clone(&own_file));
        move || {
            if let Some(file) = own_file.get() {
                withdraw(&path, file);
            }
            if let Some(folder) = &temporary {
                let _ = std::fs::remove_dir_all(folder);
            }
        }
    };
    let will = clear_up.clone();
    launch::before_ending_with_parent(move || {
        will();
        if kill_process(getpid(), Signal::TERM).is_ok() {
            std::thread::sleep(FAREWELL_PATIENCE + if is_durable { STOP_PATIENCE } else { Duration::ZERO });
            will();
        }
    });
    let state = match (&options.state_dir, &options.temporary_dir) {
        (Some(folder), _) => Some(StateFolder::open(folder)?),
        (None, Some(folder)) => unless_temporary(options, StateFolder::open_temporary(folder))?,
        (None, None) => None,
    };
    if !is_durable
        && options.deaths >= Some(DEATHS_MAX)
        && let Some(state) = &state
    {
        state.drop_journal();
    }
    let before = unless_temporary(options, state.as_ref().map_or(Ok(None), StateFolder::identity))?.flatten();
    // Even without its folder it must be found, to tell its peers so.
    let before = before.or_else(|| ConnectionFile::read(&path).ok().filter(|_| is_restarted));
    let (host, ports) = (options.binding.host()?.unwrap_or(LOOPBACK), options.binding.port.clone().unwrap_or(0..=0));
    // Its own addresses come after the advertised ones.
    let port_before = before.as_ref().and_then(|before| before.addresses.last()).map(SocketAddr::port);
    let listener = match port_before.filter(|port| *ports.end() == 0 || ports.contains(port)) {
        Some(port) => rebind(host, port)?,
        None => net::bind(host, ports, "--port")?,
    };
    let dashboard_before = before.as_ref().and_then(|before| before.dashboard);
    let dashboard = bind_dashboard(host, options.dashboard_address, dashboard_before)?;
    let (bound, dashboard_address) =
        (listener.local_addr()?, dashboard.as_ref().map(TcpListener::local_addr).transpose()?);
    let with_port =
        |address: &SocketAddr| if address.port() == 0 { (address.ip(), bound.port()).into() } else { *address };
    let mut file = before.map_or_else(ConnectionFile::generate, Ok)?;
    file.secret = secret_from_environment()?.unwrap_or(file.secret);
    file.addresses = options.advertise.iter().map(with_port).chain(network::addresses_of(bound)?).collect();
    let is_https = dashboard_address.is_some_and(|address| options.encryption.covers_dashboard(address));
    (file.dashboard, file.tls) = (dashboard_address, options.encryption.covers_links(&file.addresses));
    let identity =
        (file.tls || is_https).then(|| options.encryption.identity(&file.addresses, state.as_ref())).transpose()?;
    let for_links = identity.clone().filter(|_| file.tls);
    file.certificate_sha256 = for_links.as_ref().map(|identity| identity.fingerprint());
    check_replaceable(&path, &file)?;
    unless_temporary(options, state.as_ref().map_or(Ok(()), |state| state.keep_identity(&file)))?;
    let token = file.secret.dashboard_token();
    let page = dashboard_address.map(|mut shown| {
        if shown.ip().is_unspecified() {
            shown.set_ip(file.addresses.first().map_or(LOOPBACK, SocketAddr::ip));
        }
        format!("{}://{shown}/", if is_https { "https" } else { "http" })
    });
    let link = page.as_ref().map(|page| format!("{page}?token={token}"));
    own_file.get_or_init(|| file.clone());
    let settings = Settings {
        cluster: file.clone(),
        identity: for_links,
        dashboard: link.clone(),
        worker_timeout: options.worker_timeout,
        client_timeout: options.client_timeout,
        state: state.as_ref(),
        supervisor: options.temporary_dir.as_deref().and_then(temporary_folder::owner_of),
        is_restarted,
        run_companion: launch::companion(path.clone()),
    };
    let served = callsheet_scheduler::run(listener, settings, async {
        let stop = stop_signal()?;
        if ConnectionFile::read(&path).as_ref() != Ok(&file) {
            file.write(&path)?;
        }
        *has_served = true;
        tracing::info!(addresses = ?file.addresses, tls = file.tls, file = %path.display(), "the scheduler is listening");
        if let Some((page, link)) = page.zip(link)
            && (!launch::is_child() || options.announce && !is_restarted)
        {
            // Output that is not a terminal is often kept where others can read it.
            let bare = format!("{page} (`callsheet status` prints the link with its token)");
            super::output::line(format!("Dashboard: {}", if stdout().is_terminal() { &link } else { &bare }))?;
        }
        #[cfg(feature = "dashboard")]
        if let Some(dashboard) = dashboard {
            let identity = identity.filter(|_| is_https);
            std::thread::spawn(move || {
                let start = |client| callsheet_dashboard::start(dashboard, identity, token, client);
                if let Err(error) = crate::Client::connect(path).and_then(start) {
                    tracing::error!("the dashboard could not start: {error}");
                }
            });
        }
        stop.await;
        tracing::info!("stopping");
        Ok(())
    });
    // While the cluster waits for the next scheduler, its file stays.
    if state.is_none() && options.temporary_dir.is_none() || served == Ok(Ending::Final) {
        clear_up();
    }
    served
}

/// The kernel frees a killed scheduler's port a moment after its lock.
fn rebind(host: IpAddr, port: u16) -> Result<TcpListener> {
    let began = Instant::now();
    loop {
        match net::bind(host, port..=port, "--port, though workers and clients look for the scheduler at the old one") {
            Err(_) if began.elapsed() < REBIND_PATIENCE => std::thread::sleep(REBIND_PATIENCE / 400),
            bound => return bound,
        }
    }
}

/// Unless a port is chosen, it is where it was before the restart, if that is free.
fn bind_dashboard(
    host: IpAddr,
    chosen: Option<(Option<IpAddr>, u16)>,
    before: Option<SocketAddr>,
) -> Result<Option<TcpListener>> {
    if !cfg!(feature = "dashboard") {
        let message = "this build has no dashboard; give it no address, or add the cargo feature `dashboard`";
        return chosen.map_or(Ok(None), |_| Err(Error::new(ErrorKind::Invalid, message)));
    }
    let host = chosen.and_then(|(host, _)| host).unwrap_or(host);
    let bind = |port| net::bind(host, port..=port, "--dashboard-address");
    let preferred = [before.map(|before| before.port()), chosen.is_none().then_some(DASHBOARD_PORT)];
    match chosen {
        Some((_, port @ 1..)) => bind(port),
        _ => preferred.into_iter().flatten().find_map(|port| bind(port).ok()).map_or_else(|| bind(0), Ok),
    }
    .map(Some)
}

/// Only an empty file, or that of a scheduler which has ended, may be overwritten.
fn check_replaceable(path: &Path, new: &ConnectionFile) -> Result<()> {
    let refusal =
        |why: String| Err(Error::new(ErrorKind::Invalid, format!("{why}, or choose another --scheduler-file")));
    match ConnectionFile::read(path) {
        Ok(old) => {
            let mut others = old.addresses.iter().filter(|address| !new.addresses.contains(address));
            let is_live =
                |address| handshake::connect(address, &old.secret, old.scheduler_privacy(), REBIND_PATIENCE).is_ok();
            others.find(|address| is_live(**address)).map_or(Ok(()), |address| {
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
fn withdraw(path: &Path, file: &ConnectionFile) {
    if ConnectionFile::read(path).is_ok_and(|current| current == *file) {
        let _ = std::fs::remove_file(path);
    }
}
