//! Public data sets with known answers, in the folder that `CALLSHEET_DATA` names.

use std::io::Write;
use std::path::PathBuf;

use callsheet::files::{Column, Dataset, ReadOptions};
use callsheet::learn::*;
use callsheet::prelude::*;
use serde_json::Value;

use super::{Sample, assert_near, fetched};
use crate::support::Cluster;

struct Reference {
    folder: PathBuf,
    cluster: Cluster,
}

impl Reference {
    fn open() -> Option<Self> {
        let folder = std::env::var_os("CALLSHEET_DATA");
        if folder.is_none() {
            let _ = writeln!(std::io::stderr(), "skipped: CALLSHEET_DATA does not name the reference data");
        }
        Some(Self { folder: folder?.into(), cluster: Cluster::of(2) })
    }

    fn answers(&self, stem: &str) -> Value {
        serde_json::from_slice(&std::fs::read(self.folder.join(format!("{stem}.json"))).unwrap()).unwrap()
    }

    fn read(&self, name: &str, options: ReadOptions) -> Dataset {
        Dataset::read(&self.cluster, self.folder.join(name), &options).unwrap()
    }
}

fn numbers(value: &Value) -> Vec<f64> {
    value
        .as_array()
        .map_or_else(|| vec![value.as_f64().unwrap_or(f64::NAN)], |all| all.iter().flat_map(numbers).collect())
}

/// The correct digits of the worst, up to 15.
fn digits(found: &[f64], certified: &Value) -> f64 {
    assert!(found.len() == numbers(certified).len() && found.iter().all(|value| value.is_finite()));
    found
        .iter()
        .zip(numbers(certified))
        .map(|(found, true_)| -((found - true_) / true_).abs().log10())
        .fold(15.0, f64::min)
}

#[test]
fn nist_regressions_have_the_digits_of_numpy_at_any_block_size() {
    let Some(reference) = Reference::open() else { return };
    for name in ["Longley", "NoInt1", "Norris", "Wampler1", "Wampler3"] {
        let answers = reference.answers(&format!("nist/{name}"));
        let (certified, measured) = (&answers["certified"], &answers["measured"]);
        for height in [1, 2, 3, 5, 1000] {
            let data = reference
                .read(&format!("nist/{name}.csv"), ReadOptions::new().with_target("y").with_block_rows(height));
            let model = Regression::linear().with_intercept(answers["intercept"] == true).fit(&data).unwrap();
            let (own, skipped) = (&model.responses()[0], usize::from(!model.has_intercept()));
            let found = digits(&[&[own.intercept][skipped..], &own.coefficients].concat(), &certified["estimates"]);
            println!("{name}, blocks of {height}: {found:.1} digits");
            assert!(found >= numbers(&measured["lre_numpy_qr"])[0] - 0.5, "{name}, {height}: {found}");
            assert_eq!(model.rank(), measured["numpy_lstsq_rank"]);
            assert!(digits(&[own.r_squared], &certified["r_squared"]) > 13.0);
            if name != "Wampler1" {
                let errors = [&[own.intercept_standard_error][skipped..], &own.standard_errors].concat();
                assert!(digits(&errors, &certified["standard_errors"]) > 11.0, "{name}");
                assert!(digits(&[own.f_statistic], &certified["f_statistic"]) > 11.0, "{name}");
            }
        }
    }
}

#[test]
fn nist_moments_have_the_digits_of_two_passes_at_any_block_size() {
    let Some(reference) = Reference::open() else { return };
    for name in ["Lew", "Michelso", "NumAcc1", "NumAcc2", "NumAcc3"] {
        let answers = reference.answers(&format!("nist/{name}"));
        for height in [3, 2000] {
            let data = reference.read(&format!("nist/{name}.csv"), ReadOptions::new().with_block_rows(height));
            let moments = Moments::with_covariance(&data).unwrap();
            let (own, variance) =
                (moments.iter().next().unwrap().1, moments.covariance().unwrap().covariance()[[0, 0]]);
            let deviations =
                [own.standard_deviation, variance.sqrt()].map(|found| (found, "standard_deviation", "std"));
            for (found, key, peer) in [(own.mean, "mean", "mean")].into_iter().chain(deviations) {
                let found = digits(&[found], &answers["certified"][key]);
                println!("{name}, blocks of {height}: {found:.1} digits of {key}");
                assert!(
                    found >= numbers(&answers["measured"][format!("lre_numpy_{peer}")])[0] - 0.5,
                    "{name}: {found}"
                );
            }
        }
    }
}

