//! The actor that owns the machine, on the thread that owns the sockets.

use std::mem::ManuallyDrop;
use std::net::TcpListener;
use std::pin::pin;
use std::process::ExitStatus;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use actix::{Actor, AsyncContext, Context, Handler, Message, MessageResult, System};
use callsheet_os::process::{Liveness, Process};
use callsheet_protocol::connection_file::ConnectionFile;
use callsheet_protocol::ids::PeerId;
use callsheet_protocol::messages::{FromScheduler, Join, Terms, ToClient, ToScheduler};
use callsheet_protocol::{Error, ErrorKind, Result};
use callsheet_transport::tls::Identity;
use futures_util::future::{Either, select};
use rustc_hash::FxHashMap;
use tokio::sync::oneshot;

use crate::StateFolder;
use crate::connection::{self, Connection};
use crate::history_folder::HistoryFolder;
use crate::journal::Journal;
use crate::machine::{Effect, Event, Machine, SilentPeer, TICK};
use crate::relay::Relays;

/// How a scheduler is set up.
pub struct Settings<'a> {
    /// What its members are given.
    pub cluster: ConnectionFile,
    /// With one, it takes only TLS.
    pub identity: Option<Identity>,
    /// The dashboard's link, for its status.
    pub dashboard: Option<String>,
    /// How long a worker may be silent.
    pub worker_timeout: Duration,
    /// How long a client may be silent or cut off.
    pub client_timeout: Duration,
    /// Where its journal is, if it keeps one.
    pub state: Option<&'a StateFolder>,
    /// The process that starts it again when it dies, and with which a cluster without a durable journal ends.
    pub supervisor: Option<Process>,
    /// Whether that process has done so.
    pub is_restarted: bool,
    /// Runs the companion's process to its end.
    pub run_companion: RunCompanion,
}

type RunCompanion = Arc<dyn Fn() -> Result<ExitStatus> + Send + Sync>;

/// Why a scheduler has stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// Its cluster has ended with it.
    Final,
    /// Its cluster waits for another to be started on the same journal.
    Interim,
    /// It has panicked.
    Crashed,
}

/// How long a scheduler that is stopped waits for actors' backups to reach the disk. Kubernetes allows it 30 s.
pub const STOP_PATIENCE: Duration = Duration::from_secs(25);
const STOP_POLL: Duration = Duration::from_millis(5);
const JOBS_SAVED_PER_BEAT: usize = 16;
const WITHOUT_JOURNAL: &str = "the scheduler goes on without a journal, so its death would end every job";
const JOURNAL_LOST: &str = "the scheduler has died and could not be restored from its journal, so all work is lost";

/// Serves a cluster on this thread until `stop` is ready, or a client shuts the cluster down.
pub fn run(listener: TcpListener, settings: Settings, stop: impl Future<Output = Result<()>>) -> Result<Ending> {
    let Settings { worker_timeout, client_timeout, state, supervisor, is_restarted, .. } = settings;
    let Settings { cluster, identity, dashboard, run_companion, .. } = settings;
    let (is_durable, this) = (state.is_some_and(StateFolder::is_durable), Process::current());
    let terms =
        Terms { worker_timeout, client_timeout, is_durable, scheduler: this, owner: supervisor.unwrap_or(this) };
    let started = (Instant::now(), SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default());
    let (mut machine, mut has_lost_journal) = (Machine::new(dashboard, terms), is_restarted);
    let journal = match state.map(|state| Journal::open(&state.journal(), is_durable)).transpose() {
        Ok(opened) => opened.map(|(journal, image, loss)| {
            has_lost_journal &= image.lives == 0;
            machine.restore(started.1, image, loss);
            journal
        }),
        Err(error) if is_durable => return Err(error),
        Err(error) => {
            if let Some(state) = state {
                state.drop_journal();
            }
            tracing::warn!("{error}; {WITHOUT_JOURNAL}");
            None
        }
    };
    if has_lost_journal {
        tracing::warn!("{JOURNAL_LOST}");
    }
    let history = state.map(|state| HistoryFolder::open(state.history())).transpose()?.map(|(history, jobs)| {
        machine.restore_history(jobs);
        history
    });
    // The process is about to end, and need not first free a graph of millions of tasks.
    ManuallyDrop::new(System::new()).block_on(async {
        let (ended, end) = oneshot::channel();
        let (connections, effects, written, resume_pending, tick_pending) = Default::default();
        let scheduler = Scheduler {
            machine,
            journal,
            history,
            has_lost_journal,
            terms,
            run_companion,
            connections,
            effects,
            written,
            started,
            resume_pending,
            tick_pending,
            ended: Some(ended),
        }
        .start();
        let (listener, served) = (tokio::net::TcpListener::from_std(listener)?, scheduler.clone());
        let (secret, relays) = (cluster.secret.clone(), Relays::new(cluster, client_timeout));
        actix::spawn(callsheet_transport::net::serve(listener, secret, identity, move |stream, from| {
            actix::spawn(connection::serve(stream, from, served.clone(), Arc::clone(&relays)));
        }));
        let ending = match select(pin!(stop), end).await {
            Either::Left((stopped, end)) => {
                stopped?;
                scheduler.do_send(Stop);
                end.await
            }
            Either::Right((ending, _)) => ending,
        };
        ending.unwrap_or(Ok(Ending::Crashed))
    })
}

