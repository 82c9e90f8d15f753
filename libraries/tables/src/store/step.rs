//! The solvers' arithmetic.
//!
//! Only operations that IEEE 754 rounds exactly are used, and none is fused, so a backup that replays the pushes on
//! another kind of processor arrives at the same bits.

use super::Store;
use crate::Solver;
use crate::solver::Settings;

/// A running mean below this is taken for zero, before it decays into the range where arithmetic is slow.
const NEGLIGIBLE: f32 = 1e-35;

/// What a solver needs to know of one push.
#[derive(Clone, Copy)]
pub(crate) struct Step {
    pub settings: Settings,
    pub trainer: usize,
    /// How many pushes make an average.
    pub quorum: u32,
}

impl Step {
    pub(super) fn apply(&self, store: &mut Store, numbers: &[u32], gradients: &[f32]) {
        #[cfg(target_arch = "x86_64")]
        if is_x86_feature_detected!("avx2") {
            #[target_feature(enable = "avx2")]
            fn wide(step: &Step, store: &mut Store, numbers: &[u32], gradients: &[f32]) {
                step.apply_inline(store, numbers, gradients);
            }
            // SAFETY: the processor has just been found to have the feature.
            return unsafe { wide(self, store, numbers, gradients) };
        }
        self.apply_inline(store, numbers, gradients);
    }

    #[inline(always)]
    fn apply_inline(&self, store: &mut Store, numbers: &[u32], gradients: &[f32]) {
        let (settings, solver, trainers) = (self.settings, store.layout.solver, store.layout.own_states);
        let mut corrections = Corrections::new(&settings);
        store.for_each_body(
            numbers,
            gradients,
            #[inline(always)]
            |body, gradient| {
                let (row, state) = body.split_at_mut(gradient.len());
                match solver {
                    Solver::Add => add_scaled(row, gradient, 1.0),
                    Solver::Sgd => add_scaled(row, gradient, -settings.learning_rate),
                    Solver::Momentum => momentum(row, state, gradient, &settings),
                    Solver::Adam => adam(row, state, gradient, &settings, &mut corrections),
                    Solver::AdamW => {
                        let kept = 1.0 - settings.learning_rate * settings.weight_decay;
                        row.iter_mut().for_each(|w| *w = if w.abs() < NEGLIGIBLE { 0.0 } else { *w * kept });
                        adam(row, state, gradient, &settings, &mut corrections);
                    }
                    Solver::RowwiseAdaGrad => rowwise_adagrad(row, &mut state[0], gradient, &settings),
                    Solver::AdaGrad => adagrad(row, state, gradient, &settings),
                    Solver::Average => average(row, state, gradient, self.quorum),
                    Solver::DcAsgd => compensated(row, &mut state[self.trainer * row.len()..], gradient, &settings),
                    Solver::DcAsgdA => {
                        let (copies, squares) = state.split_at_mut(trainers * row.len());
                        let own = self.trainer * row.len()..;
                        adaptive(row, &mut copies[own.clone()], &mut squares[own], gradient, &settings);
                    }
                }
            },
        );
    }
}

#[inline(always)]
fn blend(mean: f32, value: f32, kept: f32) -> f32 {
    let mean = kept * mean + (1.0 - kept) * value;
    if mean.abs() < NEGLIGIBLE { 0.0 } else { mean }
}

/// Keeps a gradient's square finite, since an infinity would stay in the state for ever.
#[inline(always)]
fn bounded(gradient: f32) -> f32 {
    gradient.clamp(-1e15, 1e15)
}

/// Adds one to a count that is kept in the bits of a value.
#[inline(always)]
fn count_up(count: &mut f32) -> u32 {
    *count = f32::from_bits(count.to_bits().saturating_add(1));
    count.to_bits()
}

#[inline(always)]
fn add_scaled(row: &mut [f32], gradient: &[f32], scale: f32) {
    row.iter_mut().zip(gradient).for_each(|(w, g)| *w += scale * g);
}

#[inline(always)]
fn momentum(row: &mut [f32], velocity: &mut [f32], gradient: &[f32], settings: &Settings) {
    for ((w, v), &g) in row.iter_mut().zip(velocity).zip(gradient) {
        *v = blend(*v, g, settings.momentum);
        *w -= settings.learning_rate * *v;
    }
}