#[test]
fn digits_match_scikit_learn() {
    let Some(reference) = Reference::open() else { return };
    let answers = reference.answers("dense/digits");
    let data = reference.read("dense/digits.csv", ReadOptions::new().with_target("label").with_block_rows(500));
    let data = data.persist().unwrap();
    let variances: Vec<_> = Moments::of(&data).unwrap().iter().map(|(_, own)| own.variance).collect();
    assert_near(&variances, &numbers(&answers["variance_ddof1"]), 1e-12);
    let leading = |found: Array1<f64>, expected: &Value| {
        let expected = numbers(expected);
        assert_near(found.iter().take(expected.len()), &expected, 1e-12);
    };
    let svd = Svd::of(&data).unwrap();
    leading(svd.singular_values().to_owned(), &answers["singular_values_uncentred"]);
    assert_eq!(64 - svd.qr().dependent_columns().len(), answers["rank"]);
    let pca = Pca::new().fit(&data).unwrap();
    leading(pca.explained_variance(), &answers["pca"]["explained_variance"]);
    leading(pca.explained_variance_ratio(), &answers["pca"]["explained_variance_ratio"]);
    let along = Moments::of(&pca.predict(&data).unwrap()).unwrap();
    leading(along.iter().map(|(_, own)| own.variance).collect(), &answers["pca"]["explained_variance"]);

    let clusters = KMeans::new(10).with_start(Start::First).fit(&data).unwrap();
    assert_near(&[clusters.inertia()], &numbers(&answers["kmeans"]["inertia"]), 1e-12);
    assert_eq!(Value::from(clusters.sizes()), answers["kmeans"]["sizes"]);
    let ridge = Regression::ridge(1.0).fit(&data).unwrap().responses()[0].clone();
    assert_near(&ridge.coefficients, &numbers(&answers["ridge"]["coef"]), 1e-10);
    assert_near(&[ridge.r_squared], &numbers(&answers["ridge"]["r2"]), 1e-12);

    let all = fetched(&reference.read("dense/digits.csv", ReadOptions::new()));
    let [train, test] = [false, true].map(|is_test| {
        let rows = all.select(Axis(0), &(0..all.nrows()).filter(|row| (row % 5 == 4) == is_test).collect::<Vec<_>>());
        let (x, y) = rows.view().split_at(Axis(1), 64);
        Sample::of(x.to_owned(), y.column(0).to_owned()).in_blocks(&reference.cluster, 400)
    });
    let found = NaiveBayes::new().fit(&train).unwrap().accuracy(&test).unwrap();
    assert_eq!(found.correct, answers["multinomial_nb"]["correct"]);
}

#[test]
fn files_as_people_saved_them_give_the_known_figures() {
    let Some(reference) = Reference::open() else { return };
    for stem in ["csv/winequality-red", "csv/worldbank-life-expectancy"] {
        let moments = Moments::of(&reference.read(&format!("{stem}.csv"), ReadOptions::new())).unwrap();
        for (name, expected) in reference.answers(stem)["columns"].as_object().unwrap() {
            let own = moments.column(name).unwrap_or_else(|| panic!("{name} is missing"));
            let found = [own.count as f64, own.missing as f64, own.mean, own.standard_deviation];
            for (found, key) in found.into_iter().zip(["count", "missing", "mean", "std_ddof1"]) {
                assert_near(&[found], &numbers(&expected[key]), 1e-13);
            }
        }
    }
    let wine = reference.read("csv/winequality-red.csv", ReadOptions::new().with_target("quality"));
    let expected = &reference.answers("csv/winequality-red")["ols"];
    for method in [Method::Qr, Method::NormalEquations] {
        let own = Regression::linear().with_method(method).fit(&wine).unwrap().responses()[0].clone();
        assert_near(&own.coefficients, &numbers(&expected["coef"]), 1e-10);
        assert_near(&[own.intercept, own.r_squared], &[21.965_208_449_448, 0.360_551_703_038_688], 1e-10);
    }
}

#[test]
fn sparse_census_rows_are_classified_as_by_scikit_learn() {
    let Some(reference) = Reference::open() else { return };
    let options = ReadOptions::new().with_label(Column::Last);
    let model = NaiveBayes::new().fit(&reference.read("libsvm/a9a.gz", options.clone())).unwrap();
    let found = model.accuracy(&reference.read("libsvm/a9a.t.gz", options.with_columns(model.columns()))).unwrap();
    assert_eq!((model.rows(), found.rows, (found.accuracy * 1e4).round()), (32_561, 16_281, 8194.0));
}
