//! Finds tasks: first among those that are unfinished, and then back through the log of finished ones.

use std::ops::Bound;

use callsheet_protocol::ids::{PeerId, TaskId};
use callsheet_protocol::views::{Found, Search, SearchCursor, Stage, is_in_span};
use slotmap::SecondaryMap;

use super::View;
use crate::core::State;
use crate::telemetry::history::jobs::GroupKey;

/// Keeps one answer from holding up scheduling for more than about a millisecond.
const LOOKED_AT_MAX: usize = 10_000;

struct Filter<'a> {
    view: &'a View<'a>,
    search: &'a Search,
    text: String,
    could_be_id: bool,
    /// Whether a group passes the job and the name, and whether its name has the text.
    verdicts: SecondaryMap<GroupKey, (bool, bool)>,
}

impl Filter<'_> {
    fn passes(
        &mut self,
        task: TaskId,
        key: GroupKey,
        own_key: Option<&str>,
        stage: Stage,
        worker: Option<PeerId>,
    ) -> bool {
        let search = self.search;
        let Some(group) = self.view.history.jobs.groups.get(key) else { return false };
        let Some(verdict) = self.verdicts.entry(key) else { return false };
        let (is_chosen, has_text) = *verdict.or_insert_with(|| {
            let is_named = search.name.as_deref().is_none_or(|name| name == &*group.name)
                && search.span.as_deref().is_none_or(|span| is_in_span(&group.name, span));
            (is_named && search.job.is_none_or(|job| job == group.job), group.name.to_lowercase().contains(&self.text))
        });
        let is_on = |name: &String| worker.and_then(|id| self.view.history.names.worker_names.get(&id)) == Some(name);
        is_chosen
            && search.stage.is_none_or(|wanted| wanted == stage)
            && search.worker.as_ref().is_none_or(is_on)
            && (has_text
                || self.could_be_id && task.to_string().starts_with(&self.text)
                || own_key.is_some_and(|key| key.to_lowercase().contains(&self.text)))
    }

    fn is_full(&self, found: &Found) -> bool {
        self.search.sort.is_none() && found.tasks.len() as u64 >= self.search.limit.max(1)
    }
}

impl View<'_> {
    pub fn search(&self, search: &Search) -> Found {
        let text = search.text.as_deref().unwrap_or_default().trim().to_lowercase();
        let could_be_id = text.bytes().all(|byte| byte.is_ascii_digit() || byte == b'-');
        let mut filter = Filter { view: self, search, text, could_be_id, verdicts: SecondaryMap::new() };
        let unfinished = match search.job {
            Some(job) => self.history.job_record(job).map_or(0, |job| job.unfinished),
            None => self.totals().tasks.unfinished(),
        };
        let mut found = match search.after {
            Some(SearchCursor::Finished(below)) => self.search_finished(&mut filter, below),
            _ if unfinished == 0 || search.stage.is_some_and(Stage::is_final) => {
                self.search_finished(&mut filter, u64::MAX)
            }
            Some(SearchCursor::Unfinished(after)) => self.search_unfinished(&mut filter, Bound::Excluded(after)),
            None => self.search_unfinished(&mut filter, Bound::Unbounded),
        };
        if let Some(sort) = search.sort {
            sort.keep_first(&mut found.tasks, search.limit as usize);
        }
        found
    }

    fn search_unfinished(&self, filter: &mut Filter, after: Bound<TaskId>) -> Found {
        let wants_finished = filter.search.stage.is_none();
        let next = wants_finished.then(|| SearchCursor::Finished(self.history.entries.log.end()));
        let mut found = Found { tasks: Vec::new(), next };
        for (index, (&id, &key)) in self.core.task_keys().range((after, Bound::Unbounded)).enumerate() {
            let task = &self.core.tasks()[key];
            let worker = if let State::Assigned(worker) = task.state { Some(worker) } else { None };
            if let Some(stage) = task.state.stage().filter(|stage| !stage.is_final())
                && filter.passes(
                    id,
                    self.history.kinds[task.kind],
                    self.history.tasks[key].key.as_deref(),
                    stage,
                    worker,
                )
            {
                found.tasks.push(self.known_task_view(task));
            }
            if filter.is_full(&found) || index + 1 == LOOKED_AT_MAX {
                found.next = Some(SearchCursor::Unfinished(id));
                break;
            }
        }
        found
    }

    fn search_finished(&self, filter: &mut Filter, below: u64) -> Found {
        let log = &self.history.entries.log;
        let mut found = Found { tasks: Vec::new(), next: None };
        if filter.search.stage.is_some_and(|stage| !stage.is_final()) {
            return found;
        }
        let entries = (0..below.min(log.end())).rev().map_while(|place| Some((place, log.get(place)?)));
        for (index, (place, entry)) in entries.enumerate() {
            if filter.is_full(&found) || index == LOOKED_AT_MAX {
                found.next = Some(SearchCursor::Finished(place + 1));
                break;
            }
            if entry
                .ending
                .stage()
                .is_some_and(|stage| filter.passes(entry.task, entry.group, entry.key.as_deref(), stage, entry.worker))
            {
                found.tasks.extend(self.entry_view(entry));
            }
        }
        found
    }
}
