//! The actor that owns the machine, on the thread that owns the sockets.

use std::net::TcpListener;
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use actix::{Actor, AsyncContext, Context, Handler, Message, MessageResult, System};
use callsheet_protocol::Result;
use callsheet_protocol::handshake::Secret;
use callsheet_protocol::ids::PeerId;
use callsheet_protocol::messages::{Admission, Join, ToScheduler};
use futures_util::future::{Either, select};
use rustc_hash::FxHashMap;
use tokio::sync::Notify;

use crate::connection::{self, Connection};
use crate::machine::{Effect, Event, Machine, TICK};

/// Serves a cluster on this thread until `stop` is ready, or a client asks it to stop.
pub fn run(
    listener: TcpListener,
    secret: Secret,
    dashboard: Option<String>,
    stop: impl Future<Output = Result<()>>,
) -> Result<()> {
    System::new().block_on(async {
        let asked_to_stop = Arc::new(Notify::new());
        let scheduler = Scheduler {
            asked_to_stop: Arc::clone(&asked_to_stop),
            machine: Machine::new(dashboard, std::process::id()),
            connections: FxHashMap::default(),
            effects: Vec::new(),
            written: Vec::new(),
            started: (Instant::now(), SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default()),
            resume_pending: false,
            tick_pending: false,
        }
        .start();
        let listener = tokio::net::TcpListener::from_std(listener)?;
        actix::spawn(callsheet_protocol::net::serve(listener, secret, move |stream, from| {
            actix::spawn(connection::serve(stream, from, scheduler.clone()));
        }));
        match select(pin!(stop), pin!(asked_to_stop.notified())).await {
            Either::Left((stopped, _)) => stopped,
            Either::Right(_) => Ok(()),
        }
    })
}

pub(crate) struct Scheduler {
    machine: Machine,
    connections: FxHashMap<PeerId, Arc<Connection>>,
    effects: Vec<Effect>,
    /// Connections with frames to flush.
    written: Vec<Arc<Connection>>,
    /// The machine's time is the wall clock at the start plus the time since, and so never goes back.
    started: (Instant, Duration),
    resume_pending: bool,
    tick_pending: bool,
    asked_to_stop: Arc<Notify>,
}

#[derive(Message)]
#[rtype(result = "Option<PeerId>")]
pub(crate) struct Joining(pub Join, pub Arc<Connection>);

/// All the messages of one read. Its sender waits for it to be handled, which bounds the mailbox.
#[derive(Message)]
#[rtype(result = "()")]
pub(crate) struct Batch(pub PeerId, pub Vec<ToScheduler>);

#[derive(Message)]
#[rtype(result = "()")]
pub(crate) struct Left(pub PeerId);

#[derive(Message)]
#[rtype(result = "()")]
struct Resume;

impl Actor for Scheduler {
    type Context = Context<Self>;
}

impl Scheduler {
    fn now(&self) -> Duration {
        self.started.1 + self.started.0.elapsed()
    }

    fn turn(&mut self, events: impl IntoIterator<Item = Event>, context: &mut Context<Self>) {
        let now = self.now();
        for event in events.into_iter().chain([Event::BatchEnded]) {
            self.machine.handle(now, event, &mut self.effects);
        }
        for effect in self.effects.drain(..) {
            match effect {
                Effect::Send(peer, message) => {
                    if let Some(connection) = self.connections.get(&peer)
                        && connection.push(&message)
                    {
                        self.written.push(Arc::clone(connection));
                    }
                }
                Effect::Stop => self.asked_to_stop.notify_one(),
                Effect::Disconnect(peer, reason) => {
                    self.connections.get(&peer).inspect(|connection| connection.close(reason));
                }
            }
        }
        self.written.drain(..).for_each(|connection| connection.flush());
        if self.machine.needs_tick() && !std::mem::replace(&mut self.tick_pending, true) {
            context.run_later(TICK, |scheduler, context| {
                scheduler.tick_pending = false;
                scheduler.turn([Event::Tick], context);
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
}

impl Handler<Joining> for Scheduler {
    type Result = MessageResult<Joining>;

    fn handle(&mut self, Joining(join, connection): Joining, context: &mut Context<Self>) -> Self::Result {
        let admission: Admission = self.machine.join(self.now(), join);
        connection.push(&admission);
        connection.flush();
        let peer = admission.map(|(peer, _)| peer).inspect_err(|refusal| tracing::warn!("{refusal}")).ok();
        self.connections.extend(peer.map(|peer| (peer, connection)));
        self.turn([], context);
        MessageResult(peer)
    }
}

impl Handler<Batch> for Scheduler {
    type Result = ();

    fn handle(&mut self, Batch(peer, messages): Batch, context: &mut Context<Self>) {
        self.turn(messages.into_iter().map(|message| Event::Received(peer, message)), context);
    }
}

impl Handler<Left> for Scheduler {
    type Result = ();

    fn handle(&mut self, Left(peer): Left, context: &mut Context<Self>) {
        self.connections.remove(&peer);
        self.turn([Event::Left(peer)], context);
    }
}

impl Handler<Resume> for Scheduler {
    type Result = ();

    fn handle(&mut self, Resume: Resume, context: &mut Context<Self>) {
        self.resume_pending = false;
        self.turn([], context);
    }
}