pub(crate) struct Scheduler {
    machine: Machine,
    journal: Option<Journal>,
    history: Option<HistoryFolder>,
    /// It has been started again, and knows nothing of the peers that come back.
    has_lost_journal: bool,
    terms: Terms,
    run_companion: RunCompanion,
    connections: FxHashMap<PeerId, Arc<Connection>>,
    effects: Vec<Effect>,
    /// Connections with frames to flush.
    written: Vec<Arc<Connection>>,
    /// The machine's time is the wall clock at the start plus the time since, and so never goes back.
    started: (Instant, Duration),
    resume_pending: bool,
    tick_pending: bool,
    /// `None` once it has stopped.
    ended: Option<oneshot::Sender<Result<Ending>>>,
}

#[derive(Message)]
#[rtype(result = "Option<PeerId>")]
pub(crate) struct Joining(pub Join, pub Arc<Connection>);

/// All the messages of one read. Its sender waits for it to be handled, which bounds the mailbox.
#[derive(Message)]
#[rtype(result = "()")]
pub(crate) struct Batch(pub PeerId, pub Arc<Connection>, pub Vec<ToScheduler>);

#[derive(Message)]
#[rtype(result = "()")]
pub(crate) struct Closed(pub PeerId, pub Arc<Connection>);

#[derive(Message)]
#[rtype(result = "()")]
struct Resume;

#[derive(Message)]
#[rtype(result = "()")]
struct Stop;

#[derive(Message)]
#[rtype(result = "()")]
struct CompanionExited(u64, Error);

impl Actor for Scheduler {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Context<Self>) {
        self.turn(self.look_at_processes(false), context);
        context.run_later(self.terms.beat(), Self::beat);
    }
}

impl Scheduler {
    fn now(&self) -> Duration {
        self.started.1 + self.started.0.elapsed()
    }

    fn turn(&mut self, events: impl IntoIterator<Item = Event>, context: &mut Context<Self>) {
        if self.decide(events) {
            self.act(context);
        }
    }

    /// False if nothing may follow from it, because the scheduler has stopped or cannot write its journal.
    fn decide(&mut self, events: impl IntoIterator<Item = Event>) -> bool {
        if self.ended.is_none() {
            return false;
        }
        let now = self.now();
        for event in events.into_iter().chain([Event::BatchEnded]) {
            self.machine.handle(now, event, &mut self.effects);
        }
        let journal = &mut self.journal;
        let written = self
            .machine
            .write_records(|block, waits| journal.as_mut().map_or(Ok(()), |journal| journal.append(block, waits)))
            .and_then(|()| {
                journal.as_mut().map_or(Ok(()), |journal| journal.compact_if_due(self.machine.task_count()))
            });
        written.map_or_else(|error| self.on_journal_failure(error), |()| true)
    }

