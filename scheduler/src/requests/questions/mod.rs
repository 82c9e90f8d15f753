//! Puts a client's question to workers, and collects their answers.

mod missed_runs;

use std::collections::{BTreeMap, BTreeSet};

use callsheet_protocol::buffer::{Buffer, Payload};
use callsheet_protocol::ids::{JobId, PeerId};
use callsheet_protocol::messages::{AS_DISTRIBUTED_PREFIX, Answers, Question, ToClient, ToWorker};
use callsheet_protocol::{Error, ErrorKind, Result};

use self::missed_runs::Runs;
use crate::core::Core;
use crate::journal::record::Record;

/// Every new executor runs all kept broadcasts, so they are bounded.
const BROADCASTS_MAX: usize = 10_000;
const BROADCAST_BYTES_MAX: usize = 512 << 20;
/// The ticket of a question whose answer nobody waits for.
const UNAWAITED: u64 = 0;

#[derive(Default)]
pub struct Questions {
    tickets: u64,
    open: BTreeMap<u64, Open>,
    /// For workers that join later, in order.
    broadcasts: Vec<(String, Buffer)>,
    runs: BTreeMap<JobId, Runs>,
}

struct Open {
    asker: PeerId,
    request: u64,
    question: Question,
    waiting: BTreeSet<PeerId>,
    answers: Answers,
}

impl Questions {
    /// Goes on from a journal, with tickets above `tickets`.
    pub fn restore(tickets: u64, broadcasts: Vec<(String, Buffer)>) -> Self {
        Self { tickets, broadcasts, ..Self::default() }
    }

    pub fn forget_job(&mut self, job: JobId) {
        self.runs.remove(&job);
    }

    pub fn ask(&mut self, core: &mut Core, asker: PeerId, request: u64, names: &[String], question: &Question) {
        match addressees(core, names, question)
            .and_then(|waiting| self.keep_broadcast(core, names, question).map(|()| waiting))
        {
            Err(error) => core.out.client(asker, ToClient::Answer { request, outcome: Err(error) }),
            Ok(waiting) => {
                self.tickets += 1;
                let ticket = self.tickets;
                self.note_run(core, ticket, names, question);
                waiting
                    .iter()
                    .for_each(|&worker| core.out.worker(worker, ToWorker::Ask { ticket, question: question.clone() }));
                self.open
                    .insert(ticket, Open { asker, request, question: question.clone(), waiting, answers: Vec::new() });
                self.answer_if_complete(core, ticket);
            }
        }
    }

    fn keep_broadcast(&mut self, core: &mut Core, names: &[String], question: &Question) -> Result<()> {
        let broadcasts = &mut self.broadcasts;
        match question {
            Question::ForgetBroadcast(name) => {
                broadcasts.retain(|(kept, _)| kept != name);
                core.recorder.add(|| Record::BroadcastGone(name.clone()));
            }
            Question::Broadcast { body, name: Some(name), .. } if names.is_empty() => {
                let others = || broadcasts.iter().filter(|(kept, _)| kept != name).map(|(_, body)| body.len());
                if others().count() >= BROADCASTS_MAX || others().sum::<usize>() + body.len() > BROADCAST_BYTES_MAX {
                    let message = format!(
                        "the cluster keeps at most {BROADCASTS_MAX} plugins, uploads and `run` calls of {} MiB in all for new \
                         executors; unregister some, or scatter large data instead",
                        BROADCAST_BYTES_MAX >> 20
                    );
                    return Err(Error::new(ErrorKind::Invalid, message));
                }
                broadcasts.retain(|(kept, _)| kept != name);
                broadcasts.push((name.clone(), body.clone()));
                core.recorder.add(|| Record::Broadcast(name.clone(), body.clone()));
            }
            _ => {}
        }
        Ok(())
    }

    pub fn send_kept_broadcasts(&self, core: &mut Core, worker: PeerId) {
        let has_python = core.workers()[&worker].spec.python.is_some();
        for (name, body) in self.broadcasts.iter().filter(|_| has_python) {
            let as_distributed = name.starts_with(AS_DISTRIBUTED_PREFIX);
            let question =
                Question::Broadcast { body: body.clone(), name: Some(name.clone()), warning: None, as_distributed };
            core.out.worker(worker, ToWorker::Ask { ticket: UNAWAITED, question });
        }
    }

    /// For a worker that has come back, and may have missed them.
    pub fn repeat(&self, core: &mut Core, worker: PeerId) {
        for (&ticket, open) in self.open.iter().filter(|(_, open)| open.waiting.contains(&worker)) {
            core.out.worker(worker, ToWorker::Ask { ticket, question: open.question.clone() });
        }
    }

    pub fn on_answer(&mut self, core: &mut Core, worker: PeerId, name: &str, ticket: u64, outcome: Result<Payload>) {
        if let Some(open) = self.open.get_mut(&ticket)
            && open.waiting.remove(&worker)
        {
            open.answers.push((name.to_owned(), outcome));
            self.answer_if_complete(core, ticket);
        }
    }

    pub fn excuse(&mut self, core: &mut Core, worker: PeerId, name: &str) {
        for ticket in self.open.keys().copied().collect::<Vec<_>>() {
            self.on_answer(
                core,
                worker,
                name,
                ticket,
                Err(Error::new(ErrorKind::Lost, format!("{name} left before it answered"))),
            );
        }
    }

    fn answer_if_complete(&mut self, core: &mut Core, ticket: u64) {
        if self.open[&ticket].waiting.is_empty()
            && let Some(Open { asker, request, answers, .. }) = self.open.remove(&ticket)
        {
            let outcome = postcard::to_stdvec(&answers).map(Payload::message_pack).map_err(Error::other);
            core.out.client(asker, ToClient::Answer { request, outcome });
        }
    }
}

fn addressees(core: &Core, names: &[String], question: &Question) -> Result<BTreeSet<PeerId>> {
    if names.is_empty() {
        let needs_python = matches!(question, Question::Broadcast { .. });
        return Ok(core
            .workers()
            .iter()
            .filter(|(_, worker)| !needs_python || worker.spec.python.is_some())
            .map(|(id, _)| *id)
            .collect());
    }
    names.iter().map(|name| core.worker_named(name)).collect()
}
