//! Finds where a table starts among titles and comments, and which row names its columns.

use callsheet::Result;
use rustc_hash::FxHashSet;

use super::first_row::{self, Verdict};
use super::sample::{Kind, Row, usual_width};
use crate::invalid;
use crate::spelling::composed;

const UNITS: &str = "% \u{b0} \u{b0}c \u{b0}f k kg g mg t lb km m cm mm ft in ms s sec min h d yr l ml hz khz v mv ma w kw \
                     kwh pa hpa kpa bar psi kb mb gb ppm rpm deg usd eur gbp $ \u{20ac} \u{a3} m/s km/h mph m2 m3 pcs";

/// Positions among the sampled rows.
pub(super) struct Start {
    pub header: Option<usize>,
    pub data: usize,
}

struct Shape<'a> {
    rows: &'a [Row<'a>],
    width: usize,
    /// The columns with no fewer numbers than texts.
    numeric: Vec<usize>,
    /// The most cells that a row of the usual width fills.
    filled_max: usize,
}

/// `has_header` overrides detection, and `known` are the names in the table's first file. If that or the model's
/// table `is_headerless`, a first row in doubt is data.
pub(super) fn find(
    rows: &[Row],
    has_header: Option<bool>,
    known: Option<&[String]>,
    is_headerless: bool,
) -> Result<Start> {
    let shape = Shape::new(rows);
    let is_known =
        |row: &Row| known.is_some_and(|names| row.filled().map(composed).eq(names.iter().map(String::as_str)));
    let first_full = rows.iter().position(|row| shape.is_full_data(row));
    let first_data = || {
        let has_values = |row: &Row| shape.count(row, Kind::Number) + shape.count(row, Kind::Missing) > 0;
        let starts = |row: &Row| row.cells.len() >= shape.width && (has_values(row) || shape.numeric.is_empty());
        rows.iter().position(|row| starts(row) && !is_comment(row)).unwrap_or(0)
    };
    let first_wide = || rows.iter().position(|row| row.cells.len() >= shape.width && !is_title(row, &shape));
    let above = &rows[..first_full.unwrap_or(rows.len())];
    let header = match (has_header, rows.iter().position(is_known).filter(|&row| row <= above.len())) {
        (Some(false), _) => return Ok(Start { header: None, data: first_wide().unwrap_or(0).min(first_data()) }),
        (_, Some(row)) => Some(row),
        _ => match (shape.best_names(above), first_full) {
            (Some(_), _) if is_headerless && has_header.is_none() && shape.numeric.is_empty() => None,
            (Some(row), Some(first)) if has_header.is_none() && !shape.names_all(&rows[row]) => {
                Some(if shape.names_are_numbers(first, false, "just --header")? { first } else { row })
            }
            (Some(row), _) => Some(row),
            (None, first) if has_header == Some(true) => first.or(Some(0)),
            (None, Some(first)) => shape.names_are_numbers(first, is_headerless, "--no-header")?.then_some(first),
            (None, None) => None,
        },
    };
    Ok(match header {
        Some(row) => {
            Start { header, data: row + 1 + usize::from(rows.get(row + 1).is_some_and(|row| shape.is_units(row))) }
        }
        None => Start { header, data: first_data() },
    })
}

/// Whether it underlines the header, or says that the columns have no units.
pub(super) fn is_dashes(row: &Row) -> bool {
    row.cells.len() > 1 && row.filled().all(|text| text.chars().all(|sign| matches!(sign, '-' | '=')))
}

fn is_comment(row: &Row) -> bool {
    row.text(0) == "#" || (row.text(0).starts_with('#') && row.text(0).contains(' '))
}

fn is_title(row: &Row, shape: &Shape) -> bool {
    (row.extent() == 1 && shape.filled_max > 1) || row.text(0).starts_with("```")
}

