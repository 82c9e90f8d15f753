//! Any cut into blocks, either storage and any order of merging give the same results, up to rounding.

use callsheet::files::{Compression, Dataset};
use callsheet::learn::*;
use proptest::prelude::{any, prop};
use proptest::test_runner::{Config, RngSeed, TestRunner};
use rand::prelude::*;

use super::{Sample, assert_near, flat};
use crate::support::Cluster;

fn mergeable(data: &Dataset) -> Vec<Saved> {
    let regressions = [
        Regression::linear(),
        Regression::linear().with_intercept(false).with_method(Method::NormalEquations),
        Regression::ridge_for_each([0.5, 20.0]),
    ];
    let mut all: Vec<Saved> = regressions.iter().map(|settings| settings.fit(data).unwrap().into()).collect();
    all.push(Moments::with_covariance(data).unwrap().into());
    all.push(Svd::of(data).unwrap().into());
    all.push(Pca::new().with_standardise(true).fit(data).unwrap().into());
    all.push(NaiveBayes::new().fit(data).unwrap().into());
    all
}

/// Groups of numbers that are alike in size.
fn figures(result: &Saved) -> Vec<Vec<f64>> {
    match result {
        Saved::Moments(moments) => {
            let pairs = moments.covariance().unwrap();
            let matrices = [pairs.covariance(), pairs.correlation()].map(|matrix| flat(matrix.view()));
            moments.iter().map(|(_, own)| callsheet_learn::figures_of(own).to_vec()).chain(matrices).collect()
        }
        Saved::Svd(svd) => vec![flat(svd.qr().r()), flat(svd.singular_values()), flat(svd.v())],
        Saved::PcaModel(model) => vec![model.explained_variance().to_vec(), flat(model.components())],
        Saved::NaiveBayesModel(model) => vec![flat(model.log_probabilities().view()), model.log_priors().to_vec()],
        Saved::KMeansModel(model) => vec![flat(model.centres()), vec![model.inertia(), model.iterations() as f64]],
        Saved::LinearModel(model) => {
            let each = |own: &Response| {
                let fit = vec![own.intercept, own.r_squared, own.rmse, model.rows() as f64];
                [own.coefficients.clone(), own.standard_errors.clone(), fit]
            };
            model.responses().iter().flat_map(each).collect()
        }
        other => panic!("no figures for {other:?}"),
    }
}

#[track_caller]
fn assert_agree(found: &[Saved], expected: &[Saved], tolerance: f64) {
    for (found, expected) in found.iter().flat_map(figures).zip(expected.iter().flat_map(figures)) {
        assert_near(&found, &expected, tolerance);
    }
}

fn clusterings(data: &Dataset) -> Vec<Saved> {
    let fit = |start| KMeans::new(3).with_start(start).with_seed(7).with_iterations(3).fit(data).unwrap().into();
    [Start::First, Start::Random, Start::PlusPlus].map(fit).into()
}

fn with_gaps(mut sample: Sample, seed: u64) -> Sample {
    let mut random = SmallRng::seed_from_u64(seed);
    for _ in 0..seed % 4 {
        let (row, column) = (random.random_range(0..sample.x.nrows()), random.random_range(0..sample.x.ncols()));
        sample.x[[row, column]] = f64::NAN;
    }
    sample
}

fn runner(cases: u32) -> TestRunner {
    let rng_seed = RngSeed::Fixed(1);
    TestRunner::new(Config { cases, rng_seed, max_shrink_iters: 0, failure_persistence: None, ..Config::default() })
}

#[test]
fn any_cut_and_either_storage_agree() {
    let cluster = Cluster::of(2);
    let cases = (30..70_usize, 1..7_usize, any::<u64>(), prop::collection::vec(0.0..1.0, 0..9), any::<bool>());
    let check = |(rows, columns, seed, cuts, is_sparse): (usize, usize, u64, Vec<f64>, bool)| {
        let sample = with_gaps(Sample::random(rows, columns, seed), seed);
        let mut edges: Vec<_> = cuts.iter().map(|share| (share * rows as f64) as usize).chain([0, 0, rows]).collect();
        edges.sort_unstable();
        let (whole, cut) = (sample.in_blocks(&cluster, rows), sample.cut(&cluster, &edges, is_sparse));
        assert_agree(&mergeable(&cut), &mergeable(&whole), 1e-9);
        assert_agree(&clusterings(&cut), &clusterings(&whole), 1e-12);
        Ok(())
    };
    runner(10).run(&cases, check).unwrap();
}

#[test]
fn reloaded_partials_merge_in_any_order() {
    let cluster = Cluster::of(2);
    let check = |(columns, seed): (usize, u64)| {
        let (sample, mut random) = (with_gaps(Sample::random(40, columns, seed), seed), SmallRng::seed_from_u64(seed));
        let reloaded = |own: Saved| Saved::from_bytes(&own.to_bytes(Compression::Deflate).unwrap()).unwrap();
        let part = |pair: &[usize]| mergeable(&sample.cut(&cluster, pair, false)).into_iter().map(reloaded).collect();
        let mut parts: Vec<Vec<Saved>> = [0, 4, 9, 25, 30, 40].windows(2).map(part).collect();
        while parts.len() > 1 {
            parts.shuffle(&mut random);
            let (left, right) = (parts.pop().unwrap(), parts.pop().unwrap());
            parts.push(left.iter().zip(&right).map(|(left, right)| left.merge(right).unwrap()).collect());
        }
        assert_agree(&parts[0], &mergeable(&sample.in_blocks(&cluster, 40)), 1e-9);
        Ok(())
    };
    runner(8).run(&(1..8_usize, any::<u64>()), check).unwrap();
}

#[test]
fn the_number_of_workers_changes_no_bit() {
    let sample = Sample::random(300, 5, 3);
    let results = |workers| {
        let cluster = Cluster::of(workers);
        let data = sample.in_blocks(&cluster, 17);
        let all = mergeable(&data).into_iter().chain(clusterings(&data));
        all.map(|result| result.to_bytes(Compression::None).unwrap()).collect::<Vec<_>>()
    };
    assert!(results(1) == results(3));
}
