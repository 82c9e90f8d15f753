//! What a cell's text stands for: a number, a label or nothing.

use std::borrow::Cow;

use callsheet::{Error, Result};
use serde::{Deserialize, Serialize};

use crate::{invalid, spelling};

/// These are missing in any column, in any case of letters.
const NO_VALUE: [&str; 9] = ["", "na", "n/a", "nan", "null", "#n/a", "<na>", "\\n", "?"];
/// These could be the names of classes.
const NO_NUMBER: [&str; 13] =
    ["none", "nil", "missing", "#na", "n.a.", "-", "--", "\u{2013}", "\u{2014}", ".", "..", "...", "\u{2026}"];
/// Above this, distinct whole numbers can be the same `f64`.
pub(super) const EXACT_MAX: f64 = (1u64 << 53) as f64;

/// How a file writes its numbers.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Notation {
    /// `None` if nothing shows which it is. A point is then taken for one, and `1,234` is refused.
    pub decimal: Option<char>,
    pub na: Vec<String>,
}

pub(super) fn trimmed(cell: &str) -> &str {
    cell.trim_matches(|letter: char| letter.is_whitespace() || matches!(letter, '\0' | '\u{feff}' | '\u{200b}'))
}

fn is_among(text: &str, spellings: &[&str]) -> bool {
    spellings.iter().any(|spelling| text.eq_ignore_ascii_case(spelling))
}

impl Notation {
    pub fn is_missing(&self, text: &str) -> bool {
        is_among(text, &NO_VALUE) || is_among(text, &NO_NUMBER) || self.na.iter().any(|na| is_same(na, text))
    }

    /// The number in a trimmed cell, with NaN for a missing one.
    pub fn number(&self, text: &str) -> Option<f64> {
        let number = number(text, self.decimal);
        if (number.is_none() || !self.na.is_empty()) && self.is_missing(text) { Some(f64::NAN) } else { number }
    }

    /// The label in a trimmed cell, unless it is missing.
    pub fn label<'a>(&self, text: &'a str) -> Option<Cow<'a, str>> {
        let label = self.spelled(text);
        (!is_among(text, &NO_VALUE) && !self.is_given_as_missing(&label)).then_some(label)
    }

    pub fn is_given_as_missing(&self, label: &str) -> bool {
        self.na.iter().any(|na| is_same(&self.spelled(na.trim()), label))
    }

    /// Whole numbers get one spelling, but `007` stays as it is.
    fn spelled<'a>(&self, text: &'a str) -> Cow<'a, str> {
        let unsigned = text.strip_prefix('+').filter(|rest| rest.parse::<u32>().is_ok());
        let whole = Some(text).filter(|text| text.contains(self.decimal.unwrap_or('.')));
        let whole =
            whole.and_then(|text| number(text, self.decimal)).filter(|n| n.fract() == 0.0 && n.abs() < EXACT_MAX);
        whole.map_or_else(|| spelling::label(unsigned.unwrap_or(text)), |whole| (whole as i64).to_string().into())
    }
}

fn is_same(na: &str, text: &str) -> bool {
    spelling::composed(na.trim()) == spelling::composed(text)
}

/// Refuses a text that gives every digit of a whole number which `number` has not kept.
pub(super) fn check_exact(text: &[u8], decimal: Option<char>, number: f64) -> Result<()> {
    if !(EXACT_MAX..f64::INFINITY).contains(&number.abs()) || text.iter().any(|byte| b"eEdD".contains(byte)) {
        return Ok(());
    }
    let whole = text.iter().take_while(|&&byte| char::from(byte) != decimal.unwrap_or('.'));
    let digits: String = whole.filter(|byte| byte.is_ascii_digit()).map(|&digit| char::from(digit)).collect();
    if digits.trim_start_matches('0') == format!("{:.0}", number.abs()) { Ok(()) } else { Err(rounded(&digits)) }
}

fn rounded(digits: &str) -> Error {
    invalid(format!("{digits} has more digits than f64 keeps; take its column as ids with --label, or --exclude it"))
}

/// The same for an integer of a binary format.
pub(super) fn check_exact_integer(integer: i128) -> Result<()> {
    if integer as f64 as i128 == integer { Ok(()) } else { Err(rounded(&integer.to_string())) }
}

