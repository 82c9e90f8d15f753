//! Finds what separates the cells, by trying each candidate on the first rows.

use callsheet::Result;

use super::sample::{Kind, NO_SEPARATOR, Row, rows, usual_width};
use crate::invalid;
use crate::read::numbers::Notation;
use crate::read::text::shown;

/// Each separator is tried on so many rows, or fewer if they have this many cells.
const TRIAL_SIZE: (usize, usize) = (200, 10_000);

/// The first rows as one separator splits them.
struct Trial<'a> {
    separator: u8,
    /// The rows of the usual width, if that is more than one.
    even: Vec<Row<'a>>,
    score: f64,
}

impl<'a> Trial<'a> {
    /// It scores by the share of the rows that have one width, and by that of the numbers in them.
    fn new(text: (&'a [u8], usize), separator: u8, notation: &Notation) -> Self {
        let (mut even, _) = rows(text, separator, notation, TRIAL_SIZE);
        let (width, all) = (usual_width(&even), even.len());
        even.retain(|row| row.cells.len() == width);
        let count = |kind| even.iter().flat_map(|row| &row.cells).filter(|cell| cell.1 == kind).count() as f64;
        let numeric = count(Kind::Number) / (count(Kind::Number) + count(Kind::Text)).max(1.0);
        let regular = even.len() as f64 / all.max(1) as f64;
        let score = match separator {
            NO_SEPARATOR if notation.decimal == Some(',') => 0.9 * numeric + 0.01,
            NO_SEPARATOR => 0.01,
            _ if width < 2 => 0.0,
            // Spaces are also what words and the parts of a date have between them.
            b' ' => 0.8 * regular * numeric,
            b',' if notation.decimal == Some(',') => 0.5 * regular * (0.2 + numeric),
            _ => regular * (0.2 + numeric),
        };
        even.retain(|_| width > 1);
        Self { separator, even, score }
    }

    fn cells(&self, kind: Kind) -> impl Iterator<Item = &str> {
        self.even.iter().flat_map(|row| &row.cells).filter(move |cell| cell.1 == kind).map(|cell| &*cell.0)
    }

    /// How often the other's separator is within cells of this kind, as it is within the number `2,308,818`.
    fn holds(&self, other: &Self, kind: Kind) -> usize {
        self.cells(kind).map(|cell| cell.matches(char::from(other.separator)).count()).sum()
    }

    /// Whether this only pads the other's cells, as the tabs in `1,\t2` do.
    fn pads(&self, other: &Self) -> bool {
        let mark = char::from(other.separator);
        (self.separator, mark) == (b'\t', ' ') || self.cells(Kind::Text).any(|text| text.trim_matches(mark) != text)
    }
}

/// The best score is not enough, since cutting a number in pieces gives more numbers. So it must also stand against
/// each other separator that splits as many rows evenly.
pub(super) fn find(text: (&[u8], usize), notation: &Notation) -> Result<u8> {
    let trials = [NO_SEPARATOR, b' ', b',', b'|', b';', b'\t'].map(|separator| Trial::new(text, separator, notation));
    let mut best = trials.iter().max_by(|a, b| a.score.total_cmp(&b.score)).unwrap_or(&trials[0]);
    for rival in trials[2..].iter().rev() {
        let (own, other) = (best.even.len(), rival.even.len());
        if own == 0 || other < own || rival.separator == best.separator {
            continue;
        }
        let is_explained = best.holds(rival, Kind::Number) > 0;
        // Such as `id,marks` above `7,1;2;3`, which is a title only if `7,1` is a number.
        let splits_header =
            rival.even.array_windows().next().is_some_and(|[above, first]| {
                first.lines == best.even[0].lines && above.lines.end == first.lines.start
            });
        let is_even_match = best.separator != b'\t' && rival.cells(Kind::Number).next().is_some() && !rival.pads(best);
        if !is_explained && (other > own || rival.holds(best, Kind::Number) > rival.holds(best, Kind::Text)) {
            best = rival;
        } else if (is_explained && splits_header) || (!is_explained && is_even_match) {
            let [one, other] = [best, rival].map(|trial| shown(&char::from(trial.separator).to_string()));
            return Err(invalid(format!(
                "{one} and {other} both split its first rows evenly; say which with --separator"
            )));
        }
    }
    // Words have spaces too, so those win only with a header above numbers that hold the other separator.
    let spaces = &trials[1];
    if spaces.even.len() > best.even.len()
        && spaces.holds(best, Kind::Number) > 0
        && spaces.holds(best, Kind::Text) == 0
    {
        best = spaces;
    }
    let is_weak = matches!(best.separator, b',' | b' ');
    Ok(if is_weak && is_one_column(text, notation) { NO_SEPARATOR } else { best.separator })
}

/// One name above rows such as `1,5` is a column with decimal commas, not a title above two columns.
fn is_one_column(text: (&[u8], usize), notation: &Notation) -> bool {
    let (rows, _) = rows(text, NO_SEPARATOR, notation, (100, usize::MAX));
    matches!(&rows[..], [name, rest @ ..] if name.kind(0) == Kind::Text
        && !name.text(0).contains([',', '#'])
        && rest.first().is_some_and(|row| row.lines.start == name.lines.end)
        && rest.iter().all(|row| row.kind(0) != Kind::Text))
}