    /// Says whether the scheduler goes on. If so, no later one may start from what has been written so far.
    fn on_journal_failure(&mut self, error: Error) -> bool {
        if self.terms.is_durable {
            self.end(Err(error));
            return false;
        }
        if let Some(journal) = self.journal.take() {
            let _ = journal.erase();
        }
        self.machine.stop_recording(format!("{error}; {WITHOUT_JOURNAL}"));
        true
    }

    fn act(&mut self, context: &mut Context<Self>) {
        let mut is_shut_down = false;
        for effect in self.effects.drain(..) {
            match effect {
                Effect::Send(peer, message) => {
                    if let Some(connection) = self.connections.get(&peer)
                        && connection.push_shortened(message)
                    {
                        self.written.push(Arc::clone(connection));
                    }
                }
                Effect::Stop => is_shut_down = true,
                Effect::StartCompanion(start) => start_companion(start, &self.run_companion, context),
                Effect::Disconnect(peer, reason) => {
                    if let Some(connection) = self.connections.remove(&peer) {
                        connection.close(reason);
                    }
                }
            }
        }
        if is_shut_down {
            let erased =
                self.journal.take().filter(|_| self.terms.is_durable).map_or(Ok(()), |journal| journal.erase());
            self.end(erased.map(|()| Ending::Final));
        }
        self.written.drain(..).for_each(|connection| connection.flush());
        if self.machine.needs_tick() && !std::mem::replace(&mut self.tick_pending, true) {
            context.run_later(TICK, |scheduler, context| {
                scheduler.tick_pending = false;
                scheduler.turn(scheduler.look_at_processes(false).into_iter().chain([Event::Tick]), context);
            });
        }
        if self.machine.has_work_left() && !std::mem::replace(&mut self.resume_pending, true) {
            let scheduler = context.address();
            actix::spawn(async move {
                // Sockets are polled first, so that a large clean-up holds nobody up.
                tokio::task::yield_now().await;
                scheduler.do_send(Resume);
            });
        }
    }

    /// Each is timed from the one before, so a scheduler that was frozen does not count the beats that it slept through.
    fn beat(&mut self, context: &mut Context<Self>) {
        match self.journal.as_mut().map_or(Ok(true), Journal::sync_in_background) {
            Ok(is_synced) => {
                self.turn(self.look_at_processes(true).into_iter().chain([Event::Beat { is_synced }]), context)
            }
            Err(error) => drop(self.on_journal_failure(error)),
        }
        if let Some(history) = &self.history {
            history.save(self.machine.take_ended_jobs(JOBS_SAVED_PER_BEAT, false));
        }
        context.run_later(self.terms.beat(), Self::beat);
    }

    /// On this machine, a dead peer need not be waited for, and a client in a debugger is not given up.
    fn look_at_processes(&self, all: bool) -> Vec<Event> {
        let news = |SilentPeer { peer, process, is_client }| match process.liveness() {
            // What a peer with a link has sent is read first.
            Liveness::Ended if !self.connections.contains_key(&peer) => Some(Event::Left(peer)),
            Liveness::Stopped if is_client => Some(Event::Received(peer, ToScheduler::Beat)),
            _ => None,
        };
        self.machine.unheard(all).into_iter().filter_map(news).collect()
    }

    fn is_current(&self, peer: PeerId, connection: &Arc<Connection>) -> bool {
        self.connections.get(&peer).is_some_and(|current| Arc::ptr_eq(current, connection))
    }

    fn end(&mut self, ending: Result<Ending>) {
        let farewell = Error::new(ErrorKind::Connection, "lost the scheduler: it has been stopped");
        let farewell = FromScheduler::Client(ToClient::Farewell(farewell));
        // Nothing else would end the companion of a scheduler that is never started again.
        let is_told = |peer: PeerId| ending == Ok(Ending::Final) || self.machine.companion() == Some(peer);
        for (_, connection) in self.connections.iter().filter(|(peer, _)| is_told(**peer)) {
            connection.push(&farewell);
            connection.flush();
        }
        if let Some(history) = self.history.take().filter(|_| self.terms.is_durable) {
            history.close(self.machine.take_ended_jobs(usize::MAX, true));
        }
        if let Some(ended) = self.ended.take() {
            let _ = ended.send(ending);
        }
    }
}

