//! The threads and clients that all requests of a process share. They start with the first request.

use std::collections::HashMap;
use std::io;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use object_store::ObjectStore;
use parking_lot::Mutex;
use tokio::runtime::{Builder, Runtime};

use super::connect::{Settings, connect};
use crate::url::Url;

const THREADS_MAX: usize = 8;
const LOOK_UP_EVERY: Duration = Duration::from_millis(100);
const CLIENTS_MAX: usize = 64;
/// After this a client is made again, and so takes up keys that were renewed in their file.
const CLIENT_LIFE: Duration = Duration::from_secs(300);

struct Client {
    store: Arc<dyn ObjectStore>,
    settings: Settings,
    made: Instant,
}

struct Shared {
    process: u32,
    runtime: Runtime,
    /// By scheme and host.
    clients: Mutex<HashMap<(String, String), Client>>,
}

/// A forked child, such as a data loader's, has its parent's connections without the threads. It leaves them alone.
fn shared() -> io::Result<&'static Shared> {
    static SHARED: Mutex<Option<&'static Shared>> = Mutex::new(None);
    let (mut slot, process) = (SHARED.lock(), std::process::id());
    if let Some(shared) = slot.filter(|shared| shared.process == process) {
        return Ok(shared);
    }
    let threads = std::thread::available_parallelism().map_or(1, usize::from).min(THREADS_MAX);
    let runtime =
        Builder::new_multi_thread().worker_threads(threads).thread_name("object-store").enable_all().build()?;
    Ok(slot.insert(Box::leak(Box::new(Shared { process, runtime, clients: Mutex::default() }))))
}

/// Waits on a channel, since `block_on` would panic if the caller is within a runtime of its own.
pub(super) fn run<T: Send + 'static>(work: impl Future<Output = io::Result<T>> + Send + 'static) -> io::Result<T> {
    let (sender, outcome) = mpsc::sync_channel(1);
    let task = shared()?.runtime.spawn(async move { drop(sender.send(work.await)) });
    loop {
        match outcome.recv_timeout(LOOK_UP_EVERY) {
            Err(mpsc::RecvTimeoutError::Timeout) if crate::INTERRUPT_CHECK.get().is_some_and(|check| check()) => break,
            Err(mpsc::RecvTimeoutError::Timeout) => {}
            Err(_) => return Err(io::Error::other("the store's client panicked; check its settings")),
            Ok(outcome) => return outcome,
        }
    }
    task.abort();
    Err(io::Error::other("it was interrupted"))
}

pub(super) fn store(url: &Url) -> io::Result<Arc<dyn ObjectStore>> {
    let (clients, settings) = (&shared()?.clients, Settings::from_environment());
    let name = (url.scheme.to_owned(), url.host.to_owned());
    let is_current = |client: &&Client| client.settings == settings && client.made.elapsed() < CLIENT_LIFE;
    if let Some(client) = clients.lock().get(&name).filter(is_current) {
        return Ok(Arc::clone(&client.store));
    }
    let store = connect(url, &settings)?;
    let mut clients = clients.lock();
    if clients.len() >= CLIENTS_MAX {
        clients.clear();
    }
    clients.insert(name, Client { store: Arc::clone(&store), settings, made: Instant::now() });
    Ok(store)
}
