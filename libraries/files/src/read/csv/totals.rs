//! Judges whether a row sums up those above it, by its label and by the odds against its numbers adding up by chance.

use callsheet::Result;

use super::sample::{Kind, Row};
use crate::invalid;

/// A row that is called just this needs only one number that adds up.
const NAMES: &str = "total totals subtotal sum all overall mean average median summe gesamt insgesamt totale totaal";
const CONVINCING_ODDS: f64 = 50.0;

/// How much a row's text says that it is no data.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(super) enum Mark {
    None,
    /// Such as `Total sales`, or no label where all other rows have one.
    Odd,
    Named,
}

#[derive(PartialEq)]
pub(super) enum Verdict {
    Totals,
    Data,
    Doubtful,
}

pub(super) fn name(row: &Row) -> Mark {
    let label = row.label().map(str::to_lowercase);
    let words = label.iter().flat_map(|label| label.split(|letter: char| !letter.is_alphanumeric()));
    let words: Vec<&str> = words.filter(|word| !matches!(*word, "" | "grand")).take(5).collect();
    match (words.len(), words.iter().any(|word| NAMES.split(' ').any(|name| name == *word))) {
        (1, true) => Mark::Named,
        (2..5, true) => Mark::Odd,
        _ => Mark::None,
    }
}

/// Looks for totals among a table's first rows, which may be all. It fails if most that are named so add up the rows
/// above or below them, and otherwise gives a note on any whose name leaves no doubt.
pub(super) fn check_among(rows: &[Row], is_whole: bool, empty: &Sums) -> Result<Option<String>> {
    let is_named = |row: &Row| name(row) > Mark::None && empty.has_number(row);
    let named: Vec<usize> = (0..rows.len()).filter(|&at| is_named(&rows[at])).collect();
    let groups = rows.split(is_named).map(|group| {
        let mut sums = empty.clone();
        group.iter().for_each(|row| sums.add(row));
        sums
    });
    let groups: Vec<Sums> = groups.collect();
    let adds_up = |&(&at, beside): &(&usize, &[Sums; 2])| {
        let (row, heads_long_table) = (&rows[at], at == 0 && !is_whole);
        beside.iter().any(|sums| sums.judge(row, Mark::Odd) != Verdict::Data)
            || (heads_long_table && named.len() == 1 && name(row) == Mark::Named && beside[1].are_dwarfed_by(row))
    };
    let totals: Vec<&Row> =
        named.iter().zip(groups.array_windows()).filter(adds_up).map(|(&at, _)| &rows[at]).collect();
    // As `Total` is beside `Women` and `Men` in each year.
    let is_category = |row: &Row| {
        named.iter().filter(|&&at| rows[at].label() == row.label()).count() > 1
            && !row.label().is_some_and(|label| label.to_lowercase().starts_with("sub"))
    };
    if let Some(row) = totals.first().filter(|row| 2 * totals.len() > named.len() && !is_category(row)) {
        return Err(invalid(format!(
            "line {}: {} holds the totals of other rows; remove such rows, or keep them as data by saying with \
             --skip-footer how many to leave out at the end, which may be 0",
            row.lines.start + 1,
            row.summary()
        )));
    }
    // A run of such names is a class.
    let is_alone = |&&at: &&usize| !named.contains(&(at + 1)) && !named.contains(&at.wrapping_sub(1));
    let plain = named.first().filter(is_alone).map(|&at| &rows[at]).filter(|row| name(row) == Mark::Named);
    let noted = totals.first().copied().filter(|_| 2 * totals.len() > named.len()).or(plain);
    Ok(noted.map(|row| format!("kept as data a row that is named like totals: {}", row.summary())))
}

#[derive(Clone, Copy, Default)]
struct Column {
    sum: f64,
    /// Without the rows that are named like subtotals.
    plain_sum: f64,
    count: u64,
    nonzero: u64,
    largest: f64,
}

/// The numbers of the rows so far.
#[derive(Clone)]
pub(super) struct Sums {
    columns: Vec<Column>,
    decimal: Option<char>,
}

