//! Fetches results from one worker, and puts values on it.
//!
//! One request is out at a time, which keeps its timing honest; what is asked for meanwhile joins the next one.

use std::collections::VecDeque;
use std::mem;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use callsheet_protocol::Error;
use callsheet_protocol::buffer::Payload;
use callsheet_protocol::ids::{Host, Run};
use callsheet_protocol::messages::{FromHost, Selection, ToHost, ToScheduler};
use callsheet_protocol::transfers::{Direction, LoggedTransfer, wall_clock};
use callsheet_transport::frame::{Frame, FrameError};
use callsheet_transport::net::{Handler, Link, pool};
use parking_lot::Mutex;

use super::Session;

/// A request grows to this size, so that the first of its results does not wait long for the last.
const REQUEST_BYTES_MAX: u64 = 16 << 20;
const REQUEST_RESULTS_MAX: usize = 1024;

/// How a fetch ended.
pub enum Fetched {
    /// Here it is.
    Value(Payload),
    /// The worker has it, but could not encode it.
    Unserialisable(Error),
    /// The worker cannot be reached, or no longer has it.
    Unavailable(String),
    /// This part must be asked for again, since those before it were larger than expected.
    Postponed,
}

struct Wanted {
    selection: Selection,
    size: u64,
    then: Box<dyn FnOnce(Fetched) + Send>,
}

pub(super) struct DataLink {
    session: Weak<Session>,
    host: Host,
    state: Mutex<State>,
    last_used: Mutex<Instant>,
}

#[derive(Default)]
struct State {
    link: Option<Arc<Link>>,
    connecting: bool,
    closed: bool,
    wanted: VecDeque<Wanted>,
    requested: Vec<Wanted>,
    requested_at: f64,
    unsent: Vec<(Run, Payload)>,
}

impl DataLink {
    pub fn new(session: &Arc<Session>, host: Host) -> Arc<Self> {
        Arc::new(Self {
            session: Arc::downgrade(session),
            host,
            state: Mutex::default(),
            last_used: Instant::now().into(),
        })
    }

    pub fn fetch(self: &Arc<Self>, selection: Selection, size: u64, then: Box<dyn FnOnce(Fetched) + Send>) {
        let mut state = self.state.lock();
        state.wanted.push_back(Wanted { selection, size, then });
        self.proceed(&mut state);
    }

    pub fn put(self: &Arc<Self>, result: Run, payload: Payload) {
        let mut state = self.state.lock();
        state.unsent.push((result, payload));
        self.proceed(&mut state);
    }

    pub fn is_closed(&self) -> bool {
        self.state.lock().closed
    }

    pub fn note_use(&self) {
        *self.last_used.lock() = Instant::now();
    }

    pub fn is_idle(&self, time: Duration) -> bool {
        let state = self.state.lock();
        let is_sending = state.link.as_ref().is_some_and(|link| !link.is_drained());
        if is_sending || state.connecting || !state.requested.is_empty() {
            self.note_use();
        }
        self.last_used.lock().elapsed() > time
    }

    pub fn close(&self) {
        if let Some(link) = self.state.lock().link.as_ref() {
            link.close();
        }
    }

    /// Fails what is waiting, even if the link is still being opened.
    pub fn abandon(self: &Arc<Self>) {
        self.close();
        let this = Arc::clone(self);
        pool::spawn(move || this.fail("it has left the cluster"));
    }

    fn proceed(self: &Arc<Self>, state: &mut State) {
        let Some(link) = &state.link else {
            if !mem::replace(&mut state.connecting, true) {
                state.closed = false;
                let this = Arc::clone(self);
                pool::spawn(move || this.connect());
            }
            return;
        };
        for (result, payload) in state.unsent.drain(..) {
            let (this, start, keys) = (Arc::clone(self), wall_clock(), [(result, payload.size())]);
            link.send_then(&ToHost::Put(result, payload), move || this.log(Direction::Outgoing, &keys, start));
        }
        if state.requested.is_empty() && !state.wanted.is_empty() {
            let mut bytes = 0;
            while let Some(wanted) = state.wanted.pop_front_if(|next| {
                bytes == 0 || (bytes + next.size <= REQUEST_BYTES_MAX && state.requested.len() < REQUEST_RESULTS_MAX)
            }) {
                bytes += wanted.size;
                state.requested.push(wanted);
            }
            state.requested_at = wall_clock();
            link.enqueue(&ToHost::Fetch(state.requested.iter().map(|wanted| wanted.selection).collect()));
            link.flush();
        }
    }

    fn connect(self: Arc<Self>) {
        let Some(session) = self.session.upgrade() else { return };
        match session.dial(self.host, Arrivals(Arc::clone(&self))) {
            Err(error) => self.fail(&error.to_string()),
            Ok(link) => {
                let mut state = self.state.lock();
                // Otherwise it has closed already, and what was waiting has been told.
                if mem::take(&mut state.connecting) {
                    state.link = Some(link);
                    self.proceed(&mut state);
                } else {
                    link.close();
                }
            }
        }
    }

    fn fail(&self, why: &str) {
        let failed = mem::replace(&mut *self.state.lock(), State { closed: true, ..State::default() });
        for wanted in failed.requested.into_iter().chain(failed.wanted) {
            (wanted.then)(Fetched::Unavailable(why.to_owned()));
        }
        if let Some(session) = self.session.upgrade() {
            let uploads = session.state.lock().uploads.bound_for(self.host);
            uploads.into_iter().for_each(|task| session.send(&ToScheduler::Relocate(task)));
        }
    }

    fn log(&self, direction: Direction, results: &[(Run, u64)], start: f64) {
        if let Some(worker) = self.session.upgrade().as_deref().and_then(Session::embedding) {
            worker.log_transfer(LoggedTransfer::of_blocks(direction, self.host.id, results, start));
        }
    }
}

struct Arrivals(Arc<DataLink>);

impl Handler for Arrivals {
    fn on_frame(&self, _: &Arc<Link>, frame: Frame<'_>) -> Result<(), FrameError> {
        let message = frame.decode()?;
        let mut state = self.0.state.lock();
        let values = match message {
            FromHost::Values(values) if (1..=state.requested.len()).contains(&values.len()) => values,
            _ => return Err(FrameError::Malformed("it answers no fetch".into())),
        };
        let unanswered = state.requested.split_off(values.len());
        let (postponed, whole): (Vec<_>, _) =
            unanswered.into_iter().partition(|wanted| wanted.selection.part.is_some());
        state.wanted.extend::<Vec<_>>(whole);
        let (requested, start) = (mem::take(&mut state.requested), state.requested_at);
        let arrived = requested.iter().zip(&values);
        let sizes = arrived
            .filter_map(|(wanted, value)| Some((wanted.selection.result, value.as_ref()?.as_ref().ok()?.size())));
        self.0.log(Direction::Incoming, &sizes.collect::<Vec<_>>(), start);
        self.0.proceed(&mut state);
        drop(state);
        for (wanted, value) in requested.into_iter().zip(values) {
            (wanted.then)(match value {
                Some(Ok(payload)) => Fetched::Value(payload),
                Some(Err(error)) => Fetched::Unserialisable(error),
                None => Fetched::Unavailable("it no longer has the result".into()),
            });
        }
        postponed.into_iter().for_each(|wanted| (wanted.then)(Fetched::Postponed));
        Ok(())
    }

    fn on_close(&self, reason: FrameError) {
        self.0.fail(&reason.to_string());
    }
}
