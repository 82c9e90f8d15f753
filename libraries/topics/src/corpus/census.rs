//! Chooses the vocabulary of a text: its words, less the stop words and the rare ones.

use std::cmp::Reverse;
use std::collections::HashMap;

use callsheet::Result;

use super::options::{CorpusOptions, StopWords};
use super::tokens::{Document, normalise};
use super::vocabulary::Vocabulary;
use crate::invalid;

/// At this many distinct words the rarer half is forgotten.
const COUNTED_WORDS_MAX: usize = 2_000_000;
/// A text is in a language if that language's stop words make up this share of it. In prose they are a third or more.
const LANGUAGE_SHARE_MIN: f64 = 0.1;

#[derive(Default)]
struct Uses {
    documents: u64,
    tokens: u64,
    last_document: u64,
}

#[derive(Default)]
pub struct Census {
    words: HashMap<Box<str>, Uses>,
    pub documents: u64,
    tokens: u64,
    /// Whether any document was a text, and not a list of tokens.
    has_text: bool,
}

impl Census {
    pub fn add(&mut self, document: &Document) {
        self.documents += 1;
        self.has_text |= matches!(document, Document::Text(_));
        document.for_each_word(|word| {
            let uses = match self.words.get_mut(word) {
                Some(uses) => uses,
                None => self.words.entry(word.into()).or_default(),
            };
            uses.documents += u64::from(std::mem::replace(&mut uses.last_document, self.documents) != self.documents);
            uses.tokens += 1;
            self.tokens += 1;
        });
        if self.words.len() > COUNTED_WORDS_MAX {
            let mut counts: Vec<u64> = self.words.values().map(|uses| uses.documents).collect();
            let median = *counts.select_nth_unstable(COUNTED_WORDS_MAX / 2).1;
            self.words.retain(|_, uses| uses.documents > median);
        }
    }

    /// The vocabulary, commonest first, and a note on how it was chosen.
    pub fn finish(mut self, options: &CorpusOptions) -> Result<(Vocabulary, String)> {
        if self.documents == 0 {
            return Ok((Vocabulary::from_iter([""; 0]), "empty".into()));
        }
        let (stop_words, kind) = self.stop_words(&options.stop_words)?;
        let form = |word: &&str| if self.has_text { normalise(word) } else { (*word).to_owned() };
        let stopped = stop_words.iter().map(form).filter(|word| self.words.remove(word.as_str()).is_some()).count();
        let others = self.words.len();
        let common = self.words.into_iter().filter(|(_, uses)| uses.documents >= options.min_documents);
        let mut kept: Vec<_> = common.map(|(word, uses)| (Reverse(uses.documents), word)).collect();
        kept.sort_unstable();
        kept.truncate(options.max_words);
        if kept.is_empty() {
            let (documents, least) = (self.documents, options.min_documents);
            return Err(invalid(format!(
                "no word but stop words occurs in {least} of the {documents} documents; each line of a file, or each \
                 file of a folder, is one document, and --min-documents 1 keeps rare words"
            )));
        }
        let (size, rare) = (kept.len(), others - kept.len());
        let note =
            format!("text, with {size} words kept, and {stopped} stop words{kind} and {rare} rare words left out");
        Ok((kept.into_iter().map(|(_, word)| word).collect(), note))
    }

    fn stop_words<'a>(&self, choice: &'a StopWords) -> Result<(Vec<&'a str>, String)> {
        let languages = stop_words::available_languages();
        let mut codes = match choice {
            StopWords::None => return Ok(Default::default()),
            StopWords::Detected if !self.has_text => return Ok(Default::default()),
            StopWords::List(words) => return Ok((words.iter().map(String::as_str).collect(), String::new())),
            StopWords::Language(code) => vec![code.as_str()],
            StopWords::Detected => {
                let tokens = |word: &&str| self.words.get(*word).map_or(0, |uses| uses.tokens);
                let coverage = |code: &str| stop_words::get(code).iter().map(tokens).sum::<u64>();
                let best = languages.iter().filter(|code| code.len() == 2).max_by_key(|code| coverage(code));
                let likely = best.filter(|code| coverage(code) as f64 > LANGUAGE_SHARE_MIN * self.tokens as f64);
                likely.into_iter().copied().chain(["en"]).collect()
            }
        };
        codes.dedup();
        let list = |code: &&str| {
            let unknown =
                || invalid(format!("there are no stop words for `{code}`; choose from {}", languages.join(", ")));
            stop_words::lookup(code).ok_or_else(unknown)
        };
        Ok((codes.iter().map(list).collect::<Result<Vec<_>>>()?.concat(), format!(" ({})", codes.join(", "))))
    }
}
