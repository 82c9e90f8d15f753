//! LIBSVM and SVMlight text: lines of `label index:value ...`.

use std::ops::RangeInclusive;

use callsheet::{Error, Result};
use memchr::{memchr, memchr_iter};
use serde::{Deserialize, Serialize};

use super::cutting::{Body, Syntax};
use super::numbers::{Notation, check_exact};
use super::selection::{self, Names, Role, Rows, Selection, Unfit};
use super::text::{Head, in_file, lines, shown, text_of, to_utf8};
use super::{Opening, Place, Plan};
use crate::{Block, Column, Encoding, invalid};

fn without_comment(line: &[u8]) -> &[u8] {
    &line[..memchr(b'#', line).unwrap_or(line.len())]
}

fn words(line: &[u8]) -> impl Iterator<Item = &[u8]> {
    without_comment(line).split(u8::is_ascii_whitespace).filter(|word| !word.is_empty())
}

fn index(digits: &[u8]) -> Option<u64> {
    let append = |index: u64, &digit: &u8| digit.is_ascii_digit().then(|| index * 10 + u64::from(digit - b'0'));
    if (1..=19).contains(&digits.len()) { digits.iter().try_fold(0, append) } else { None }
}

fn split_entry(word: &[u8]) -> Option<(&[u8], &[u8])> {
    word.iter().position(|&byte| byte == b':').map(|colon| (&word[..colon], &word[colon + 1..]))
}

/// Whether most lines at the start of a text are in this format.
pub(super) fn is_libsvm(text: &[u8]) -> bool {
    let is_entry = |word: &[u8]| {
        split_entry(word).is_some_and(|(key, value)| {
            key == b"qid" || (index(key).is_some() && fast_float2::parse::<f64, _>(value).is_ok())
        })
    };
    // A column of times such as `12:30` has one word in each line, or a date before it.
    let is_label = |word: &[u8]| !word.iter().skip(1).any(|byte| b"-/;".contains(byte)) || word.contains(&b'e');
    let long: Vec<Vec<&[u8]>> =
        lines(text).take(100).map(|line| words(line).collect()).filter(|words: &Vec<_>| words.len() > 1).collect();
    let fitting =
        long.iter().filter(|words| is_label(words[0]) && words[1..].iter().all(|word| is_entry(word))).count();
    fitting > 0 && fitting * 2 >= long.len()
}

pub(super) fn covering(a: RangeInclusive<u64>, b: RangeInclusive<u64>) -> RangeInclusive<u64> {
    *a.start().min(b.start())..=*a.end().max(b.end())
}

/// The lowest and the highest index. What is malformed is left to the decoder, which knows the line.
pub(super) fn indices(text: &[u8]) -> Option<RangeInclusive<u64>> {
    let (mut lowest, mut highest) = (u64::MAX, 0);
    for line in lines(text).map(without_comment) {
        for colon in (0..line.len()).filter(|&at| line[at] == b':') {
            let start = line[..colon].iter().rposition(u8::is_ascii_whitespace).map_or(0, |space| space + 1);
            let Some(index) = index(&line[start..colon]) else {
                // This keeps a long word with many colons from being searched again for each.
                if colon - start > 20 { break } else { continue }
            };
            (lowest, highest) = (lowest.min(index), highest.max(index));
        }
    }
    (lowest <= highest).then_some(lowest..=highest)
}

pub(super) fn plan(opening: &Opening) -> Result<Plan> {
    let mut options = opening.options.clone();
    if options.keeps_label && options.targets.is_empty() && options.labels.is_empty() {
        options.targets.push(Column::Last);
    }
    let mut bodies = Vec::new();
    for source in opening.sources {
        let (head, skipped) = (Head::read(source, options.encoding, 4 << 10)?, options.skip_lines.unwrap_or(0));
        let span = head.offset_after(skipped)..source.length;
        bodies.push(Body {
            source,
            span,
            first_line: skipped as u64 + 1,
            encoding: head.encoding,
            syntax: Syntax::Libsvm,
        });
    }
    let cuttings = opening.cut(&bodies, options.block_rows)?;
    // A test file may lack the last columns of its training file, which are then all zero.
    let asked = options.columns.iter().flatten().filter_map(|column| match column {
        Column::Name(name) => index(name.as_bytes()).map(|index| index..=index),
        _ => None,
    });
    let found = cuttings.iter().filter_map(|cutting| cutting.indices.clone()).chain(asked).fold(1..=1, covering);
    let (first_index, name) = (*found.start(), opening.name);
    let mut names = selection::numbered(name, first_index..found.end() + 1)?;
    let label_column = names.len();
    names.push("label".to_owned());
    let (selection, mut schema) =
        Names::new(name, &names).select(&[Unfit::new(label_column, "the label")], &options)?;
    schema.sparse = true;
    schema.notes.insert(0, format!("read as LIBSVM, with indices from {first_index} to {}", found.end()));
    let mut plan = Plan::new(schema);
    for (body, cutting) in bodies.iter().zip(cuttings) {
        let (file, notation) = (body.source.name().to_owned(), Notation { decimal: None, na: options.na.clone() });
        let decoder = Decoder {
            file,
            encoding: body.encoding,
            first_index,
            label_column,
            notation,
            selection: selection.clone(),
        };
        plan.add(super::Decoder::Libsvm(decoder), cutting.blocks);
    }
    Ok(plan)
}

