//! Gathers a process's writes to boards, so that the scheduler gets a few posts a second however fast they come.

use std::collections::BTreeMap;
use std::mem;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use callsheet_protocol::board::{Axes, Cell, Dropped, Entry, Post, Trace, weight_of};
use callsheet_protocol::ids::{ActorId, JobId, Ref};
use callsheet_protocol::messages::{Query, ToScheduler};
use callsheet_protocol::views::Inspection;
use callsheet_transport::fork;
use callsheet_transport::net::pool;
use parking_lot::{Mutex, MutexGuard};
use rustc_hash::FxHashMap;

use crate::activity::Activity;
use crate::session::{Session, Uplink};
use crate::{RawFuture, Scope};

const INTERVAL: Duration = Duration::from_millis(100);
/// This much is posted early. If the scheduler is not reading, further lines, rows and rounds are dropped.
const GATHERED_BYTES_MAX: usize = 1 << 20;
/// Nothing is posted while the link holds this much. It is above what a submitter fills the link to.
const UNSENT_BYTES_MAX: usize = 8 << 20;

/// Writes to one job's board. No write blocks or fails: what does not fit is dropped and counted.
#[derive(Clone)]
pub struct Writer {
    session: Arc<Session>,
    job: JobId,
    actor: Option<ActorId>,
    is_rerun: bool,
}

pub(crate) struct Outbox {
    origin: Instant,
    /// Spares the lock to tasks and queries in a process that has written nothing.
    has_news: AtomicBool,
    gathered: Mutex<Gathered>,
}

#[derive(Default)]
struct Gathered {
    drafts: BTreeMap<JobId, Draft>,
    bytes: usize,
    rounds_begun: u64,
    is_timed: bool,
}

#[derive(Default)]
struct Draft {
    entries: Vec<Entry>,
    places: FxHashMap<Subject, usize>,
    dropped: Dropped,
}

#[derive(PartialEq, Eq, Hash)]
enum Subject {
    Line(Arc<str>, Arc<str>, bool),
    Row(Arc<str>, Arc<str>),
    Round(u64),
}

/// A round whose beginning was not dropped.
#[derive(Debug)]
pub struct Begun {
    number: u64,
    name: String,
    start: f64,
}

fn weight(entry: &Entry) -> usize {
    size_of::<(Entry, Subject)>()
        + match entry {
            Entry::Points { curve, line, trace, .. } => curve.len() + line.len() + trace.weight(),
            Entry::Row { table, key, cells, .. } => {
                let cells = cells.iter().flatten().map(|(column, cell)| column.len() + weight_of(cell));
                table.len() + key.len() + cells.sum::<usize>()
            }
            Entry::Round { name, .. } => name.len(),
        }
}

impl Default for Outbox {
    fn default() -> Self {
        Self { origin: Instant::now(), has_news: AtomicBool::new(false), gathered: Mutex::default() }
    }
}

impl Outbox {
    /// Posts what has gathered, unless the scheduler is far behind.
    pub fn flush(&self, link: &Uplink) {
        if self.has_news.load(Ordering::Acquire) {
            self.post(&mut self.gathered.lock(), link);
        }
    }

    fn clock(&self) -> f64 {
        self.origin.elapsed().as_secs_f64()
    }

    /// It sends under the lock, so that posts leave in the order in which they were written.
    fn post(&self, gathered: &mut Gathered, link: &Uplink) {
        if !link.wait_for_room(UNSENT_BYTES_MAX, Duration::ZERO) {
            return;
        }
        for (job, Draft { entries, dropped, .. }) in mem::take(&mut gathered.drafts) {
            link.send(&ToScheduler::Post(Box::new(Post { job, clock: self.clock(), entries, dropped })));
        }
        gathered.bytes = 0;
        self.has_news.store(false, Ordering::Release);
    }
}

/// A thread of the pool posts for as long as there is news, and then goes back to it.
fn post_regularly(session: &Arc<Session>) {
    let session = Arc::downgrade(session);
    pool::spawn(move || {
        loop {
            std::thread::sleep(INTERVAL);
            let Some(session) = session.upgrade() else { return };
            let mut gathered = session.board.gathered.lock();
            if gathered.drafts.is_empty() {
                gathered.is_timed = false;
                return;
            }
            session.board.post(&mut gathered, session.control());
        }
    });
}

impl Gathered {
    fn is_full(&self) -> bool {
        self.bytes >= GATHERED_BYTES_MAX
    }

    fn dropped(&mut self, job: JobId) -> &mut Dropped {
        &mut self.drafts.entry(job).or_default().dropped
    }

    fn has_room_for(&self, job: JobId, subject: &Subject) -> bool {
        !self.is_full() || self.drafts.get(&job).is_some_and(|draft| draft.places.contains_key(subject))
    }

