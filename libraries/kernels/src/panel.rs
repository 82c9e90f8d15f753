//! A few hundred rows, turned so that each column is contiguous and the whole stays in the cache.

use std::ops::Range;

use ndarray::{ArrayView2, ShapeBuilder};

use crate::rows::{Rows, for_each_across, is_complete, sum_pairs};
use crate::vectorised;
use crate::wide::{Wide, link_weight};

/// An odd number of cache lines, so that the columns do not compete for the same places in the cache. Seven columns,
/// which a reflection works on at once, fit in the first level.
const HEIGHT_MAX: usize = 49 * 8;
/// The rows that are loaded at once. One more is kept free for [`Panel::centre`].
pub const PANEL_ROWS: usize = HEIGHT_MAX - 4;

#[derive(Clone, Copy)]
#[repr(C, align(64))]
struct Line([f64; 8]);

// SAFETY: it is eight floats without padding.
unsafe impl bytemuck::Zeroable for Line {}
// SAFETY: as above.
unsafe impl bytemuck::Pod for Line {}

/// Each column is followed by zeros up to a whole cache line.
pub struct Panel {
    lines: Vec<Line>,
    /// The distance between columns.
    pub stride: usize,
    pub height: usize,
    pub width: usize,
}

/// The spans in which so many rows are loaded.
pub fn spans(rows: Range<usize>) -> impl DoubleEndedIterator<Item = Range<usize>> {
    let end = rows.end;
    rows.step_by(PANEL_ROWS).map(move |first| first..end.min(first + PANEL_ROWS))
}

impl Panel {
    /// One that can take in `rows` rows, a span at a time.
    pub fn new(rows: usize, width: usize) -> Self {
        let stride = (rows + 1).next_multiple_of(8).min(HEIGHT_MAX);
        Self { lines: vec![Line([0.0; 8]); stride / 8 * width], stride, height: 0, width }
    }

    #[inline(always)]
    pub fn values(&self) -> &[f64] {
        bytemuck::cast_slice(&self.lines)
    }

    #[inline(always)]
    pub fn values_mut(&mut self) -> &mut [f64] {
        bytemuck::cast_slice_mut(&mut self.lines)
    }

    /// The length of a column with its zeros.
    #[inline(always)]
    pub fn padded_height(&self) -> usize {
        self.height.next_multiple_of(8)
    }

    pub fn view(&self) -> ArrayView2<'_, f64> {
        let shape = (self.height, self.width).strides((1, self.stride));
        ArrayView2::from_shape(shape, self.values()).expect("a panel holds its columns")
    }

    pub fn clear(&mut self, height: usize) {
        self.height = height;
        self.values_mut().fill(0.0);
    }

    /// Loads the complete rows of a span, from parts that stand side by side, and says which they were.
    pub fn load_complete(&mut self, parts: &[Rows<'_>], span: Range<usize>) -> Vec<usize> {
        let mut complete = Vec::with_capacity(span.len());
        vectorised(
            #[inline(always)]
            || {
                for index in span {
                    if is_complete(parts, index) {
                        complete.push(index);
                    }
                }
            },
        );
        self.load(parts, &complete);
        complete
    }

    /// Writes its rows to these rows of a matrix in row order.
    pub fn store(&self, places: &[usize], matrix: &mut [f64]) {
        for (row, place) in places.iter().enumerate() {
            let target = &mut matrix[place * self.width..][..self.width];
            for (target, column) in target.iter_mut().zip(self.values().chunks_exact(self.stride)) {
                *target = column[row];
            }
        }
    }

    pub fn load(&mut self, parts: &[Rows<'_>], chosen: &[usize]) {
        let (height, stride) = (chosen.len(), self.stride);
        if parts.iter().any(|part| matches!(part, Rows::Sparse(_))) {
            self.clear(height);
            let values = self.values_mut();
            for (row, &index) in chosen.iter().enumerate() {
                for_each_across(parts, index, |column, value| values[column * stride + row] = value);
            }
            return;
        }
        self.height = height;
        let mut rest = self.values_mut();
        for part in parts {
            let (own, others) = rest.split_at_mut(part.width() * stride);
            vectorised(
                #[inline(always)]
                || turn(part, chosen, own, stride),
            );
            rest = others;
        }
    }

    /// Takes each column's mean out of it, and adds it to the sums of the `count` rows before. If there were any, a
    /// further row stands for the distance between their mean and this one.
    pub fn centre(&mut self, count: u64, sums: &mut [Wide]) {
        let (height, stride, before) = (self.height, self.stride, count as f64);
        let (rows, link) = (height as f64, link_weight(before, height as f64).sqrt());
        self.height += usize::from(count > 0);
        let values = self.values_mut();
        vectorised(
            #[inline(always)]
            || {
                for (column, sum) in values.chunks_exact_mut(stride).zip(sums) {
                    let own = &mut column[..height];
                    let rough = sum_pairs(own, own, |value, _| value) / rows;
                    let correction = sum_pairs(own, own, |value, _| value - rough) / rows;
                    for value in own {
                        *value = (*value - rough) - correction;
                    }
                    let mean = Wide::new(rough, correction);
                    if count > 0 {
                        column[height] = link * (mean - *sum / before).rounded();
                    }
                    *sum = *sum + mean * rows;
                }
            },
        );
    }
}

#[inline(always)]
fn turn(part: &Rows<'_>, chosen: &[usize], columns: &mut [f64], stride: usize) {
    let (fours, rest) = chosen.as_chunks::<4>();
    for (group, &[a, b, c, d]) in fours.iter().enumerate() {
        let (a, b, c, d) = (part.row(a).values, part.row(b).values, part.row(c).values, part.row(d).values);
        for ((((column, &a), &b), &c), &d) in columns.chunks_exact_mut(stride).zip(a).zip(b).zip(c).zip(d) {
            column.as_chunks_mut().0[group] = [a, b, c, d];
        }
    }
    for (offset, &index) in rest.iter().enumerate() {
        for (column, &value) in columns.chunks_exact_mut(stride).zip(part.row(index).values) {
            column[4 * fours.len() + offset] = value;
        }
    }
    for column in columns.chunks_exact_mut(stride) {
        column[chosen.len()..(chosen.len() + 1).next_multiple_of(8)].fill(0.0);
    }
}