#[derive(Serialize, Deserialize)]
pub(super) struct Decoder {
    file: String,
    encoding: Encoding,
    first_index: u64,
    label_column: usize,
    notation: Notation,
    selection: Selection,
}

impl Decoder {
    pub fn decode(&self, bytes: &[u8], place: &Place) -> Result<Block> {
        let text = to_utf8(self.encoding, bytes, place.line).map_err(|error| in_file(&self.file, &error))?;
        let mut rows = Rows::new(&self.selection, true, memchr_iter(b':', &text).count());
        let mut seen = Vec::new();
        for (line, number) in lines(&text).zip(place.line..) {
            self.row(line, &mut rows, &mut seen)
                .map_err(|fault| invalid(format!("{}, line {number}, {fault}", self.file)))?;
        }
        rows.finish()
    }

    fn row(&self, line: &[u8], rows: &mut Rows, seen: &mut Vec<u64>) -> Result<()> {
        let mut words = words(line).peekable();
        if words.peek().is_none() {
            return Ok(());
        }
        rows.start_row(0.0);
        let label = words.next_if(|word| !word.contains(&b':')).unwrap_or_default();
        let text = || text_of(label).map_err(|error| error.context("column label"));
        match self.selection.role(self.label_column) {
            Role::Label(place) => rows.set_label(place, self.notation.label(&text()?).as_deref()),
            Role::Unused => {}
            role => rows.set(role, self.number("label", role, label)?),
        }
        seen.clear();
        for word in words {
            let entry = split_entry(word).and_then(|(key, value)| Some((index(key)?, value)));
            let Some((index, value)) = entry.filter(|(index, _)| *index >= self.first_index) else {
                if word.starts_with(b"qid:") {
                    continue;
                }
                let (entry, word) = (seen.len() + 1, shown(&String::from_utf8_lossy(word)));
                return Err(invalid(format!("entry {entry}: {word} is not of the form index:value")));
            };
            let role = self.selection.role((index - self.first_index) as usize);
            let value = match value {
                [digit @ b'0'..=b'9'] => f64::from(digit - b'0'),
                [] => return Err(not_a_number(index, "")),
                _ if let Ok(value) = fast_float2::parse(value)
                    && !self.selection.is_exact =>
                {
                    value
                }
                _ => self.number(index, role, value)?,
            };
            seen.push(index);
            rows.set(role, value);
        }
        rows.set_other_labels(Some("0"));
        seen.sort_unstable();
        match seen.array_windows().find(|[a, b]| a == b) {
            Some([index, _]) => Err(invalid(format!("column {index}: it is given twice; are two lines joined?"))),
            None => Ok(()),
        }
    }

    fn number(&self, column: impl std::fmt::Display, role: Role, bytes: &[u8]) -> Result<f64> {
        let placed = |error: Error| error.context(format!("column {column}"));
        let text = text_of(bytes).map_err(placed)?;
        let number = self.notation.number(&text).ok_or_else(|| not_a_number(&column, &text))?;
        if self.selection.is_exact && role != Role::Unused {
            check_exact(bytes, None, number).map_err(placed)?;
        }
        Ok(number)
    }
}

fn not_a_number(column: impl std::fmt::Display, text: &str) -> Error {
    let remedy = "correct it, or name it with --na if it means a missing value";
    invalid(format!("column {column}: {} is not a number; {remedy}", shown(text)))
}
