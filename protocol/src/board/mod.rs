//! What users' code shows on the dashboard: curves, tables and rounds.

mod cell;
mod contents;
mod trace;

use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub use self::cell::{Cell, Unit, weight_of};
pub use self::contents::{Contents, CurveContents, Dropped, Line, RoundRecord, Row, TableContents};
pub use self::trace::{POINTS_PER_LINE_MAX, Trace};
use crate::ids::{ActorId, JobId};

/// Names, keys and labels are cut to this length.
pub const NAME_BYTES_MAX: usize = 256;
/// The text of a cell is cut to this length.
pub const TEXT_BYTES_MAX: usize = 2_000;
/// The columns of one table.
pub const COLUMNS_MAX: usize = 64;

/// What one process has written to one job's board since its last post.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Post {
    /// Whose board it is.
    pub job: JobId,
    /// When it was sent, on the clock that its rounds are timed by. Clients' clocks are not set to the scheduler's.
    pub clock: f64,
    /// In the order first written.
    pub entries: Vec<Entry>,
    /// What the sender had to leave out.
    pub dropped: Dropped,
}

/// The news of one line, row or round.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[allow(missing_docs, reason = "fields repeat their types; the variants say what they mean")]
pub enum Entry {
    /// More points of a line. With `is_rerun`, their writer may have written them before.
    Points { curve: Arc<str>, axes: Arc<Axes>, line: Arc<str>, trace: Trace, is_rerun: bool },
    /// Replaces a row, which then lasts as long as its `owner`. Without `cells`, removes it.
    Row { table: Arc<str>, key: Arc<str>, owner: Option<ActorId>, cells: Option<Vec<(String, Cell)>> },
    /// Begins or ends the sender's round of this number, or both.
    Round { number: u64, name: String, start: f64, stop: Option<f64> },
}

/// How a curve is drawn. What one writer leaves out, another may supply.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[allow(missing_docs, reason = "the fields are those of `CurveContents`")]
pub struct Axes {
    pub x_label: Option<String>,
    pub y_label: Option<String>,
    pub log_y: bool,
}

/// An answer that leaves out what the asker already has.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Revised<T> {
    /// Differs whenever the value does.
    pub revision: u64,
    /// `None` if the asker named this revision.
    pub value: Option<T>,
}

/// A board, and whose it is.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct JobBoard {
    /// The job's id and name. `None` if any job would have done, and none has a board.
    pub job: Option<(JobId, String)>,
    /// What is on it.
    pub contents: Contents,
}

/// Users' text, cut to `bytes_max` and an ellipsis.
pub fn clipped(mut text: String, bytes_max: usize) -> String {
    if text.len() > bytes_max {
        text = format!("{}…", &text[..text.floor_char_boundary(bytes_max)]);
    }
    text
}

impl Axes {
    /// Takes over what `newer` says.
    pub fn update(&mut self, newer: &Self) {
        for (label, newer) in [(&mut self.x_label, &newer.x_label), (&mut self.y_label, &newer.y_label)] {
            if newer.is_some() {
                label.clone_from(newer);
            }
        }
        self.log_y |= newer.log_y;
    }
}
