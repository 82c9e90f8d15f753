//! The ways to choose the first centres.

use callsheet::Result;
use callsheet_kernels::{Rows, nearest};
use ndarray::{Array2, Axis, s};

use super::assignment;
use super::draws::{Points, Rule, mix, random_key};
use crate::invalid;

/// The rounds of k-means‖. Each draws half as many rows as there are clusters.
const PARALLEL_ROUNDS: usize = 5;

/// Where k-means starts.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub enum Start {
    /// The first complete rows.
    #[default]
    First,
    /// Rows drawn evenly.
    Random,
    /// k-means++: a row at a time, in proportion to its squared distance from those so far. Each takes a pass.
    PlusPlus,
    /// k-means‖: five passes that draw many such rows, and k-means++ among them.
    Parallel,
    /// These centres, such as those of an earlier model.
    Given(Array2<f64>),
}

impl Start {
    pub(super) fn is_random(&self) -> bool {
        !matches!(self, Self::First | Self::Given(_))
    }

    pub(super) fn centres(&self, points: &Points, clusters: usize, [seed, run]: [u64; 2]) -> Result<Array2<f64>> {
        let (seed, shape) = (mix(mix(seed, 0), run), (clusters, points.data.schema().columns.len()));
        let chosen = match self {
            Self::First => points.draw(Rule::First, clusters, None)?,
            Self::Random => points.draw(Rule::Random(seed), clusters, None)?,
            Self::PlusPlus => spread_out(points, seed, clusters - 1, 1)?,
            Self::Parallel => {
                let candidates = spread_out(points, seed, PARALLEL_ROUNDS, clusters.div_ceil(2))?;
                let weights = assignment(&points.data, "weighing centres", &candidates)?.groups.counts;
                weighted_plus_plus(&candidates, &weights, clusters, mix(seed, u64::MAX))
            }
            Self::Given(centres) if centres.dim() == shape && centres.iter().all(|x| x.is_finite()) => centres.clone(),
            Self::Given(_) => {
                return Err(invalid(format!("the start must be {} rows of {} finite numbers", shape.0, shape.1)));
            }
        };
        // With fewer distinct rows than clusters, centres repeat.
        Ok(Array2::from_shape_fn(shape, |(row, column)| chosen[[row % chosen.nrows(), column]]))
    }
}

/// A random row, and then rounds of rows that are far from those before.
fn spread_out(points: &Points, seed: u64, rounds: usize, per_round: usize) -> Result<Array2<f64>> {
    let mut newest = points.draw(Rule::Random(seed), 1, None)?;
    let (mut all, mut distances) = (newest.clone(), None::<Vec<_>>);
    for round in 0..rounds {
        distances = Some(points.distances(newest, distances.as_deref()));
        newest = points.draw(Rule::Random(mix(seed, round as u64)), per_round, distances.as_deref())?;
        if newest.is_empty() {
            break;
        }
        all.append(Axis(0), newest.view()).expect("the rows have the same columns");
    }
    Ok(all.as_standard_layout().into_owned())
}

fn weighted_plus_plus(candidates: &Array2<f64>, weights: &[u64], clusters: usize, seed: u64) -> Array2<f64> {
    let (mut chosen, mut distances) = (Vec::new(), vec![1.0; weights.len()]);
    for round in 0..clusters {
        let key =
            |index: usize| random_key(mix(seed, round as u64), index as u64, weights[index] as f64 * distances[index]);
        let keys = (0..weights.len()).map(|index| (key(index), index));
        let Some((_, next)) = keys.min_by(|left, right| left.0.total_cmp(&right.0)) else { break };
        let (_, to_next) = nearest(Rows::Dense(candidates.view()), candidates.slice(s![next..=next, ..]));
        distances.iter_mut().zip(to_next).for_each(|(own, new)| *own = if round == 0 { new } else { own.min(new) });
        chosen.push(next);
    }
    candidates.select(Axis(0), &chosen)
}
