//! Classifiers. Logistic regression is a network without hidden layers.

mod examples;
mod full_batch;
mod lbfgs;
mod logistic;
mod model;
mod network;
mod survey;

use callsheet_kernels::{score_to_gradient, softmax};
pub use logistic::Logistic;
pub use model::{Activation, Classifier};
pub use network::Network;