fn start_companion(start: u64, run: &RunCompanion, context: &Context<Scheduler>) {
    let (run, scheduler) = (Arc::clone(run), context.address());
    let watch = move || {
        let early = |status| {
            let message = format!("the scheduler's companion could not start ({status}); see the scheduler's log");
            Error::new(ErrorKind::Crashed, message)
        };
        scheduler.do_send(CompanionExited(start, run().map_or_else(|error| error, early)));
    };
    if let Err(error) = std::thread::Builder::new().name("callsheet-companion".into()).spawn(watch) {
        context.address().do_send(CompanionExited(start, error.into()));
    }
}

impl Handler<CompanionExited> for Scheduler {
    type Result = ();

    fn handle(&mut self, CompanionExited(start, error): CompanionExited, context: &mut Context<Self>) {
        self.turn([Event::CompanionExited(start, error)], context);
    }
}

impl Handler<Joining> for Scheduler {
    type Result = MessageResult<Joining>;

    fn handle(&mut self, Joining(join, connection): Joining, context: &mut Context<Self>) -> Self::Result {
        // Until then, this scheduler cannot itself have given a client up.
        let is_forgotten = self.has_lost_journal
            && join.returning_as.is_some()
            && self.started.0.elapsed() < self.terms.client_timeout;
        let admission = self.machine.join(self.now(), join);
        let admission =
            admission.map_err(|refusal| if is_forgotten { Error::new(ErrorKind::Lost, JOURNAL_LOST) } else { refusal });
        if !self.decide([]) {
            return MessageResult(None);
        }
        connection.push(&admission);
        connection.flush();
        let peer = admission
            .map(|admitted| admitted.id)
            .inspect_err(|refusal| tracing::info!("refused a peer: {refusal}"))
            .ok();
        if let Some(replaced) = peer.and_then(|peer| self.connections.insert(peer, connection)) {
            replaced.close(String::new());
        }
        self.act(context);
        MessageResult(peer)
    }
}

impl Handler<Batch> for Scheduler {
    type Result = ();

    fn handle(&mut self, Batch(peer, connection, messages): Batch, context: &mut Context<Self>) {
        if self.is_current(peer, &connection) {
            self.turn(messages.into_iter().map(|message| Event::Received(peer, message)), context);
        }
    }
}

impl Handler<Closed> for Scheduler {
    type Result = ();

    fn handle(&mut self, Closed(peer, connection): Closed, context: &mut Context<Self>) {
        if self.is_current(peer, &connection) {
            self.connections.remove(&peer);
            self.turn([Event::Cut(peer)], context);
        }
    }
}

impl Handler<Resume> for Scheduler {
    type Result = ();

    fn handle(&mut self, Resume: Resume, context: &mut Context<Self>) {
        self.resume_pending = false;
        self.turn([], context);
    }
}

impl Handler<Stop> for Scheduler {
    type Result = ();

    fn handle(&mut self, Stop: Stop, context: &mut Context<Self>) {
        if !self.terms.is_durable {
            return self.end(Ok(Ending::Final));
        }
        self.machine.prepare_to_stop();
        self.turn([], context);
        let began = Instant::now();
        context.run_interval(STOP_POLL, move |scheduler, _| {
            if !scheduler.machine.is_ready_to_stop() {
                if began.elapsed() < STOP_PATIENCE {
                    return;
                }
                tracing::warn!("some actors' backups are not yet on disk, and will be lost if the workers stop too");
            }
            let synced = scheduler.journal.as_mut().map_or(Ok(()), |journal| journal.append(&[], true));
            scheduler.end(synced.map(|()| Ending::Interim));
        });
    }
}
