//! Cross-products of sparse rows, in time that goes by the stored values.
//!
//! Centring would fill in the zeros, so the mean is taken out of the sums instead. That cancels digits only in a
//! column that is mostly stored, and such a column is centred beforehand at little cost.

use ndarray::Array2;

use crate::rows::{Rows, add_scaled, for_each_across, is_complete};
use crate::scatter::{Form, Scatter};
use crate::wide::Wide;

/// Whether so little is stored that single products beat the dense kernel's vectors.
pub fn is_worthwhile(parts: &[Rows<'_>]) -> bool {
    let cells = |part: &Rows<'_>| part.height() * part.width();
    let stored = |part: &Rows<'_>| if let Rows::Sparse(csr) = part { csr.values.len() } else { cells(part) };
    5 * parts.iter().map(stored).sum::<usize>() < parts.iter().map(cells).sum()
}

pub fn scatter(parts: &[Rows<'_>]) -> Scatter {
    let (height, width) = (parts[0].height(), parts.iter().map(Rows::width).sum());
    let complete: Vec<_> = (0..height).filter(|&index| is_complete(parts, index)).collect();
    let (mut sums, mut stored) = (vec![Wide::default(); width], vec![0; width]);
    for &index in &complete {
        for_each_across(parts, index, |column, value| {
            sums[column] = sums[column] + value.into();
            stored[column] += 1;
        });
    }
    let count = complete.len().max(1) as f64;
    let is_heavy = |column: usize| 2 * stored[column] > complete.len();
    let heavy: Vec<_> = (0..width).filter(|&column| is_heavy(column)).collect();
    let means: Vec<_> = sums.iter().map(|&sum| sum / count).collect();
    let mut products = vec![0.0; width * width];
    let (mut entries, mut heavy_values) = (Vec::new(), vec![0.0; width]);
    for &index in &complete {
        entries.clear();
        for_each_across(parts, index, |column, value| {
            if is_heavy(column) { heavy_values[column] = value } else { entries.push((column, value)) }
        });
        for &column in &heavy {
            let value = std::mem::take(&mut heavy_values[column]);
            entries.push((column, (value - means[column].rounded()) - means[column].remainder()));
        }
        entries.sort_by_key(|&(column, _)| column);
        for (position, &(row, factor)) in entries.iter().enumerate() {
            let row = &mut products[row * width..][..width];
            entries[position..].iter().for_each(|&(column, value)| row[column] += factor * value);
        }
    }
    let left: Vec<_> = (0..width).map(|column| if is_heavy(column) { 0.0 } else { means[column].rounded() }).collect();
    for (index, row) in products.chunks_exact_mut(width).enumerate() {
        add_scaled(&mut row[index..], -count * left[index], &left[index..]);
    }
    let matrix = Array2::from_shape_vec((width, width), products).expect("it was made square");
    Scatter {
        form: Form::Products,
        count: complete.len() as u64,
        dropped: (height - complete.len()) as u64,
        sums,
        matrix,
    }
}
