//! The ways to choose the first centres.

use callsheet::Result;
use callsheet_splitmix as splitmix;
use ndarray::{Array2, Axis};

use super::assignment;
use super::cells::best_centres;
use super::draws::{Points, Rule};
use crate::invalid;

/// A round draws this many more rows than there are clusters.
const SPARE_ROWS: usize = 16;
/// Of a table so wide that they would hold more numbers than this, it draws fewer.
const ROUND_VALUES: usize = 1 << 22;
const ROUNDS_MAX: u64 = 12;

/// Where k-means starts.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub enum Start {
    /// The first complete rows.
    First,
    /// Rows drawn evenly.
    Random,
    /// Greedy k-means++ on a summary of the table, which takes a few passes however many the clusters are.
    #[default]
    PlusPlus,
    /// The same, by the name of the way in which the summary is drawn: k-means‖.
    Parallel,
    /// These centres, such as those of an earlier model.
    Given(Array2<f64>),
}

impl Start {
    pub(super) fn is_random(&self) -> bool {
        !matches!(self, Self::First | Self::Given(_))
    }

    pub(super) fn centres(&self, points: &Points, clusters: usize, [seed, run]: [u64; 2]) -> Result<Array2<f64>> {
        let (seed, shape) =
            (splitmix::nth(splitmix::nth(seed, 0), run), (clusters, points.data.schema().columns.len()));
        let chosen = match self {
            Self::First => points.draw(Rule::First, clusters, None)?.rows,
            Self::Random => points.draw(Rule::Random(seed), clusters, None)?.rows,
            Self::PlusPlus | Self::Parallel => {
                let cells = assignment(&points.data, "weighing centres", &spread_out(points, clusters, seed)?)?.groups;
                best_centres(&cells, clusters, splitmix::nth(seed, u64::MAX))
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

/// Random rows, and then rounds of rows that are far from those before, for as long as a round halves the distances.
fn spread_out(points: &Points, clusters: usize, seed: u64) -> Result<Array2<f64>> {
    let width = points.data.schema().columns.len();
    let count = (ROUND_VALUES / width).clamp(clusters.div_ceil(2), clusters + SPARE_ROWS);
    let mut newest = points.draw(Rule::Random(seed), count, None)?.rows;
    let (mut all, mut distances, mut before) = (newest.clone(), None::<Vec<_>>, f64::INFINITY);
    for round in 0..ROUNDS_MAX {
        distances = Some(points.distances(newest, distances.as_deref()));
        let drawn = points.draw(Rule::Random(splitmix::nth(seed, round)), count, distances.as_deref())?;
        all.append(Axis(0), drawn.rows.view()).expect("the rows have the same columns");
        if drawn.rows.nrows() < count || (drawn.total_weight > before / 2.0 && all.nrows() > 2 * clusters) {
            break;
        }
        (newest, before) = (drawn.rows, drawn.total_weight);
    }
    Ok(all.as_standard_layout().into_owned())
}
