//! A trained factorisation.

use std::collections::BTreeMap;

use callsheet::{Client, Remote, Result, Task};
use callsheet_files::{Block, Dataset, Dialect, Envelope, Labels, ReadOptions, Schema, raw, spelling};
use callsheet_learn::{Model, Predictor, Save};
use ndarray::{Array2, ArrayView1, ArrayView2, Axis, s};
use serde::{Deserialize, Serialize};

use super::ratings::Vocabulary;
use crate::{Summary, invalid, unsound};

const TAG: &str = "factors/2";

/// A model of ratings. It predicts from a table's first two labels, within the range of the ratings that it has seen.
///
/// A user or an item that it has not seen has a bias and factors of zero.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FactorsModel {
    #[serde(default)]
    dialect: Dialect,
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

/// How many rows of a table name a user, or an item, that a [`FactorsModel`] has not seen.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Unseen {
    /// All rows.
    pub rows: u64,
    /// Those with such a user.
    pub users: u64,
    /// Those with such an item.
    pub items: u64,
}

/// Finds ids among those of a side.
#[derive(Serialize, Deserialize)]
struct Lookup {
    ids: Vec<String>,
    /// The positions of those that the readers spell otherwise, as in older models, by that spelling.
    respelled: BTreeMap<String, usize>,
}

/// Those of the users and of the items.
#[derive(Serialize, Deserialize)]
struct Lookups([Lookup; 2]);

impl Lookup {
    /// The position of each of the labels' names.
    fn positions(&self, labels: &Labels) -> Vec<Option<usize>> {
        let find = |name: &str| self.ids.binary_search_by(|id| id.as_str().cmp(name)).ok();
        let alike = |name: &str| find(name).or_else(|| self.respelled.get(name).copied());
        labels.names().iter().map(|name| find(name).or_else(|| alike(&spelling::label(name)))).collect()
    }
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
        Self { dialect: schema.dialect.clone(), target: schema.targets[0].clone(), mean, range, users, items, summary }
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

    /// Counts the ids of a table that it has not seen, in one pass.
    pub fn unseen(&self, data: &Dataset) -> Result<Unseen> {
        let lookups = self.lookups(data.client());
        let counts = data.client().gather(data.map(count_unseen, &lookups))?;
        let total = |count: fn(&Unseen) -> u64| counts.iter().map(count).sum();
        Ok(Unseen { rows: total(|own| own.rows), users: total(|own| own.users), items: total(|own| own.items) })
    }

    fn lookups(&self, client: &Client) -> Remote<Lookups> {
        client.submit(index_ids, (&self.users.ids, &self.items.ids))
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
        Some(callsheet_files::value_up_to::<Self>(envelope, TAG)?).filter(Self::is_sound).ok_or_else(|| unsound(TAG))
    }
}

impl Model for FactorsModel {
    fn columns(&self) -> &[String] {
        &[]
    }

    fn dialect(&self) -> &Dialect {
        &self.dialect
    }

    fn read_options(&self) -> ReadOptions {
        let options = ReadOptions::new().with_columns(self.columns()).with_dialect(&self.dialect);
        options.with_label(&self.users.column).with_label(&self.items.column).with_keep_empty_rows(true)
    }

    fn predictor(&self, client: &Client) -> Result<Predictor> {
        let (model, lookups) = (client.submit(share_factors, self), self.lookups(client));
        Ok(Predictor::new(Schema::new([&self.target]), move |block| predict_ratings.bind((block, &model, &lookups))))
    }
}

#[callsheet::task(version = "1")]
fn share_factors(model: FactorsModel) -> FactorsModel {
    model
}

#[callsheet::task(version = "1")]
fn index_ids(users: Vec<String>, items: Vec<String>) -> Lookups {
    let lookup = |ids: Vec<String>| {
        let spellings = ids.iter().map(|id| spelling::label(id)).zip(0..).filter(|(label, at)| *label != ids[*at]);
        Lookup { respelled: spellings.map(|(label, at)| (label.into_owned(), at)).collect(), ids }
    };
    Lookups([users, items].map(lookup))
}

fn pairs(block: &Block) -> Result<&[Labels; 2]> {
    let lack = || invalid("ratings are predicted from two columns of labels: the user and the item");
    block.labels().first_chunk().ok_or_else(lack)
}

#[callsheet::task(version = "1")]
fn count_unseen(block: &Block, lookups: &Lookups) -> Result<Unseen> {
    let pairs = pairs(block)?;
    let [users, items] = [0, 1].map(|side| {
        let positions = lookups.0[side].positions(&pairs[side]);
        pairs[side].codes().iter().filter(|&&code| positions.get(code as usize) == Some(&None)).count() as u64
    });
    Ok(Unseen { rows: block.rows() as u64, users, items })
}

#[callsheet::task(version = "2")]
fn predict_ratings(block: &Block, model: &FactorsModel, lookups: &Lookups) -> Result<Block> {
    let [users, items] = pairs(block)?;
    let (user_rows, item_rows) = (lookups.0[0].positions(users), lookups.0[1].positions(items));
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

/// A sentence on the rows with ids that training never saw, if there are any.
pub fn unseen_ids(unseen: Unseen) -> Option<String> {
    let Unseen { rows, users, items } = unseen;
    let note = || format!("of {rows} rows, {users} have a user and {items} an item that training never saw");
    (users + items > 0).then(note)
}
