//! A chain's documents in batches, with the topics that their tokens last had.

use std::ops::Range;
use std::path::Path;

use callsheet::Result;

use super::step::Batch;
use crate::documents::Documents;
use crate::store::Store;

struct Place {
    lengths: Range<usize>,
    tokens: Range<usize>,
    is_sampled: bool,
}

pub struct Shard {
    lengths: Store<u32>,
    words: Store<u32>,
    assignments: Store<u16>,
    places: Vec<Place>,
}

impl Shard {
    /// It is kept in the folder, if there is one.
    pub fn new(folder: Option<&Path>) -> Result<Self> {
        let (lengths, words) = (Store::zeros(0, folder)?, Store::zeros(0, folder)?);
        Ok(Self { lengths, words, assignments: Store::zeros(0, folder)?, places: Vec::new() })
    }

    pub fn add(&mut self, documents: &Documents) -> Result<()> {
        let (mut lengths, mut words) = (Vec::with_capacity(documents.len()), Vec::new());
        for document in documents.iter() {
            let before = words.len();
            document.for_each(|(word, count)| words.extend(std::iter::repeat_n(word, count as usize)));
            lengths.push((words.len() - before) as u32);
        }
        let (first_length, first_token) = self.places.last().map_or((0, 0), |last| (last.lengths.end, last.tokens.end));
        self.lengths.write(first_length, &lengths)?;
        self.words.write(first_token, &words)?;
        self.assignments.write(first_token, &vec![0; words.len()])?;
        let (lengths, tokens) = (first_length..first_length + lengths.len(), first_token..first_token + words.len());
        self.places.push(Place { lengths, tokens, is_sampled: false });
        Ok(())
    }

    /// Lends out the batch of this step, and keeps its new assignments. The batches come round without end.
    pub fn visit(&mut self, step: u32, batch: &mut Batch, work: impl FnOnce(&mut Batch) -> Result<()>) -> Result<()> {
        let index =
            (step as usize).checked_rem(self.places.len()).ok_or_else(|| crate::invalid("a chain has no documents"))?;
        let place = &mut self.places[index];
        batch.lengths.resize(place.lengths.len(), 0);
        batch.words.resize(place.tokens.len(), 0);
        batch.assignments.resize(if place.is_sampled { place.tokens.len() } else { 0 }, 0);
        self.lengths.read(place.lengths.start, &mut batch.lengths)?;
        self.words.read(place.tokens.start, &mut batch.words)?;
        self.assignments.read(place.tokens.start, &mut batch.assignments)?;
        work(batch)?;
        place.is_sampled = true;
        self.assignments.write(place.tokens.start, &batch.assignments)
    }

    pub fn renumber(&mut self, new_numbers: &[usize]) -> Result<()> {
        for place in self.places.iter().filter(|place| place.is_sampled) {
            let mut topics = vec![0; place.tokens.len()];
            self.assignments.read(place.tokens.start, &mut topics)?;
            topics.iter_mut().for_each(|topic| *topic = new_numbers[usize::from(*topic)] as u16);
            self.assignments.write(place.tokens.start, &topics)?;
        }
        Ok(())
    }
}
