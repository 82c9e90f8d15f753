//! How a corpus is read.

use std::path::Path;

use callsheet::{Error, Result};
use callsheet_files::{Encoding, Input, Lines};

use super::Vocabulary;
use super::lines::is_data;

/// The kinds of file that hold a corpus.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Format {
    /// A line for each document: the number of distinct words, then `id:count` for each. Ids start at 0.
    Ldac,
    /// UCI's: the numbers of documents, words and entries, then `document word count` on each line. Ids start at 1.
    Docword,
    /// A coordinate matrix with a row for each document.
    MatrixMarket,
    /// A document on each line of a file, or in each file of a folder.
    Text,
}

crate::names!(Format, "format", Ldac "ldac", Docword "docword", MatrixMarket "matrix-market", Text "text");

/// The words that are left out of a text's vocabulary for being too common.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum StopWords {
    /// Those of English, and those of the language that the text seems to be in. Lists of tokens have none.
    #[default]
    Detected,
    /// None.
    None,
    /// Those of the language with this ISO 639-1 code, such as `de`.
    Language(String),
    /// These.
    List(Vec<String>),
}

impl StopWords {
    /// From `none`, a language's code, or a file of words that are parted by spaces, commas or lines.
    pub fn named(name: impl AsRef<Path>) -> Result<Self> {
        Self::named_encoded(name, None)
    }

    /// The same, with the encoding of a file that has no byte-order mark and is not UTF-8.
    pub fn named_encoded(name: impl AsRef<Path>, encoding: Option<Encoding>) -> Result<Self> {
        match name.as_ref().to_str().filter(|_| !name.as_ref().is_file()) {
            Some("none") => return Ok(Self::None),
            Some(code) if code.len() == 2 => return Ok(Self::Language(code.to_owned())),
            _ => {}
        }
        let choices = "stop words are `none`, a language's code such as `en`, or a file";
        let explain = |error: Error| Error::new(error.kind(), format!("{error}; {choices}"));
        let (mut lines, mut words) = (Lines::open(&Input::new(name.as_ref()), encoding).map_err(explain)?, Vec::new());
        while lines.advance_to(is_data)? {
            words.extend(lines.text()?.split(|letter: char| letter == ',' || letter.is_whitespace()).map(String::from));
        }
        Ok(Self::List(words))
    }
}

/// How a [`Corpus`](super::Corpus) is read.
#[derive(Clone, Debug)]
#[must_use]
pub struct CorpusOptions {
    pub(super) format: Option<Format>,
    pub(super) encoding: Option<Encoding>,
    pub(super) vocabulary: Option<Vocabulary>,
    pub(super) stop_words: StopWords,
    pub(super) min_documents: u64,
    pub(super) max_words: usize,
    /// The vocabulary, or the lack of one, is a model's and not the file's own.
    pub(super) is_for_model: bool,
}

impl Default for CorpusOptions {
    fn default() -> Self {
        let stop_words = StopWords::default();
        Self {
            format: None,
            encoding: None,
            vocabulary: None,
            stop_words,
            min_documents: 2,
            max_words: 100_000,
            is_for_model: false,
        }
    }
}

impl CorpusOptions {
    /// The defaults, with which the format is detected.
    pub fn new() -> Self {
        Self::default()
    }

    /// For more documents in the words of a model or of its training corpus: text is read by that vocabulary, and ids
    /// past it are no error.
    pub fn like(vocabulary: Option<&Vocabulary>) -> Self {
        Self { vocabulary: vocabulary.cloned(), is_for_model: true, ..Self::default() }
    }

    /// Reads the file as this, whatever it looks like.
    pub fn with_format(self, format: Format) -> Self {
        Self { format: Some(format), ..self }
    }

    /// The encoding of files that have no byte-order mark. The default is UTF-8.
    pub fn with_encoding(self, encoding: Encoding) -> Self {
        Self { encoding: Some(encoding), ..self }
    }

    /// Names the ids, and makes one past its end an error. Of a text, just these words are kept.
    pub fn with_vocabulary(self, vocabulary: Vocabulary) -> Self {
        Self { vocabulary: Some(vocabulary), ..self }
    }

    /// Leaves these out of a text's vocabulary.
    pub fn with_stop_words(self, stop_words: StopWords) -> Self {
        Self { stop_words, ..self }
    }

    /// Leaves out of a text's vocabulary the words that occur in fewer documents. The default is 2.
    pub fn with_min_documents(self, count: u64) -> Self {
        Self { min_documents: count, ..self }
    }

    /// Keeps at most this many of a text's words: those in the most documents. The default is 100,000.
    pub fn with_max_words(self, count: usize) -> Self {
        Self { max_words: count.max(1), ..self }
    }
}
