//! `fit logistic` and `fit network`.

use std::io::Write;
use std::path::PathBuf;

use callsheet::files::{Column, Dataset, ReadOptions};
use callsheet::learn::Model;
use callsheet::trainers::{Logistic, Training};
use rand::prelude::*;
use rustix::process::Signal;
use serde_json::json;

use super::{Lab, number};
use crate::program::Site;
use crate::support::{Cluster, signal, until};

/// Three classes, one after another, in columns of very different scale.
fn flowers(rows: usize) -> impl Iterator<Item = String> {
    let mut random = SmallRng::seed_from_u64(1);
    let row = move |index| {
        let (class, [a, b]) = (3 * index / rows, random.random::<[f64; 2]>());
        let (length, weight) = (1e6 + a + f64::from(class == 1) * 1.2, 1e-5 * (b + f64::from(class == 2) * 1.2));
        format!("{length},{weight},7,{}", ["iris", "rose", "tulip"][class])
    };
    ["length,weight,constant,kind".to_owned()].into_iter().chain((0..rows).map(row))
}

fn reference_data() -> Option<PathBuf> {
    let folder = std::env::var_os("CALLSHEET_DATA");
    if folder.is_none() {
        let _ = writeln!(std::io::stderr(), "skipped: CALLSHEET_DATA does not name the reference data");
    }
    folder.map(PathBuf::from)
}

#[test]
fn logistic_regression_reaches_its_goal_on_a9a() {
    let Some(data) = reference_data() else { return };
    let [train, test] = ["a9a.gz", "a9a.t.gz"].map(|name| data.join("libsvm").join(name).display().to_string());
    let found = Lab::new().site.run(&["fit", "logistic", &train, "--test", &test, "--json"]).json();
    assert!(number(&found, "accuracy") >= 0.848 && found["rows"] == 32_561, "{found}");
    assert!(found["converged"] == true && number(&found, "iterations") <= 10.0, "{found}");
}

#[test]
fn logistic_regression_converges_however_the_file_is_cut_or_says_that_it_has_not() {
    let lab = Lab::new();
    lab.write("flowers.csv", flowers(301).chain([",1,7,daisy".to_owned()]));
    let [whole, cut] =
        ["", " --block-rows 1"].map(|flag| lab.run(&format!("fit logistic flowers.csv --json{flag}")).json());
    assert!(whole["converged"] == true && cut["converged"] == true && whole["dropped_rows"] == 1, "{whole}");
    assert!((number(&whole, "loss") / number(&cut, "loss") - 1.0).abs() < 1e-3, "{whole}\n{cut}");
    let short = lab.run("fit logistic flowers.csv --iterations 2 --json");
    short.logs(&["has not converged in 2 iterations"]);
    assert_eq!(short.json()["converged"], false);
}

#[test]
fn a_network_reaches_its_goal_on_digits() {
    let Some(data) = reference_data() else { return };
    let (lab, text) = (Lab::new(), std::fs::read_to_string(data.join("dense/digits.csv")).unwrap());
    for (name, is_test) in [("train.csv", false), ("test.csv", true)] {
        let lines = text.lines().enumerate().filter(|&(line, _)| line == 0 || (line % 5 == 0) == is_test);
        lab.write(name, lines.map(|(_, line)| line.to_owned()));
    }
    let found = lab.run("fit network train.csv --test test.csv --json").json();
    assert!(number(&found, "accuracy") >= 0.97 && found["test_rows"] == 359, "{found}");
}

#[test]
fn classifiers_learn_a_sorted_file_repeatably_and_predict_from_their_files() {
    let lab = Lab::new();
    lab.write("flowers.csv", flowers(301).chain([",1,7,daisy".to_owned()]));
    lab.write("new.csv", ["weight,constant,length", "2e-5,8,1000000.5", "5e-6,7,1000002", ",7,1"].map(String::from));
    for (kind, flags) in [("logistic", ""), ("network", " --hidden 8,4 --activation tanh --learning-rate 0.05")] {
        let fit =
            format!("fit {kind} flowers.csv{flags} --block-rows 50 --epochs 20 --batch-size 20 --trainers 3 --json");
        let found = lab.run(&format!("{fit} --test flowers.csv --out model")).json();
        assert_eq!((&found["classes"], number(&found, "accuracy")), (&json!(["iris", "rose", "tulip"]), 1.0));
        assert_eq!(["rows", "dropped_rows", "updates"].map(|key| number(&found, key)), [301.0, 1.0, 3.0 * 20.0 * 6.0]);
        assert_eq!(lab.run(&fit).json()["losses"], found["losses"]);
        lab.copy_fixture(&format!("{kind}-v1.model"));
        for model in ["model", &format!("{kind}-v1.model")] {
            let predicted = lab.run(&format!("predict {model} new.csv --json")).json();
            assert_eq!(predicted["predictions"], json!(["tulip", "rose", null]));
        }
    }
}

#[test]
fn a_run_that_diverges_or_cannot_start_says_why() {
    let lab = Lab::new();
    lab.write("flowers.csv", flowers(60));
    lab.write("infinite.csv", ["x,y,kind", "1,inf,a", "2,3,b"].map(String::from));
    lab.write("noise.csv", (0..200).map(|row| format!("{},{}", row % 7, row % 2)));
    for (arguments, phrase) in [
        ("network noise.csv --hidden 4 --learning-rate 1e30", "training diverged in epoch"),
        ("logistic noise.csv --learning-rate 1e6 --out model", "lower the learning rate from 1000000"),
        ("logistic flowers.csv --target constant", "every row has the class `7`"),
        ("logistic infinite.csv", "the column `y` has an infinite"),
        ("logistic flowers.csv --learning-rate -1", "above 0"),
        ("logistic flowers.csv --batch-size 0", "at least 1"),
        ("network flowers.csv --hidden 4,0", "1 unit or more"),
        ("network flowers.csv --hidden 99999,99999", "use fewer columns or hidden units"),
    ] {
        lab.run(&format!("fit {arguments}")).fails(&[phrase]);
    }
    assert!(!lab.site.path("model").exists());
    lab.cluster.assert_empties();
}

#[test]
fn the_loss_is_live_and_killing_a_shards_worker_in_mid_run_changes_nothing_in_the_model() {
    let lab = Lab { site: Site::new(), cluster: Cluster::of(3) };
    lab.write("flowers.csv", flowers(200));
    let (cluster, reading) = (&lab.cluster, ReadOptions::new().with_label(Column::Last));
    let data = Dataset::read(cluster, lab.site.path("flowers.csv"), &reading).unwrap();
    let logistic = Logistic::new().with_training(Training::new().with_epochs(40).with_batch_size(5).with_trainers(3));
    let survivor = std::thread::scope(|scope| {
        let fit = scope.spawn(|| logistic.fit(&data));
        until("the curve has begun", || {
            let board = cluster.board().read().wait().unwrap();
            board.curve("Loss of logistic regression").is_some_and(|curve| curve.line("trainer 1").is_some())
        });
        let shard = cluster.now().actors.into_iter().find(|actor| actor.type_name == "Shard");
        signal(cluster.worker(&shard.expect("the run goes on").worker.unwrap()).pid, Signal::KILL);
        fit.join().unwrap().unwrap()
    });
    assert_eq!(survivor.layers(), logistic.fit(&data).unwrap().layers());
    assert_eq!((survivor.summary().updates, survivor.accuracy(&data).unwrap().accuracy), (3 * 40 * 14, 1.0));
}
