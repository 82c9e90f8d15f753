//! Curves, tables and rounds that your code shows on the dashboard.
//!
//! ```no_run
//! # use callsheet_client::board::{Board, Cell};
//! let board = Board::current(); // in a task or actor; elsewhere, `client.board()`
//! let loss = board.curve("Loss").with_x_label("epoch").with_log_y(true).line("train");
//! for epoch in 0..10 {
//!     let _round = board.round(format!("epoch {epoch}"));
//!     loss.point(f64::from(epoch), 0.5f64.powi(epoch));
//!     board.table("Shards").set("shard 0", [("rows", Cell::count(1_000)), ("memory", Cell::bytes(64_000))]);
//! }
//! ```
//!
//! No write blocks or fails. What does not fit the limits is thinned, or dropped and [counted](Dropped).

use std::fmt::{self, Display};
use std::sync::Arc;

use callsheet_protocol::board::{Axes, COLUMNS_MAX, NAME_BYTES_MAX, clipped};
pub use callsheet_protocol::board::{
    Cell, Contents, CurveContents, Dropped, Line, RoundRecord, Row, TableContents, Unit,
};
use callsheet_protocol::ids::ActorId;
use callsheet_protocol::{Error, ErrorKind, Result};
use callsheet_runtime::board::{Begun, Writer};

use crate::{Client, Remote};

/// A job's part of the dashboard. Clones, and all that is made from them, can be used from any thread.
#[derive(Clone)]
pub struct Board(Option<Writer>);

/// One line of a chart. Making one allocates, so keep it outside a hot loop.
#[derive(Clone, Debug)]
#[must_use = "a curve appears with its first point"]
pub struct Curve {
    board: Board,
    name: Arc<str>,
    axes: Arc<Axes>,
    line: Arc<str>,
}

/// A table whose rows are replaced by their keys.
#[derive(Clone, Debug)]
#[must_use = "a table appears with its first row"]
pub struct Table {
    board: Board,
    name: Arc<str>,
    owner: Option<ActorId>,
}

/// A span of time that is drawn across the transfer timeline. It ends when it is dropped.
#[derive(Debug)]
#[must_use = "a round ends when it is dropped; bind it to a name"]
pub struct Round {
    board: Board,
    begun: Option<Begun>,
}

fn label(text: impl Display) -> String {
    clipped(text.to_string(), NAME_BYTES_MAX)
}

impl Client {
    /// The board of this client's job.
    pub fn board(&self) -> Board {
        Board(Some(Writer::new(&self.0)))
    }
}

impl Board {
    /// The board of the job whose task or actor this thread is running. Outside of one, writes go nowhere.
    pub fn current() -> Self {
        Client::current().map_or(Self(None), |client| client.board())
    }

    /// The chart of this name. All who name it in one job draw on the same one.
    pub fn curve(&self, name: impl Display) -> Curve {
        Curve { board: self.clone(), name: label(name).into(), axes: Arc::default(), line: Arc::default() }
    }

    /// The table of this name. If an actor asked for this board, the rows that it sets go when it ends.
    pub fn table(&self, name: impl Display) -> Table {
        Table { board: self.clone(), name: label(name).into(), owner: self.0.as_ref().and_then(Writer::actor) }
    }

    /// Begins a round.
    pub fn round(&self, name: impl Display) -> Round {
        Round { board: self.clone(), begun: self.0.as_ref().and_then(|writer| writer.begin_round(label(name))) }
    }

    /// What the board holds, with all that this process has written. Others' writes take up to a tenth of a second.
    pub fn read(&self) -> Reading {
        Reading(self.0.as_ref().map(|writer| writer.read().into()))
    }
}

/// The answer to [`Board::read`]. Call [`Self::wait`], or `.await` it.
#[must_use = "it does nothing but bring the contents"]
pub struct Reading(Option<Remote<Contents>>);

impl Reading {
    fn remote(self) -> Result<Remote<Contents>> {
        let message = "this board belongs to no job: outside a task or actor, use `client.board()`";
        self.0.ok_or_else(|| Error::new(ErrorKind::Invalid, message))
    }

    /// Blocks until the scheduler has answered.
    pub fn wait(self) -> Result<Contents> {
        self.remote()?.wait()
    }
}

impl IntoFuture for Reading {
    type Output = Result<Contents>;
    type IntoFuture = futures_util::future::BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async { self.remote()?.await })
    }
}

impl fmt::Debug for Board {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Some(writer) => write!(f, "Board({})", writer.job()),
            None => f.write_str("Board(no job)"),
        }
    }
}

impl Curve {
    /// Says what x measures.
    pub fn with_x_label(mut self, text: impl Display) -> Self {
        Arc::make_mut(&mut self.axes).x_label = Some(label(text));
        self
    }

    /// Says what y measures.
    pub fn with_y_label(mut self, text: impl Display) -> Self {
        Arc::make_mut(&mut self.axes).y_label = Some(label(text));
        self
    }

    /// Whether y is drawn on a logarithmic scale at first.
    pub fn with_log_y(mut self, is_logarithmic: bool) -> Self {
        Arc::make_mut(&mut self.axes).log_y = is_logarithmic;
        self
    }

    /// Another line of the same chart.
    pub fn line(&self, name: impl Display) -> Self {
        Self { line: label(name).into(), ..self.clone() }
    }

    /// Adds a point. A `y` that is not finite is marked on the chart; a point whose `x` is not finite is dropped.
    pub fn point(&self, x: f64, y: f64) {
        if let Some(writer) = &self.board.0 {
            writer.add_point(&self.name, &self.line, &self.axes, (x, y));
        }
    }
}

impl Table {
    /// Whether the rows that an actor sets stay after that actor has ended.
    pub fn with_lasting(self, is_lasting: bool) -> Self {
        let actor = self.board.0.as_ref().and_then(Writer::actor);
        Self { owner: actor.filter(|_| !is_lasting), ..self }
    }

    /// Makes or replaces the row with this key. Each cell comes with the name of its column.
    pub fn set(&self, key: impl Display, cells: impl IntoIterator<Item = (impl Display, Cell)>) {
        if let Some(writer) = &self.board.0 {
            let mut cells = cells.into_iter();
            let kept = cells.by_ref().take(COLUMNS_MAX).map(|(column, cell)| (label(column), cell)).collect();
            writer.put_row(&self.name, self.owner, label(key).into(), Some(kept), cells.count() as u64);
        }
    }

    /// Removes the row with this key, if there is one.
    pub fn remove(&self, key: impl Display) {
        if let Some(writer) = &self.board.0 {
            writer.put_row(&self.name, self.owner, label(key).into(), None, 0);
        }
    }
}

impl Round {
    /// Ends it now.
    pub fn end(self) {}
}

impl Drop for Round {
    fn drop(&mut self) {
        if let (Some(writer), Some(begun)) = (&self.board.0, self.begun.take()) {
            writer.end_round(begun);
        }
    }
}
