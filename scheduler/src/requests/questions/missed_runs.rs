//! Warns a client, once, when its work goes to an executor that started after one of its calls of `run`.

use std::collections::BTreeMap;

use callsheet_protocol::ids::{JobId, PeerId};
use callsheet_protocol::messages::Question;

use super::Questions;
use crate::core::Core;

/// Further calls go unrecorded: an executor that has missed those has mostly missed these too.
const CALLS_MAX: usize = 1024;

/// One job's calls.
#[derive(Default)]
pub struct Runs {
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

impl Questions {
    pub(super) fn note_run(&mut self, core: &Core, ticket: u64, names: &[String], question: &Question) {
        match question {
            Question::Broadcast { warning: Some(call), .. } if core.jobs().contains_key(&call.job) => {
                let calls = &mut self.runs.entry(call.job).or_default().calls;
                if calls.len() < CALLS_MAX || calls.contains_key(&call.token) {
                    let (function, newest_worker) = (call.function.clone(), core.workers().keys().max().copied());
                    calls.insert(call.token.clone(), Call { ticket, function, workers: names.to_vec(), newest_worker });
                }
            }
            Question::Restart => self.runs.values_mut().for_each(|runs| runs.calls.clear()),
            _ => {}
        }
    }

    pub fn warn_of_missed_run(&mut self, core: &mut Core, worker: PeerId, job: JobId, last_missed_broadcast: u64) {
        let Some(runs) = self.runs.get_mut(&job).filter(|runs| !runs.has_warned) else { return };
        let name = &core.workers()[&worker].name;
        let meant = runs.calls.values().filter(|call| call.workers.is_empty() || call.workers.contains(name));
        let missed = meant.filter(|call| call.ticket <= last_missed_broadcast || call.newest_worker < Some(worker));
        if let Some(Call { function, .. }) = missed.min_by_key(|call| call.ticket) {
            let warning = format!(
                "an executor of {name} started after `run` had called `{function}`, and so has missed that call; if \
                 tasks rely on it, pass replay=True or register a plugin, and otherwise pass replay=False"
            );
            core.warn_owner(job, &warning);
            runs.has_warned = true;
        }
    }
}
