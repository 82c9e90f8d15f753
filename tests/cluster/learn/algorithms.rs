//! Each algorithm against answers worked out here, and on tables that it must refuse.

use callsheet::ErrorKind::Invalid;
use callsheet::files::{Block, Csr, Dataset};
use callsheet::learn::*;
use callsheet::ndarray::{array, s};
use callsheet::prelude::*;
use callsheet_learn::figures_of;

use super::{Sample, assert_near, fetched};
use crate::support::{Cluster, assert_fails};

const NAN: f64 = f64::NAN;

#[test]
fn statistics_skip_missing_values_by_column_and_by_pair() {
    let cluster = Cluster::of(1);
    let x = array![[1.0, 2.0, NAN, 0.1], [2.0, NAN, NAN, 0.1], [3.0, 8.0, NAN, 0.1], [6.0, 5.0, NAN, 0.1]];
    let moments = Moments::with_covariance(&Sample::of(x, Array1::zeros(4)).in_blocks(&cluster, 3)).unwrap();
    let expected = [3.0, 1.0, 2.0, 8.0, 15.0, 93.0, 18.0, 5.0, 31.0, 9.0, 3.0, 0.6];
    assert_near(&figures_of(moments.column("2").unwrap()), &expected, 1e-16);
    let empty = [0.0, 4.0, NAN, NAN, 0.0, 0.0, 0.0, NAN, NAN, NAN, NAN, NAN];
    assert_near(&figures_of(moments.column("3").unwrap()), &empty, 0.0);
    assert_eq!(moments.column("4").unwrap().variance, 0.0);
    let pairs = moments.covariance().unwrap();
    assert_eq!(pairs.counts().row(0), array![4, 3, 0, 4]);
    assert_near(pairs.covariance().row(0), &[14.0 / 3.0, 3.0, NAN, 0.0], 1e-15);
    assert_near(pairs.correlation().row(0), &[1.0, 6.0 / (38.0 / 3.0 * 18.0_f64).sqrt(), NAN, NAN], 1e-15);
}

#[test]
fn tall_factors_are_orthonormal_and_reproduce_the_table() {
    let cluster = Cluster::of(2);
    for (rows, columns, height) in [(900, 6, 450), (70, 9, 3), (4, 7, 3), (1, 1, 1)] {
        let mut sample = Sample::random(rows, columns, 1);
        let first = sample.x.column(0).mapv(|value| value + 1.0);
        sample.x.slice_mut(s![.., ..;4]).assign(&first.insert_axis(Axis(1)));
        let (data, eye) = (sample.in_blocks(&cluster, height), Array2::<f64>::eye(rows.min(columns)));
        let ((qr, q), (svd, u)) = (Qr::with_q(&data).unwrap(), Svd::with_u(&data).unwrap());
        let (q, u) = (fetched(&q), fetched(&u));
        assert_near(&q.dot(&qr.r()), &sample.x, 1e-14);
        assert_near(&(&u * &svd.singular_values()).dot(&svd.v().t()), &sample.x, 1e-14);
        [q, u].iter().for_each(|tall| assert_near(&tall.t().dot(tall), &eye, 1e-14));
        assert!(qr.r().diag().iter().all(|&value| value >= 0.0));
        assert_eq!(qr.r(), Qr::of(&data).unwrap().r());
        assert_eq!(qr.dependent_columns().first(), (columns > 4).then_some(&"5"));
    }
    let gap = Sample::of(array![[3.0], [NAN], [4.0]], Array1::zeros(3));
    assert_near(&fetched(&Qr::with_q(&gap.in_blocks(&cluster, 1)).unwrap().1), &[0.6, NAN, 0.8], 1e-15);
}

#[test]
fn scale_is_not_mistaken_for_dependence() {
    let cluster = Cluster::of(1);
    let (sample, scales) = (Sample::random(60, 4, 2), array![1e-170, 1e-9, 1e12, 1e160]);
    let fit = |sample: &Sample| Regression::linear().fit(&sample.in_blocks(&cluster, 7)).unwrap();
    let (plain, scaled) = (fit(&sample), fit(&Sample { x: &sample.x * &scales, ..sample.clone() }));
    assert_eq!(scaled.rank(), 5);
    let (plain, scaled) = (&plain.responses()[1], &scaled.responses()[1]);
    assert_near(&(Array1::from(scaled.coefficients.clone()) * &scales), &plain.coefficients, 1e-13);
    assert_near(&(Array1::from(scaled.standard_errors.clone()) * &scales), &plain.standard_errors, 1e-13);
}

