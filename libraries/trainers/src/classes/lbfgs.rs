//! Minimises a penalised log loss by L-BFGS, which starts each direction from the loss's own curvature.
//!
//! The curvature is measured in full as often as that is cheap, and for two classes each step is then Newton's. Until
//! the first time its diagonal serves. Weights have a row for each input, the intercept last, and a column for each output.

use std::collections::VecDeque;

use callsheet::Result;
use callsheet_files::raw;
use callsheet_kernels::{Curvature, cholesky, solve_cholesky};
use ndarray::{Array2, ArrayView2, Axis, Zip, s};
use serde::{Deserialize, Serialize};

/// The share of the objective that may be left to gain in a run that has converged, and the share that it aims for.
const GAP_MAX: f64 = 1e-3;
const GAP_AIM: f64 = 1e-4;
/// Nor does it stop while the next step promises this share, which the intercepts need, since they have no penalty.
const PROMISE_AIM: f64 = 1e-6;
/// A step that promises less than this share is lost in rounding.
const PROMISE_MIN: f64 = 1e-12;
/// A step must gain this share of its promise.
const GAIN_MIN: f64 = 1e-4;
/// Without a penalty, a sum of losses this low shows that the classes can be separated, and so that there is no optimum.
const SEPARATED_LOSS: f64 = 1e-6;
/// It remembers up to this many steps, in up to this many numbers.
const STEPS_KEPT_MAX: usize = 20;
const KEPT_VALUES_MAX: usize = 1 << 26;

/// What a pass over the rows finds, without the penalty. See [`callsheet_kernels::log_loss`].
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Pass {
    pub loss: f64,
    #[serde(with = "raw")]
    pub gradient: Vec<f64>,
    #[serde(with = "raw")]
    pub curvature: Vec<f64>,
}

pub(super) struct Problem {
    pub shape: (usize, usize),
    pub l2: f64,
    pub passes_max: usize,
    /// How many passes cost as much as one that measures the curvature in full.
    pub full_every: usize,
}

pub(super) struct Solution {
    pub weights: Array2<f64>,
    /// After each pass, that of the best weights so far.
    pub losses: Vec<f64>,
    pub has_converged: bool,
}

struct Point {
    weights: Array2<f64>,
    loss: f64,
    objective: f64,
    gradient: Array2<f64>,
}

/// The curvature with its penalty, in a form to divide by.
enum Metric {
    Diagonal(Array2<f64>),
    Triangles(Vec<Array2<f64>>),
}

/// A step, the change of the gradient over it, and their product.
struct Secant(Array2<f64>, Array2<f64>, f64);

fn dot(left: &Array2<f64>, right: &Array2<f64>) -> f64 {
    Zip::from(left).and(right).fold(0.0, |sum, left, right| sum + left * right)
}

impl Problem {
    /// `measure` makes a pass, and `report` is told each of the solution's `losses` as it comes.
    pub fn solve(
        &self,
        mut measure: impl FnMut(&Array2<f64>, Curvature) -> Result<Pass>,
        report: impl Fn(&[f64]),
    ) -> Result<Solution> {
        let (mut losses, mut secants, mut last_full) = (Vec::new(), VecDeque::new(), None);
        let kept = (KEPT_VALUES_MAX / (2 * self.shape.0 * self.shape.1)).clamp(1, STEPS_KEPT_MAX);
        let wanted = |passes: usize, last_full: Option<usize>| match last_full {
            _ if passes + 1 - last_full.unwrap_or(0) >= self.full_every => Curvature::Full,
            Some(_) => Curvature::None,
            None => Curvature::Diagonal,
        };
        let (zeros, mut kind) = (Array2::zeros(self.shape), wanted(0, None));
        let (mut best, mut curvature) = self.penalise(measure(&zeros, kind)?, zeros);
        let mut metric = Metric::Triangles(Vec::new());
        losses.push(best.loss);
        loop {
            report(&losses);
            if kind != Curvature::None {
                metric = self.metric(kind, curvature);
            }
            if kind == Curvature::Full {
                last_full = Some(losses.len());
                // With one output it is exact, and older steps would only blur it.
                secants.retain(|_| self.shape.1 > 1);
            }
            let descent = descent(&best.gradient, &metric, &secants);
            let promise = dot(&best.gradient, &descent);
            // The penalty alone bends the objective by `l2`, which bounds what is left to gain.
            let is_within = |share: f64| dot(&best.gradient, &best.gradient) <= 2.0 * self.l2 * share * best.objective;
            let is_done = promise.abs() <= PROMISE_MIN * best.objective
                || (is_within(GAP_AIM) && promise <= PROMISE_AIM * best.objective);
            let has_converged = is_done || (is_within(GAP_MAX) && promise <= GAP_AIM * best.objective);
            let is_separated = self.l2 == 0.0 && best.loss < SEPARATED_LOSS;
            kind = wanted(losses.len(), last_full);
            let mut length = 1.0;
            let next = loop {
                let is_hopeful = length * promise > PROMISE_MIN * best.objective;
                if is_done || is_separated || !is_hopeful || losses.len() >= self.passes_max {
                    return Ok(Solution { weights: best.weights, losses, has_converged });
                }
                let weights = &best.weights - &(length * &descent);
                let next;
                (next, curvature) = self.penalise(measure(&weights, kind)?, weights);
                let (gain, promised) = (best.objective - next.objective, length * promise);
                if gain >= GAIN_MIN * promised {
                    break next;
                }
                losses.push(best.loss);
                // The lowest point of the parabola through what is known.
                length *= if gain.is_finite() { (promised / (2.0 * (promised - gain))).clamp(0.1, 0.5) } else { 0.1 };
            };
            let (step, change) = (&next.weights - &best.weights, &next.gradient - &best.gradient);
            let product = dot(&step, &change);
            if product > 0.0 {
                secants.truncate(kept - 1);
                secants.push_front(Secant(step, change, product));
            }
            losses.push(next.loss);
            best = next;
        }
    }

