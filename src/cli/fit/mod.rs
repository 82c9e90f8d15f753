//! `callsheet fit`: a subcommand for each kind of model, and the flags and steps that they share.
//!
//! A kind is a module with `Options`, `run`, the `TAG` of its saved models and `predict` for those, and a line in the
//! list below.

#[cfg(feature = "trainers")]
mod factors;
mod kmeans;
#[cfg(feature = "topics")]
mod lda;
mod linear;
#[cfg(feature = "trainers")]
mod logistic;
mod naive_bayes;
#[cfg(feature = "trainers")]
mod network;
mod pca;
mod ridge;
#[cfg(feature = "trainers")]
mod training;

use std::path::PathBuf;

use super::figures::{Figures, one_or_all};
use super::job::{Job, check_spares, note, read};
use super::predict;
use crate::Result;
use crate::files::{Column, Compression, Dataset, Envelope, ReadOptions};
use crate::learn::{Model, Save};

type Predict = fn(&Envelope, &predict::Options) -> Result<()>;

macro_rules! kinds {
    ($($about:literal $kind:ident $module:ident $(if $feature:literal)?,)*) => {
        #[derive(clap::Subcommand)]
        pub enum Kind {
            $($(#[cfg(feature = $feature)])? #[command(about = $about)] $kind($module::Options),)*
        }

        pub fn run(kind: &Kind) -> Result<()> {
            match kind {
                $($(#[cfg(feature = $feature)])? Kind::$kind(options) => $module::run(options),)*
            }
        }

        pub fn predictor_for(envelope: &Envelope) -> Option<Predict> {
            let known = [
                $($(#[cfg(feature = $feature)])? ($module::TAG, $module::predict as Predict),)*
                #[cfg(feature = "topics")]
                (lda::CHECKPOINT_TAG, lda::predict),
            ];
            known.into_iter().find(|(tag, _)| callsheet_files::holds(envelope, tag)).map(|(_, predict)| predict)
        }
    };
}

kinds! {
    "Least squares, with standard errors" Linear linear,
    "Least squares with a penalty on the coefficients" Ridge ridge,
    "A multinomial naive Bayes classifier of counts" NaiveBayes naive_bayes,
    "Topics of a corpus, by latent Dirichlet allocation" Lda lda if "topics",
    "Clusters, by Lloyd's algorithm" Kmeans kmeans,
    "Principal components" Pca pca,
    "Logistic regression, for two classes or more, dense or sparse" Logistic logistic if "trainers",
    "A neural network of dense layers, for classes" Network network if "trainers",
    "Matrix factorisation of user, item, rating rows" Factors factors if "trainers",
}

/// The flags of every kind.
#[derive(clap::Args)]
#[command(about = None, long_about = None)]
pub struct Common {
    /// Score the model on another table
    #[arg(long, value_name = "FILE")]
    pub test: Option<PathBuf>,
    /// Save the model, for `callsheet predict`
    #[arg(long, value_name = "MODEL")]
    pub out: Option<PathBuf>,
    /// Compress the saved model
    #[arg(long, requires = "out")]
    compress: bool,
    #[command(flatten)]
    pub job: Job,
}

pub struct Tables {
    pub train: Dataset,
    pub test: Option<Dataset>,
}

/// The column that `--target` names, or else the last.
pub fn target_or_last(name: Option<&String>) -> Column {
    name.map_or(Column::Last, Column::from)
}

impl Common {
    pub fn check_out(&self) -> Result<()> {
        self.job.check_outputs([&self.out])?;
        self.out.iter().zip(&self.test).try_for_each(|(out, test)| check_spares(out, test))
    }

    /// Connects, and opens the table and the same columns of the test table, so that a fault in that shows early.
    pub fn open(&self, options: &ReadOptions) -> Result<Tables> {
        self.check_out()?;
        let train = self.job.open(options)?;
        let schema = train.schema();
        let mut same = options.clone().with_columns(&schema.columns);
        // What was left out need not be there.
        same.exclude.clear();
        same.dialect = schema.dialect.clone();
        same.targets = schema.targets.iter().map(Column::from).collect();
        same.labels = schema.labels.iter().map(Column::from).collect();
        let test = self.test.as_ref().map(|path| read(train.client(), path, &same)).transpose()?;
        Ok(Tables { train, test })
    }

    /// Writes the model, if `--out` is given.
    pub fn save(&self, model: &impl Save) -> Result<()> {
        let compression = if self.compress { Compression::Deflate } else { Compression::None };
        self.out.as_ref().map_or(Ok(()), |path| model.save(path, compression))
    }

    /// Saves the model, scores it on the test table's labels or targets, and prints the figures.
    pub fn finish(&self, model: &(impl Model + Save), tables: &Tables, mut figures: Figures) -> Result<()> {
        self.save(model)?;
        match &tables.test {
            Some(test) if !test.schema().labels.is_empty() => {
                let found = model.accuracy(test)?;
                set_test_rows(&mut figures, found.rows, found.dropped_rows);
                if let Some(text) = callsheet_learn::unseen_classes(&found) {
                    note(text);
                }
                figures.set("accuracy", found.accuracy);
            }
            Some(test) if !test.schema().targets.is_empty() => {
                let found = model.errors(test)?;
                set_test_rows(&mut figures, found[0].rows, found[0].dropped_rows);
                figures.set("test_rmse", one_or_all(found.iter().map(|errors| errors.rmse)));
                figures.set("test_r_squared", one_or_all(found.iter().map(|errors| errors.r_squared)));
            }
            _ => {}
        }
        figures.print(self.job.json)
    }
}

pub fn set_test_rows(figures: &mut Figures, rows: u64, dropped: u64) {
    figures.set("test_rows", rows);
    if dropped > 0 {
        note(format!("dropped {dropped} of {} test rows for a missing value", rows + dropped));
    }
}
