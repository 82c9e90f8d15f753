//! Plain text: a document on each line of a file, or in each file of a folder.

use std::collections::HashMap;

use callsheet::{Error, Result};
use callsheet_files::{Encoding, Input, Lines};

use super::census::Census;
use super::tokens::{Document, normalise};
use super::{Corpus, CorpusOptions, Source, Tally, Vocabulary};
use crate::documents::Entry;
use crate::invalid;

/// What can be read only once gets its vocabulary from its start, which is kept in memory meanwhile.
const START_DOCUMENTS: u64 = 100_000;
const START_BYTES: usize = 256 << 20;

pub type Texts<T = String> = Box<dyn Iterator<Item = Result<T>> + Send>;

pub fn of_lines(mut lines: Lines) -> Texts {
    Box::new(std::iter::from_fn(move || {
        lines.advance().and_then(|has_line| has_line.then(|| lines.text().map(String::from)).transpose()).transpose()
    }))
}

pub fn of_files(files: Vec<Input>, encoding: Option<Encoding>) -> Texts {
    Box::new(Input::open_each(files).map(move |opened| {
        let (name, stream) = opened?;
        let (mut lines, mut text) = (Lines::new(name, stream, encoding)?, String::new());
        while lines.advance()? {
            text.extend([&lines.text()?, "\n"]);
            if text.len() > Lines::BYTES_MAX {
                return Err(lines.error("the document is longer than 64 MiB; split it"));
            }
        }
        Ok(text)
    }))
}

/// `again` gives the same texts once more, if they can be read twice.
pub fn corpus<T>(name: &str, texts: Texts<T>, again: Option<Texts>, options: &CorpusOptions) -> Result<Corpus>
where
    T: Into<Document> + 'static,
{
    let mut texts: Texts<Document> = Box::new(texts.map(|text| text.map(T::into)));
    let (vocabulary, note) = match &options.vocabulary {
        Some(vocabulary) => (vocabulary.clone(), "text".to_owned()),
        None if options.is_for_model => {
            return Err(invalid(format!("{name} is text, and the model knows only ids; train it with --vocabulary")));
        }
        None => choose_vocabulary(&mut texts, again, options)?,
    };
    let (ids, name) = (Default::default(), name.to_owned());
    let source = Text { texts, vocabulary: vocabulary.clone(), ids, name: name.clone(), document: 0 };
    Ok(Corpus::new(source, Some(vocabulary.words().len()), Some(vocabulary), format!("{name}: {note}")))
}

fn choose_vocabulary(
    texts: &mut Texts<Document>,
    again: Option<Texts>,
    options: &CorpusOptions,
) -> Result<(Vocabulary, String)> {
    let mut census = Census::default();
    if let Some(mut again) = again {
        again.try_for_each(|text| text.map(|text| census.add(&text.into())))?;
        return census.finish(options);
    }
    let (mut start, mut bytes, mut is_whole) = (Vec::new(), 0, false);
    while census.documents < START_DOCUMENTS && bytes < START_BYTES && !is_whole {
        match texts.next().transpose()? {
            Some(text) => {
                census.add(&text);
                bytes += text.bytes();
                start.push(Ok(text));
            }
            None => is_whole = true,
        }
    }
    let basis = if is_whole { String::new() } else { format!(", judged by the first {} documents", start.len()) };
    let rest = std::mem::replace(texts, Box::new(std::iter::empty()));
    *texts = Box::new(start.into_iter().chain(rest.take(if is_whole { 0 } else { usize::MAX })));
    census.finish(options).map(|(vocabulary, note)| (vocabulary, note + &basis))
}

struct Text {
    texts: Texts<Document>,
    vocabulary: Vocabulary,
    /// By the words as they are, for tokens, and by their normal forms, for texts. Each is made when it is first needed.
    ids: [Option<HashMap<String, u32>>; 2],
    name: String,
    document: u64,
}

impl Source for Text {
    fn next(&mut self, entries: &mut Vec<Entry>, tally: &mut Tally) -> Result<bool> {
        let Some(text) = self.texts.next().transpose()? else { return Ok(false) };
        self.document += 1;
        let is_text = matches!(text, Document::Text(_));
        let ids = self.ids[usize::from(is_text)].get_or_insert_with(|| {
            // In reverse, so that the first of two words with one form is the one that is found.
            let numbered = self.vocabulary.words().iter().enumerate().rev();
            numbered.map(|(id, word)| (if is_text { normalise(word) } else { word.clone() }, id as u32)).collect()
        });
        text.for_each_word(|word| match ids.get(word) {
            Some(&id) => entries.push((id, 1)),
            None => tally.unknown_words += 1,
        });
        Ok(true)
    }

    fn locate(&self, problem: &str) -> Error {
        invalid(format!("{}, document {}: {problem}", self.name, self.document))
    }
}