#[test]
fn dependent_columns_are_named_and_change_no_prediction() {
    let cluster = Cluster::of(1);
    let mut sample = Sample::random(200, 6, 4);
    for mut row in sample.x.rows_mut() {
        let gap = row[1];
        (row[0], row[1]) = (row[0] + 1e6, row[0] + 1e6 - gap);
        (row[2], row[4]) = (gap, 0.1);
    }
    let reduced = Sample { x: sample.x.select(Axis(1), &[0, 1, 3, 5]), ..sample.clone() }.in_blocks(&cluster, 200);
    let expected = fetched(&Regression::linear().fit(&reduced).unwrap().predict(&reduced).unwrap());
    for method in [Method::Qr, Method::NormalEquations] {
        let data = sample.in_blocks(&cluster, 11);
        let model = Regression::linear().with_method(method).fit(&data).unwrap();
        assert_eq!((model.rank(), model.dependent_columns()), (5, &["3".to_owned(), "5".to_owned()][..]));
        assert_near(&fetched(&model.predict(&data).unwrap()), &expected, 1e-9);
    }
}

#[test]
fn a_line_has_its_textbook_errors_with_and_without_a_penalty() {
    let cluster = Cluster::of(1);
    let sample = Sample::of(array![[1.0], [2.0], [3.0], [NAN], [4.0], [5.0]], array![2.0, 4.0, 5.0, 9.0, 4.0, 5.0]);
    let data = sample.in_blocks(&cluster, 2);
    let model = Regression::linear().fit(&data).unwrap();
    let own = &model.responses()[0];
    assert_eq!((model.rows(), model.dropped_rows()), (5, 1));
    assert_near(&[own.intercept, own.coefficients[0], own.r_squared, own.f_statistic], &[2.2, 0.6, 0.6, 4.5], 1e-14);
    let reach = 3.182_446_305_284 * 0.08_f64.sqrt();
    assert_near(&own.confidence_intervals(0.95)[0], &[0.6 - reach, 0.6 + reach], 1e-9);
    assert_near(&model.coefficient_covariance(0).unwrap(), &[0.08], 1e-14);
    let errors = model.errors(&data).unwrap()[0];
    assert_near(&[errors.rmse, errors.r_squared, errors.rows as f64], &[own.rmse, 0.6, 5.0], 1e-15);

    // The slope is Sxy / (Sxx + alpha), which leaves 2/3 of a parameter.
    let model = Regression::ridge(5.0).fit(&data).unwrap();
    let (own, noise) = (&model.responses()[0], (2.8 / (4.0 - 2.0 / 3.0_f64)).sqrt());
    assert_near(&[own.intercept, own.coefficients[0], own.residual_sum_of_squares], &[2.8, 0.4, 2.8], 1e-15);
    assert_near(&own.standard_errors, &[noise * 10.0_f64.sqrt() / 15.0], 1e-14);
}

#[test]
fn every_start_finds_clusters_that_lie_far_from_zero() {
    let cluster = Cluster::of(2);
    let corner = |(row, column): (usize, usize)| 1e9 + f64::from(row % 3 == column) * 1e3 + (row * column % 5) as f64;
    let data = Sample::of(Array2::from_shape_fn((60, 3), corner), Array1::zeros(60)).in_blocks(&cluster, 16);
    let stuck = Start::Given(Array2::from_elem((3, 3), 1e9));
    for start in [Start::First, Start::Random, Start::PlusPlus, stuck] {
        let model = KMeans::new(3).with_start(start.clone()).with_runs(3).fit(&data).unwrap();
        assert_eq!((model.sizes(), model.has_converged()), (&[20; 3][..], true), "{start:?}");
        assert_near(&[model.inertia(), model.inertia_of(&data).unwrap()], &[240.0; 2], 1e-9);
        let labels = fetched(&model.predict(&data).unwrap());
        assert_eq!(labels.slice(s![3.., ..]), labels.slice(s![..57, ..]));
    }
    let same = Sample::of(Array2::ones((5, 2)), Array1::zeros(5)).in_blocks(&cluster, 2);
    assert_eq!(KMeans::new(3).with_start(Start::Parallel).fit(&same).unwrap().sizes(), [5, 0, 0]);
}

