//! A trained factorisation.

use callsheet::{Client, Result, Task};
use callsheet_files::{Block, Envelope, Labels, Schema, raw};
use callsheet_learn::{Model, Predictor, Save};
use ndarray::{Array2, ArrayView1, ArrayView2, Axis, s};
use serde::{Deserialize, Serialize};

use super::ratings::{Vocabulary, positions};
use crate::{Summary, invalid, unsound};

const TAG: &str = "factors/1";

/// A model of ratings. It predicts from a table's first two labels, within the range of the ratings that it has seen.
///
/// A user or an item that it has not seen has a bias and factors of zero.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FactorsModel {
    target: String,
    mean: f64,
    range: [f64; 2],
    users: Side,
    items: Side,
    summary: Summary,
}

/// The users of a [`FactorsModel`], or its items.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Side {
    column: String,
    ids: Vec<String>,
    /// A bias, and then the factors.
    #[serde(with = "raw::matrix")]
    rows: Array2<f64>,
}

impl Side {
    /// The name of the column that they were read from.
    pub fn column(&self) -> &str {
        &self.column
    }

    /// Their ids, in the order of their bytes.
    pub fn ids(&self) -> &[String] {
        &self.ids
    }

    /// A bias for each id.
    pub fn biases(&self) -> ArrayView1<'_, f64> {
        self.rows.column(0)
    }

    /// A row of factors for each id.
    pub fn factors(&self) -> ArrayView2<'_, f64> {
        self.rows.slice(s![.., 1..])
    }
}

impl FactorsModel {
    /// `rows` has every key's row, for ratings of variance 1.
    pub(super) fn new(schema: &Schema, vocabulary: Vocabulary, rows: ArrayView2<f32>, summary: Summary) -> Self {
        let Vocabulary { ids: [user_ids, item_ids], mean, scale, range, .. } = vocabulary;
        // Ratings that are all equal leave nothing to explain.
        let scale = if range[0] == range[1] { 0.0 } else { scale };
        let side = |column: &String, ids, rows: ArrayView2<f32>| {
            let mut rows = rows.mapv(|value| f64::from(value) * scale.sqrt());
            rows.column_mut(0).mapv_inplace(|bias| bias * scale.sqrt());
            Side { column: column.clone(), ids, rows }
        };
        let (user_rows, item_rows) = rows.split_at(Axis(0), user_ids.len());
        let (users, items) =
            (side(&schema.labels[0], user_ids, user_rows), side(&schema.labels[1], item_ids, item_rows));
        Self { target: schema.targets[0].clone(), mean, range, users, items, summary }
    }

    /// The name of the column of ratings.
    pub fn target(&self) -> &str {
        &self.target
    }

    /// The mean rating.
    pub fn mean(&self) -> f64 {
        self.mean
    }

    /// The users.
    pub fn users(&self) -> &Side {
        &self.users
    }

    /// The items.
    pub fn items(&self) -> &Side {
        &self.items
    }

    /// How it was trained.
    pub fn summary(&self) -> &Summary {
        &self.summary
    }

    fn is_sound(&self) -> bool {
        let width = self.users.rows.ncols();
        let fits = |side: &Side| side.rows.dim() == (side.ids.len(), width) && side.ids.is_sorted();
        width > 0 && fits(&self.users) && fits(&self.items) && self.range[0] <= self.range[1]
    }
}

impl Save for FactorsModel {
    fn to_envelope(&self) -> Result<Envelope> {
        Envelope::new(TAG, self)
    }

    fn from_envelope(envelope: &Envelope) -> Result<Self> {
        Some(envelope.value::<Self>(TAG)?).filter(Self::is_sound).ok_or_else(|| unsound(TAG))
    }
}

impl Model for FactorsModel {
    fn columns(&self) -> &[String] {
        &[]
    }

    fn predictor(&self, client: &Client) -> Result<Predictor> {
        let model = client.submit(share_factors, self);
        Ok(Predictor::new(Schema::new([&self.target]), move |block| predict_ratings.bind((block, &model))))
    }
}

#[callsheet::task(version = "1")]
fn share_factors(model: FactorsModel) -> FactorsModel {
    model
}

#[callsheet::task(version = "1")]
fn predict_ratings(block: &Block, model: &FactorsModel) -> Result<Block> {
    let [users, items, ..] = block.labels() else {
        return Err(invalid("ratings are predicted from two columns of labels: the user and the item"));
    };
    let (user_rows, item_rows) = (positions(users, &model.users.ids), positions(items, &model.items.ids));
    let unseen = ndarray::Array1::zeros(model.users.rows.ncols());
    let predict = |(row, _): (usize, usize)| {
        let (user, item) = (users.codes()[row], items.codes()[row]);
        if user == Labels::MISSING || item == Labels::MISSING {
            return f64::NAN;
        }
        let user = user_rows[user as usize].map_or(unseen.view(), |at| model.users.rows.row(at));
        let item = item_rows[item as usize].map_or(unseen.view(), |at| model.items.rows.row(at));
        let product = user.slice(s![1..]).dot(&item.slice(s![1..]));
        (model.mean + user[0] + item[0] + product).clamp(model.range[0], model.range[1])
    };
    Ok(Block::new(Array2::from_shape_fn((block.rows(), 1), predict)))
}
