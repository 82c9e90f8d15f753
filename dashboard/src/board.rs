//! Boards and rounds as JSON. They can be large and often stand still, so each is fetched only when it has changed.

use std::sync::Arc;
use std::time::{Duration, Instant};

use actix_web::HttpRequest;
use actix_web::web::Data;
use callsheet_protocol::board::{Cell, JobBoard, Line, Revised, RoundRecord, Row};
use callsheet_protocol::ids::JobId;
use callsheet_protocol::views::Inspection;
use serde_json::{Value, json};
use tokio::sync::Mutex;

use crate::api::{self, Reply};
use crate::mirror::Mirror;
use crate::parameters::Parameters;
use crate::refusal::Refusal;

const AGE_MAX: Duration = Duration::from_millis(400);
/// Of different jobs; the one asked for least lately makes room.
const COPIES_KEPT: usize = 16;

/// The latest answers to one question, by job.
#[derive(Default)]
pub struct Copies(Mutex<Vec<(Option<JobId>, Instant, Snapshot)>>);

#[derive(Clone)]
pub struct Snapshot {
    pub revision: u64,
    pub json: Arc<str>,
}

impl Copies {
    /// `ask` is given the revision that is already here.
    async fn fresh(
        &self,
        job: Option<JobId>,
        ask: impl AsyncFnOnce(Option<u64>) -> Result<Revised<Value>, Refusal>,
    ) -> Result<Snapshot, Refusal> {
        let mut copies = self.0.lock().await;
        let known = copies.iter().position(|(asked, ..)| *asked == job).map(|place| copies.remove(place));
        let (checked, snapshot) = match known {
            Some((_, checked, snapshot)) if checked.elapsed() <= AGE_MAX => (checked, snapshot),
            stale => {
                let stale = stale.map(|(.., snapshot)| snapshot);
                let Revised { revision, value } = ask(stale.as_ref().map(|stale| stale.revision)).await?;
                let changed = value.map(|value| Snapshot { revision, json: value.to_string().into() });
                (Instant::now(), changed.or(stale).ok_or_else(|| Refusal::internal("an answer was empty"))?)
            }
        };
        if copies.len() == COPIES_KEPT {
            copies.remove(0);
        }
        copies.push((job, checked, snapshot.clone()));
        Ok(snapshot)
    }
}

impl Mirror {
    pub async fn rounds(&self, job: Option<JobId>) -> Result<Snapshot, Refusal> {
        let ask = async |unless| {
            let Revised { revision, value } =
                self.ask::<Revised<Vec<(JobId, RoundRecord)>>>(Inspection::Rounds { job, unless }).await?;
            let round = |(job, round): &(JobId, RoundRecord)| json!({ "job": job, "name": round.name, "start": round.start, "stop": round.stop });
            let value = value.map(|rounds| json!({ "rounds": rounds.iter().map(round).collect::<Value>() }));
            Ok(Revised { revision, value })
        };
        self.rounds.fresh(job, ask).await
    }

    async fn board(&self, job: Option<JobId>) -> Result<Snapshot, Refusal> {
        let ask = async |unless| {
            let Revised { revision, value } = self.ask::<Revised<JobBoard>>(Inspection::Board { job, unless }).await?;
            let value = value.map(|board| {
                let mut board = to_json(&board);
                board["revision"] = self.revision_tag(revision).into();
                board
            });
            Ok(Revised { revision, value })
        };
        self.boards.fresh(job, ask).await
    }

    /// A restarted scheduler counts its revisions afresh.
    fn revision_tag(&self, revision: u64) -> String {
        format!("{}.{revision}", self.run())
    }
}

pub async fn serve(request: HttpRequest, mirror: Data<Mirror>) -> Reply {
    let mut parameters = Parameters::of(&request)?;
    let [job, unless] = ["job", "unless"].map(|name| parameters.text(name));
    parameters.finish()?;
    let board = mirror.board(mirror.job_named(job).await?).await?;
    Ok(api::json(match unless.filter(|tag| *tag == mirror.revision_tag(board.revision)) {
        Some(tag) => json!({ "revision": tag }).to_string(),
        None => board.json.to_string(),
    }))
}

pub fn to_json(JobBoard { job, contents }: &JobBoard) -> Value {
    let job = job.as_ref().map(|(id, name)| json!({ "id": id, "name": name }));
    let curves = contents.curves.iter().map(|curve| {
        json!({
            "name": curve.name,
            "x_label": curve.x_label,
            "y_label": curve.y_label,
            "log_y": curve.log_y,
            "lines": curve.lines.iter().map(line).collect::<Value>(),
        })
    });
    let tables = contents.tables.iter().map(|table| {
        json!({ "name": table.name, "columns": table.columns, "rows": table.rows.iter().map(row).collect::<Value>() })
    });
    let mut board = json!({ "job": job, "rounds": contents.rounds, "dropped": contents.dropped });
    (board["curves"], board["tables"]) = (curves.collect(), tables.collect());
    board
}

fn line(line: &Line) -> Value {
    let mut json = json!({ "name": line.name, "written": line.written });
    json["points"] = line.points.iter().map(|&(x, y)| Value::Array(vec![number(x), number(y)])).collect();
    json
}

fn row(row: &Row) -> Value {
    let cell = |cell: &Option<Cell>| match cell.as_ref().map(|cell| (cell, cell.as_number())) {
        Some((cell, Some(value))) => {
            let mut json = json!({ "value": number(value), "unit": cell.unit() });
            if let Some(exact) = cell.as_large_integer() {
                json["exact"] = exact.to_string().into();
            }
            json
        }
        Some((cell, None)) => cell.as_text().into(),
        None => Value::Null,
    };
    json!({ "key": row.key, "cells": row.cells.iter().map(cell).collect::<Value>() })
}

/// JSON has no number that is not finite. JavaScript's `Number` and Python's `float` both read these words.
fn number(value: f64) -> Value {
    match value {
        f64::INFINITY => "Infinity".into(),
        f64::NEG_INFINITY => "-Infinity".into(),
        _ if value.is_nan() => "NaN".into(),
        _ => value.into(),
    }
}
