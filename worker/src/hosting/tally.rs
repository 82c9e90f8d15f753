//! What an actor has done since its last report, and what it is doing.

use std::collections::BTreeMap;
use std::mem;
use std::time::{Duration, Instant};

use callsheet_protocol::ids::{ActorId, PeerId};
use callsheet_protocol::measurements::{ActorReport, MethodReport};
use callsheet_protocol::messages::{CallId, Method};
use rustc_hash::FxHashMap;

use crate::mailbox::Mailbox;

/// Further names, which only a Python actor's `__getattr__` can bring, are not told apart.
const METHODS_MAX: usize = 256;

#[derive(Default)]
pub(super) struct Tally {
    /// Whether the scheduler has had a report, and nothing has changed since.
    pub is_reported: bool,
    /// The call that the actor's thread is in.
    serving: Option<(Method, Instant)>,
    /// Calls that go on beside later ones, each with its start once its event loop has come to it.
    pub background: BTreeMap<CallId, (Method, Option<Instant>)>,
    is_loop_running: bool,
    busy_since: Option<Instant>,
    busy: Duration,
    methods: Vec<MethodReport>,
    pub callers: FxHashMap<PeerId, u64>,
}

impl Tally {
    pub fn is_busy(&self) -> bool {
        self.busy_since.is_some()
    }

    pub fn set_serving(&mut self, method: Option<Method>, now: Instant) {
        self.serving = method.map(|method| (method, now));
        self.count_time(now);
    }

    pub fn set_loop_running(&mut self, is_running: bool) {
        self.is_loop_running = is_running;
        self.count_time(Instant::now());
    }

    fn count_time(&mut self, now: Instant) {
        self.busy += self.busy_since.map_or(Duration::ZERO, |since| now.saturating_duration_since(since));
        self.busy_since = (self.serving.is_some() || self.is_loop_running).then_some(now);
        self.is_reported = false;
    }

    pub fn report(&mut self, actor: ActorId, mailbox: &Mailbox) -> ActorReport {
        let (now, (queued, parked)) = (Instant::now(), mailbox.depth());
        self.count_time(now);
        self.is_reported = true;
        let begun = || self.background.values().filter_map(|(method, began)| Some((method, (*began)?)));
        let serving = self.serving.as_ref().map(|(method, began)| (method, *began));
        let (oldest, awaiting) = (serving.or_else(|| begun().min_by_key(|(_, began)| *began)), begun().count());
        ActorReport {
            actor,
            queued: (queued + self.background.len() - awaiting) as u32,
            parked: (parked + awaiting) as u32,
            calls: mailbox.calls(),
            busy: mem::take(&mut self.busy),
            current: oldest.map(|(method, began)| (mailbox.name_of(method), now.saturating_duration_since(began))),
            methods: mem::take(&mut self.methods),
            callers: self.callers.drain().collect(),
        }
    }

    pub fn method(&mut self, name: &str) -> &mut MethodReport {
        let known = self.methods.iter().position(|method| method.name == name);
        let index = known.or((self.methods.len() == METHODS_MAX).then_some(METHODS_MAX - 1)).unwrap_or_else(|| {
            self.methods.push(MethodReport { name: name.to_owned(), ..MethodReport::default() });
            self.methods.len() - 1
        });
        &mut self.methods[index]
    }
}
