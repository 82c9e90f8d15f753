//! Matrix factorisation of ratings, on an embedding. A key's row is its bias and then its factors.

mod model;
mod ratings;
mod shrinkage;

use callsheet::{Error, Result, Task};
use callsheet_files::{Column, Dataset, usual_column};
use callsheet_tables::{Consistency, Embedding, Initial, KeyValueTable, SolverOptions};
pub use model::{FactorsModel, Side, Unseen, unseen_ids};
use ndarray::ArrayView2;
use ratings::{Ratings, Vocabulary, encode_ratings};
use shrinkage::{Indexed, Shrinkage};

use crate::run::{Defaults, Feed, Losses, Run, Slots, take_steps};
use crate::{Training, check_size, invalid};

const RANK_MAX: usize = 4096;

const DEFAULTS: Defaults = Defaults {
    name: "factors",
    loss_name: "squared error",
    learning_rate: 0.08,
    consistency: Consistency::Bounded(2),
    batch_size: (32, 4096),
    steps_per_epoch: 25,
    epochs_min: 40,
    steps_min: 1000,
};

/// The settings of a model that predicts a rating as a mean, plus a user's bias and an item's, plus the product of
/// their factors. The user and the item are a table's first two labels, and the rating is its first target.
///
/// There is no penalty to tune: the noise and the spread of each factor are estimated as it trains, and factors that
/// the ratings do not support shrink to zero.
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub struct Factors {
    rank: usize,
    training: Training,
}

impl Default for Factors {
    fn default() -> Self {
        Self { rank: 16, training: Training::new() }
    }
}

impl Factors {
    /// A file's column of users: one with a name such as `user_id`, or else the first that is free.
    pub const USER: Column = usual_column(&["user", "user_id", "userid", "customer", "customer_id"]);
    /// The same for items.
    pub const ITEM: Column =
        usual_column(&["item", "item_id", "itemid", "movie", "movie_id", "movieid", "product", "product_id"]);
    /// The same for ratings.
    pub const RATING: Column = usual_column(&["rating", "stars", "score"]);

    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// The most factors that it may use. The default is 16, and 0 gives biases alone.
    pub fn with_rank(self, rank: usize) -> Self {
        Self { rank, ..self }
    }

    /// How it is trained.
    pub fn with_training(self, training: Training) -> Self {
        Self { training, ..self }
    }

    /// Trains on the complete rows.
    pub fn fit(&self, data: &Dataset) -> Result<FactorsModel> {
        self.training.check()?;
        if self.rank > RANK_MAX {
            return Err(invalid(format!("`rank` may be up to {RANK_MAX}, not {}", self.rank)));
        }
        let data = &data.submit();
        let (vocabulary, shared) = Vocabulary::of(data)?;
        let run = Run::new(data, &vocabulary.census, &self.training, &DEFAULTS, vocabulary.scale.powi(2))?;
        let parameters = vocabulary.counts.len() * (1 + self.rank);
        check_size(parameters, "lower the rank")?;
        // Most rows are pushed to only a few times in an epoch, so Adam's memory must be short.
        let options =
            run.table_options(parameters).with_solver_options(SolverOptions::new().with_beta1(0.5).with_beta2(0.99));
        let options = options.with_initial(Initial::Normal { mean: 0.0, deviation: 0.05 });
        let table = KeyValueTable::create(&run.host, 1 + self.rank, &options)?;
        let summary = run.train(
            &table,
            Ratings::ROW_BYTES,
            |block, share| encode_ratings.bind((block, share, &shared)),
            |feed| train_factors.bind((feed, &table, &shared)),
        )?;
        let (_, rows) = table.rows()?;
        run.plan.check_finite(&rows)?;
        Ok(FactorsModel::new(data.schema(), vocabulary, rows.view(), summary))
    }
}

#[callsheet::task(version = "1")]
fn train_factors(feed: Feed<Ratings>, table: KeyValueTable, vocabulary: &Vocabulary) -> Result<Losses> {
    let mut embedding = Embedding::new(table.trainer(feed.trainer)?);
    let (mut slots, mut shrinkage) = (Slots::new(vocabulary.counts.len()), Shrinkage::new(table.row_length()));
    let mut coming = None;
    let losses = take_steps(&feed, table.resume()?, |step, batch, next| {
        let batch = coming.take().unwrap_or_else(|| Indexed::new(batch, &mut slots));
        let next = coming.insert(Indexed::new(next, &mut slots));
        let (rows, _) = embedding.get(&batch.keys, &next.keys)?.into_raw_vec_and_offset();
        let (errors, gradient) = shrinkage.learn(&batch, &rows, vocabulary, step.progress());
        let loss = errors * vocabulary.scale.powi(2);
        step.check(loss, &gradient)?;
        let gradient =
            ArrayView2::from_shape((batch.keys.len(), table.row_length()), &gradient).map_err(Error::other)?;
        embedding.add_with(step.options(), &batch.keys, gradient).map(|()| loss)
    })?;
    embedding.flush()?;
    embedding.table().leave().map(|()| losses)
}
