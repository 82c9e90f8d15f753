//! Code that is broadcast to every Python executor: `run`, plugins and uploads.

use std::collections::{BTreeMap, BTreeSet};

use callsheet_protocol::buffer::{Buffer, Payload};
use callsheet_protocol::messages::{FromWorker, ToExecutor};
use callsheet_protocol::{Error, ErrorKind, Result};
use callsheet_transport::gauge::Gauge;

use super::{Effect, ExecutorId, Flavour, Pool, Task};

/// The ticket of a broadcast whose answer nobody waits for.
const UNAWAITED: u64 = 0;

#[derive(Default)]
pub(super) struct Broadcasts {
    pub latest_ticket: u64,
    /// For executors that start later, in order. The scheduler bounds them.
    kept: Vec<(String, Flavour, Buffer)>,
    /// By ticket: the executors yet to answer, and the answer so far.
    open: BTreeMap<u64, (BTreeSet<ExecutorId>, Option<Result<Payload>>)>,
}

impl Broadcasts {
    pub fn replay(&self, flavour: &Flavour) -> impl Iterator<Item = ToExecutor> {
        let kept = self.kept.iter().filter(move |(_, own, _)| own == flavour);
        kept.map(|(.., body)| ToExecutor::Broadcast { ticket: UNAWAITED, body: body.clone() })
    }
}

impl<T: Task, P: AsRef<Gauge>> Pool<T, P> {
    /// Runs code in every Python executor of one sort and, if it has a name, in those that start later.
    pub fn broadcast(&mut self, flavour: Flavour, ticket: u64, body: &Buffer, name: Option<String>) {
        if ticket != UNAWAITED {
            self.expect(flavour.clone());
        }
        let mut asked = BTreeSet::new();
        for (id, executor) in self.executors.iter_mut().filter(|(_, executor)| executor.is_live(&flavour)) {
            executor.send(ToExecutor::Broadcast { ticket, body: body.clone() }, &mut self.effects);
            asked.insert(*id);
        }
        self.broadcasts.latest_ticket = self.broadcasts.latest_ticket.max(ticket);
        if let Some(name) = name {
            self.forget_broadcast(&name);
            self.broadcasts.kept.push((name, flavour, body.clone()));
        }
        if ticket != UNAWAITED {
            self.broadcasts.open.insert(ticket, (asked, None));
        }
        self.answer_broadcasts();
    }

    /// Later executors will not run it.
    pub fn forget_broadcast(&mut self, name: &str) {
        self.broadcasts.kept.retain(|(kept, ..)| kept != name);
    }

    /// An executor has run one, and now has this much memory. The answer is the first error, or else the first result.
    pub fn on_broadcast_done(&mut self, id: ExecutorId, ticket: u64, outcome: Result<Payload>, bytes: u64) {
        self.executors.entry(id).and_modify(|executor| executor.growth.accept(bytes));
        match (self.broadcasts.open.get_mut(&ticket), outcome) {
            (Some((waiting, answer)), outcome) => {
                waiting.remove(&id);
                if answer.as_ref().is_none_or(|answer| answer.is_ok() && outcome.is_err()) {
                    *answer = Some(outcome);
                }
            }
            (None, Err(error)) => self.effects.push(Effect::Warn(format!("setting up a new executor failed: {error}"))),
            (None, Ok(_)) => {}
        }
        self.answer_broadcasts();
    }

    /// An executor that was meant to end fails no broadcast.
    pub(super) fn abandon_broadcasts(&mut self, id: ExecutorId, failure: Option<&Error>) {
        for (waiting, answer) in self.broadcasts.open.values_mut() {
            if waiting.remove(&id)
                && let Some(failure) = failure
            {
                *answer = Some(Err(failure.clone()));
            }
        }
        self.answer_broadcasts();
    }

    fn answer_broadcasts(&mut self) {
        for (ticket, (_, answer)) in self.broadcasts.open.extract_if(.., |_, (waiting, _)| waiting.is_empty()) {
            let outcome =
                answer.unwrap_or_else(|| Err(Error::new(ErrorKind::NotFound, "the worker has no Python executor")));
            self.effects.push(Effect::Report(FromWorker::Answer { ticket, outcome }));
        }
    }
}