/// How many bits a binary format's floats have, to which a missing value such as -999.9 has been rounded.
#[derive(Clone, Copy)]
pub(super) enum Precision {
    Half,
    Single,
}

impl Precision {
    pub fn round(self, number: f64) -> f64 {
        let rounded = match self {
            Self::Single => f64::from(number as f32),
            Self::Half => {
                let step = 2f64.powf(number.abs().log2().floor().max(-14.0) - 10.0);
                (number / step).round_ties_even() * step
            }
        };
        // What is too small or too large for the type is not in the file, and must not match its zeros.
        if rounded == 0.0 || !rounded.is_finite() { number } else { rounded }
    }
}

/// Reads a number as programs, spreadsheets and accountants write it.
pub(super) fn number(text: &str, decimal: Option<char>) -> Option<f64> {
    let is_comma = decimal == Some(',');
    if !(is_comma && text.contains('.'))
        && let Ok(number) = fast_float2::parse(text)
    {
        return Some(number);
    }
    let bracketed = text.strip_prefix('(').and_then(|rest| rest.strip_suffix(')'));
    let negated = bracketed.or_else(|| text.strip_prefix(['-', '\u{2212}'])).or_else(|| text.strip_suffix('-'));
    let digits = negated.unwrap_or_else(|| text.strip_prefix('+').unwrap_or(text));
    let mark = decimal.unwrap_or('.');
    if !digits.starts_with(|first: char| first.is_ascii_digit() || first == mark) {
        return None;
    }
    let (whole, fraction) = digits.split_once(mark).map_or((digits, None), |(whole, fraction)| (whole, Some(fraction)));
    let other_mark = decimal.map_or('\'', |_| if is_comma { '.' } else { ',' });
    let mut plain = String::with_capacity(digits.len());
    match whole.chars().find(|letter| [other_mark, '\'', '\u{2019}', ' ', '\u{a0}', '\u{202f}'].contains(letter)) {
        Some(grouping) if is_grouped(whole, grouping) => plain.extend(whole.split(grouping)),
        Some(_) => return None,
        None => plain.push_str(whole),
    }
    match fraction {
        Some("") if is_comma => return None,
        Some(fraction) => plain.extend([".", fraction]),
        None => {}
    }
    fast_float2::parse(plain).ok().map(|number: f64| if negated.is_some() { -number } else { number })
}

fn is_grouped(whole: &str, grouping: char) -> bool {
    let fits = |(place, group): (usize, &str)| {
        group.bytes().all(|byte| byte.is_ascii_digit()) && (group.len() == 3 || (place == 0 && group.len() < 3))
    };
    !whole.starts_with('0') && whole.split(grouping).enumerate().all(fits)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_are_read_as_people_write_them() {
        for (text, with_point, with_comma) in [
            ("1.5", Some(1.5), None),
            ("-1,5e2", None, Some(-150.0)),
            ("1,234", Some(1234.0), Some(1.234)),
            ("0,234", None, Some(0.234)),
            ("1.234.567,5", None, Some(1_234_567.5)),
            ("1\u{a0}234", Some(1234.0), Some(1234.0)),
            ("(1,200.5)", Some(-1200.5), None),
            ("\u{2212}3", Some(-3.0), Some(-3.0)),
            ("3-", Some(-3.0), Some(-3.0)),
            ("--3", None, None),
            ("1,", None, None),
            ("31.01.2024", None, None),
            ("2024-01-31", None, None),
            ("12 kg", None, None),
        ] {
            assert_eq!((number(text, Some('.')), number(text, Some(','))), (with_point, with_comma), "{text}");
        }
        assert_eq!(number("1,234", None), None);
    }

    #[test]
    fn whole_numbers_are_one_label_however_they_are_written() {
        let label = |text| Notation::default().label(text).map(Cow::into_owned);
        assert_eq!(["+1", "1.0", "1.000e+00", "1"].map(label), [(); 4].map(|()| Some("1".to_owned())));
        for kept in ["007", "1e5", "1.10", "9007199254740993", "None", "-"] {
            assert_eq!(label(kept).as_deref(), Some(kept));
        }
        assert_eq!(label("N/A"), None);
    }
}
