//! Results as files.

use std::path::Path;

use callsheet::ErrorKind::Invalid;
use callsheet::files::{Compression, Envelope};
use callsheet::learn::*;
use callsheet::ndarray::array;

use super::{Sample, assert_near, fetched};
use crate::support::{Cluster, assert_fails};

/// The files of each version are kept, and must go on loading. Set `CALLSHEET_WRITE_FIXTURES` to add those of a
/// new tag.
#[test]
fn stored_results_of_every_kind_still_load_predict_and_merge() {
    let cluster = Cluster::of(1);
    let x = array![[1.0, 0.0], [2.0, 3.0], [f64::NAN, 1.0], [4.0, 1.0], [7.0, 5.0]];
    let data = Sample::of(x, array![1.0, 2.0, 2.0, 1.0, 2.0]).in_blocks(&cluster, 2);
    let fresh: [Saved; 9] = [
        Table::of(&data).unwrap().into(),
        Moments::of(&data).unwrap().into(),
        Covariance::of(&data).unwrap().into(),
        Qr::of(&data).unwrap().into(),
        Svd::of(&data).unwrap().into(),
        Pca::new().fit(&data).unwrap().into(),
        Regression::ridge(0.5).fit(&data).unwrap().into(),
        NaiveBayes::new().fit(&data).unwrap().into(),
        KMeans::new(2).with_start(Start::First).fit(&data).unwrap().into(),
    ];
    assert_eq!(fresh.each_ref().map(Saved::tag), callsheet_learn::TAGS);
    let versions = |fresh: &Saved| {
        let (kind, newest) = fresh.tag().split_once('/').unwrap();
        (1..=newest.parse().unwrap()).map(move |version: u32| format!("{kind}-{version}"))
    };
    for (fresh, name) in fresh.iter().flat_map(|fresh| versions(fresh).map(move |name| (fresh, name))) {
        let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/cluster/learn/saved").join(name);
        if std::env::var_os("CALLSHEET_WRITE_FIXTURES").is_some() && !path.exists() {
            fresh.save(&path, Compression::Deflate).unwrap();
        }
        let stored = load(&path).unwrap();
        let predictions = |saved: &Saved| saved.model().map(|model| fetched(&model.predict(&data).unwrap()));
        assert_near(predictions(&stored).iter().flatten(), predictions(fresh).iter().flatten(), 1e-13);
        match (stored.merge(fresh), stored) {
            (Err(_), Saved::KMeansModel(model)) => assert_eq!(model.sizes(), [1, 3]),
            (Err(_), Saved::Table(table)) => {
                assert_near(&fetched(&table.scatter(&cluster).unwrap()), &fetched(&data), 0.0);
            }
            (Ok(Saved::Moments(both)), _) => assert_eq!(both.column("1").unwrap().sum, 28.0),
            (Ok(Saved::Covariance(both)), _) => assert_near(both.covariance().diag(), &[6.0, 32.0 / 9.0], 1e-15),
            (Ok(Saved::Qr(both)), _) => assert_near(&[both.r()[[0, 0]].powi(2)], &[140.0], 1e-15),
            (Ok(Saved::Svd(both)), _) => assert_near(&[both.singular_values().pow2().sum()], &[210.0], 1e-14),
            (Ok(Saved::PcaModel(both)), _) => assert_eq!((both.rows(), both.dropped_rows()), (8, 2)),
            (Ok(Saved::LinearModel(both)), _) => assert_eq!((both.rows(), both.responses()[0].alpha), (8, 0.5)),
            (Ok(Saved::NaiveBayesModel(both)), _) => assert_eq!(both.class_counts(), [4, 4]),
            other => panic!("{other:?}"),
        }
    }
}

#[test]
fn results_that_do_not_fit_are_refused() {
    let cluster = Cluster::of(1);
    let [narrow, wide] = [2, 3].map(|columns| Sample::random(9, columns, 0).in_blocks(&cluster, 9));
    let moments = Moments::of(&narrow).unwrap();
    assert_fails(moments.merge(&Moments::of(&wide).unwrap()), Invalid, &["expected 2 columns"]);
    assert_fails(Saved::from(moments.clone()).merge(&Qr::of(&narrow).unwrap().into()), Invalid, &["`qr/1`"]);
    assert_fails(LinearModel::from_envelope(&moments.to_envelope().unwrap()), Invalid, &["holds a `moments/2`"]);

    let mut altered = serde_json::to_value(&moments).unwrap();
    altered["columns"] = serde_json::json!(["a", "b", "c"]);
    assert_fails(Saved::from_envelope(&Envelope::new("moments/2", &altered).unwrap()), Invalid, &["do not fit"]);
}
