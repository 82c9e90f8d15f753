//! Warns a client, once, when its work goes to an executor that started after one of its calls of `run`.

use std::collections::BTreeMap;

use callsheet_protocol::ids::{JobId, PeerId};
use callsheet_protocol::messages::{Question, ToClient};

use super::Machine;

/// Further calls go unrecorded: an executor that has missed those has mostly missed these too.
const CALLS_MAX: usize = 1024;

/// One job's calls.
#[derive(Default)]
pub(super) struct Runs {
    /// By token, so that making a call again makes up for the first.
    calls: BTreeMap<String, Call>,
    has_warned: bool,
}

struct Call {
    ticket: u64,
    function: String,
    /// The names of the workers that it was meant for, or none for all.
    workers: Vec<String>,
    /// Workers with higher ids joined after it.
    newest_worker: Option<PeerId>,
}

impl Machine {
    pub(super) fn note_run(&mut self, ticket: u64, names: &[String], question: &Question) {
        match question {
            Question::Chore { warning: Some(call), .. } => {
                let Some(Runs { calls, .. }) = self.jobs.get_mut(&call.job).map(|job| &mut job.runs) else { return };
                if calls.len() < CALLS_MAX || calls.contains_key(&call.token) {
                    let (function, newest_worker) = (call.function.clone(), self.workers.keys().max().copied());
                    calls.insert(call.token.clone(), Call { ticket, function, workers: names.to_vec(), newest_worker });
                }
            }
            Question::Restart => self.jobs.values_mut().for_each(|job| job.runs.calls.clear()),
            _ => {}
        }
    }

    pub(super) fn warn_of_missed_run(&mut self, worker: PeerId, job: JobId, last_missed_chore: u64) {
        let Some(job) = self.jobs.get_mut(&job).filter(|job| !job.runs.has_warned) else { return };
        let name = &self.workers[&worker].name;
        let meant = job.runs.calls.values().filter(|call| call.workers.is_empty() || call.workers.contains(name));
        let missed = meant.filter(|call| call.ticket <= last_missed_chore || call.newest_worker < Some(worker));
        if let (Some(owner), Some(Call { function, .. })) = (job.owner, missed.min_by_key(|call| call.ticket)) {
            let warning = format!(
                "an executor of {name} started after `run` had called `{function}`, and so has missed that call; if \
                 tasks rely on it, pass replay=True or register a plugin, and otherwise pass replay=False"
            );
            self.out.client(owner, ToClient::Warning(warning));
            job.runs.has_warned = true;
        }
    }
}
