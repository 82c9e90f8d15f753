//! Streams of documents, from files or from memory.

mod census;
mod ldac;
mod lines;
mod options;
#[cfg(test)]
mod tests;
mod text;
mod tokens;
mod triples;
mod vocabulary;

use std::fmt;
use std::path::Path;

use callsheet::{Error, Result};
use callsheet_files::{Found, Input, Lines};
use serde::Serialize;

use self::lines::{fields, is_data};
pub use self::options::{CorpusOptions, Format, StopWords};
pub use self::tokens::Document;
pub use self::vocabulary::Vocabulary;
use crate::documents::{Documents, Entry};
use crate::invalid;

pub(crate) const WORDS_MAX: usize = 1 << 25;
/// Up to here `f32` counts a document's tokens exactly.
const DOCUMENT_TOKENS_MAX: u64 = 1 << 24;

/// What a [`Corpus`] has read so far.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Tally {
    /// Documents, the empty ones included.
    pub documents: u64,
    /// Their tokens, without the unknown ones.
    pub tokens: u64,
    /// Documents without a known word.
    pub empty_documents: u64,
    /// Tokens that were skipped because their word is not in the vocabulary.
    pub unknown_words: u64,
}

trait Source: Send {
    /// Adds the next document's entries, in any order, or says that there is none.
    fn next(&mut self, entries: &mut Vec<Entry>, tally: &mut Tally) -> Result<bool>;
    /// An error that names the place of the last document.
    fn locate(&self, problem: &str) -> Error;
}

/// Documents that are read once, one after another. As an iterator it gives each one's word ids and counts.
pub struct Corpus {
    source: Box<dyn Source>,
    declared_words: Option<usize>,
    /// One past the highest id so far.
    seen_words: usize,
    /// Ids from here on are unknown words.
    known_words: usize,
    vocabulary: Option<Vocabulary>,
    description: String,
    tally: Tally,
    entries: Vec<Entry>,
    has_ended: bool,
}

impl Corpus {
    /// Opens a file, plain or gzipped, a folder or a pattern of text files, the URL of any of those, or standard input
    /// for `-`.
    pub fn open(path: impl AsRef<Path>, options: &CorpusOptions) -> Result<Self> {
        let (path, encoding) = (path.as_ref(), options.encoding);
        let input = match callsheet_files::documents(path)? {
            Found::One(input) => input,
            Found::Folder(files) | Found::Matches(files) => return Self::of_files(path, files, options),
        };
        let mut lines = Lines::open(&input, encoding)?;
        let (name, vocabulary) = (lines.name().to_owned(), options.vocabulary.clone());
        let own_words = vocabulary.as_ref().filter(|_| !options.is_for_model).map(|words| words.words().len());
        match options.format.map_or_else(|| detect(&mut lines), Ok)? {
            Format::Text => {
                let again = input.is_repeatable().then(|| Lines::open(&input, encoding)).transpose()?;
                text::corpus(&name, text::of_lines(lines), again.map(text::of_lines), options)
            }
            Format::Ldac => {
                Ok(Self::new(ldac::Ldac { lines, bounds: Bounds(own_words) }, own_words, vocabulary, name + ": LDA-C"))
            }
            format => {
                let triples = triples::Triples::open(lines, own_words)?;
                let kind = if format == Format::Docword { "UCI docword" } else { "Matrix Market" };
                let words = Some(triples.words);
                Ok(Self::new(triples, words, vocabulary, format!("{name}: {kind}")))
            }
        }
    }

    fn of_files(path: &Path, files: Vec<Input>, options: &CorpusOptions) -> Result<Self> {
        let (name, encoding) = (path.display().to_string(), options.encoding);
        if let (None, Some(first)) = (options.format, files.first())
            && matches!(detect(&mut Lines::open(first, encoding)?), Ok(format) if format != Format::Text)
        {
            return Err(invalid(format!("{} holds counts, and a folder is read as text; name one file", first.name())));
        }
        if options.format.is_some_and(|format| format != Format::Text) {
            return Err(invalid(format!("{name} is a folder, which can only be read as text; name one file")));
        }
        text::corpus(&name, text::of_files(files.clone(), encoding), Some(text::of_files(files, encoding)), options)
    }

