//! Classifiers. Logistic regression is a network without hidden layers, trained on only the rows that a batch needs.

mod examples;
mod logistic;
mod model;
mod network;
mod survey;

pub use logistic::Logistic;
pub use model::{Activation, Classifier};
pub use network::Network;

/// Turns a row's scores into the gradient of its log loss, and returns that loss.
///
/// A single score is that of the second of two classes, against zero for the first.
fn score_to_gradient(scores: &mut [f64], class: usize) -> f64 {
    if let [score] = scores {
        let margin = if class == 1 { *score } else { -*score };
        let small = (-margin.abs()).exp();
        let miss = if margin > 0.0 { small } else { 1.0 } / (1.0 + small);
        *score = if class == 1 { -miss } else { miss };
        return small.ln_1p() - if margin > 0.0 { 0.0 } else { margin };
    }
    let own = scores[class];
    let log_total = softmax(scores);
    scores[class] -= 1.0;
    log_total - own
}

/// Turns scores into probabilities, and returns the logarithm of the sum of their exponentials.
fn softmax(scores: &mut [f64]) -> f64 {
    let highest = scores.iter().copied().fold(f64::NEG_INFINITY, f64::max);
    scores.iter_mut().for_each(|score| *score = (*score - highest).exp());
    let total: f64 = scores.iter().sum();
    scores.iter_mut().for_each(|score| *score /= total);
    highest + total.ln()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_score_is_two_with_the_first_at_zero() {
        for (score, class) in [(0.3, 0), (0.3, 1), (-900.0, 1), (900.0, 1), (900.0, 0)] {
            let (mut one, mut two) = ([score], [0.0, score]);
            let (loss, expected) = (score_to_gradient(&mut one, class), score_to_gradient(&mut two, class));
            assert!((loss - expected).abs() < 1e-12 && (one[0] - two[1]).abs() < 1e-12, "{score}, {class}");
        }
    }
}
