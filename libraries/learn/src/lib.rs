//! Statistics, factorisations and models of tables of any height, dense or sparse.
//!
//! Each works on a [`Dataset`](callsheet_files::Dataset): a block gives a small partial result, the partials merge in a
//! tree that only the number of blocks decides, and the rows stay where they are. A result keeps its partial, so it can
//! be [saved](Save), [loaded](load) and merged with the result of other rows.
//!
//! | For | Start from |
//! |---|---|
//! | Statistics | [`Moments`], [`Covariance`] |
//! | Factorisations | [`Qr`], [`Svd`], [`Pca`] |
//! | Models | [`Regression`], [`NaiveBayes`], [`KMeans`], and then [`Model`] |
//!
//! ```no_run
//! # use callsheet_client::{Client, Result};
//! # use callsheet_files::{Compression, Dataset, ReadOptions, Save};
//! # use callsheet_learn::Regression;
//! # fn run(client: &Client) -> Result<()> {
//! let rentals = Dataset::read(client, "rentals/*.csv", &ReadOptions::new().with_target("price"))?;
//! let model = Regression::linear().fit(&rentals)?;
//! println!("{:?}", model.responses()[0].coefficients);
//! model.save("price.model", Compression::None)?;
//! # Ok(()) }
//! ```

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
mod reduce;
mod regression;
mod saved;

#[doc(no_inline)]
pub use callsheet_files::Save;
pub use covariance::Covariance;
pub use factor::{Qr, Svd};
pub use kmeans::{KMeans, KMeansModel, Start};
pub use model::{Accuracy, Errors, Model, Predictor};
pub use moments::{ColumnStatistics, Moments};
pub use naive_bayes::{NaiveBayes, NaiveBayesModel, Prior};
pub use pca::{Pca, PcaModel};
pub use progress::{Progress, watch};
#[doc(hidden)]
pub use reduce::{reduce, rows_of, share};
pub use regression::{LinearModel, Method, Regression, Response};
pub use saved::{Saved, Table, load};

fn invalid(message: impl Into<String>) -> callsheet::Error {
    callsheet::Error::new(callsheet::ErrorKind::Invalid, message)
}
