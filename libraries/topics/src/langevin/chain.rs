//! The actor that runs one chain, and takes part in the rounds.

use std::path::PathBuf;

use callsheet::Result;
use serde::{Deserialize, Serialize};

use super::matrix::Matrix;
use super::plan::Paging;
use super::shard::Shard;
use super::step::{Batch, Setup, State};
use crate::Matching;
use crate::bits::WordSet;
use crate::documents::Documents;
use crate::math::lanes::Plain;
use crate::math::rows::{filled, flat, flat_mut};
use crate::sparse::Counts;

/// A chain between steps.
#[derive(Clone, Serialize, Deserialize)]
pub struct Standing {
    pub step: u32,
    pub touched: WordSet,
    pub totals: Vec<f64>,
}

pub struct Chain {
    state: State,
    /// The totals of the global topics.
    global_totals: Vec<f64>,
    shard: Shard,
    batch: Batch,
    shard_bytes_max: u64,
    folder: PathBuf,
}

#[callsheet::actor(version = "1")]
impl Chain {
    pub fn new(
        setup: Setup,
        frequencies: &[f32],
        first: &Counts,
        index: u64,
        threads: usize,
        paging: Paging,
    ) -> Result<Self> {
        let folder = paging.folder.unwrap_or_else(std::env::temp_dir);
        let state = State::new(setup, frequencies, first, index, threads, paging.pages_model.then_some(&folder))?;
        let (global_totals, shard, batch) = (state.totals.clone(), Shard::new(None)?, Batch::default());
        Ok(Self { state, global_totals, shard, batch, shard_bytes_max: paging.shard_bytes_max, folder })
    }

    /// Drops the documents that it has, in favour of about this many tokens to come.
    pub fn expect(&mut self, tokens: u64) -> Result<()> {
        self.shard = Shard::new((6 * tokens > self.shard_bytes_max).then_some(&self.folder))?;
        Ok(())
    }

    pub fn deal(&mut self, batch: &Documents) -> Result<()> {
        self.shard.add(batch)
    }

    /// Takes up a run at this step. Its rows and totals have to follow, as in a round.
    pub fn skip_to(&mut self, step: u32) {
        self.state.step = step;
    }

    pub fn advance_to(&mut self, step: u32) -> Result<()> {
        while self.state.step < step {
            self.shard.visit(self.state.step, &mut self.batch, |batch| self.state.advance(batch))?;
        }
        Ok(())
    }

    pub fn standing(&self) -> Standing {
        Standing { step: self.state.step, touched: self.state.touched.clone(), totals: self.state.totals.clone() }
    }

    /// For each of its topics, the number of the global one that it matches.
    pub fn find_matches(&self, matching: Matching) -> Result<Vec<usize>> {
        let State { own, global, totals, .. } = &self.state;
        let then = self.state.setup.schedule.log_left(self.state.round_step);
        let reference = self.signatures(global, then, &self.global_totals)?;
        Ok(matching.pair(&self.signatures(own, self.state.now(), totals)?, &reference))
    }

    /// Gives its topics these numbers: in the rows, in the totals and in the tokens' assignments.
    pub fn renumber(&mut self, new_numbers: Vec<usize>) -> Result<()> {
        let (now, mut old) = (self.state.now(), filled(0.0, self.state.setup.topics));
        let mut new = old.clone();
        for word in 0..self.state.words as u32 {
            self.state.own.read::<Plain>(word, now, &mut old)?;
            new_numbers.iter().zip(flat(&old)).for_each(|(&topic, &count)| flat_mut(&mut new)[topic] = count);
            self.state.own.write(word, now, &new)?;
            self.state.touched.insert(word);
        }
        let totals = self.state.totals.clone();
        new_numbers.iter().zip(totals).for_each(|(&topic, total)| self.state.totals[topic] = total);
        self.shard.renumber(&new_numbers)
    }

    /// Its rows for these words, one after another.
    pub fn upload(&self, words: &[u32]) -> Result<Vec<f32>> {
        let (topics, now) = (self.state.setup.topics, self.state.now());
        let (mut rows, mut row) = (Vec::with_capacity(words.len() * topics), filled(0.0, topics));
        for &word in words {
            self.state.own.read::<Plain>(word, now, &mut row)?;
            rows.extend_from_slice(&flat(&row)[..topics]);
        }
        Ok(rows)
    }

    /// Takes the mean of all chains for these words, as its own rows and the global ones.
    ///
    /// `sums` has the share of the chains that touched a word. The others, whose share is `rest`, still have the last
    /// global row, which is known here.
    pub fn download(&mut self, words: &[u32], sums: &[f32], rest: &[f32]) -> Result<()> {
        let (topics, now) = (self.state.setup.topics, self.state.now());
        let mut row = filled(0.0, topics);
        for ((&word, sum), &rest) in words.iter().zip(sums.chunks(topics)).zip(rest) {
            if rest > 0.0 {
                self.state.global.read::<Plain>(word, now, &mut row)?;
            }
            flat_mut(&mut row).iter_mut().zip(sum).for_each(|(count, sum)| *count = rest * *count + sum);
            self.state.own.write(word, now, &row)?;
            self.state.global.write(word, now, &row)?;
        }
        Ok(())
    }

