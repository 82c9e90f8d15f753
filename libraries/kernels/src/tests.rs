//! Each kernel against its textbook formula, on shapes around the edges of vectors, groups and panels.

use ndarray::{Array1, Array2, Axis, s};
use rand::prelude::*;

use super::*;

const SHAPES: [(usize, usize); 10] =
    [(1, 1), (2, 5), (7, 7), (8, 4), (30, 9), (388, 2), (389, 13), (401, 12), (900, 3), (1200, 18)];

/// Dense values, and the same as CSR.
struct Sample {
    dense: Array2<f64>,
    offsets: Vec<usize>,
    indices: Vec<u32>,
    values: Vec<f64>,
}

impl Sample {
    /// The first column is always stored, and far from zero.
    fn new(shape: (usize, usize), density: f64) -> Self {
        let mut random = SmallRng::seed_from_u64(shape.0 as u64);
        Self::of(Array2::from_shape_fn(shape, |(_, column)| match column {
            0 => 100.0 + random.random::<f64>(),
            _ if random.random_bool(density) => random.random_range(-1.0..2.0),
            _ => 0.0,
        }))
    }

    fn of(dense: Array2<f64>) -> Self {
        let (mut offsets, mut indices, mut values) = (vec![0], Vec::new(), Vec::new());
        for row in dense.rows() {
            for (column, &value) in row.indexed_iter().filter(|(_, value)| **value != 0.0) {
                indices.push(column as u32);
                values.push(value);
            }
            offsets.push(values.len());
        }
        Self { dense, offsets, indices, values }
    }

    fn forms(&self) -> [Rows<'_>; 2] {
        let Self { dense, offsets, indices, values } = self;
        [Rows::Dense(dense.view()), Rows::Sparse(Csr { offsets, indices, values, width: dense.ncols() })]
    }

    fn centred(&self) -> Array2<f64> {
        &self.dense - &self.dense.mean_axis(Axis(0)).unwrap()
    }
}

fn samples() -> impl Iterator<Item = Sample> {
    SHAPES.into_iter().flat_map(|shape| [1.0, 0.05].map(|density| Sample::new(shape, density)))
}

#[track_caller]
fn assert_close(found: &Array2<f64>, expected: &Array2<f64>, tolerance: f64) {
    assert_eq!(found.dim(), expected.dim());
    let scale = expected.fold(1.0, |largest: f64, value| largest.max(value.abs()));
    assert!((found - expected).iter().all(|gap| gap.abs() <= tolerance * scale), "{found}\n{expected}");
}

#[test]
fn moments_skip_missing_values_and_count_unstored_zeros() {
    for mut sample in samples() {
        sample.dense.slice_mut(s![1..;3, ..;2]).fill(f64::NAN);
        let sample = Sample::of(sample.dense);
        for (found, column) in sample.forms().map(column_moments).iter().flat_map(|all| all.iter().zip(0..)) {
            let known: Array1<f64> = sample.dense.column(column).iter().copied().filter(|x| !x.is_nan()).collect();
            assert_eq!(found.count, known.len() as u64);
            assert_eq!(found.minimum, known.fold(f64::MAX, |low, &x| low.min(x)));
            assert_eq!(found.maximum, known.fold(f64::MIN, |high, &x| high.max(x)));
            let spread = (&known - known.mean().unwrap()).pow2().sum();
            let pairs =
                [(found.sum.rounded(), known.sum()), (found.squares, known.dot(&known)), (found.spread, spread)];
            assert!(pairs.iter().all(|(a, b)| (a - b).abs() <= 1e-12 * b.abs()), "{pairs:?}");
        }
    }
}

#[test]
fn both_forms_of_scatter_hold_the_cross_products() {
    for sample in samples() {
        for (rows, form) in sample.forms().into_iter().flat_map(|rows| [(rows, Form::Root), (rows, Form::Products)]) {
            let scatter = Scatter::of(&[rows], form);
            for (is_centred, data) in [(true, sample.centred()), (false, sample.dense.clone())] {
                let root = scatter.root(is_centred);
                assert_close(&root.t().dot(&root), &data.t().dot(&data), 1e-11);
            }
        }
    }
}

#[test]
fn covariances_are_right_on_either_side_of_the_change_of_kernel() {
    for width in [192, 193] {
        let sample = Sample::new((5, width), 1.0);
        let (found, centred) = (Scatter::of(&sample.forms()[..1], Form::Products).pairwise(), sample.centred());
        assert_close(&found.covariance(), &(centred.t().dot(&centred) / 4.0), 1e-12);
    }
}

#[test]
fn q_is_orthogonal_even_if_columns_are_dependent_or_tiny() {
    for mut sample in samples() {
        let last = sample.dense.ncols() - 1;
        let first = sample.dense.column(0).to_owned();
        sample.dense.column_mut(last).assign(&first);
        for (scale, form) in [(1.0, 0), (1.0, 1), (1e-200, 0), (1e200, 0)] {
            let scaled = Sample::of(&sample.dense * scale);
            let (factors, r) = (ThinQr::new(scaled.forms()[form]), ThinQr::r_of(scaled.forms()[form]).0 / scale);
            let q = factors.q_times(Array2::eye(r.nrows()).view());
            assert_close(&q.t().dot(&q), &Array2::eye(r.nrows()), 1e-13);
            assert_close(&q.dot(&r), &sample.dense, 1e-13);
            assert_close(
                &factors.q_times(r.t().slice(s![..r.nrows(), ..])),
                &q.dot(&r.t().slice(s![..r.nrows(), ..])),
                1e-13,
            );
        }
    }
}

#[test]
fn the_decomposition_reproduces_its_input() {
    for sample in samples().filter(|sample| sample.dense.nrows() < 100) {
        let Decomposition { u, values, vt } = svd(sample.dense.view()).unwrap();
        assert_close(&(u * &values).dot(&vt), &sample.dense, 1e-13);
        assert!(values.iter().is_sorted_by(|a, b| a >= b));
    }
    assert_eq!(svd(Array2::zeros((3, 3)).view()).unwrap().values.sum(), 0.0);
}

#[test]
fn each_row_goes_to_its_nearest_centre() {
    for (sample, count) in samples().zip([7, 1, 2, 37, 16].into_iter().cycle()) {
        let centres = sample.dense.slice(s![..sample.dense.nrows().min(count), ..]);
        for rows in sample.forms() {
            let (labels, distances) = nearest(rows, centres);
            for (index, row) in sample.dense.rows().into_iter().enumerate() {
                let all = (&centres - &row).pow2().sum_axis(Axis(1));
                let lowest = all.fold(f64::MAX, |low, &x| low.min(x));
                assert!((all[labels[index] as usize] - lowest).abs() + (distances[index] - lowest).abs() < 1e-10);
            }
            let step = assign(rows, centres);
            assert_eq!(step.inertia, distances.iter().sum::<f64>());
            let groups: Vec<_> = labels.iter().map(|&label| Some(label as usize)).collect();
            assert_eq!(step.groups, sum_groups(rows, &groups, centres.nrows()));
        }
    }
}
