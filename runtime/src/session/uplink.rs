//! The link to the scheduler, as something that outlasts any one connection.

use std::sync::Arc;
use std::time::Duration;

use callsheet_protocol::messages::{Terms, ToScheduler};
use callsheet_transport::frame::Backlog;
use callsheet_transport::net::Link;
use parking_lot::{Condvar, Mutex};

/// The scheduler acknowledges with each heartbeat, and is asked to do so sooner when this much is kept.
const UNACKNOWLEDGED_BYTES_USUAL: u64 = 32 << 20;
/// A submitter waits while this much is kept, as it soon is while the scheduler is down.
const UNACKNOWLEDGED_BYTES_MAX: u64 = 256 << 20;

/// It keeps what it sends until the scheduler has that safe, and sends it again on a new connection.
pub struct Uplink {
    state: Mutex<State>,
    has_news: Condvar,
}

struct State {
    link: Arc<Link>,
    backlog: Backlog,
    terms: Terms,
    has_asked_for_acknowledgement: bool,
    is_in_doubt: bool,
    is_in_outage: bool,
    has_ended: bool,
}

impl Uplink {
    pub(super) fn new(link: Arc<Link>, terms: Terms) -> Arc<Self> {
        let (backlog, has_asked_for_acknowledgement, is_in_doubt, is_in_outage, has_ended) = Default::default();
        let state = State { link, backlog, terms, has_asked_for_acknowledgement, is_in_doubt, is_in_outage, has_ended };
        Arc::new(Self { state: Mutex::new(state), has_news: Condvar::new() })
    }

    /// Like [`Link::send`].
    pub fn send(&self, message: &ToScheduler) {
        self.write(message, |link| link.send(message));
    }

    /// Like [`Link::send_lazily`].
    pub fn send_lazily(&self, message: &ToScheduler) {
        self.write(message, |link| link.send_lazily(message));
    }

    /// Like [`Link::enqueue`].
    pub fn enqueue(&self, message: &ToScheduler) {
        self.write(message, |link| link.enqueue(message));
    }

    /// Like [`Link::release`].
    pub fn release(&self) {
        self.link().release();
    }

    /// Like [`Link::flush`].
    pub fn flush(&self) {
        self.link().flush();
    }

    /// Like [`Link::wait_for_room`]. It also waits while too much is unacknowledged.
    pub fn wait_for_room(&self, bytes: usize, patience: Duration) -> bool {
        let mut state = self.state.lock();
        let is_full = |state: &mut State| state.backlog.bytes() > UNACKNOWLEDGED_BYTES_MAX && !state.has_ended;
        if is_full(&mut state) && self.has_news.wait_while_for(&mut state, is_full, patience).timed_out() {
            return false;
        }
        let link = Arc::clone(&state.link);
        drop(state);
        link.wait_for_room(bytes, patience)
    }

    /// What the scheduler said when it last admitted this process.
    pub fn terms(&self) -> Terms {
        self.state.lock().terms
    }

    /// How long to keep trying a worker. `None` while the scheduler is away, or cannot say whether it is dead.
    pub fn patience_with_workers(&self) -> Option<Duration> {
        let state = self.state.lock();
        (!state.is_in_doubt && !state.is_in_outage && !state.link.is_closed()).then(|| state.terms.reach_patience())
    }

    fn write(&self, message: &ToScheduler, write: impl FnOnce(&Arc<Link>)) {
        let mut state = self.state.lock();
        if message.is_kept() && !state.has_ended {
            state.backlog.push(message);
        }
        write(&state.link);
        state.ask_for_acknowledgement_if_due();
    }

    pub(super) fn link(&self) -> Arc<Link> {
        Arc::clone(&self.state.lock().link)
    }

    pub(super) fn acknowledge(&self, count: u64) {
        let mut state = self.state.lock();
        state.backlog.acknowledge(count);
        state.has_asked_for_acknowledgement = false;
        state.ask_for_acknowledgement_if_due();
        self.has_news.notify_all();
    }

    /// Moves to a new connection, whose scheduler has `heard` messages. False if the rest cannot be sent again.
    pub(super) fn switch(&self, link: &Arc<Link>, heard: u64, terms: Terms) -> bool {
        let mut state = self.state.lock();
        let Some(unheard) = state.backlog.after::<ToScheduler>(heard).filter(|_| !state.has_ended) else {
            return false;
        };
        unheard.for_each(|message| link.enqueue(&message));
        std::mem::replace(&mut state.link, Arc::clone(link)).close();
        (state.terms, state.is_in_doubt, state.has_asked_for_acknowledgement) = (terms, false, false);
        state.is_in_outage = false;
        state.ask_for_acknowledgement_if_due();
        true
    }

    pub(super) fn set_in_doubt(&self, is_in_doubt: bool) {
        self.state.lock().is_in_doubt = is_in_doubt;
    }

    pub(super) fn set_in_outage(&self, is_in_outage: bool) {
        self.state.lock().is_in_outage = is_in_outage;
    }

    /// Wakes the thread that watches the link.
    pub(super) fn note_break(&self) {
        let _locked = self.state.lock();
        self.has_news.notify_all();
    }

    /// Waits for this long, or less if the link ends or, with `until_broken`, breaks. False once it has ended.
    pub(super) fn pause(&self, time: Duration, until_broken: bool) -> bool {
        let mut state = self.state.lock();
        self.has_news.wait_while_for(
            &mut state,
            |state| !(state.has_ended || until_broken && state.link.is_closed()),
            time,
        );
        !state.has_ended
    }

    /// Leaves the cluster for good.
    pub(super) fn end(&self) {
        let mut state = self.state.lock();
        (state.has_ended, state.backlog) = (true, Backlog::default());
        self.has_news.notify_all();
        let link = Arc::clone(&state.link);
        drop(state);
        say_goodbye(&link);
    }
}

/// Without this, the scheduler would keep a client's work in case it came back.
pub(super) fn say_goodbye(link: &Link) {
    link.enqueue(&ToScheduler::Goodbye);
    link.wait_for_room(0, Duration::from_secs(1));
    link.close();
}

impl State {
    fn ask_for_acknowledgement_if_due(&mut self) {
        if self.backlog.bytes() > UNACKNOWLEDGED_BYTES_USUAL && !self.has_asked_for_acknowledgement {
            self.has_asked_for_acknowledgement = true;
            self.link.send(&ToScheduler::Acknowledge);
        }
    }
}
