//! Users see [`public`], as `callsheet::learn`. All else here is for callsheet's other crates, and is no promise.

// The `task` attribute expands to paths under `::callsheet`.
extern crate callsheet_client as callsheet;

mod checks;
mod covariance;
mod factor;
mod kmeans;
mod model;
mod moments;
mod naive_bayes;
mod pca;
mod progress;
pub mod public;
mod reduce;
mod regression;
mod saved;

pub use model::unseen_classes;
pub use moments::{FIGURE_NAMES, figures_of};
pub use progress::report_progress;
pub use public::*;
pub use reduce::{reduce, rows_of, share};
pub use saved::TAGS;

fn invalid(message: impl Into<String>) -> callsheet::Error {
    callsheet::Error::new(callsheet::ErrorKind::Invalid, message)
}
