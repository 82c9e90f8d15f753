//! `stats`, `fit`, `factor` and `predict`.

use std::fs;

use serde_json::{Value, json};

use super::assert_near;
use crate::program::{Process, Site};
use crate::support::{Cluster, assert_says};

/// `y` is `1 + 2a - b`, and `twice` is `2a`.
const ROWS: &str =
    "a,b,twice,kind,y\n1,0,2,low,3\n2,5,4,high,0\n3,,6,low,9\n4,1,8,low,8\n0,6,0,high,-5\n5,2,10,low,9\n";

struct Desk {
    site: Site,
    cluster: Cluster,
}

impl Desk {
    fn new() -> Self {
        let site = Site::new();
        fs::write(site.path("rows.csv"), ROWS).unwrap();
        fs::write(site.path("new.csv"), "y,b,kind,twice,a\n20,1,low,20,10\n-6,9,high,2,1\n").unwrap();
        Self { site, cluster: Cluster::of(1) }
    }

    fn run(&self, line: &str) -> Process {
        self.site.run_on(self.cluster.processes.scheduler_file(), &line.split(' ').collect::<Vec<_>>())
    }
}

fn numbers(list: &Value) -> Vec<f64> {
    serde_json::from_value(list.clone()).unwrap()
}

#[test]
fn stats_starts_a_cluster_and_reports_each_column() {
    let desk = Desk::new();
    let found = desk.site.run(&["stats", "rows.csv", "--correlation", "--json", "--save", "so-far"]).json();
    let b = &found["columns"]["b"];
    assert_eq!([&b["count"], &b["missing"], &b["mean"]], [&json!(5), &json!(1), &json!(2.8)]);
    assert_near(&[b["standard_deviation"].as_f64().unwrap()], &[6.7_f64.sqrt()], 1e-15);
    assert_near(&numbers(&found["correlation"][0])[2..3], &[1.0], 1e-15);
    assert_eq!(desk.run("stats new.csv --update so-far --json").json()["columns"]["b"]["sum"], 24.0);
    assert_says(desk.run("stats rows.csv --columns b --out b.csv").succeeds(), &["MISSING", "2.5884358"]);
    assert_says(fs::read_to_string(desk.site.path("b.csv")).unwrap(), &["column,count,missing,", "\nb,5,1,0,6,14,"]);
}

#[test]
fn a_regression_is_tested_saved_updated_and_applied() {
    let desk = Desk::new();
    let fit = desk.run("fit linear rows.csv --target y --test new.csv --out y.model --block-rows 2 --json");
    fit.logs(&["dropped 1 of 6 rows"]);
    fit.logs(&["coefficient of 0: twice"]);
    let found = fit.json();
    assert_near(&numbers(&found["coefficients"]), &[2.0, -1.0, 0.0], 1e-14);
    assert_near(&numbers(&json!([found["intercept"], found["r_squared"], found["test_r_squared"]])), &[1.0; 3], 1e-14);
    assert_eq!(
        [&found["rank"], &found["rows"], &found["dependent_columns"]],
        [&json!(3), &json!(5), &json!(["twice"])]
    );
    assert_eq!(desk.run("fit linear new.csv --update y.model --json").json()["rows"], 7);

    assert_near(&numbers(&desk.run("predict y.model new.csv --json").json()["predictions"]), &[20.0, -6.0], 1e-14);
    assert_eq!(desk.run("predict y.model rows.csv").succeeds().lines().nth(3), Some("NaN"));
    assert_says(desk.run("fit ridge rows.csv --target y,b --alpha 1,2").succeeds(), &["(intercept)", "STD ERROR"]);
}

#[test]
fn a_t_statistic_is_a_coefficient_over_its_standard_error() {
    let desk = Desk::new();
    fs::write(desk.site.path("line.csv"), "x,y\n0,0\n1,2\n2,1\n3,3\n").unwrap();
    // The slope is 0.8, and its variance is 1.8 / 2 / 5.
    let found = desk.run("fit linear line.csv --json").json();
    assert_near(&numbers(&found["t_statistics"]), &[0.8 / 0.18_f64.sqrt()], 1e-13);
}

