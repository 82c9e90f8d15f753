//! Rows of a number per topic, padded with zeros to whole vectors.

use super::lanes::{Eight, Lanes, prefetch};

#[derive(Clone, Default)]
pub struct Rows {
    vectors: Vec<Eight>,
    width: usize,
}

impl Rows {
    pub fn zeros(rows: usize, topics: usize) -> Self {
        let width = topics.div_ceil(8);
        Self { vectors: bytemuck::zeroed_vec(rows * width), width }
    }

    /// Makes room for this many rows, whose values are left over from earlier use.
    pub fn reuse(&mut self, rows: usize) {
        if self.vectors.len() < rows * self.width {
            // Freed first, and with some to spare, so that a slightly larger batch does not double the memory.
            self.vectors = Vec::new();
            self.vectors = bytemuck::zeroed_vec((rows + rows / 16) * self.width);
        }
    }

    #[inline(always)]
    pub fn row(&self, index: usize) -> &[Eight] {
        &self.vectors[index * self.width..][..self.width]
    }

    #[inline(always)]
    pub fn row_mut(&mut self, index: usize) -> &mut [Eight] {
        &mut self.vectors[index * self.width..][..self.width]
    }

    /// Asks for the start of a row. The processor fetches the rest of a long one by itself.
    #[inline(always)]
    pub fn prefetch(&self, index: usize) {
        self.row(index).iter().step_by(2).take(8).for_each(prefetch);
    }

    /// All the numbers, and how many of them a row takes.
    #[inline(always)]
    pub fn flat(&self) -> (&[f32], usize) {
        (flat(&self.vectors), self.width * 8)
    }
}

/// One row, from a value for each topic.
pub fn padded(values: impl IntoIterator<Item = f32, IntoIter: ExactSizeIterator>) -> Vec<Eight> {
    let values = values.into_iter();
    let mut row = vec![Eight::default(); values.len().div_ceil(8)];
    flat_mut(&mut row).iter_mut().zip(values).for_each(|(place, value)| *place = value);
    row
}

pub fn filled(value: f32, topics: usize) -> Vec<Eight> {
    padded(std::iter::repeat_n(value, topics))
}

#[inline(always)]
pub fn flat(row: &[Eight]) -> &[f32] {
    bytemuck::cast_slice(row)
}

#[inline(always)]
pub fn flat_mut(row: &mut [Eight]) -> &mut [f32] {
    bytemuck::cast_slice_mut(row)
}

#[inline(always)]
pub fn largest<L: Lanes>(row: &[Eight]) -> f32 {
    let mut most = L::splat(0.0);
    for vector in row {
        most = most.max(L::load(&vector.0));
    }
    most.largest()
}

/// Column sums in `f64`, at nearly the cost of `f32`: a few rows are summed in the one and then added to the other.
pub struct ColumnSums {
    recent: Vec<Eight>,
    recent_rows: u32,
    sums: Vec<f64>,
}

impl ColumnSums {
    pub fn new(topics: usize) -> Self {
        Self { recent: filled(0.0, topics), recent_rows: 0, sums: vec![0.0; topics] }
    }

    /// The row to add one more row to.
    #[inline(always)]
    pub fn open(&mut self) -> &mut [Eight] {
        if self.recent_rows == 64 {
            self.settle();
        }
        self.recent_rows += 1;
        &mut self.recent
    }

    fn settle(&mut self) {
        self.recent_rows = 0;
        for (sum, recent) in self.sums.iter_mut().zip(flat_mut(&mut self.recent)) {
            *sum += f64::from(std::mem::take(recent));
        }
    }

    pub fn finish(mut self) -> Vec<f64> {
        self.settle();
        self.sums
    }
}
