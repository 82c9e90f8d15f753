//! This process's links to workers, opened when first needed: one for data and one for calls to each.

use std::sync::Arc;
use std::time::Duration;

use callsheet_protocol::Result;
use callsheet_protocol::buffer::Payload;
use callsheet_protocol::ids::{Host, PeerId, Run};
use callsheet_protocol::messages::{Selection, ToHost, Watched};
use callsheet_transport::net::{Handler, Link, limit_silence};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::Session;
use super::data_link::{DataLink, Fetched};
use crate::actors::CallLink;
use crate::values::Value;

/// A data link is closed after it has been idle for the first time, or the second if there are more than this many.
const IDLE_TIMES: [Duration; 2] = [Duration::from_secs(60), Duration::from_secs(1)];
const DATA_LINKS_KEPT: usize = 64;

/// Whoever opens a call link holds this lock meanwhile, so that all calls to one worker share one order.
type CallLinkCell = Arc<Mutex<Option<Arc<CallLink>>>>;

#[derive(Default)]
pub(super) struct Hosts {
    data: Mutex<FxHashMap<PeerId, Arc<DataLink>>>,
    calls: Mutex<FxHashMap<Host, CallLinkCell>>,
}

impl Hosts {
    /// For a worker that has left. If it is merely frozen, its links would never end by themselves.
    pub fn forget(&self, worker: PeerId) {
        let data = self.data.lock().remove(&worker);
        if let Some(link) = data {
            link.abandon();
        }
        let cells: Vec<_> = self.calls.lock().extract_if(|host, _| host.id == worker).collect();
        cells.iter().filter_map(|(_, cell)| cell.try_lock()?.take()).for_each(|calls| calls.link.close());
    }

    /// Without this, every worker of a large cluster would in time have a link to every other.
    pub fn close_idle(&self) {
        let mut links = self.data.lock();
        let surplus = links.len().saturating_sub(DATA_LINKS_KEPT);
        let mut idle: Vec<_> = links.extract_if(|_, link| link.is_idle(IDLE_TIMES[1])).take(surplus).collect();
        idle.extend(links.extract_if(|_, link| link.is_idle(IDLE_TIMES[0])));
        drop(links);
        idle.iter().for_each(|(_, link)| link.close());
    }

    pub fn close(&self) {
        let data = std::mem::take(&mut *self.data.lock());
        data.values().for_each(|link| link.close());
        let calls = std::mem::take(&mut *self.calls.lock());
        calls.values().filter_map(|cell| cell.try_lock()?.take()).for_each(|calls| calls.link.close());
    }
}

impl Session {
    /// Fetches a result from a worker. `then` must not block, and is never called on this thread.
    pub fn fetch(
        self: &Arc<Self>,
        host: Host,
        wanted: Selection,
        size: u64,
        then: impl FnOnce(Fetched) + Send + 'static,
    ) {
        self.data_link(host).fetch(wanted, size, Box::new(then));
    }

    pub(super) fn upload(self: &Arc<Self>, host: Host, result: Run, payload: Payload) {
        self.data_link(host).put(result, payload);
    }

    pub(crate) fn stored_here(&self, result: Run) -> Option<Value> {
        self.embedding()?.stored(result)
    }

    fn data_link(self: &Arc<Self>, host: Host) -> Arc<DataLink> {
        let mut links = self.hosts.data.lock();
        if let Some(link) = links.get(&host.id) {
            link.note_use();
            return Arc::clone(link);
        }
        links.retain(|_, link| !link.is_closed());
        Arc::clone(links.entry(host.id).or_insert(DataLink::new(self, host)))
    }

    /// Blocks while it connects.
    pub(crate) fn call_link(&self, host: Host) -> Result<Arc<CallLink>> {
        let mut cells = self.hosts.calls.lock();
        if !cells.contains_key(&host) {
            let is_open = |cell: &CallLinkCell| cell.lock().as_ref().is_some_and(|link| !link.is_closed());
            cells.retain(|_, cell| Arc::strong_count(cell) > 1 || is_open(cell));
        }
        let cell = Arc::clone(cells.entry(host).or_default());
        drop(cells);
        let mut cell = cell.lock();
        match cell.as_ref().filter(|link| !link.is_closed()) {
            Some(link) => Ok(Arc::clone(link)),
            None => Ok(Arc::clone(cell.insert(Arc::new(CallLink::open(self, host)?)))),
        }
    }

    /// Opens a link to a worker or an executor. It blocks while it connects.
    pub fn dial(&self, host: Host, handler: impl Handler) -> Result<Arc<Link>> {
        self.dial_unread(host, handler).inspect(|link| link.resume())
    }

    /// The same, but nothing is read until the link is resumed.
    pub fn dial_unread(&self, host: Host, handler: impl Handler) -> Result<Arc<Link>> {
        self.watch(Watched::Peer(host.id));
        let stream = self.dialler.connect(host.address)?;
        limit_silence(&stream.socket, self.control.terms().worker_timeout)?;
        let link = Link::new(stream, handler)?;
        link.enqueue(&ToHost::Open(self.node));
        Ok(link)
    }
}
