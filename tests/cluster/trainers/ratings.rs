//! `fit factors`.

use std::collections::HashMap;

use rand::prelude::*;

use super::{Lab, number};

const NOISE: f64 = 0.5;

type Rating = (usize, usize, f64);

/// A mean, biases, a product of this rank and noise. The first tenth is written as the test file.
fn generate(lab: &Lab, [users, items]: [usize; 2], rank: usize, count: usize) -> Vec<Rating> {
    let mut random = SmallRng::seed_from_u64(2);
    let mut normal = || (0..12).map(|_| random.random::<f64>()).sum::<f64>() - 6.0;
    let rows: Vec<Vec<f64>> = (0..users + items).map(|_| (0..=rank).map(|_| normal()).collect()).collect();
    let mut pairs = SmallRng::seed_from_u64(3);
    let rate = |_| {
        let (user, item) = (pairs.random_range(0..users), users + pairs.random_range(0..items));
        let product: f64 = (1..=rank).map(|at| rows[user][at] * rows[item][at] / (rank as f64).sqrt()).sum();
        (user, item, 3.5 + 0.5 * (rows[user][0] + rows[item][0]) + product + NOISE * normal())
    };
    let ratings: Vec<Rating> = (0..count).map(rate).collect();
    for (name, part) in [("test.csv", &ratings[..count / 10]), ("train.csv", &ratings[count / 10..])] {
        let lines = part.iter().map(|(user, item, rating)| format!("u{user},{item},{rating},17"));
        lab.write(name, ["user,item,stars,time".to_owned()].into_iter().chain(lines));
    }
    ratings
}

/// The test error of a mean and biases, fitted by alternating ridge regressions.
fn biases_alone(ratings: &[Rating], penalty: f64) -> f64 {
    let (test, train) = ratings.split_at(ratings.len() / 10);
    let mean = train.iter().map(|rating| rating.2).sum::<f64>() / train.len() as f64;
    let mut biases: HashMap<usize, f64> = HashMap::new();
    for round in 0..12 {
        let mut sums: HashMap<usize, (f64, f64)> = HashMap::new();
        for &(user, item, rating) in train {
            let (own, other) = if round % 2 == 0 { (user, item) } else { (item, user) };
            let (sum, count) = sums.entry(own).or_default();
            (*sum, *count) = (*sum + rating - mean - biases.get(&other).unwrap_or(&0.0), *count + 1.0);
        }
        biases.extend(sums.into_iter().map(|(id, (sum, count))| (id, sum / (count + penalty))));
    }
    let miss = |&(user, item, rating): &Rating| {
        [user, item].iter().filter_map(|id| biases.get(id)).sum::<f64>() + mean - rating
    };
    (test.iter().map(|rating| miss(rating).powi(2)).sum::<f64>() / test.len() as f64).sqrt()
}

#[test]
fn ratings_of_rank_ten_are_predicted_to_within_a_tenth_of_their_noise() {
    let lab = Lab::new();
    generate(&lab, [200, 150], 10, 40_000);
    let found = lab.run("fit factors train.csv --test test.csv --json").json();
    assert!(number(&found, "rmse") < 1.1 * NOISE, "{found}");
}

#[test]
fn sparse_ratings_without_structure_are_not_overfitted() {
    let lab = Lab::new();
    let ratings = generate(&lab, [2_000, 500], 0, 12_000);
    let rmse = number(&lab.run("fit factors train.csv --test test.csv --json").json(), "rmse");
    // A penalty of 1 is the best there is for these variances.
    let (plain, best) = (biases_alone(&ratings, 0.0), biases_alone(&ratings, 1.0));
    assert!(rmse < plain && rmse < 1.005 * best, "{rmse} against {plain} and {best}");
}

#[test]
fn columns_are_chosen_by_name_and_strangers_get_the_biases_that_are_known() {
    let lab = Lab::new();
    let rated = [&["stars,film,who", ",y,cy"][..], &["1,x,ann", "2,y,ann", "4,x,bob", "5,y,bob"].repeat(5)].concat();
    lab.write("rated.csv", rated.into_iter().map(String::from));
    lab.write("asked.csv", ["film,who", "y,bob", "x,ann", "new,nobody", "x,"].map(String::from));
    let found =
        lab.run("fit factors rated.csv --columns who,film --target stars --epochs 200 --out model --json").json();
    assert_eq!(
        ["users", "items", "rows", "dropped_rows", "mean"].map(|key| number(&found, key) as f32),
        [2., 2., 20., 1., 3.]
    );
    lab.copy_fixture("factors-v1.model");
    // The fixture saw each rating only once, and is less sure of them.
    for (model, margin) in [("model", 1.5), ("factors-v1.model", 0.8)] {
        let predicted = lab.run(&format!("predict {model} asked.csv --json")).json()["predictions"].clone();
        let [high, low, stranger, incomplete]: [Option<f64>; 4] = serde_json::from_value(predicted).unwrap();
        assert!(
            high > Some(3.0 + margin)
                && low.unwrap() < 3.0 - margin
                && (stranger.unwrap() - 3.0).abs() < 1e-12
                && incomplete.is_none(),
            "{high:?}"
        );
    }
    lab.run("fit factors rated.csv --columns who").fails(&["the user's column, the item's"]);
}
