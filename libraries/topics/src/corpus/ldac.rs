//! LDA-C: a document to a line, as the number of distinct words and then `id:count` for each. Ids start at 0.

use callsheet::Result;
use callsheet_files::Lines;

use super::lines::{excerpt, fields, is_data, whole};
use super::{Bounds, Source, Tally};
use crate::documents::Entry;

pub struct Ldac {
    pub lines: Lines,
    pub bounds: Bounds,
}

impl Source for Ldac {
    fn next(&mut self, entries: &mut Vec<Entry>, _: &mut Tally) -> Result<bool> {
        if !self.lines.advance_to(is_data)? {
            return Ok(false);
        }
        if self.parse_plain(entries).is_none() {
            entries.clear();
            self.parse(entries).map_err(|problem| self.lines.error(problem))?;
        }
        Ok(true)
    }

    fn locate(&self, problem: &str) -> callsheet::Error {
        self.lines.error(problem)
    }
}

impl Ldac {
    /// The quick way, for a line that is right and has nothing but digits, colons and single spaces.
    fn parse_plain(&self, entries: &mut Vec<Entry>) -> Option<()> {
        let mut bytes = self.lines.line().trim_ascii_end().iter();
        let mut number = |end: u8| {
            let mut number = u32::from(bytes.next()?.checked_sub(b'0').filter(|&digit| digit < 10)?);
            loop {
                match bytes.next() {
                    Some(digit @ b'0'..=b'9') if number < 100_000_000 => number = number * 10 + u32::from(digit - b'0'),
                    last => return (last.unwrap_or(&b' ') == &end).then_some(number),
                }
            }
        };
        for _ in 0..number(b' ')? {
            entries.push((number(b':').filter(|&word| self.bounds.allows(word))?, number(b' ')?));
        }
        bytes.next().is_none().then_some(())
    }

    fn parse(&self, entries: &mut Vec<Entry>) -> Result<(), String> {
        let mut fields = fields(self.lines.line());
        let promised = whole(fields.next().unwrap_or_default(), "number of words")?;
        for field in fields {
            let Some(colon) = field.iter().position(|&byte| byte == b':') else {
                return Err(format!("`{}` is not `id:count`; is the file cut short?", excerpt(field)));
            };
            entries.push(self.bounds.entry(whole(&field[..colon], "id")?, 0, whole(&field[colon + 1..], "count")?)?);
        }
        match entries.len() as u64 {
            found if found < promised => Err(format!("it promises {promised} words and has {found}; is it cut short?")),
            found if found > promised => Err(format!("it promises {promised} words and has {found}")),
            _ => Ok(()),
        }
    }
}