#[test]
fn the_default_start_finds_small_clusters_behind_large_ones_at_every_scale() {
    let cluster = Cluster::of(2);
    let sizes: Vec<u64> = [300, 300, 40, 40, 40].into_iter().chain([3; 9]).collect();
    let of_cluster =
        |(index, &size): (i32, &u64)| (0..size).map(move |row| 100.0 * 2f64.powi(index) + (row as f64).sin());
    let sorted: Array1<f64> = (0..).zip(&sizes).flat_map(of_cluster).collect();
    let data = Sample::of(sorted.clone().insert_axis(Axis(1)), sorted).in_blocks(&cluster, 200);
    for seed in 0..5 {
        let mut found = KMeans::new(sizes.len()).with_seed(seed).fit(&data).unwrap().sizes().to_vec();
        found.sort_by(|left, right| right.cmp(left));
        assert_eq!(found, sizes, "seed {seed}");
    }
}

#[test]
fn naive_bayes_follows_its_formula() {
    let cluster = Cluster::of(1);
    let data = Sample::of(array![[2.0, 0.0], [1.0, 1.0], [0.0, 4.0]], array![10.0, 10.0, 9.0]).in_blocks(&cluster, 2);
    for (prior, odds) in [(Prior::Frequency, 2.0), (Prior::Uniform, 1.0), (Prior::Given(vec![1.0, 3.0]), 3.0)] {
        let model = NaiveBayes::new().with_prior(prior).fit(&data).unwrap();
        assert_eq!(model.classes(), ["9", "10"]);
        assert_near(&model.log_probabilities().exp(), &[1.0 / 6.0, 5.0 / 6.0, 4.0 / 6.0, 2.0 / 6.0], 1e-15);
        let shares = fetched(&model.predict(&data).unwrap());
        assert_near(&[shares[[1, 1]] / shares[[1, 0]]], &[odds * 8.0 / 5.0], 1e-14);
        assert_eq!(model.accuracy(&data).unwrap().correct, 3);
    }
}

#[test]
fn tables_that_cannot_be_fitted_are_refused_with_the_reason() {
    let cluster = Cluster::of(1);
    let table = |x| Sample::of(x, array![1.0, 2.0]).in_blocks(&cluster, 1);
    let (infinite, empty) = (array![[1.0, 2.0], [3.0, f64::INFINITY]], array![[1.0, NAN], [2.0, NAN]]);
    for (data, phrases) in [(table(infinite), ["`2`", "infinite"]), (table(empty), ["`2`", "no row is complete"])] {
        assert_fails(Regression::linear().fit(&data), Invalid, &phrases);
        assert_fails(Svd::with_u(&data), Invalid, &phrases);
        assert_fails(Pca::new().fit(&data), Invalid, &phrases);
        assert_fails(KMeans::new(1).fit(&data), Invalid, &phrases);
        assert_fails(NaiveBayes::new().fit(&data), Invalid, &phrases);
    }
    let data = table(array![[1.0, -2.0], [3.0, 4.0]]);
    assert_fails(NaiveBayes::new().fit(&data), Invalid, &["`2`", "negative"]);
    assert_fails(KMeans::new(3).fit(&data), Invalid, &["2 complete rows", "3 clusters"]);
    assert_fails(Pca::new().with_components(3).fit(&data), Invalid, &["from 1 to 2"]);
    assert_fails(Regression::ridge(NAN).fit(&data), Invalid, &["alpha"]);
    let model = Regression::ridge(1.0).fit(&data).unwrap();
    assert_fails(model.predict(&table(array![[1.0], [2.0]])), Invalid, &["expected 2 columns", "found 1"]);
    let wide = Block::new(Csr::new(100_000, vec![0, 1], vec![7], vec![1.0]).unwrap());
    assert_fails(Covariance::of(&Dataset::from_blocks(&cluster, [wide]).unwrap()), Invalid, &["up to 8192 columns"]);
}