    /// Takes each document as word ids and their counts. Without `words`, the highest id sets the vocabulary's size.
    pub fn from_counts<I>(documents: I, words: Option<usize>, options: &CorpusOptions) -> Result<Self>
    where
        I: IntoIterator<Item = Result<Vec<(u32, u32)>>, IntoIter: Send + 'static>,
    {
        let named = options.vocabulary.as_ref().filter(|_| !options.is_for_model).map(|given| given.words().len());
        match (words, named) {
            (Some(words), _) if words > WORDS_MAX => {
                Err(invalid(format!("{words} words are over the limit of {WORDS_MAX}")))
            }
            (Some(words), Some(named)) if words != named => {
                Err(invalid(format!("the counts are of {words} words, and the vocabulary has {named}")))
            }
            _ => {
                let source = Given { documents: documents.into_iter(), bounds: Bounds(words.or(named)), taken: 0 };
                Ok(Self::new(source, words.or(named), options.vocabulary.clone(), "counts".into()))
            }
        }
    }

    /// Takes each text as a document. Unless a vocabulary is given, it comes from the first 100,000.
    pub fn from_texts<I>(texts: I, options: &CorpusOptions) -> Result<Self>
    where
        I: IntoIterator<Item = Result<String>, IntoIter: Send + 'static>,
    {
        text::corpus("the corpus", Box::new(texts.into_iter()), None, options)
    }

    /// The same for documents that may have been cut into [tokens](Document::Tokens) already.
    pub fn from_documents<I>(documents: I, options: &CorpusOptions) -> Result<Self>
    where
        I: IntoIterator<Item = Result<Document>, IntoIter: Send + 'static>,
    {
        text::corpus("the corpus", Box::new(documents.into_iter()), None, options)
    }

    fn new(
        source: impl Source + 'static,
        words: Option<usize>,
        vocabulary: Option<Vocabulary>,
        description: String,
    ) -> Self {
        Self {
            source: Box::new(source),
            declared_words: words,
            seen_words: 0,
            known_words: WORDS_MAX,
            vocabulary,
            description,
            tally: Tally::default(),
            entries: Vec::new(),
            has_ended: false,
        }
    }

    /// The words, if they are known by more than their ids.
    pub fn vocabulary(&self) -> Option<&Vocabulary> {
        self.vocabulary.as_ref()
    }

    /// The size of the vocabulary. If nothing declares it, it grows as documents are read.
    pub fn words(&self) -> usize {
        self.declared_words.unwrap_or(self.seen_words)
    }

    /// Its name, its format, and how a text's vocabulary was chosen.
    pub fn description(&self) -> &str {
        &self.description
    }

    /// What has been read so far.
    pub fn tally(&self) -> Tally {
        self.tally
    }

    pub(crate) fn declared_words(&self) -> Option<usize> {
        self.declared_words
    }

    /// From now on, ids from this one on are skipped as unknown.
    pub(crate) fn know_only(&mut self, words: usize) {
        self.known_words = words;
    }

    /// Takes the size of its vocabulary, if it has one, even where that is a model's and the file has other ids.
    pub(crate) fn keep_to_vocabulary(&mut self) {
        if let Some(words) = self.vocabulary.as_ref().map(|vocabulary| vocabulary.words().len()) {
            self.declared_words = Some(words);
            self.know_only(words);
        }
    }

    /// The next document, which may be empty, by ascending id.
    pub(crate) fn next_document(&mut self) -> Result<Option<&[Entry]>> {
        self.entries.clear();
        // It stays ended after an error, too.
        if std::mem::replace(&mut self.has_ended, true) || !self.source.next(&mut self.entries, &mut self.tally)? {
            return Ok(None);
        }
        let count = |entries: &[Entry]| entries.iter().map(|&(_, count)| u64::from(count)).sum::<u64>();
        let tokens = count(&self.entries);
        if tokens > DOCUMENT_TOKENS_MAX {
            return Err(self.source.locate(&format!("a document has over {DOCUMENT_TOKENS_MAX} tokens; split it")));
        }
        if !self.entries.is_sorted_by(|a, b| a.0 < b.0) {
            self.entries.sort_unstable();
            self.entries.dedup_by(|later, kept| (later.0 == kept.0).then(|| kept.1 += later.1).is_some());
        }
        self.entries.retain(|&(word, count)| count > 0 && (word as usize) < self.known_words);
        let known = count(&self.entries);
        self.seen_words = self.seen_words.max(self.entries.last().map_or(0, |&(word, _)| word as usize + 1));
        self.tally.documents += 1;
        self.tally.tokens += known;
        self.tally.unknown_words += tokens - known;
        self.tally.empty_documents += u64::from(known == 0);
        self.has_ended = false;
        Ok(Some(&self.entries))
    }

