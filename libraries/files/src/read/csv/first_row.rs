//! Judges whether a first row that holds numbers names the columns all the same.
//!
//! Only two habits are sure enough to go by. For the rest it estimates the odds against a row of data being so unlike
//! the others, and leaves the decision to the user where they are long.

use std::ops::RangeInclusive;

use super::sample::{Kind, Row};
use super::series;

const YEARS: RangeInclusive<f64> = 1700.0..=2200.0;
const DOUBTFUL_ODDS: f64 = 500.0;
/// Those of a series are weighed against its being names too, and so need not be as long.
const DOUBTFUL_SERIES_ODDS: f64 = 100.0;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Verdict {
    Names,
    Data,
    Doubtful,
}

/// `numeric` are the table's columns of numbers.
pub(super) fn judge(row: &Row, others: &[Row], numeric: &[usize]) -> Verdict {
    let columns: Vec<usize> = numeric.iter().copied().filter(|&column| row.kind(column) == Kind::Number).collect();
    let values = |row: &Row| columns.iter().map(|&column| row.value(column, None).unwrap_or(f64::NAN)).collect();
    let numbers = Numbers { first: values(row), others: others.iter().map(values).collect() };
    let is_mixed = numeric.iter().any(|&column| row.kind(column) == Kind::Text);
    let has_words = row.cells.iter().any(|cell| cell.1 == Kind::Text);
    let is_whole = |row: &Row| columns.iter().all(|&column| row.text(column).parse::<i64>().is_ok());
    let has_fractions = !others.iter().all(is_whole);
    let (first, count) = (&numbers.first[..], columns.len());
    let (is_header, is_doubtful) = match first {
        _ if others.is_empty() || !is_whole(row) => (false, false),
        [_, ..] if direction(first).is_some() && numbers.alone(are_years) => {
            (count + usize::from(has_words) >= 3 || is_mixed, count > 1 || has_words || has_fractions)
        }
        // As pandas numbers columns that have no names.
        [0.0] => (false, !others.iter().any(is_whole)),
        &[start @ (0.0 | 1.0), _, ..] if numbers.alone(counts_up) => {
            let is_long = count >= if start == 0.0 { 3 } else { 5 };
            (is_mixed || (start == 0.0 && (row.kind(0) == Kind::Empty || (has_fractions && is_long))), is_long)
        }
        _ => (false, false),
    };
    let is_unlikely = || {
        let is_uniform = columns.iter().all(|&column| row.text(column).len() == row.text(columns[0]).len());
        let labels = (0..row.cells.len()).filter(|column| numeric.binary_search(column).is_err());
        let label_odds = labels.map(|column| label_odds(row, others, column)).fold(1.0, f64::max);
        // A table whose rows have labels seldom lacks a header.
        let has_labels = others[0].starts_with_text() || has_words;
        numbers.odds(is_uniform, is_whole(row)) * label_odds * if has_labels { 20.0 } else { 1.0 } >= DOUBTFUL_ODDS
            || series::odds(row, others, &columns) * label_odds >= DOUBTFUL_SERIES_ODDS
    };
    match is_header {
        true => Verdict::Names,
        false if is_doubtful || is_mixed || (!others.is_empty() && is_unlikely()) => Verdict::Doubtful,
        false => Verdict::Data,
    }
}

/// Against a cell of text being written unlike all below it, as `date` is above dates.
fn label_odds(row: &Row, others: &[Row], column: usize) -> f64 {
    let form = |row: &Row| {
        let text = row.text(column);
        (text.is_empty(), text.contains(char::is_numeric), text.starts_with(char::is_uppercase))
    };
    let usual = form(&others[0]);
    let is_odd = form(row) != usual && !usual.0 && others.iter().all(|other| form(other) == usual);
    // By itself it is never enough.
    if is_odd { (others.len() as f64).powi(2).min(20.0) } else { 1.0 }
}

