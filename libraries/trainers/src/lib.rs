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

// The `task` attribute expands to paths under `::callsheet`.
extern crate callsheet_client as callsheet;

mod classes;
mod factors;
mod run;
mod training;

pub use classes::{Activation, Classifier, Logistic, Network};
pub use factors::{Factors, FactorsModel, Side, Unseen};
pub use training::{Summary, Training};

/// The most numbers in a model: 2 GiB as it is saved.
const PARAMETERS_MAX: usize = 1 << 28;

fn invalid(message: impl Into<String>) -> callsheet::Error {
    callsheet::Error::new(callsheet::ErrorKind::Invalid, message)
}

fn check_size(parameters: usize, remedy: &str) -> callsheet::Result<()> {
    if parameters <= PARAMETERS_MAX {
        return Ok(());
    }
    Err(invalid(format!("the model would have {parameters} parameters, and may have {PARAMETERS_MAX}; {remedy}")))
}

fn check_penalty(penalty: f64) -> callsheet::Result<()> {
    if (0.0..=1e12).contains(&penalty) {
        Ok(())
    } else {
        Err(invalid(format!("`l2` must be from 0 to 1e12, not {penalty}")))
    }
}

fn unsound(tag: &str) -> callsheet::Error {
    invalid(format!("it is not a valid `{tag}`: its parts do not fit each other"))
}
