//! What a page can follow, and a reader's place in each topic.
//!
//! An update is one JSON object with a field per topic that has news. [`crate::stream`] pushes updates and
//! [`crate::api`] serves them singly; both resume from the `position` in the last one.

use std::fmt::Write;

use actix_web::HttpRequest;
use callsheet_protocol::status::Status;
use callsheet_protocol::transfers::wall_clock;
use callsheet_protocol::views::{Actors, Inspection, Jobs, Progress, Running, Workers};
use serde_json::json;

use crate::log::{Excerpt, Scope};
use crate::mirror::Mirror;
use crate::parameters::Parameters;
use crate::refusal::Refusal;

const INCIDENTS_MAX: usize = 20;
const TOPICS: [(&str, Topic); 10] = [
    ("summary", Topic::Summary),
    ("transfers", Topic::Transfers),
    ("spans", Topic::Spans),
    ("usage", Topic::Usage),
    ("running", Topic::Running),
    ("progress", Topic::Progress),
    ("workers", Topic::Workers),
    ("actors", Topic::Actors),
    ("jobs", Topic::Jobs),
    ("rounds", Topic::Rounds),
];

/// A log, or else a view that is sent whole. A view's cursor is the beat in which it was last sent.
#[derive(Clone, Copy)]
enum Topic {
    /// What every page's header shows.
    Summary,
    Transfers,
    Spans,
    Usage,
    Running,
    Progress,
    Workers,
    Actors,
    Jobs,
    /// Its cursor is its revision, so it is sent only when it has changed.
    Rounds,
}

impl Topic {
    /// What there is after `cursor`. A reader without one is always told something, if only that there is nothing.
    async fn read(self, mirror: &Mirror, cursor: Option<u64>, scope: &Scope) -> Result<Option<Excerpt>, Refusal> {
        let beats_per_second = if matches!(self, Self::Running | Self::Progress) { 2.0 } else { 1.0 };
        let (beat, from) = ((wall_clock() * beats_per_second) as u64, cursor.unwrap_or(0));
        let whole = |json| Excerpt { json, cursor: beat, more: false };
        let news = match self {
            Self::Transfers => mirror.transfers().await?.read(from, scope, u64::MAX),
            Self::Spans => mirror.spans().await?.read(from, scope, u64::MAX),
            Self::Usage => mirror.samples().await?.read(from, scope, u64::MAX),
            Self::Rounds => match mirror.rounds(scope.job).await? {
                rounds if cursor == Some(rounds.revision) => return Ok(None),
                rounds => Excerpt { json: rounds.json.to_string(), cursor: rounds.revision, more: false },
            },
            _ if cursor == Some(beat) => return Ok(None),
            Self::Summary => whole(summary(&*mirror.status().await?)),
            Self::Running => whole(
                mirror.view::<Running>(Inspection::Running { worker: scope.worker.clone(), job: scope.job }).await?,
            ),
            Self::Progress => whole(mirror.view::<Progress>(Inspection::Progress(scope.job)).await?),
            Self::Workers => whole(mirror.view::<Workers>(Inspection::Workers).await?),
            Self::Actors => whole(mirror.view::<Actors>(Inspection::Actors(scope.job)).await?),
            Self::Jobs => whole(mirror.view::<Jobs>(Inspection::Jobs).await?),
        };
        Ok((cursor != Some(news.cursor)).then_some(news))
    }
}

fn summary(status: &Status) -> String {
    let summary = json!({
        "now": wall_clock(),
        "workers": status.workers.iter().map(|worker| &worker.name).collect::<Vec<_>>(),
        "threads": status.workers.iter().map(|worker| u64::from(worker.threads)).sum::<u64>(),
        "tasks": status.tasks,
        "actors": status.actors.iter().filter(|actor| actor.state != "dead").count(),
        "warnings": status.warnings,
        "incidents": status.incidents[status.incidents.len().saturating_sub(INCIDENTS_MAX)..],
    });
    summary.to_string()
}

/// One reader. This is all that the server keeps for it.
pub struct Subscription {
    topics: Vec<(&'static str, Topic)>,
    cursors: Vec<Option<u64>>,
    scope: Scope,
}

pub struct Update {
    pub json: String,
    pub position: String,
    pub has_news: bool,
    /// Whether another could follow at once.
    pub more: bool,
}

impl Subscription {
    pub async fn of(request: &HttpRequest, mirror: &Mirror) -> Result<Self, Refusal> {
        let mut parameters = Parameters::of(request)?;
        let [names, worker, job, after] = ["topics", "worker", "job", "after"].map(|name| parameters.text(name));
        parameters.finish()?;
        let topics = names.map_or_else(|| Ok(TOPICS.to_vec()), |names| topics_named(&names))?;
        // An `EventSource` reconnects with its first address, and gives its real place in this header.
        let resumed = request.headers().get("last-event-id").and_then(|id| id.to_str().ok());
        let cursors = match resumed.or(after.as_deref()) {
            Some(position) => cursors_at(position, mirror.run(), topics.len())?,
            None => vec![None; topics.len()],
        };
        Ok(Self { topics, cursors, scope: Scope { worker, job: mirror.job_named(job).await? } })
    }

    /// Collects the news, and moves past it.
    pub async fn advance(&mut self, mirror: &Mirror) -> Result<Update, Refusal> {
        let (mut json, mut position) = (String::from("{"), mirror.run().to_owned());
        let (mut has_news, mut more) = (false, false);
        for ((name, topic), cursor) in self.topics.iter().zip(&mut self.cursors) {
            if let Some(news) = topic.read(mirror, *cursor, &self.scope).await? {
                write!(json, r#""{name}":{},"#, news.json).map_err(Refusal::internal)?;
                (*cursor, has_news, more) = (Some(news.cursor), true, more || news.more);
            }
            write!(position, ".{}", cursor.unwrap_or(0)).map_err(Refusal::internal)?;
        }
        write!(json, r#""run":"{}","position":"{position}","more":{more}}}"#, mirror.run())
            .map_err(Refusal::internal)?;
        Ok(Update { json, position, has_news, more })
    }
}

fn topics_named(names: &str) -> Result<Vec<(&'static str, Topic)>, Refusal> {
    if let Some(unknown) = names.split(',').find(|name| TOPICS.iter().all(|(known, _)| known != name)) {
        let known = TOPICS.map(|(name, _)| name).join(", ");
        return Err(Refusal::bad_request(format!("`{unknown}` is not a topic; there are: {known}")));
    }
    Ok(TOPICS.into_iter().filter(|(known, _)| names.split(',').any(|name| name == *known)).collect())
}

/// A position is the run and a cursor per topic, with dots between. One from another run starts over.
fn cursors_at(position: &str, run: &str, count: usize) -> Result<Vec<Option<u64>>, Refusal> {
    let mut parts = position.split('.');
    let is_this_run = parts.next() == Some(run);
    let cursors: Vec<Option<u64>> = parts.map(|part| part.parse().ok()).collect();
    if cursors.len() != count || cursors.contains(&None) {
        let reason = format!("`after` must be the `position` of an update with the same topics, not `{position}`");
        return Err(Refusal::bad_request(reason));
    }
    Ok(if is_this_run { cursors } else { vec![None; count] })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_position_counts_only_in_its_own_run() {
        for (position, expected) in [
            ("now.3.40", Some(vec![Some(3), Some(40)])),
            ("before.3.40", Some(vec![None, None])),
            ("now.3", None),
            ("now.3.-1", None),
            ("", None),
        ] {
            assert_eq!(cursors_at(position, "now", 2).ok(), expected, "{position}");
        }
    }
}
