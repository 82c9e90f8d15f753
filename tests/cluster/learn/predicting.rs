//! How a saved model reads the tables that it is given later.

use std::fs;

use serde_json::{Value, json};

use crate::program::{Process, Site};
use crate::support::Cluster;

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures");

struct Desk {
    site: Site,
    cluster: Cluster,
}

impl Desk {
    fn with(files: &[(&str, &str)]) -> Self {
        let site = Site::new();
        files.iter().for_each(|(name, text)| fs::write(site.path(name), text).unwrap());
        Self { site, cluster: Cluster::of(1) }
    }

    fn run(&self, line: &str) -> Process {
        let words: Vec<String> = line.split(' ').map(|word| word.replace("FIXTURES", FIXTURES)).collect();
        self.site.run_on(self.cluster.processes.scheduler_file(), &words.iter().map(String::as_str).collect::<Vec<_>>())
    }

    fn missing(&self, line: &str) -> Vec<bool> {
        let found = self.run(&format!("predict {line} --json")).json();
        found["predictions"].as_array().unwrap().iter().map(Value::is_null).collect()
    }
}

#[test]
fn every_kind_of_model_remembers_its_missing_values_and_predicts_for_each_row() {
    let rows = "a,b,y\n1,4,0\n5,1,1\n77,2,1\n2,6,0\n6,2,1\n";
    let desk = Desk::with(&[("rows.csv", rows), ("new.csv", "b,a\n,\n4,1\n4,77\n,\n")]);
    for kind in ["linear", "naive-bayes", "kmeans -k 2 --target y", "pca -k 1 --target y"] {
        desk.run(&format!("fit {kind} rows.csv --na 77 --out model")).succeeds();
        assert_eq!(desk.missing("model new.csv"), [true, false, true, true], "{kind}");
    }
    assert_eq!(desk.run("fit pca rows.csv --update model --json").json()["dropped_rows"], 2);
    desk.run("stats rows.csv --na 77 --save so-far").succeeds();
    assert_eq!(desk.run("stats rows.csv --update so-far --json").json()["columns"]["a"]["missing"], 2);
    // These were fitted to the same rows with `--na 77`.
    for kind in ["logistic", "network", "factors"] {
        assert_eq!(desk.missing(&format!("FIXTURES/{kind}-v2.model new.csv")), [true, false, true, true], "{kind}");
    }
}

#[test]
fn a_models_layout_settles_doubts_and_gives_way_to_a_file_that_was_saved_otherwise() {
    let desk = Desk::with(&[
        ("rows.csv", "7;7\n7;7\nx;y\n1,000;2,000\n2,000;4,000\n4,000;8,000\n"),
        ("same.csv", "7;7\n7;7\nx;y\n1,500;\n"),
        ("plain.csv", "x\n1.5\n2.5\n3.5\n"),
    ]);
    desk.run("fit linear rows.csv --skip-lines 2 --separator ; --decimal , --out model").succeeds();
    let doubled = |file: &str| -> Vec<f64> {
        let found = desk.run(&format!("predict model {file} --json")).json();
        found["predictions"].as_array().unwrap().iter().map(|own| own.as_f64().unwrap().round()).collect()
    };
    assert_eq!((doubled("same.csv"), doubled("plain.csv")), (vec![3.0], vec![3.0, 5.0, 7.0]));
}

#[test]
fn a_models_encoding_holds_until_a_flag_names_another() {
    let desk = Desk::with(&[("new.csv", "\u{e2}ge\n3\n")]);
    fs::write(desk.site.path("rows.csv"), b"\xe2ge,y\n1,2\n2,4\n4,8\n").unwrap();
    desk.run("fit linear rows.csv --encoding windows-1252 --out model").succeeds();
    assert_eq!(desk.missing("model rows.csv"), [false; 3]);
    desk.run("predict model new.csv").fails(&["the model's table was read with --encoding windows-1252"]);
    assert_eq!(desk.missing("model new.csv --encoding utf-8"), [false]);
}

#[test]
fn ids_and_classes_that_training_never_saw_are_counted() {
    let desk = Desk::with(&[
        ("rated.csv", "kim,rye,2\nkim,oat,5\nlou,rye,4\nlou,oat,1\n"),
        ("pairs.csv", "kim,rye\nKim,oat\nmax,corn\n"),
        ("rows.csv", "a,b,kind\n3,0,oak\n0,3,ash\n"),
        ("test.csv", "a,b,kind\n3,0,oak\n3,0,ash\n0,3,elm\n"),
    ]);
    desk.run("fit factors rated.csv --epochs 2 --out model").succeeds();
    let predicted = desk.run("predict model pairs.csv --json");
    predicted.logs(&["of 3 rows, 2 have a user and 1 an item that training never saw"]);
    assert_eq!(predicted.json()["rows"], 3);
    desk.run("fit naive-bayes rows.csv --test test.csv")
        .logs(&["1 of 3 test rows have a class that training never saw"]);
}

/// The fixtures have `cre\u{300}me`, `the\u{301}` and `zoe\u{308}`, as the first release kept them, and the class `true`.
#[test]
fn the_names_of_older_models_match_in_their_composed_form() {
    let desk = Desk::with(&[
        ("rows.csv", "cr\u{e8}me,b,kind\n4,0,th\u{e9}\n4,0,the\u{301}\n0,4,TRUE\n"),
        ("pairs.csv", "user,item\nzo\u{eb},th\u{e9}\nzoe\u{308},the\u{301}\nnobody,th\u{e9}\n"),
    ]);
    let line = "fit naive-bayes rows.csv --update FIXTURES/naive-bayes-decomposed-v1.model --test rows.csv --json";
    let found = desk.run(line).json();
    assert_eq!((&found["class_counts"], &found["accuracy"]), (&json!([3, 2]), &json!(1.0)));
    let predicted = desk.run("predict FIXTURES/factors-decomposed-v1.model pairs.csv --json");
    predicted.logs(&["1 have a user and 0 an item"]);
    let ratings = predicted.json()["predictions"].clone();
    assert!(ratings[0] == ratings[1] && ratings[0] != ratings[2], "{ratings}");
}