    /// Adds an entry, in place of any about the same subject.
    fn put(&mut self, job: JobId, subject: Subject, entry: Entry) {
        let Draft { entries, places, .. } = self.drafts.entry(job).or_default();
        self.bytes += weight(&entry);
        let place = *places.entry(subject).or_insert(entries.len());
        match entries.get_mut(place) {
            Some(older) => self.bytes -= weight(&mem::replace(older, entry)),
            None => entries.push(entry),
        }
    }
}

impl Writer {
    /// For the scope's job.
    pub fn new(scope: &Scope) -> Self {
        let here = Activity::current().filter(|activity| Arc::ptr_eq(&activity.session, &scope.session));
        let is_rerun = here.as_ref().is_some_and(|activity| activity.is_rerun);
        let actor =
            here.and_then(|activity| if let Ref::Actor(actor) = activity.identity { Some(actor) } else { None });
        Self { session: Arc::clone(&scope.session), job: scope.job(), actor, is_rerun }
    }

    /// Whose board it writes to.
    pub fn job(&self) -> JobId {
        self.job
    }

    /// The actor that made it, if one did.
    pub fn actor(&self) -> Option<ActorId> {
        self.actor
    }

    /// Asks for the board's contents, with all that this process has written.
    pub fn read(&self) -> RawFuture {
        self.session.query(Query::Inspect(Inspection::Contents(self.job)))
    }

    /// The outbox, with room if any can be made, and due to be posted.
    fn open(&self) -> MutexGuard<'_, Gathered> {
        let outbox = &self.session.board;
        let mut gathered = outbox.gathered.lock();
        if gathered.is_full() {
            outbox.post(&mut gathered, self.session.control());
        }
        if !mem::replace(&mut gathered.is_timed, true) {
            post_regularly(&self.session);
        }
        outbox.has_news.store(true, Ordering::Release);
        gathered
    }

    /// Adds a point to one line of a chart.
    pub fn add_point(&self, curve: &Arc<str>, line: &Arc<str>, axes: &Arc<Axes>, point: (f64, f64)) {
        let subject = Subject::Line(Arc::clone(curve), Arc::clone(line), self.is_rerun);
        let gathered = &mut *self.open();
        if !point.0.is_finite() || !gathered.has_room_for(self.job, &subject) {
            gathered.dropped(self.job).points += 1;
            return;
        }
        let Draft { entries, places, .. } = gathered.drafts.entry(self.job).or_default();
        if let Some(Entry::Points { axes: known, trace, .. }) = places.get(&subject).map(|&place| &mut entries[place]) {
            if !Arc::ptr_eq(known, axes) {
                Arc::make_mut(known).update(axes);
            }
            gathered.bytes -= trace.weight();
            trace.push(point);
            gathered.bytes += trace.weight();
        } else {
            let (curve, line, axes) = (Arc::clone(curve), Arc::clone(line), Arc::clone(axes));
            let (trace, is_rerun) = (Trace::new(point), self.is_rerun);
            gathered.put(self.job, subject, Entry::Points { curve, axes, line, trace, is_rerun });
        }
    }

    /// Sets a row, which goes when its owner ends, or without cells removes it. `cells_cut` are counted as dropped.
    pub fn put_row(
        &self,
        table: &Arc<str>,
        owner: Option<ActorId>,
        key: Arc<str>,
        cells: Option<Vec<(String, Cell)>>,
        cells_cut: u64,
    ) {
        let subject = Subject::Row(Arc::clone(table), Arc::clone(&key));
        let mut gathered = self.open();
        if gathered.has_room_for(self.job, &subject) {
            gathered.put(self.job, subject, Entry::Row { table: Arc::clone(table), key, owner, cells });
            gathered.dropped(self.job).cells += cells_cut;
        } else {
            gathered.dropped(self.job).rows += 1;
        }
    }

    /// `None` if it was dropped.
    pub fn begin_round(&self, name: String) -> Option<Begun> {
        let mut gathered = self.open();
        if gathered.is_full() {
            gathered.dropped(self.job).rounds += 1;
            return None;
        }
        gathered.rounds_begun += 1;
        let (number, start) = (gathered.rounds_begun, self.session.board.clock());
        gathered.put(self.job, Subject::Round(number), Entry::Round { number, name: name.clone(), start, stop: None });
        Some(Begun { number, name, start })
    }

    /// An end is never dropped, or its round would seem to go on.
    pub fn end_round(&self, Begun { number, name, start }: Begun) {
        if fork::is_child() {
            return;
        }
        let stop = Some(self.session.board.clock());
        self.open().put(self.job, Subject::Round(number), Entry::Round { number, name, start, stop });
    }
}
