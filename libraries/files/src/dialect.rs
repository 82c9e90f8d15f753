//! What a model keeps of the way in which its table was read.

use serde::{Deserialize, Serialize};

use crate::{Encoding, ReadOptions};

/// The options that a table was read with and that later ones will need: `na`, `encoding`, `separator`, `decimal`,
/// `header` and `skip_lines`. A model keeps that of its table, for [`ReadOptions::with_dialect`].
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Dialect {
    na: Vec<String>,
    pub(crate) encoding: Option<Encoding>,
    separator: Option<char>,
    decimal: Option<char>,
    header: Option<bool>,
    skip_lines: Option<usize>,
    /// Whether the table turned out to have no header, which decides where another's first row is in doubt.
    pub(crate) is_headerless: bool,
}

impl Dialect {
    pub(crate) fn of(options: &ReadOptions, is_headerless: bool) -> Self {
        let &ReadOptions { encoding, separator, decimal, header, skip_lines, .. } = options;
        Self { na: options.na.clone(), encoding, separator, decimal, header, skip_lines, is_headerless }
    }

    /// That of a model of two tables: the missing values of both, and otherwise the later one's options first.
    #[must_use]
    pub fn merge(&self, later: &Self) -> Self {
        Self::of(&self.fill(later.fill(ReadOptions::new())), later.is_headerless)
    }

    /// Adds its missing values, and sets the options that are not set.
    pub(crate) fn fill(&self, mut options: ReadOptions) -> ReadOptions {
        let more: Vec<String> = self.na.iter().filter(|na| !options.na.contains(na)).cloned().collect();
        options.na.extend(more);
        options.encoding = options.encoding.or(self.encoding);
        options.separator = options.separator.or(self.separator);
        options.decimal = options.decimal.or(self.decimal);
        options.header = options.header.or(self.header);
        options.skip_lines = options.skip_lines.or(self.skip_lines);
        options
    }

    /// Without what can be detected. An encoding never is.
    pub(crate) fn without_layout(&self) -> Self {
        Self { na: self.na.clone(), encoding: self.encoding, is_headerless: self.is_headerless, ..Self::default() }
    }

    /// The flags that it adds to these options, if any.
    pub(crate) fn flags_beyond(&self, given: &ReadOptions) -> Option<String> {
        let separator = |separator| match separator {
            '\t' => "--separator tab".to_owned(),
            ' ' => "--separator space".to_owned(),
            other => format!("--separator '{other}'"),
        };
        let layout = [
            self.encoding.filter(|_| given.encoding.is_none()).map(|encoding| format!("--encoding {encoding}")),
            self.separator.filter(|_| given.separator.is_none()).map(separator),
            self.decimal.filter(|_| given.decimal.is_none()).map(|mark| format!("--decimal {mark}")),
            self.header
                .filter(|_| given.header.is_none())
                .map(|has| if has { "--header" } else { "--no-header" }.into()),
            self.skip_lines.filter(|_| given.skip_lines.is_none()).map(|count| format!("--skip-lines {count}")),
        ];
        let na = self.na.iter().filter(|na| !given.na.contains(na)).map(|na| format!("--na {na}"));
        Some(na.chain(layout.into_iter().flatten()).collect::<Vec<_>>().join(" ")).filter(|flags| !flags.is_empty())
    }
}
