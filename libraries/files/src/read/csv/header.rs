//! Finds where a table starts among titles and comments, and which row names its columns.

use callsheet::Result;
use rustc_hash::FxHashSet;

use super::sample::{Kind, Row, usual_width};
use crate::invalid;
use crate::read::text::shown;

const YEARS: std::ops::RangeInclusive<i64> = 1700..=2200;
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

/// `has_header` overrides detection, and `known` are the names in the table's first file.
pub(super) fn find(rows: &[Row], has_header: Option<bool>, known: Option<&[String]>) -> Result<Start> {
    let shape = Shape::new(rows);
    let is_known = |row: &Row| known.is_some_and(|names| row.filled().eq(names.iter().map(String::as_str)));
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
            (Some(row), _) => Some(row),
            (None, first) if has_header == Some(true) => first.or(Some(0)),
            (None, Some(first)) => shape.names_are_numbers(first)?.then_some(first),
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

    /// Whether a first row with numbers is a header all the same: of years, or of `0,1,2` as pandas writes.
    fn names_are_numbers(&self, first: usize) -> Result<bool> {
        let (row, others) = (&self.rows[first], &self.rows[first + 1..]);
        let columns: Vec<usize> =
            self.numeric.iter().copied().filter(|&column| row.kind(column) == Kind::Number).collect();
        let whole =
            |row: &Row| columns.iter().map(|&column| row.text(column).parse().ok()).collect::<Option<Vec<i64>>>();
        let counts_up = |numbers: &[i64]| numbers.array_windows().all(|[a, b]| a.checked_add(1) == Some(*b));
        let are_years = |numbers: &[i64]| numbers.iter().all(|number| YEARS.contains(number));
        let any_other =
            |test: &dyn Fn(&[i64]) -> bool| others.iter().any(|row| whole(row).is_some_and(|row| test(&row)));
        let has_words = (0..self.width).any(|column| row.kind(column) == Kind::Text);
        let is_mixed = self.count(row, Kind::Text) > 0;
        let numbers = whole(row).filter(|_| !others.is_empty()).unwrap_or_default();
        let is_monotonic = numbers.is_sorted_by(|a, b| a < b) || numbers.is_sorted_by(|a, b| a > b);
        let has_fractions = others.iter().any(|row| whole(row).is_none());
        // As the wavelengths above a table of spectra do.
        let rises = |row: &Row| {
            let values = columns.iter().map(|&column| row.text(column).replace(',', ".").parse().unwrap_or(f64::NAN));
            !others.is_empty() && values.is_sorted_by(|a, b| a < b)
        };
        let (is_header, is_doubtful) = match numbers[..] {
            [_, ..] if are_years(&numbers) && is_monotonic && !any_other(&are_years) => {
                (numbers.len() + usize::from(has_words) >= 3 || is_mixed, has_words || has_fractions)
            }
            [start @ (0 | 1), _, ..] if counts_up(&numbers) && !any_other(&counts_up) => {
                let has_index = row.kind(0) == Kind::Empty;
                let is_long = numbers.len() >= if start == 0 { 3 } else { 5 };
                (is_mixed || (start == 0 && (has_index || (has_fractions && is_long))), is_long)
            }
            _ => (
                false,
                is_mixed
                    || (columns.len() >= if has_words { 5 } else { 10 } && rises(row) && !others.iter().any(rises)),
            ),
        };
        if is_doubtful && !is_header {
            let (line, cells) = (row.lines.start + 1, shown(&row.filled().collect::<Vec<_>>().join(", ")));
            let why =
                if is_mixed { "has both text and numbers above columns of numbers" } else { "is unlike the rest" };
            return Err(invalid(format!(
                "line {line}: {cells} {why}, so it could be names or data; say --header or --no-header"
            )));
        }
        Ok(is_header)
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