    /// The point, and the curvature as it was.
    fn penalise(&self, pass: Pass, weights: Array2<f64>) -> (Point, Vec<f64>) {
        let mut gradient = Array2::from_shape_vec(self.shape, pass.gradient).expect("it has the weights' shape");
        let slopes = weights.slice(s![..-1, ..]);
        gradient.slice_mut(s![..-1, ..]).scaled_add(self.l2, &slopes);
        let objective = pass.loss + self.l2 * slopes.fold(0.0, |sum, weight| sum + weight * weight) / 2.0;
        (Point { weights, loss: pass.loss, objective, gradient }, pass.curvature)
    }

    fn metric(&self, kind: Curvature, mut curvature: Vec<f64>) -> Metric {
        let (inputs, outputs) = self.shape;
        if kind == Curvature::Diagonal {
            curvature[..(inputs - 1) * outputs].iter_mut().for_each(|bend| *bend += self.l2);
            return Metric::Diagonal(Array2::from_shape_vec(self.shape, curvature).expect("it has the weights' shape"));
        }
        let factor = |square: &mut [f64]| {
            square.iter_mut().step_by(inputs + 1).take(inputs - 1).for_each(|bend| *bend += self.l2);
            cholesky(ArrayView2::from_shape((inputs, inputs), square).expect("it was cut so"))
        };
        Metric::Triangles(curvature.chunks_mut(inputs * inputs).map(factor).collect())
    }
}

impl Metric {
    fn divide(&self, mut vector: Array2<f64>) -> Array2<f64> {
        match self {
            Self::Diagonal(bends) => Zip::from(&mut vector).and(bends).for_each(|value, &bend| {
                *value = if bend > 0.0 { *value / bend } else { 0.0 };
            }),
            Self::Triangles(triangles) => {
                for (mut column, triangle) in vector.columns_mut().into_iter().zip(triangles) {
                    let mut values = column.to_vec();
                    solve_cholesky(triangle, &mut values);
                    column.iter_mut().zip(values).for_each(|(slot, value)| *slot = value);
                }
            }
        }
        // Adding the same to every class's score changes no probability, and the optimum has no such part.
        if let Some(means) = vector.mean_axis(Axis(1)).filter(|_| vector.ncols() > 1) {
            vector -= &means.insert_axis(Axis(1));
        }
        vector
    }
}

/// The gradient over the curvature, as the metric and the latest steps, newest first, estimate that.
fn descent(gradient: &Array2<f64>, metric: &Metric, secants: &VecDeque<Secant>) -> Array2<f64> {
    let (mut vector, mut shares) = (gradient.clone(), Vec::new());
    for Secant(step, change, product) in secants {
        let share = dot(step, &vector) / product;
        vector.scaled_add(-share, change);
        shares.push(share);
    }
    vector = metric.divide(vector);
    if let Some(Secant(_, change, product)) = secants.front() {
        vector *= product / dot(change, &metric.divide(change.clone()));
    }
    for (Secant(step, change, product), share) in secants.iter().zip(shares).rev() {
        let correction = share - dot(change, &vector) / product;
        vector.scaled_add(correction, step);
    }
    vector
}