    /// The next documents, up to this many or a few million entries. At the end there are none.
    pub(crate) fn next_documents(&mut self, count: usize) -> Result<Documents> {
        let mut documents = Documents::default();
        while documents.len() < count
            && documents.words.len() < 1 << 22
            && let Some(entries) = self.next_document()?
        {
            documents.push(entries.iter().copied());
        }
        Ok(documents)
    }

    pub(crate) fn lacks_words(&self) -> Error {
        invalid(format!(
            "{}: there is no word to learn from in its {} documents",
            self.description, self.tally.documents
        ))
    }
}

impl Iterator for Corpus {
    type Item = Result<Vec<(u32, u32)>>;

    fn next(&mut self) -> Option<Self::Item> {
        self.next_document().map(|entries| entries.map(<[_]>::to_vec)).transpose()
    }
}

impl fmt::Debug for Corpus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Corpus({})", self.description)
    }
}

/// The size of the vocabulary, if it is known, against which entries are checked.
#[derive(Clone, Copy)]
struct Bounds(Option<usize>);

impl Bounds {
    fn allows(self, word: u32) -> bool {
        (word as usize) < self.0.unwrap_or(WORDS_MAX)
    }

    /// `first` is the id of the first word.
    fn entry(self, id: u64, first: u64, count: u64) -> Result<Entry, String> {
        let word = id.checked_sub(first).ok_or("the id is 0, and this format's ids start at 1")?;
        match (u32::try_from(word).ok().filter(|&word| self.allows(word)), self.0) {
            (Some(word), _) if count <= DOCUMENT_TOKENS_MAX => Ok((word, count as u32)),
            (Some(_), _) => Err(format!("the count {count} is over the limit of {DOCUMENT_TOKENS_MAX}")),
            (None, Some(words)) => {
                Err(format!("the id {id} is past the vocabulary of {words} words, which start at {first}"))
            }
            (None, None) => {
                Err(format!("the id {id} is past the limit of {WORDS_MAX} words; number them from {first}"))
            }
        }
    }
}

struct Given<I> {
    documents: I,
    bounds: Bounds,
    taken: u64,
}

impl<I: Iterator<Item = Result<Vec<Entry>>> + Send> Source for Given<I> {
    fn next(&mut self, entries: &mut Vec<Entry>, _: &mut Tally) -> Result<bool> {
        let Some(document) = self.documents.next().transpose()? else { return Ok(false) };
        self.taken += 1;
        for (word, count) in document {
            entries.push(self.bounds.entry(word.into(), 0, count.into()).map_err(|problem| self.locate(&problem))?);
        }
        Ok(true)
    }

    fn locate(&self, problem: &str) -> Error {
        invalid(format!("the document at index {}: {problem}", self.taken - 1))
    }
}

/// Judges by most of the first lines, so that one bad line in a file of counts is an error and does not make it text.
fn detect(lines: &mut Lines) -> Result<Format> {
    let start = lines.peek(20)?;
    if start.clone().any(|line| triples::banner(line).is_some()) {
        return Ok(Format::MatrixMarket);
    }
    let data: Vec<&[u8]> = start.filter(|line| is_data(line)).collect();
    let is_numeric = |line: &[u8]| {
        line.iter().any(u8::is_ascii_digit) && line.iter().all(|byte| b"0123456789:.,;+-eE \t\"".contains(byte))
    };
    let numeric: Vec<&[u8]> = data.iter().copied().filter(|line| is_numeric(line)).collect();
    if data.is_empty() || 2 * numeric.len() < data.len() {
        return Ok(Format::Text);
    }
    if numeric.iter().any(|line| line.contains(&b':')) || numeric.iter().all(|line| line.trim_ascii() == b"0") {
        return Ok(Format::Ldac);
    }
    if numeric.iter().take(3).all(|line| fields(line).count() == 1 && !line.contains(&b',')) {
        return Ok(Format::Docword);
    }
    Err(invalid(format!(
        "{} holds numbers, but not as LDA-C, UCI docword or Matrix Market do; convert it, or name its --format",
        lines.name()
    )))
}
