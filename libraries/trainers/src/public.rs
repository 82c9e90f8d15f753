//! Models that are trained by their gradients, mostly in steps against parameter tables: [`Logistic`], [`Network`]
//! and [`Factors`].
//!
//! Each takes a [`Dataset`](callsheet_files::Dataset), and gives a [`Model`](callsheet_learn::Model) that can be
//! [saved](callsheet_learn::Save). [`Training`] has the settings that they share. The loss is live on the dashboard.
//!
//! ```no_run
//! # use callsheet_client::{Client, Result};
//! # use callsheet_files::{Dataset, ReadOptions};
//! # use callsheet_learn::Model;
//! # use callsheet_trainers::Logistic;
//! # fn run(client: &Client) -> Result<()> {
//! let read = |path| Dataset::read(client, path, &ReadOptions::new().with_label("class"));
//! let model = Logistic::new().fit(&read("train.csv")?)?;
//! println!("{}", model.accuracy(&read("test.csv")?)?.accuracy);
//! # Ok(()) }
//! ```

pub use crate::classes::{Activation, Classifier, Logistic, Network};
pub use crate::factors::{Factors, FactorsModel, Side, Unseen};
pub use crate::training::{Summary, Training};
