//! UCI docword and Matrix Market: the numbers of documents, words and entries, and then `document word count` on each
//! line. Ids start at 1.

use callsheet::Result;
use callsheet_files::Lines;

use super::lines::{excerpt, fields, is_data, whole};
use super::{Bounds, Source, Tally, WORDS_MAX};
use crate::documents::Entry;

/// Entries that are not in the order of their documents are sorted in memory, at 16 bytes each.
const SORTED_ENTRIES_MAX: u64 = 1 << 28;
/// Whether they are is judged by this many lines.
const LINES_JUDGED: usize = 100_000;
/// A header may promise this many more documents than entries.
const EMPTY_DOCUMENTS_MAX: u64 = 10_000_000;

type Triple = (u64, Entry);

pub struct Triples {
    lines: Lines,
    bounds: Bounds,
    documents: u64,
    pub words: usize,
    entries: u64,
    entries_read: u64,
    has_counts: bool,
    sorted: Option<std::vec::IntoIter<Triple>>,
    upcoming: Option<Triple>,
    document: u64,
}

impl Triples {
    /// `vocabulary` is the size of one that the file must agree with.
    pub fn open(mut lines: Lines, vocabulary: Option<usize>) -> Result<Self> {
        let has_counts = read_banner(&mut lines)?;
        let mut header = Vec::new();
        while header.len() < 3 {
            if !lines.advance_to(is_data)? {
                return Err(lines.error("the file ends before it has given its documents, words and entries"));
            }
            for field in fields(lines.line()) {
                header.push(whole(field, "size").map_err(|problem| lines.error(problem))?);
            }
        }
        let [documents, words, entries] = header[..] else {
            return Err(lines.error("the header must be three numbers: documents, words and entries"));
        };
        check_header(documents, words, entries, vocabulary).map_err(|problem| lines.error(problem))?;
        let words = words as usize;
        let bounds = Bounds(Some(vocabulary.map_or(words, |given| given.min(words))));
        let (sorted, upcoming) = (None, None);
        let mut triples = Self {
            lines,
            bounds,
            documents,
            words,
            entries,
            entries_read: 0,
            has_counts,
            sorted,
            upcoming,
            document: 0,
        };
        triples.sort_if_needed()?;
        triples.upcoming = triples.take()?;
        Ok(triples)
    }

    fn sort_if_needed(&mut self) -> Result<()> {
        let start = self.lines.peek(LINES_JUDGED)?.filter(|line| is_data(line));
        if start.filter_map(|line| whole(fields(line).next()?, "").ok()).is_sorted() {
            return Ok(());
        }
        if self.entries > SORTED_ENTRIES_MAX {
            return Err(self.lines.error("there are too many entries to sort here; sort them by document"));
        }
        let mut all = std::iter::from_fn(|| self.take().transpose()).collect::<Result<Vec<_>>>()?;
        all.sort_unstable();
        self.sorted = Some(all.into_iter());
        Ok(())
    }

    fn take(&mut self) -> Result<Option<Triple>> {
        if let Some(sorted) = &mut self.sorted {
            return Ok(sorted.next());
        }
        let (promised, read) = (self.entries, self.entries_read);
        let parsed = match self.lines.advance_to(is_data)? {
            true if read == promised => Err(format!("the header promises {promised} entries, and this is one more")),
            true => self.parse().map(Some),
            false if read < promised => Err(format!("the file is cut short, after {read} of its {promised} entries")),
            false => return Ok(None),
        };
        self.entries_read += 1;
        parsed.map_err(|problem| self.lines.error(problem))
    }

    fn parse(&self) -> Result<Triple, String> {
        let mut fields = fields(self.lines.line()).chain((!self.has_counts).then_some(&b"1"[..]));
        let (Some(document), Some(word), Some(count), None) =
            (fields.next(), fields.next(), fields.next(), fields.next())
        else {
            return Err(format!(
                "`{}` is not `document word count`; is the file cut short?",
                excerpt(self.lines.line())
            ));
        };
        let document = whole(document, "document")?;
        if !(1..=self.documents).contains(&document) {
            return Err(format!("document {document} is not among the header's 1 to {}", self.documents));
        }
        Ok((document, self.bounds.entry(whole(word, "id")?, 1, whole(count, "count")?)?))
    }
}

impl Source for Triples {
    fn next(&mut self, entries: &mut Vec<Entry>, _: &mut Tally) -> Result<bool> {
        if self.document == self.documents {
            return Ok(false);
        }
        self.document += 1;
        while let Some((document, entry)) = self.upcoming.filter(|&(document, _)| document <= self.document) {
            if document < self.document {
                let current = self.document;
                return Err(
                    self.locate(&format!("document {document} follows {current}; sort the entries by document"))
                );
            }
            entries.push(entry);
            self.upcoming = self.take()?;
        }
        Ok(true)
    }

    fn locate(&self, problem: &str) -> callsheet::Error {
        self.lines.error(problem)
    }
}

/// Takes Matrix Market's first line, if it is there, and says whether the entries have counts.
fn read_banner(lines: &mut Lines) -> Result<bool> {
    let Some(banner) = lines.peek(20)?.find_map(banner) else { return Ok(true) };
    match banner.split_whitespace().collect::<Vec<_>>()[..] {
        [_, "matrix", "coordinate", kind @ ("integer" | "real" | "double" | "pattern"), "general"] => {
            Ok(kind != "pattern")
        }
        _ => {
            lines.advance()?;
            Err(lines.error("a corpus must be a `matrix coordinate` of counts, and `general`; save it as a sparse one"))
        }
    }
}

pub fn banner(line: &[u8]) -> Option<String> {
    let line = line.trim_ascii_start();
    line.get(..14)?.eq_ignore_ascii_case(b"%%MatrixMarket").then(|| String::from_utf8_lossy(line).to_lowercase())
}

fn check_header(documents: u64, words: u64, entries: u64, vocabulary: Option<usize>) -> Result<(), String> {
    match vocabulary.map(|given| given as u64) {
        _ if words > WORDS_MAX as u64 => Err(format!("{words} words are more than the limit of {WORDS_MAX}")),
        _ if documents > entries + EMPTY_DOCUMENTS_MAX => {
            Err(format!("{documents} documents for {entries} entries are too many"))
        }
        Some(given) if given != words && given == documents => Err(format!(
            "the vocabulary has {given} words, as the matrix has rows; transpose it, for a row per document"
        )),
        Some(given) if given != words => {
            Err(format!("the header has {words} words and the vocabulary {given}; give the corpus's own vocabulary"))
        }
        _ => Ok(()),
    }
}
