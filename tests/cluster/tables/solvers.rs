//! Every solver against its textbook form, written out here for one value at a time in double precision.

use std::collections::BTreeMap;

use callsheet::prelude::*;
use callsheet::tables::{ArrayTable, Initial, KeyValueTable, LocalTable, SolverOptions, TableOptions};

use super::varied;
use crate::support::Cluster;

const TRAINERS: usize = 3;
const STEPS: usize = 24;

/// Each solver with options that are not its defaults.
const CASES: [(&str, &[(&str, f32)]); 9] = [
    ("add", &[]),
    ("sgd", &[("learning_rate", 0.1)]),
    ("momentum", &[("learning_rate", 0.1), ("momentum", 0.6)]),
    ("adam", &[("learning_rate", 0.05), ("beta1", 0.7), ("beta2", 0.95), ("epsilon", 0.01)]),
    ("adamw", &[("learning_rate", 0.05), ("beta1", 0.7), ("weight_decay", 0.5)]),
    ("adagrad", &[("learning_rate", 0.2), ("epsilon", 0.1)]),
    ("average", &[]),
    ("dcasgd", &[("learning_rate", 0.1), ("compensation", 2.0)]),
    ("dcasgda", &[("learning_rate", 0.1), ("compensation", 2.0), ("momentum", 0.5), ("epsilon", 0.01)]),
];

#[derive(Default)]
struct Textbook {
    w: f64,
    m: f64,
    v: f64,
    t: i32,
    backups: [f64; TRAINERS],
    squares: [f64; TRAINERS],
}

impl Textbook {
    fn new(w: f32) -> Self {
        Self { w: w.into(), backups: [w.into(); TRAINERS], ..Self::default() }
    }

    fn step(&mut self, solver: &str, options: &[(&str, f32)], trainer: usize, g: f32) {
        let option = |name, default| options.iter().rfind(|(known, _)| *known == name).map_or(default, |o| o.1.into());
        let (g, rate, mu) = (f64::from(g), option("learning_rate", 0.001), option("momentum", 0.9));
        self.t += 1;
        match solver {
            "add" => self.w += g,
            "sgd" => self.w -= rate * g,
            "momentum" => {
                self.v = mu * self.v + (1.0 - mu) * g;
                self.w -= rate * self.v;
            }
            "adam" | "adamw" => {
                self.w -= if solver == "adamw" { rate * option("weight_decay", 0.01) * self.w } else { 0.0 };
                let (beta1, beta2) = (option("beta1", 0.9), option("beta2", 0.999));
                self.m = beta1 * self.m + (1.0 - beta1) * g;
                self.v = beta2 * self.v + (1.0 - beta2) * g * g;
                let (m, v) = (self.m / (1.0 - beta1.powi(self.t)), self.v / (1.0 - beta2.powi(self.t)));
                self.w -= rate * m / (v.sqrt() + option("epsilon", 1e-8));
            }
            "adagrad" => {
                self.v += g * g;
                self.w -= rate * g / (self.v + option("epsilon", 1e-6)).sqrt();
            }
            "average" => {
                self.m += g;
                if self.t == TRAINERS as i32 {
                    (self.w, self.m, self.t) = (self.m / TRAINERS as f64, 0.0, 0);
                }
            }
            _ => {
                let mut kappa = option("compensation", 0.1);
                if solver == "dcasgda" {
                    self.squares[trainer] = mu * self.squares[trainer] + (1.0 - mu) * g * g;
                    kappa /= (self.squares[trainer] + option("epsilon", 1e-7)).sqrt();
                }
                self.w -= rate * (g + kappa * g * g * (self.w - self.backups[trainer]));
                self.backups[trainer] = self.w;
            }
        }
    }

    #[track_caller]
    fn assert_is(&self, value: f32, case: &str) {
        assert!((self.w - f64::from(value)).abs() < 3e-6 * self.w.abs().max(1.0), "{case}: {value} for {}", self.w);
    }
}

fn named(options: &[(&str, f32)]) -> SolverOptions {
    options
        .iter()
        .fold(SolverOptions::new(), |set, &(name, value)| callsheet_tables::solver_setter(name).unwrap()(set, value))
}