fn are_years(numbers: &[f64]) -> bool {
    numbers.iter().all(|number| YEARS.contains(number))
}

fn counts_up(numbers: &[f64]) -> bool {
    numbers.array_windows().all(|[a, b]| a + 1.0 == *b)
}

/// Whether they rise, if they rise or fall throughout.
fn direction(numbers: &[f64]) -> Option<bool> {
    [true, false].into_iter().find(|&rises| numbers.is_sorted_by(|a, b| if rises { a < b } else { a > b }))
}

/// Whether they go by one step, or by one factor.
fn is_regular(numbers: &[f64]) -> bool {
    let is_near = |a: f64, b: f64| (a - b).abs() <= 1e-9 * a.abs();
    let by = |step: fn(f64, f64) -> f64| numbers.array_windows().all(|&[a, b, c]| is_near(step(a, b), step(b, c)));
    direction(numbers).is_some() && (by(|a, b| b - a) || (numbers[0] != 0.0 && by(|a, b| b / a)))
}

/// The numbers of the first row, and those below them.
struct Numbers {
    first: Vec<f64>,
    others: Vec<Vec<f64>>,
}

impl Numbers {
    fn alone(&self, test: impl Fn(&[f64]) -> bool) -> bool {
        test(&self.first) && !self.others.iter().any(|row| test(row))
    }

    fn below(&self, column: usize) -> impl Iterator<Item = f64> {
        self.others.iter().map(move |row| row[column]).filter(|value| !value.is_nan())
    }

    fn has_only_fractions(&self, column: usize) -> bool {
        self.others.len() > 1 && self.others.iter().all(|row| row[column].fract().abs() > 0.0)
    }

    fn range(&self, column: usize) -> (f64, f64) {
        self.below(column).fold((f64::MAX, f64::MIN), |(low, high), value| (low.min(value), high.max(value)))
    }

    /// Against a row of data being in order, evenly spaced and far from the others, as far as the first is.
    fn odds(&self, is_uniform: bool, is_whole: bool) -> f64 {
        let (first, count, rows) = (&self.first, self.first.len(), self.others.len() as f64);
        let mut sorted = first.clone();
        sorted.sort_by(f64::total_cmp);
        if count == 0 || sorted.array_windows().any(|[a, b]| a == b) {
            return 1.0;
        }
        let order = direction(first).map_or(1.0, |rises| {
            let alike = self.others.iter().filter(|row| direction(row) == Some(rises)).count();
            (3..=count).map(|factor| factor as f64).product::<f64>().min(rows / alike as f64)
        });

        // Each number that follows from those before it could have been any in the narrowest column's range.
        let implied = if count > 2 && self.alone(is_regular) { count - 2 } else { 0 };
        let unit = if is_whole { 1.0 } else { 0.01 };
        let widths = (0..count).map(|column| self.range(column)).map(|(low, high)| (high - low) / unit);
        let spacing = widths.fold(f64::MAX, f64::min).max(3.0).powi(implied as i32);

        let distance = |column: usize| {
            let (own, (low, high)) = (first[column], self.range(column));
            let is_outside = own > high + (high - low) || own < low - (high - low);
            let is_apart = is_outside || (is_whole && own != 0.0 && self.has_only_fractions(column));
            // However few the rows are, another order of magnitude counts.
            let ratio = own.abs() / low.abs().max(high.abs()).max(1.0);
            (low <= high && is_apart).then(|| rows.powi(2).max(ratio).min(30.0))
        };
        // The largest of a sorted table is apart too, but only names also resemble each other.
        let distance = (0..count).map(distance).product::<Option<f64>>().filter(|_| is_uniform || order >= 3.0);
        let years = self.others.iter().filter(|row| are_years(row)).count() as f64;
        let calendar = if is_whole && are_years(first) && 2.0 * years < rows { 5.0 } else { 1.0 };
        order * spacing * distance.unwrap_or(1.0) * calendar
    }
}
