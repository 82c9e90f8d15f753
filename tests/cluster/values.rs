//! The forms that parameters and results take, and values of all sizes.

use std::collections::BTreeMap;

use callsheet::ndarray::{Array, ArrayD, ArrayViewD, array, s};
use callsheet::prelude::*;
use serde::{Deserialize, Serialize};

use crate::fixtures::*;
use crate::support::Cluster;

#[callsheet::task]
fn borrowed(one: &u64, text: &str, slice: &[f32], list: &Vec<u64>, items: Vec<&u64>, words: Vec<&str>) -> String {
    format!("{one} {text} {slice:?} {:?} {items:?} {words:?}", Vec::clone(list))
}

#[callsheet::task]
fn viewed(row: ArrayView1<f64>, table: ArrayView2<i32>, any: ArrayViewD<u8>) -> f64 {
    row.sum() + f64::from(table[[0, 1]]) + any.ndim() as f64
}

#[callsheet::task(version = "1")]
fn patterned((a, b): (u64, u64), mut c: u64, _: bool) -> u64 {
    c += a * b;
    c
}

#[test]
fn every_form_of_parameter_takes_values_and_futures() {
    let cluster = Cluster::of(2);
    let expected = r#"1 a [0.5] [2, 3] [2, 3] ["w"]"#;
    let values = (1, "a", &[0.5][..], vec![2, 3], &vec![2, 3], vec!["w".to_owned()]);
    assert_eq!(cluster.submit(borrowed, values).wait().unwrap(), expected);
    let (numbers, text) = (cluster.map(inc, [1, 2]), |text: &str| cluster.scatter(text.to_owned()));
    let futures = (inc.bind(0), text("a"), cluster.scatter(vec![0.5]), &numbers, &numbers[..], vec![text("w")]);
    assert_eq!(cluster.submit(borrowed, futures).wait().unwrap(), expected);
    let arrays = (array![1.0, 2.0], cluster.scatter(array![[0, 10]]), ArrayD::zeros(vec![1, 0, 2, 1]));
    assert_eq!(cluster.submit(viewed, arrays).wait().unwrap(), 17.0);
    assert_eq!(cluster.submit(patterned, ((2, 3), 4, true)).wait().unwrap(), patterned((2, 3), 4, false));
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
enum Model {
    Empty,
    Linear { weights: Array1<f64>, labels: BTreeMap<(u8, char), Option<i128>> },
}

/// Despite its name it is no `Result`.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct FitResult(Vec<Model>);

type AppResult<T> = Result<T, String>;

#[callsheet::task]
fn fit(models: Vec<Model>) -> FitResult {
    FitResult(models)
}

#[callsheet::task]
fn count_models(result: &FitResult) -> AppResult<usize> {
    Ok(result.0.len())
}

#[test]
fn users_types_come_back_as_they_went() {
    let cluster = Cluster::of(2);
    let labels = BTreeMap::from([((1, 'é'), Some(i128::MIN)), ((2, '\0'), None)]);
    let models = vec![Model::Empty, Model::Linear { weights: Array1::linspace(0.0, 1.0, 20_000), labels }];
    let fitted = cluster.on("worker-0").submit(fit, &models);
    assert_eq!(cluster.on("worker-1").submit(count_models, &fitted).wait().unwrap(), 2);
    assert_eq!(fitted.wait().unwrap(), FitResult(models));
}

#[callsheet::task]
fn flip(table: Array2<f64>) -> Array2<f64> {
    table.reversed_axes()
}

#[test]
fn arrays_keep_their_elements_in_any_layout() {
    let cluster = Cluster::of(2);
    let whole = Array::from_shape_fn((300, 200), |(row, column)| (row * 1000 + column) as f64);
    let cuts = [s![.., ..], s![100..102, ..], s![..;3, 5..;2], s![..;-1, ..], s![..0, ..], s![7..8, 9..10]];
    for table in cuts.map(|cut| whole.clone().slice_move(cut)) {
        let flipped = cluster.on("worker-0").submit(flip, table.clone());
        assert_eq!(flipped.wait().unwrap(), table.t());
        assert_eq!(cluster.on("worker-1").submit(flip, flipped).wait().unwrap(), table);
        assert_eq!(cluster.scatter(table.clone()).wait().unwrap(), table);
    }
}

#[callsheet::task]
fn overwrite(mut data: Vec<u8>) -> u8 {
    std::mem::replace(&mut data[0], 0)
}

#[test]
fn changing_an_owned_input_leaves_the_stored_one_alone() {
    let cluster = Cluster::of(1);
    for stored in [cluster.submit(blob, MB), cluster.scatter(vec![7; MB])] {
        assert_eq!(cluster.gather(cluster.map(overwrite, [&stored; 3])).unwrap(), [7; 3]);
    }
}

struct Store(Vec<u8>);

#[callsheet::actor]
impl Store {
    fn new(data: Vec<u8>) -> Self {
        Self(data)
    }

    fn swap(&mut self, data: Vec<u8>) -> Vec<u8> {
        std::mem::replace(&mut self.0, data)
    }
}

#[test]
fn large_values_bypass_the_scheduler() {
    const SIZE: usize = 100 * MB;
    let cluster = Cluster::of(2);
    assert_eq!(cluster.submit(length, vec![1; SIZE]).wait().unwrap(), SIZE as u64);
    let made = cluster.on("worker-0").submit(blob, SIZE);
    assert_eq!(cluster.on("worker-1").submit(length, &made).wait().unwrap(), SIZE as u64);
    let store = Store::spawn(&cluster, vec![1; MB]).unwrap();
    assert_eq!(store.swap(made).take().unwrap().len(), MB);
    assert!(store.swap(Vec::<u8>::new()).take().unwrap() == vec![7; SIZE]);

    let status = std::fs::read_to_string(format!("/proc/{}/status", cluster.now().scheduler_pid)).unwrap();
    let peak_kb: usize = status.split("VmHWM:").nth(1).unwrap().split_whitespace().next().unwrap().parse().unwrap();
    assert!(peak_kb * 1024 < SIZE, "the scheduler took {peak_kb} kB");
}

#[test]
fn values_of_every_size_arrive() {
    let cluster = Cluster::of(2);
    for size in [0, 8, 10, 12, 13, 14, 15, 16, 17, 20, 24]
        .into_iter()
        .flat_map(|power| [(1 << power) - 1, 1 << power, (1 << power) + 1])
    {
        assert!(cluster.submit(blob, size).wait().unwrap() == vec![7; size], "{size}");
        assert_eq!(cluster.submit(length, vec![0; size]).wait().unwrap(), size as u64);
    }
    cluster.assert_empties();
}
