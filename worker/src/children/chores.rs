//! Code that runs in every Python executor: `run`, plugins and uploads.

use std::collections::{BTreeMap, BTreeSet};

use callsheet_protocol::buffer::{Buffer, Payload};
use callsheet_protocol::messages::{FromWorker, ToExecutor};
use callsheet_protocol::{Error, ErrorKind, Result};

use super::child::Child;
use super::{Children, Flavour};

/// The ticket of a chore whose answer nobody waits for.
const UNAWAITED: u64 = 0;

#[derive(Default)]
pub(super) struct Chores {
    pub latest_ticket: u64,
    /// For executors that start later, in order. The scheduler bounds them.
    kept: Vec<(String, Buffer)>,
    /// By ticket: the executors yet to answer, and the answer so far.
    open: BTreeMap<u64, (BTreeSet<u32>, Option<Result<Payload>>)>,
}

impl Chores {
    pub fn replay(&self, child: &Child) {
        self.kept
            .iter()
            .for_each(|(_, body)| child.link.send(&ToExecutor::Chore { ticket: UNAWAITED, body: body.clone() }));
    }
}

impl Children {
    pub fn run_chore(&self, ticket: u64, body: &Buffer, name: Option<String>) {
        self.warm_up();
        let mut state = self.state.lock();
        let living =
            state.all.values().filter(|child| child.flavour == Flavour::Python && child.state.lock().fate.is_none());
        let asked = living
            .inspect(|child| child.link.send(&ToExecutor::Chore { ticket, body: body.clone() }))
            .map(|child| child.pid)
            .collect();
        state.chores.latest_ticket = state.chores.latest_ticket.max(ticket);
        if let Some(name) = name {
            state.chores.kept.retain(|(kept, _)| *kept != name);
            state.chores.kept.push((name, body.clone()));
        }
        if ticket != UNAWAITED {
            state.chores.open.insert(ticket, (asked, None));
        }
        drop(state);
        self.answer_finished_chores();
    }

    pub fn forget_chore(&self, name: &str) {
        self.state.lock().chores.kept.retain(|(kept, _)| kept != name);
    }

    pub(super) fn on_chore_done(&self, pid: u32, ticket: u64, outcome: Result<Payload>) {
        match (self.state.lock().chores.open.get_mut(&ticket), outcome) {
            (Some((waiting, answer)), outcome) => {
                waiting.remove(&pid);
                if answer.as_ref().is_none_or(|answer| answer.is_ok() && outcome.is_err()) {
                    *answer = Some(outcome);
                }
            }
            (None, Err(error)) => tracing::warn!("setting up a new executor failed: {error}"),
            (None, Ok(_)) => {}
        }
        self.answer_finished_chores();
    }

    /// An executor that was meant to end fails no chore.
    pub(super) fn abandon_chores(&self, pid: u32, failure: Option<&Error>) {
        for (waiting, answer) in self.state.lock().chores.open.values_mut() {
            if waiting.remove(&pid)
                && let Some(failure) = failure
            {
                *answer = Some(Err(failure.clone()));
            }
        }
        self.answer_finished_chores();
    }

    fn answer_finished_chores(&self) {
        let finished: Vec<_> =
            self.state.lock().chores.open.extract_if(.., |_, (waiting, _)| waiting.is_empty()).collect();
        for (ticket, (_, answer)) in finished {
            let outcome =
                answer.unwrap_or_else(|| Err(Error::new(ErrorKind::NotFound, "the worker has no Python executor")));
            if let Some(worker) = self.worker.upgrade() {
                worker.tell(FromWorker::Answer { ticket, outcome });
            }
        }
    }
}
