//! Puts a client's question to workers, and collects their answers.

use std::collections::{BTreeMap, BTreeSet};

use callsheet_protocol::buffer::{Buffer, Payload};
use callsheet_protocol::ids::PeerId;
use callsheet_protocol::messages::{Answers, Question, ToClient, ToWorker};
use callsheet_protocol::{Error, ErrorKind, Result};

use super::Machine;
use crate::journal::record::Record;

/// Every new executor runs all kept chores, so they are bounded.
const CHORES_MAX: usize = 10_000;
const CHORE_BYTES_MAX: usize = 512 << 20;
/// The ticket of a question whose answer nobody waits for.
const UNAWAITED: u64 = 0;

#[derive(Default)]
pub(super) struct Questions {
    pub tickets: u64,
    open: BTreeMap<u64, Open>,
    /// For workers that join later, in order.
    pub chores: Vec<(String, Buffer)>,
}

struct Open {
    asker: PeerId,
    request: u64,
    question: Question,
    waiting: BTreeSet<PeerId>,
    answers: Answers,
}

impl Machine {
    pub(super) fn ask(&mut self, asker: PeerId, request: u64, names: &[String], question: &Question) {
        match self.addressees(names, question).and_then(|waiting| self.keep_chore(names, question).map(|()| waiting)) {
            Err(error) => self.out.client(asker, ToClient::Answer { request, outcome: Err(error) }),
            Ok(waiting) => {
                self.questions.tickets += 1;
                let ticket = self.questions.tickets;
                self.note_run(ticket, names, question);
                waiting
                    .iter()
                    .for_each(|&worker| self.out.worker(worker, ToWorker::Ask { ticket, question: question.clone() }));
                self.questions
                    .open
                    .insert(ticket, Open { asker, request, question: question.clone(), waiting, answers: Vec::new() });
                self.answer_if_complete(ticket);
            }
        }
    }

    fn addressees(&self, names: &[String], question: &Question) -> Result<BTreeSet<PeerId>> {
        if names.is_empty() {
            let needs_python = matches!(question, Question::Chore { .. });
            return Ok(self
                .workers
                .iter()
                .filter(|(_, worker)| !needs_python || worker.spec.python.is_some())
                .map(|(id, _)| *id)
                .collect());
        }
        names.iter().map(|name| self.worker_named(name)).collect()
    }

    fn keep_chore(&mut self, names: &[String], question: &Question) -> Result<()> {
        let chores = &mut self.questions.chores;
        match question {
            Question::ForgetChore(name) => {
                chores.retain(|(kept, _)| kept != name);
                self.recorder.add(|| Record::ChoreGone(name.clone()));
            }
            Question::Chore { body, name: Some(name), .. } if names.is_empty() => {
                let others = || chores.iter().filter(|(kept, _)| kept != name).map(|(_, body)| body.len());
                if others().count() >= CHORES_MAX || others().sum::<usize>() + body.len() > CHORE_BYTES_MAX {
                    let message = format!(
                        "the cluster keeps at most {CHORES_MAX} plugins, uploads and `run` calls of {} MiB in all for new \
                         executors; unregister some, or scatter large data instead",
                        CHORE_BYTES_MAX >> 20
                    );
                    return Err(Error::new(ErrorKind::Invalid, message));
                }
                chores.retain(|(kept, _)| kept != name);
                chores.push((name.clone(), body.clone()));
                self.recorder.add(|| Record::Chore(name.clone(), body.clone()));
            }
            _ => {}
        }
        Ok(())
    }

    pub(super) fn send_kept_chores(&mut self, worker: PeerId) {
        for (name, body) in self.questions.chores.iter().filter(|_| self.workers[&worker].spec.python.is_some()) {
            let question = Question::Chore { body: body.clone(), name: Some(name.clone()), warning: None };
            self.out.worker(worker, ToWorker::Ask { ticket: UNAWAITED, question });
        }
    }

    /// For a worker that has come back, and may have missed them.
    pub(super) fn repeat_questions(&mut self, worker: PeerId) {
        for (&ticket, open) in self.questions.open.iter().filter(|(_, open)| open.waiting.contains(&worker)) {
            self.out.worker(worker, ToWorker::Ask { ticket, question: open.question.clone() });
        }
    }

    pub(super) fn on_answer(&mut self, worker: PeerId, name: &str, ticket: u64, outcome: Result<Payload>) {
        if let Some(open) = self.questions.open.get_mut(&ticket)
            && open.waiting.remove(&worker)
        {
            open.answers.push((name.to_owned(), outcome));
            self.answer_if_complete(ticket);
        }
    }

    pub(super) fn excuse_from_questions(&mut self, worker: PeerId, name: &str) {
        for ticket in self.questions.open.keys().copied().collect::<Vec<_>>() {
            self.on_answer(
                worker,
                name,
                ticket,
                Err(Error::new(ErrorKind::Lost, format!("{name} left before it answered"))),
            );
        }
    }

    fn answer_if_complete(&mut self, ticket: u64) {
        if self.questions.open[&ticket].waiting.is_empty()
            && let Some(Open { asker, request, answers, .. }) = self.questions.open.remove(&ticket)
        {
            let outcome = postcard::to_stdvec(&answers).map(Payload::message_pack).map_err(Error::other);
            self.out.client(asker, ToClient::Answer { request, outcome });
        }
    }
}
