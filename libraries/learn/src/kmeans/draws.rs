//! Draws rows from a table without moving the others.
//!
//! Each row gets a key, and the lowest keys win. A random key depends only on the seed and the row's place in the whole
//! table, so the same rows are drawn however it is cut.

use callsheet::{Call, Error, Remote, Result, Task};
use callsheet_files::{Block, Dataset};
use callsheet_kernels::nearest;
use callsheet_splitmix as splitmix;
use ndarray::{Array2, ArrayView2};
use serde::{Deserialize, Serialize};

use crate::checks;
use crate::reduce::{for_each_block, no_rows, reduce, rows_of, share};

/// A table that the workers keep.
pub struct Points {
    pub data: Dataset,
    first_rows: Vec<u64>,
    pub complete: u64,
    pub dropped: u64,
}

/// For each block, its rows' squared distances to the nearest centre so far.
pub type Distances = [Remote<Vec<f64>>];

/// Which rows win. With distances, a row that lies on a centre never does.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Rule {
    First,
    /// Without replacement, and in proportion to the distances if there are any.
    Random(u64),
    Farthest,
}

#[derive(Clone, Serialize, Deserialize)]
struct Draw {
    count: usize,
    total_weight: f64,
    /// By rising key.
    winners: Vec<Winner>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Winner(f64, #[serde(with = "callsheet_files::raw")] Vec<f64>);

pub struct Drawn {
    pub rows: Array2<f64>,
    /// The sum of the distances, if there were any.
    pub total_weight: f64,
}

impl Points {
    pub fn keep(data: &Dataset) -> Result<Self> {
        let mut blocks = Vec::new();
        for_each_block(data, "reading", |_, block| block, |block| blocks.push(block))?;
        let data = Dataset::from_calls(data.client(), data.schema().clone(), blocks);
        let (mut first_rows, mut rows, mut complete) = (Vec::new(), 0, 0);
        for (own_rows, own_complete, is_finite) in data.client().gather(data.map(count_rows, ()))? {
            if !is_finite {
                return Err(checks::diagnose(&data));
            }
            first_rows.push(rows);
            (rows, complete) = (rows + own_rows, complete + own_complete);
        }
        match (rows, complete) {
            (0, _) => Err(no_rows()),
            (_, 0) => Err(checks::diagnose(&data)),
            _ => Ok(Self { data, first_rows, complete, dropped: rows - complete }),
        }
    }

    pub fn distances(&self, centres: Array2<f64>, before: Option<&Distances>) -> Vec<Remote<Vec<f64>>> {
        let centres = share(self.data.client(), centres);
        self.data.map_calls(|index, block| lower_distances.bind((block, &centres, of_block(before, index))))
    }

    /// Up to `count` complete rows.
    pub fn draw(&self, rule: Rule, count: usize, distances: Option<&Distances>) -> Result<Drawn> {
        let partial =
            |index, block| draw_rows.bind((block, self.first_rows[index], rule, count, of_block(distances, index)));
        let Draw { winners, total_weight, .. } = reduce(&self.data, "choosing centres", partial, merge_draws)?;
        let shape = (winners.len(), self.data.schema().columns.len());
        let values = winners.into_iter().flat_map(|winner| winner.1).collect();
        Ok(Drawn { rows: Array2::from_shape_vec(shape, values).map_err(Error::other)?, total_weight })
    }
}

fn of_block(distances: Option<&Distances>, index: usize) -> Call<Vec<f64>> {
    distances.map_or_else(|| no_distances.bind(()), |distances| distances[index].clone().into())
}

/// An exponential waiting time at the rate `weight`. Each of several is the shortest in proportion to its weight.
pub fn random_key(seed: u64, position: u64, weight: f64) -> f64 {
    let uniform = ((splitmix::nth(seed, position) >> 12) as f64 + 0.5) / (1u64 << 52) as f64;
    -uniform.ln() / weight
}

/// Its rows, its complete rows, and whether all values are finite.
#[callsheet::task(version = "1")]
fn count_rows(block: &Block) -> (u64, u64, bool) {
    let rows = rows_of(block);
    (block.rows() as u64, rows.complete_count() as u64, rows.column_outside(f64::MIN).is_none())
}

#[callsheet::task(version = "1")]
fn no_distances() -> Vec<f64> {
    Vec::new()
}

#[callsheet::task(version = "1")]
fn lower_distances(block: &Block, centres: ArrayView2<f64>, before: &[f64]) -> Vec<f64> {
    let (_, mut distances) = nearest(rows_of(block), centres);
    distances.iter_mut().zip(before).for_each(|(distance, &before)| *distance = distance.min(before));
    distances
}

#[callsheet::task(version = "1")]
fn draw_rows(block: &Block, first_row: u64, rule: Rule, count: usize, distances: &[f64]) -> Draw {
    let rows = rows_of(block);
    let keyed = |index: usize| {
        let weight = distances.get(index).copied().unwrap_or_else(|| f64::from(rows.row(index).is_complete()));
        let key = match rule {
            Rule::First => (first_row + index as u64) as f64,
            Rule::Random(seed) => random_key(seed, first_row + index as u64, weight),
            Rule::Farthest => -weight,
        };
        (weight > 0.0).then_some((key, index))
    };
    let wanted = if matches!(rule, Rule::First) { count } else { usize::MAX };
    let mut keys: Vec<_> = (0..block.rows()).filter_map(keyed).take(wanted).collect();
    let order = |left: &(f64, usize), right: &(f64, usize)| left.0.total_cmp(&right.0).then(left.1.cmp(&right.1));
    if keys.len() > count {
        keys.select_nth_unstable_by(count, order);
        keys.truncate(count);
    }
    keys.sort_by(order);
    let winner = |(key, index)| {
        let mut values = vec![0.0; block.columns()];
        rows.row(index).for_each(|column, value| values[column] = value);
        Winner(key, values)
    };
    let total_weight = distances.iter().filter(|distance| !distance.is_nan()).sum();
    Draw { count, total_weight, winners: keys.into_iter().map(winner).collect() }
}

#[callsheet::task(version = "1")]
fn merge_draws(draws: Vec<&Draw>) -> Draw {
    let mut winners: Vec<_> = draws.iter().flat_map(|draw| &draw.winners).collect();
    winners.sort_by(|left, right| left.0.total_cmp(&right.0));
    let (count, total_weight) = (draws[0].count, draws.iter().map(|draw| draw.total_weight).sum());
    Draw { count, total_weight, winners: winners.into_iter().take(count).cloned().collect() }
}