    /// Stands in for uploads and downloads when there is no other chain.
    pub fn merge_alone(&mut self) -> Result<()> {
        let (now, mut row) = (self.state.now(), filled(0.0, self.state.setup.topics));
        for word in self.state.touched.to_vec() {
            self.state.own.read::<Plain>(word, now, &mut row)?;
            self.state.global.write(word, now, &row)?;
        }
        Ok(())
    }

    pub fn end_round(&mut self, totals: Vec<f64>) {
        (self.state.round_step, self.state.touched) = (self.state.step, WordSet::default());
        (self.state.totals, self.global_totals) = (totals.clone(), totals);
    }

    /// Its counts for these words, without the prior.
    pub fn counts(&self, words: &[u32]) -> Result<Counts> {
        let (Setup { topics, eta, .. }, mut counts) = (self.state.setup, Counts::default());
        for (&word, row) in words.iter().zip(self.upload(words)?.chunks_mut(topics)) {
            row.iter_mut().for_each(|count| *count = if *count > eta { *count - eta } else { 0.0 });
            counts.push_thinned(word, row);
        }
        Ok(counts)
    }
}

impl Chain {
    fn signatures(&self, matrix: &Matrix, now: f64, totals: &[f64]) -> Result<Vec<WordSet>> {
        let means: Vec<f32> = totals.iter().map(|total| (total / self.state.words as f64) as f32).collect();
        let (mut signatures, mut row) = (vec![WordSet::default(); means.len()], filled(0.0, means.len()));
        for word in 0..self.state.words as u32 {
            matrix.read::<Plain>(word, now, &mut row)?;
            for ((signature, count), mean) in signatures.iter_mut().zip(flat(&row)).zip(&means) {
                if count > mean {
                    signature.insert(word);
                }
            }
        }
        Ok(signatures)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Planted;
    use crate::langevin::schedule::Schedule;

    fn trained(pages: bool, threads: usize) -> Chain {
        let (planted, schedule) = (Planted::new(5, 200, 1), Schedule::new(40, 2, 10.0));
        let setup = Setup { topics: 5, alpha: 0.1, eta: 0.01, seed: 1, tokens: 8000, sweeps: 4, schedule };
        let paging = Paging { pages_model: pages, shard_bytes_max: if pages { 0 } else { u64::MAX }, folder: None };
        let mut chain = Chain::new(setup, &[40.0; 200], &Counts::default(), 0, threads, paging).unwrap();
        chain.expect(8000).unwrap();
        for numbers in [0..100, 100..200] {
            let mut batch = Documents::default();
            numbers.for_each(|number| batch.push(planted.document(number, 40)));
            chain.deal(&batch).unwrap();
        }
        chain.advance_to(30).unwrap();
        chain
    }

    fn rows(chain: &Chain) -> Vec<f32> {
        chain.upload(&Vec::from_iter(0..200)).unwrap()
    }

    #[test]
    fn neither_paging_nor_threads_change_a_chain() {
        assert_eq!(rows(&trained(false, 1)), rows(&trained(true, 3)));
    }

    #[test]
    fn the_running_totals_are_those_of_the_lazily_decayed_rows() {
        let chain = trained(false, 1);
        for (topic, total) in chain.standing().totals.into_iter().enumerate() {
            let sum: f64 = rows(&chain).into_iter().skip(topic).step_by(5).map(f64::from).sum();
            assert!((sum / total - 1.0).abs() < 1e-4, "{sum} and {total}");
        }
    }

    #[test]
    fn a_renumbered_chain_is_matched_back_whole() {
        for matching in [Matching::Greedy, Matching::Optimal] {
            let [mut shuffled, mut plain] = [(); 2].map(|()| {
                let mut chain = trained(false, 1);
                chain.merge_alone().unwrap();
                chain.end_round(chain.standing().totals);
                chain
            });
            plain.renumber(vec![0, 1, 2, 3, 4]).unwrap();
            shuffled.renumber(vec![2, 0, 4, 1, 3]).unwrap();
            let back = shuffled.find_matches(matching).unwrap();
            assert_eq!(back, [1, 3, 0, 4, 2]);
            shuffled.renumber(back).unwrap();
            // The next steps use the totals and the assignments too.
            [&mut shuffled, &mut plain].into_iter().for_each(|chain| chain.advance_to(33).unwrap());
            assert_eq!(rows(&shuffled), rows(&plain));
        }
    }
}
