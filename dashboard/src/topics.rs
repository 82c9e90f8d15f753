//! What a page can follow, and a reader's place in each topic.
//!
//! An update is one JSON object with a field per topic that has news. [`crate::stream`] pushes updates and
//! [`crate::api`] serves them singly; both resume from the `position` in the last one.

use std::fmt::Write;

use actix_web::HttpRequest;
use callsheet_protocol::transfers::wall_clock;
use serde_json::json;

use crate::mirror::Mirror;
use crate::parameters::Parameters;
use crate::refusal::Refusal;

const TOPICS: [(&str, Topic); 2] = [("summary", Topic::Summary), ("transfers", Topic::Transfers)];

#[derive(Clone, Copy)]
enum Topic {
    /// What every page's header shows. Its cursor is the second in which it was last sent.
    Summary,
    Transfers,
}

struct News {
    json: String,
    cursor: u64,
    more: bool,
}

impl Topic {
    /// What there is after `cursor`. A reader without one is always told something, if only that there is nothing.
    async fn read(self, mirror: &Mirror, cursor: Option<u64>, worker: Option<&str>) -> Result<Option<News>, Refusal> {
        match self {
            Self::Summary => {
                let second = wall_clock() as u64;
                if cursor == Some(second) {
                    return Ok(None);
                }
                let status = mirror.status().await?;
                let summary = json!({
                    "workers": status.workers.iter().map(|worker| &worker.name).collect::<Vec<_>>(),
                    "threads": status.workers.iter().map(|worker| u64::from(worker.threads)).sum::<u64>(),
                    "tasks": status.tasks,
                    "warnings": status.warnings,
                });
                Ok(Some(News { json: summary.to_string(), cursor: second, more: false }))
            }
            Self::Transfers => {
                let excerpt = mirror.transfers().await?.read(cursor.unwrap_or(0), worker, u64::MAX);
                let news = News { json: excerpt.json, cursor: excerpt.cursor, more: excerpt.more };
                Ok((cursor != Some(news.cursor)).then_some(news))
            }
        }
    }
}

/// One reader. This is all that the server keeps for it.
pub struct Subscription {
    topics: Vec<(&'static str, Topic)>,
    cursors: Vec<Option<u64>>,
    worker: Option<String>,
}

pub struct Update {
    pub json: String,
    pub position: String,
    pub has_news: bool,
    /// Whether another could follow at once.
    pub more: bool,
}

impl Subscription {
    pub fn of(request: &HttpRequest, run: &str) -> Result<Self, Refusal> {
        let mut parameters = Parameters::of(request)?;
        let (names, worker, after) = (parameters.text("topics"), parameters.text("worker"), parameters.text("after"));
        parameters.finish()?;
        let topics = names.map_or_else(|| Ok(TOPICS.to_vec()), |names| topics_named(&names))?;
        // An `EventSource` reconnects with its first address, and gives its real place in this header.
        let resumed = request.headers().get("last-event-id").and_then(|id| id.to_str().ok());
        let cursors = match resumed.or(after.as_deref()) {
            Some(position) => cursors_at(position, run, topics.len())?,
            None => vec![None; topics.len()],
        };
        Ok(Self { topics, cursors, worker })
    }

    /// Collects the news, and moves past it.
    pub async fn advance(&mut self, mirror: &Mirror) -> Result<Update, Refusal> {
        let (mut json, mut position) = (String::from("{"), mirror.run().to_owned());
        let (mut has_news, mut more) = (false, false);
        for ((name, topic), cursor) in self.topics.iter().zip(&mut self.cursors) {
            if let Some(news) = topic.read(mirror, *cursor, self.worker.as_deref()).await? {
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