impl Sums {
    pub fn new(width: usize, decimal: Option<char>) -> Self {
        Self { columns: vec![Column::default(); width], decimal }
    }

    pub fn add(&mut self, row: &Row) {
        let is_plain = name(row) == Mark::None;
        for (at, column) in self.columns.iter_mut().enumerate() {
            let Some(value) = row.value(at, self.decimal) else { continue };
            column.sum += value;
            column.plain_sum += if is_plain { value } else { 0.0 };
            column.count += 1;
            column.nonzero += u64::from(value != 0.0);
            column.largest = column.largest.max(value.abs());
        }
    }

    fn has_number(&self, row: &Row) -> bool {
        (0..self.columns.len()).any(|at| row.kind(at) == Kind::Number)
    }

    /// The row's numbers that are not zero, each with its text and its column.
    fn cells<'a>(&'a self, row: &'a Row) -> impl Iterator<Item = (f64, &'a str, &'a Column)> {
        let cell = |(at, column)| Some((row.value(at, self.decimal)?, row.text(at), column));
        self.columns.iter().enumerate().filter_map(cell).filter(|(value, _, column)| *value != 0.0 && column.count > 0)
    }

    /// Whether half of its numbers are over twice any so far, as the totals of many rows are.
    pub fn are_dwarfed_by(&self, row: &Row) -> bool {
        let large = self.cells(row).filter(|(value, _, column)| value.abs() > 2.0 * column.largest).count();
        large > 0 && 2 * large >= self.cells(row).count()
    }

    pub fn judge(&self, row: &Row, mark: Mark) -> Verdict {
        let (mut cells, mut sums, mut log_odds, mut is_near, mut is_large) = (0, 0, 0.0, false, false);
        for (value, text, column) in self.cells(row) {
            let places = text.rsplit_once(self.decimal.unwrap_or('.')).map_or(0, |(_, fraction)| fraction.len());
            let unit = 10f64.powi(-(places.min(15) as i32)).max(1e-9 * value.abs());
            let miss = (value - column.sum).abs().min((value - column.plain_sum).abs());
            // Each of the rows may have been rounded. Small whole numbers are counts, which add up exactly.
            let rounding = unit / 2.0 * (column.count as f64).sqrt();
            let is_rounded = column.nonzero > 2 && miss <= (rounding + unit / 2.0).min(value.abs() / 100.0);
            let slack = if places > 0 { rounding } else { unit / 20.0 }.max(if is_rounded { miss } else { 0.0 });
            let adds_up = miss <= slack && column.nonzero >= 2;
            (cells, sums) = (cells + 1, sums + usize::from(adds_up));
            let surprise = (value.abs() / unit.max(2.0 * slack)).ln();
            // Two numbers often add up to a third, and always in a column of 10, 20 and 30.
            let is_series = [2.0, 1.5].iter().any(|factor| (value.abs() - factor * column.largest).abs() <= slack);
            log_odds += match adds_up {
                true if column.nonzero > 2 => surprise,
                true if is_series => 0.0,
                true => surprise / 2.0,
                false => -4f64.ln(),
            };
            let mean = column.sum / column.count as f64;
            let is_mean = (value - mean).abs() <= unit / 2.0 && value.abs() < column.largest;
            is_near |= adds_up || miss <= 0.01 * value.abs() || is_mean;
            is_large |= column.nonzero >= 2 && value.abs() >= (2.0 * column.largest).min(0.95 * column.sum.abs());
        }
        let is_convincing = sums > 0 && log_odds >= CONVINCING_ODDS.ln();
        match mark {
            Mark::Named if is_near => Verdict::Totals,
            Mark::Named if is_large => Verdict::Doubtful,
            Mark::Odd if is_convincing => Verdict::Totals,
            Mark::Odd if sums > 0 && 2 * sums >= cells => Verdict::Doubtful,
            Mark::Odd if is_near && is_large => Verdict::Doubtful,
            Mark::None if is_convincing => Verdict::Doubtful,
            _ => Verdict::Data,
        }
    }
}