impl<'a> Shape<'a> {
    fn new(rows: &'a [Row]) -> Self {
        let width = usual_width(rows);
        let usual = || rows.iter().filter(|row| row.cells.len() == width && !is_comment(row));
        // The later half, so that the titles and the header of a short table do not outvote its rows.
        let later: Vec<&Row> = usual().skip(usual().count() / 2).collect();
        let count = |column, kind| later.iter().filter(|row| row.kind(column) == kind).count();
        let has_number = |column| usual().any(|row| row.kind(column) == Kind::Number);
        let is_numeric =
            |&column: &usize| count(column, Kind::Number) >= count(column, Kind::Text) && has_number(column);
        let filled_max = usual().map(|row| row.filled().count()).max().unwrap_or(0);
        Self { rows, width, numeric: (0..width).filter(is_numeric).collect(), filled_max }
    }

    fn count(&self, row: &Row, kind: Kind) -> usize {
        self.numeric.iter().filter(|&&column| row.kind(column) == kind).count()
    }

    /// Whether it is surely no title, nor a line such as `Rows,25` above the table.
    fn is_full_data(&self, row: &Row) -> bool {
        let numbers = self.count(row, Kind::Number);
        let is_full = row.filled().count() >= self.filled_max.min(3) && row.cells.len() >= self.width;
        is_full && numbers > 0 && numbers >= self.count(row, Kind::Text) && !is_comment(row)
    }

    /// Of rows that could name the columns, the one with most distinct names; then the first after the last gap.
    fn best_names(&self, rows: &[Row]) -> Option<usize> {
        let mut group = 0;
        let rank = |(place, row): (usize, &Row)| {
            group += usize::from(place > 0 && rows[place - 1].lines.end < row.lines.start);
            let marks = usize::from(row.text(0) == "#" && row.extent() > self.width);
            let (extent, distinct) = (row.extent() - marks, row.filled().collect::<FxHashSet<_>>().len() - marks);
            let has_words = self.numeric.is_empty() || self.count(row, Kind::Text) > self.count(row, Kind::Number);
            let spans = row.cells.len() + 1 >= self.width && (!is_comment(row) || extent == self.width);
            let key = (extent <= self.width, !is_comment(row), distinct, group, std::cmp::Reverse(place));
            (has_words && spans && !is_title(row, self)).then_some(key)
        };
        let mut keys = rows.iter().enumerate().filter_map(rank);
        // Without numbers nothing tells names from data, and a header is the more usual.
        let best = if self.numeric.is_empty() { keys.next() } else { keys.max() };
        best.map(|key| key.4.0)
    }

    /// Whether it gives each column of numbers a name of its own, as a title or a row of groups does not.
    fn names_all(&self, row: &Row) -> bool {
        let names: FxHashSet<&str> = self.numeric.iter().map(|&column| row.text(column)).collect();
        // R writes no name above the names of the rows, and pandas an empty one.
        names.iter().filter(|name| !name.is_empty()).count() + usize::from(self.numeric.first() == Some(&0))
            >= self.numeric.len()
    }

    /// Whether a first row with numbers is a header all the same. `otherwise` is the flag that says it is data.
    fn names_are_numbers(&self, first: usize, is_headerless: bool, otherwise: &str) -> Result<bool> {
        let row = &self.rows[first];
        let others = &self.rows[first + 1..];
        // Footnotes would make any first row seem unlike the rest.
        let others = &others
            [..others.iter().rposition(|row| self.count(row, Kind::Number) > 0).map_or(others.len(), |last| last + 1)];
        match first_row::judge(row, others, &self.numeric) {
            Verdict::Doubtful if !is_headerless => {
                let skip = if first > 0 { format!("--skip-lines {} ", row.lines.start) } else { String::new() };
                Err(invalid(format!(
                    "line {}: {} is unlike the rows below it, so it could be names or data; say {skip}--header or {otherwise}",
                    row.lines.start + 1,
                    row.summary()
                )))
            }
            verdict => Ok(verdict == Verdict::Names),
        }
    }

    fn is_units(&self, row: &Row) -> bool {
        let is_unit = |text: &str| {
            let is_bracketed = text.starts_with(['(', '[']) && text.ends_with([')', ']']);
            is_bracketed || UNITS.split_whitespace().any(|unit| unit == text.to_lowercase())
        };
        let mut texts = self.numeric.iter().filter(|&&column| row.kind(column) == Kind::Text);
        self.count(row, Kind::Number) == 0
            && self.count(row, Kind::Text) > 0
            && texts.all(|&column| is_unit(row.text(column)))
    }
}