#[test]
fn a_model_is_not_updated_with_other_targets() {
    let desk = Desk::new();
    desk.run("fit linear rows.csv --columns a --target y,b --out m").succeeds();
    desk.run("fit linear new.csv --update m --target b,y").fails(&["expected the target `y`, but found `b`"]);
    desk.run("fit naive-bayes rows.csv --columns a --target kind --out m").succeeds();
    desk.run("fit naive-bayes new.csv --update m --target b").fails(&["expected the target `kind`, but found `b`"]);
}

#[test]
fn classes_clusters_and_components_are_predicted() {
    let desk = Desk::new();
    let line = "fit naive-bayes rows.csv --target kind --columns a,b --test new.csv --out m --compress --json";
    assert_eq!(desk.run(line).json()["accuracy"], 1.0);
    assert_eq!(desk.run("predict m new.csv").succeeds(), "kind\nlow\nhigh\n");
    assert_says(desk.run("predict m new.csv --probabilities").succeeds(), &["kind,probability_high,probability_low"]);
    assert_eq!(
        desk.run("fit kmeans rows.csv -k 2 --start first --columns b --out m --json").json()["centres"],
        json!([[1.0], [5.5]])
    );
    assert_eq!(desk.run("predict m new.csv").succeeds(), "cluster\n0\n1\n");
    assert_says(desk.run("fit pca rows.csv --columns a,twice -k 1 --out m").succeeds(), &["pc1", "17.5"]);
    let along = numbers(&desk.run("predict m new.csv --json").json()["predictions"]);
    assert_near(&along, &[7.5 * 5.0_f64.sqrt(), -1.5 * 5.0_f64.sqrt()], 1e-14);
}

#[test]
fn a_test_table_may_lack_the_columns_that_are_left_out() {
    let desk = Desk::new();
    fs::write(desk.site.path("bare.csv"), "b\n2\n5\n").unwrap();
    // The centres are 1 and 5.5.
    let found = desk.run("fit kmeans rows.csv -k 2 --exclude a,twice,y --target kind --test bare.csv --json").json();
    assert_eq!(found["test_inertia"], 1.25);
}

#[test]
fn runs_from_a_start_that_is_not_random_get_a_note() {
    let desk = Desk::new();
    let fit = desk.run("fit kmeans rows.csv -k 2 --start first --columns b --runs 5 --json");
    fit.logs(&["--runs and --seed change nothing"]);
    assert_eq!(fit.json()["sizes"], json!([3, 2]));
}

#[test]
fn factors_are_printed_and_written() {
    let desk = Desk::new();
    let found = desk.run("factor svd rows.csv --columns a,twice --out-u u.npy --json").json();
    assert_near(&numbers(&found["singular_values"]), &[275.0_f64.sqrt(), 0.0], 1e-14);
    assert_eq!(found["rank"], 1);
    let length = &desk.run("stats u.npy --json").json()["columns"]["2"]["sum_of_squares"];
    assert_near(&[length.as_f64().unwrap()], &[1.0], 1e-14);
    assert_says(desk.run("factor qr rows.csv --columns a").succeeds(), &["7.4161985"]);
    assert_eq!(desk.run("factor qr rows.csv --columns a --out-r -").succeeds().lines().count(), 2);
}

#[test]
fn mistakes_are_named_and_lose_nothing() {
    let desk = Desk::new();
    desk.run("fit linear rows.csv --out rows.csv").fails(&["rows.csv is an input"]);
    desk.run("fit linear rows.csv --out nowhere/m").fails(&["no folder nowhere"]);
    desk.run("fit naive-bayes rows.csv --target kind").fails(&["`y`", "negative"]);
    desk.run("fit linear rows.csv --target kind").fails(&["error: rows.csv, line 2, column 4 (`kind`): `low` is not"]);
    desk.run("predict rows.csv new.csv").fails(&["not a model"]);
    desk.run("stats rows.csv --save s").succeeds();
    desk.run("predict s new.csv").fails(&["`moments/2`", "cannot predict"]);
    assert_eq!(fs::read_to_string(desk.site.path("rows.csv")).unwrap(), ROWS);
}
