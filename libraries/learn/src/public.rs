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

#[doc(no_inline)]
pub use callsheet_files::Save;

pub use crate::covariance::Covariance;
pub use crate::factor::{Qr, Svd};
pub use crate::kmeans::{KMeans, KMeansModel, Start};
pub use crate::model::{Accuracy, Errors, Model, Predictor};
pub use crate::moments::{ColumnStatistics, Moments};
pub use crate::naive_bayes::{NaiveBayes, NaiveBayesModel, Prior};
pub use crate::pca::{Pca, PcaModel};
pub use crate::progress::{Progress, watch};
pub use crate::regression::{LinearModel, Method, Regression, Response};
pub use crate::saved::{Saved, Table, load};
