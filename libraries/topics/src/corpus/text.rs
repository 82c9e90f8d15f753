//! Plain text: a document on each line of a file, or in each file of a folder.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use callsheet::{Error, ErrorKind, Result};
use callsheet_files::Encoding;

use super::census::Census;
use super::lines::{LINE_BYTES_MAX, Lines};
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

pub fn of_files(paths: Vec<PathBuf>, encoding: Option<Encoding>) -> Texts {
    Box::new(paths.into_iter().map(move |path| {
        let (mut lines, mut text) = (Lines::open(&path, encoding)?, String::new());
        while lines.advance()? {
            text.extend([&lines.text()?, "\n"]);
            if text.len() > LINE_BYTES_MAX {
                return Err(lines.error("the document is longer than 64 MiB; split it"));
            }
        }
        Ok(text)
    }))
}

/// The files in a folder and below it, by name. Hidden ones are left out, and links to folders are not followed.
pub fn files_in(folder: &Path) -> Result<Vec<PathBuf>> {
    let (mut folders, mut files) = (vec![folder.to_owned()], Vec::new());
    while let Some(folder) = folders.pop() {
        let unreadable = |error| Error::new(ErrorKind::Io, format!("cannot read {}: {error}", folder.display()));
        for entry in std::fs::read_dir(&folder).map_err(unreadable)? {
            let entry = entry.map_err(unreadable)?;
            let name = entry.file_name().to_string_lossy().to_lowercase();
            if name.starts_with('.') || ["thumbs.db", "desktop.ini", "__macosx"].contains(&name.as_str()) {
                continue;
            }
            if entry.file_type().map_err(unreadable)?.is_dir() {
                folders.push(entry.path());
            } else if entry.path().is_file() {
                files.push(entry.path());
            }
        }
    }
    files.sort();
    Ok(files)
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