fn options(solver: &str, own: &[(&str, f32)]) -> TableOptions {
    let initial = Initial::Uniform { low: -1.0, high: 1.0 };
    TableOptions::new()
        .with_solver(solver.parse().unwrap())
        .with_solver_options(named(own))
        .with_initial(initial)
        .with_shards(2)
}

#[test]
fn key_value_tables_follow_the_textbook_with_state_for_each_key() {
    let cluster = Cluster::of(2);
    let every_key: Vec<u64> = (0..6).collect();
    for (solver, own) in CASES.into_iter().flat_map(|(solver, own)| [(solver, own), (solver, &[][..])]) {
        let table = KeyValueTable::create(&cluster, 11, &options(solver, own).with_trainers(TRAINERS)).unwrap();
        let trainers: Vec<_> = (0..TRAINERS).map(|index| table.trainer(index).unwrap()).collect();
        let first = table.get(&every_key).unwrap();
        let mut expected: BTreeMap<_, _> = first.indexed_iter().map(|(at, &w)| (at, Textbook::new(w))).collect();
        for step in 0..STEPS {
            // Keys come at different rates, some twice in a push, and every fifth push has its own learning rate.
            let keys = [step % 2, step % 5, 5].map(|key| key as u64);
            let extra: &[_] = if step % 5 == 4 && !own.is_empty() { &[("learning_rate", 0.03)] } else { &[] };
            let (trainer, gradients) = (step * step / 2 % TRAINERS, varied((keys.len(), 11), step));
            trainers[trainer].with_solver_options(named(extra)).unwrap().add(&keys, &gradients).unwrap();
            for ((row, column), &g) in gradients.indexed_iter() {
                let value = expected.get_mut(&(keys[row] as usize, column)).unwrap();
                value.step(solver, &[own, extra].concat(), trainer, g);
            }
            for (at, &value) in table.get(&every_key).unwrap().indexed_iter() {
                expected[&at].assert_is(value, &format!("{solver} {own:?}, step {step}, at {at:?}"));
            }
        }
    }
}

#[test]
fn array_tables_follow_the_textbook() {
    const LENGTH: usize = 2_051;
    let cluster = Cluster::of(2);
    for (solver, own) in CASES {
        let table = ArrayTable::create(&cluster, LENGTH, &options(solver, own).with_trainers(TRAINERS)).unwrap();
        let trainers: Vec<_> = (0..TRAINERS).map(|index| table.trainer(index).unwrap()).collect();
        let mut expected: Vec<_> = table.get().unwrap().into_iter().map(Textbook::new).collect();
        assert_eq!(expected.len(), LENGTH);
        for step in 0..7 {
            let gradient = varied((1, LENGTH), step).remove_axis(Axis(0));
            trainers[step % TRAINERS].add(&gradient).unwrap();
            for ((expected, &g), value) in expected.iter_mut().zip(&gradient).zip(table.get().unwrap()) {
                expected.step(solver, own, step % TRAINERS, g);
                expected.assert_is(value, solver);
            }
        }
    }
}

#[test]
fn adam_stays_right_over_many_steps() {
    let mut table = LocalTable::new(1, &TableOptions::new().with_initial(Initial::Constant(0.0))).unwrap();
    let mut expected = Textbook::new(0.0);
    for step in 0..3_000 {
        let gradient = varied((1, 1), step);
        table.add(&[7], &gradient).unwrap();
        expected.step("adam", &[], 0, gradient[(0, 0)]);
    }
    expected.assert_is(table.get(&[7])[(0, 0)], "adam");
}

#[test]
fn a_huge_gradient_moves_an_adaptive_solver_by_one_step() {
    for solver in ["adam", "adagrad"] {
        let mut table = LocalTable::new(1, &options(solver, &[]).with_initial(Initial::Constant(0.0))).unwrap();
        table.add(&[7], &[[f32::MAX]]).unwrap();
        Textbook::new(-0.001).assert_is(table.get(&[7])[(0, 0)], solver);
    }
}
