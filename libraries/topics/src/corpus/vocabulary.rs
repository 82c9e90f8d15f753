//! The words that ids stand for.

use std::path::Path;
use std::sync::Arc;

use callsheet::Result;
use callsheet_files::{Encoding, Input, Lines};
use serde::{Deserialize, Serialize};

use super::WORDS_MAX;

/// Words, in the order of their ids. Clones share them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Vocabulary(Arc<[String]>);

impl Vocabulary {
    /// Reads a file with a word on each line, plain or gzipped.
    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        Self::read_encoded(path, None)
    }

    /// The same, with the encoding of a file that has no byte-order mark and is not UTF-8.
    pub fn read_encoded(path: impl AsRef<Path>, encoding: Option<Encoding>) -> Result<Self> {
        let (mut lines, mut words, mut follows_blank) =
            (Lines::open(&Input::new(path.as_ref()), encoding)?, Vec::new(), false);
        while lines.advance()? {
            let line = lines.text()?;
            match line.trim_matches(|letter: char| letter.is_whitespace() || letter == '\x1a') {
                "" => follows_blank = true,
                _ if follows_blank => {
                    return Err(lines.error("a blank line before it leaves its id in doubt; remove that"));
                }
                _ if words.len() == WORDS_MAX => return Err(lines.error(format!("the limit is {WORDS_MAX} words"))),
                word => words.push(word.to_owned()),
            }
        }
        if words.is_empty() {
            return Err(crate::invalid(format!("{} has no words; write one on each line", lines.name())));
        }
        Ok(Self(words.into()))
    }

    /// The words.
    pub fn words(&self) -> &[String] {
        &self.0
    }
}

impl<S: Into<String>> FromIterator<S> for Vocabulary {
    fn from_iter<I: IntoIterator<Item = S>>(words: I) -> Self {
        Self(words.into_iter().map(Into::into).collect())
    }
}