#[inline(always)]
fn adam(row: &mut [f32], state: &mut [f32], gradient: &[f32], settings: &Settings, corrections: &mut Corrections) {
    let (means, rest) = state.split_at_mut(row.len());
    let (squares, count) = rest.split_at_mut(row.len());
    let (rate, epsilon) = corrections.at(count_up(&mut count[0]));
    for (((w, m), v), &g) in row.iter_mut().zip(means).zip(squares).zip(gradient) {
        let g = bounded(g);
        *m = blend(*m, g, settings.beta1);
        *v = blend(*v, g * g, settings.beta2);
        *w -= rate * *m / (v.sqrt() + epsilon);
    }
}

#[inline(always)]
fn adagrad(row: &mut [f32], squares: &mut [f32], gradient: &[f32], settings: &Settings) {
    for ((w, a), &g) in row.iter_mut().zip(squares).zip(gradient) {
        let g = bounded(g);
        *a += g * g;
        *w -= settings.learning_rate * (g / (*a + settings.epsilon).sqrt());
    }
}

#[inline(always)]
fn rowwise_adagrad(row: &mut [f32], squares: &mut f32, gradient: &[f32], settings: &Settings) {
    let total: f64 = gradient.iter().map(|&g| f64::from(bounded(g) * bounded(g))).sum();
    *squares += (total / gradient.len() as f64) as f32;
    let rate = settings.learning_rate / (*squares + settings.epsilon).sqrt();
    row.iter_mut().zip(gradient).for_each(|(w, &g)| *w -= rate * bounded(g));
}

#[inline(always)]
fn average(row: &mut [f32], state: &mut [f32], pushed: &[f32], quorum: u32) {
    let (sums, count) = state.split_at_mut(row.len());
    add_scaled(sums, pushed, 1.0);
    let count = count_up(&mut count[0]);
    if count >= quorum {
        row.iter_mut().zip(&*sums).for_each(|(w, sum)| *w = sum / count as f32);
        state.fill(0.0);
    }
}

#[inline(always)]
fn compensated(row: &mut [f32], copy: &mut [f32], gradient: &[f32], settings: &Settings) {
    for ((w, b), &g) in row.iter_mut().zip(copy).zip(gradient) {
        *w -= settings.learning_rate * (g + settings.compensation * (*w - *b) * g * g);
        *b = *w;
    }
}

#[inline(always)]
fn adaptive(row: &mut [f32], copy: &mut [f32], squares: &mut [f32], gradient: &[f32], settings: &Settings) {
    for (((w, b), s), &g) in row.iter_mut().zip(copy).zip(squares).zip(gradient) {
        let square = bounded(g) * bounded(g);
        *s = blend(*s, square, settings.momentum);
        let compensation = settings.compensation / (*s + settings.epsilon).sqrt();
        *w -= settings.learning_rate * (g + compensation * square * (*w - *b));
        *b = *w;
    }
}

/// Adam's learning rate and epsilon with the bias corrections folded in, remembered for the step counts last seen.
struct Corrections {
    settings: Settings,
    known: [(u32, f32, f32); 64],
}

impl Corrections {
    fn new(settings: &Settings) -> Self {
        Self { settings: *settings, known: [(0, 0.0, 0.0); 64] }
    }

    #[inline(always)]
    fn at(&mut self, steps: u32) -> (f32, f32) {
        let known = &mut self.known[steps as usize % 64];
        if known.0 != steps {
            let Settings { learning_rate, beta1, beta2, epsilon, .. } = self.settings;
            let (first, second) = (1.0 - power(beta1, steps), (1.0 - power(beta2, steps)).sqrt());
            let epsilon = (epsilon * second as f32).max(f32::MIN_POSITIVE);
            *known = (steps, learning_rate * (second / first) as f32, epsilon);
        }
        (known.1, known.2)
    }
}

/// `powi` may round differently from one platform to the next.
fn power(base: f32, mut exponent: u32) -> f64 {
    let (mut base, mut power) = (f64::from(base), 1.0);
    while exponent > 0 {
        if base < f64::EPSILON {
            return 0.0;
        }
        power *= if exponent & 1 == 1 { base } else { 1.0 };
        (base, exponent) = (base * base, exponent >> 1);
    }
    power
}
