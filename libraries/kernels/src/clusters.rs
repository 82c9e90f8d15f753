//! Finds each row's nearest centre, and sums rows by group.

use ndarray::{Array2, ArrayView2, Axis};
use serde::{Deserialize, Serialize};

use crate::ranking::Ranking;
use crate::rows::{Row, Rows, dot, sum_pairs};
use crate::vectorised;

/// The number and the sum of the rows in each group.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct GroupSums {
    /// The rows in each group.
    pub counts: Vec<u64>,
    /// A row for each group.
    pub sums: Array2<f64>,
}

impl GroupSums {
    /// Those of no rows.
    pub fn empty(groups: usize, width: usize) -> Self {
        Self { counts: vec![0; groups], sums: Array2::zeros((groups, width)) }
    }

    #[inline(always)]
    fn add(&mut self, group: usize, row: Row<'_>) {
        self.counts[group] += 1;
        row.add_to(self.sums.row_mut(group).into_slice().expect("rows are contiguous"));
    }
}

/// Sums the complete rows that have a group.
pub fn sum_groups(rows: Rows<'_>, group_of_row: &[Option<usize>], groups: usize) -> GroupSums {
    let mut totals = GroupSums::empty(groups, rows.width());
    vectorised(
        #[inline(always)]
        || {
            for (index, group) in group_of_row.iter().enumerate() {
                let row = rows.row(index);
                if let (Some(group), true) = (*group, row.is_complete()) {
                    totals.add(group, row);
                }
            }
        },
    );
    totals
}

/// One step of Lloyd's algorithm, over the complete rows.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Assignment {
    /// The rows nearest to each centre.
    pub groups: GroupSums,
    /// The sum of their squared distances to it.
    pub inertia: f64,
}

impl Assignment {
    /// Takes in that of other rows, to the same centres.
    pub fn merge(&mut self, other: &Self) {
        self.groups.counts.iter_mut().zip(&other.groups.counts).for_each(|(own, other)| *own += other);
        self.groups.sums += &other.groups.sums;
        self.inertia += other.inertia;
    }
}

/// Assigns the complete rows to the centres, which are the rows of a matrix.
pub fn assign(rows: Rows<'_>, centres: ArrayView2<'_, f64>) -> Assignment {
    let mut step = Assignment { groups: GroupSums::empty(centres.nrows(), centres.ncols()), inertia: 0.0 };
    Search::new(centres).run(
        rows,
        #[inline(always)]
        |_, row, centre, distance| {
            step.groups.add(centre, row);
            step.inertia += distance;
        },
    );
    step
}

/// Each row's nearest centre and its squared distance to it. An incomplete row has NaN for both.
pub fn nearest(rows: Rows<'_>, centres: ArrayView2<'_, f64>) -> (Vec<f64>, Vec<f64>) {
    let (mut labels, mut distances) = (vec![f64::NAN; rows.height()], vec![f64::NAN; rows.height()]);
    Search::new(centres).run(
        rows,
        #[inline(always)]
        |index, _, centre, distance| (labels[index], distances[index]) = (centre as f64, distance),
    );
    (labels, distances)
}

/// Ranks centres by `‖c − o‖² − 2(x − o)·(c − o)`, which is linear in the row `x`. With the first centre for `o`, data
/// far from zero keeps its digits without being copied.
struct Search {
    centres: Array2<f64>,
    squares: Vec<f64>,
    ranking: Ranking,
}

impl Search {
    fn new(centres: ArrayView2<'_, f64>) -> Self {
        let centres = centres.as_standard_layout().into_owned();
        let shifted = &centres - &centres.row(0);
        let constants = (&shifted * &(&centres + &centres.row(0))).sum_axis(Axis(1));
        let slopes = (shifted * -2.0).t().as_standard_layout().into_owned();
        Self { squares: centres.pow2().sum_axis(Axis(1)).to_vec(), centres, ranking: Ranking { slopes, constants } }
    }

    #[inline(always)]
    fn run(&self, rows: Rows<'_>, mut found: impl FnMut(usize, Row<'_>, usize, f64)) {
        let centres = Rows::Dense(self.centres.view());
        self.ranking.for_each_lowest(
            rows,
            #[inline(always)]
            |index, best| {
                let row = rows.row(index);
                let distance = distance(row, centres.row(best).values, self.squares[best]);
                if !distance.is_nan() {
                    found(index, row, best, distance);
                }
            },
        );
    }
}

#[inline(always)]
fn distance(row: Row<'_>, centre: &[f64], centre_square: f64) -> f64 {
    if row.indices.is_none() {
        return sum_pairs(row.values, centre, |value, centre| (value - centre) * (value - centre));
    }
    let (mut stored, mut covered) = (0.0, 0.0);
    row.for_each(|column, value| {
        stored += (value - centre[column]).powi(2);
        covered += centre[column].powi(2);
    });
    let elsewhere = centre_square - covered;
    if elsewhere > 1e-6 * centre_square {
        return stored + elsewhere;
    }
    // The difference has cancelled, so the columns between the stored ones are summed after all.
    let (mut rest, mut next) = (0.0, 0);
    row.for_each(|column, _| {
        rest += dot(&centre[next..column], &centre[next..column]);
        next = column + 1;
    });
    stored + rest + dot(&centre[next..], &centre[next..])
}
