//! Topics stored word by word, in memory or on disk, with the decay of absent words put off until they are read.

use std::path::Path;

use callsheet::Result;

use crate::math::lanes::{Eight, Lanes};
use crate::math::rows::filled;
use crate::store::Store;

pub struct Matrix {
    rows: Store<Eight>,
    /// For each word, the schedule's `log_left` when its row was written. A row that never was has wholly decayed.
    written: Vec<f64>,
    /// What every count decays to.
    etas: Vec<Eight>,
}

impl Matrix {
    pub fn new(words: usize, topics: usize, eta: f32, folder: Option<&Path>) -> Result<Self> {
        let etas = filled(eta, topics);
        Ok(Self { rows: Store::zeros(words * etas.len(), folder)?, written: vec![f64::INFINITY; words], etas })
    }

    /// A word's row as it is when the schedule's `log_left` is `now`.
    #[inline(always)]
    pub fn read<L: Lanes>(&self, word: u32, now: f64, into: &mut [Eight]) -> Result<()> {
        self.rows.read(word as usize * self.etas.len(), into)?;
        let elapsed = now - self.written[word as usize];
        if elapsed != 0.0 {
            // Any less would be subnormal, and slow.
            let left = (elapsed as f32).max(-40.0).exp();
            for (count, eta) in into.iter_mut().zip(&self.etas) {
                count.0 = (L::splat(left) * L::load(&count.0) + L::splat(1.0 - left) * L::load(&eta.0)).numbers();
            }
        }
        Ok(())
    }

    /// A word's row as it was written, and what is left of it by `now`.
    #[inline(always)]
    pub fn view<'a>(&'a self, word: u32, now: f64, spare: &'a mut [Eight]) -> Result<(&'a [Eight], f32)> {
        let left = ((now - self.written[word as usize]) as f32).max(-40.0).exp();
        Ok((self.rows.view(word as usize * self.etas.len(), spare)?, left))
    }

    #[inline(always)]
    pub fn write(&mut self, word: u32, now: f64, row: &[Eight]) -> Result<()> {
        self.written[word as usize] = now;
        self.rows.write(word as usize * self.etas.len(), row)
    }
}
