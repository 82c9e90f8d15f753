//! A column of text, in which each distinct text is stored once.

use callsheet::{Error, Result};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::spelling::composed;
use crate::{invalid, raw};

/// Class labels or ids for the rows of one block. Collect it from `Option<&str>` items, with `None` for missing;
/// their text is then put in Unicode's composed form.
///
/// Codes mean nothing outside their block: match the blocks of a table by [`Self::names`].
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Unchecked")]
pub struct Labels {
    names: Vec<String>,
    #[serde(with = "raw")]
    codes: Vec<u32>,
}

#[derive(Deserialize)]
struct Unchecked {
    names: Vec<String>,
    #[serde(with = "raw")]
    codes: Vec<u32>,
}

impl TryFrom<Unchecked> for Labels {
    type Error = Error;

    fn try_from(parts: Unchecked) -> Result<Self> {
        Self::new(parts.names, parts.codes)
    }
}

impl Labels {
    /// The code of a row that has no label.
    pub const MISSING: u32 = u32::MAX;

    /// Takes distinct names, and for each row its position among them or [`Self::MISSING`].
    pub fn new(names: Vec<String>, codes: Vec<u32>) -> Result<Self> {
        match codes.iter().find(|&&code| code != Self::MISSING && code as usize >= names.len()) {
            Some(code) => Err(invalid(format!("a label has the code {code}, but there are {} names", names.len()))),
            None => Ok(Self { names, codes }),
        }
    }

    /// The distinct labels. When read or collected, they are in the order of their first rows.
    pub fn names(&self) -> &[String] {
        &self.names
    }

    /// For each row its position in [`Self::names`], or [`Self::MISSING`].
    pub fn codes(&self) -> &[u32] {
        &self.codes
    }

    /// The label of a row, unless it is missing.
    pub fn get(&self, row: usize) -> Option<&str> {
        self.names.get(*self.codes.get(row)? as usize).map(String::as_str)
    }

    /// How many rows there are.
    pub fn len(&self) -> usize {
        self.codes.len()
    }

    /// Whether there are no rows.
    pub fn is_empty(&self) -> bool {
        self.codes.is_empty()
    }

    pub(crate) fn select_rows(&self, rows: &[usize]) -> Self {
        rows.iter().map(|&row| self.get(row)).collect()
    }
}

impl<S: AsRef<str>> FromIterator<Option<S>> for Labels {
    fn from_iter<I: IntoIterator<Item = Option<S>>>(rows: I) -> Self {
        let mut builder = LabelsBuilder::default();
        rows.into_iter().for_each(|label| builder.push(label.as_ref().map(S::as_ref)));
        builder.finish()
    }
}

#[derive(Default)]
pub(crate) struct LabelsBuilder {
    labels: Labels,
    known: FxHashMap<String, u32>,
}

impl LabelsBuilder {
    pub fn push(&mut self, label: Option<&str>) {
        let code = label.map_or(Labels::MISSING, |label| self.code(label));
        self.labels.codes.push(code);
    }

    fn code(&mut self, label: &str) -> u32 {
        if let Some(&code) = self.known.get(label) {
            return code;
        }
        let name = composed(label);
        let code = if name == label {
            self.labels.names.push(name.into_owned());
            self.labels.names.len() as u32 - 1
        } else {
            self.code(&name)
        };
        self.known.insert(label.to_owned(), code);
        code
    }

    pub fn len(&self) -> usize {
        self.labels.len()
    }

    pub fn finish(self) -> Labels {
        self.labels
    }
}
