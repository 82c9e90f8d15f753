//! Undoes a renumbering of topics, by comparing their signatures: the words in which each is above its own mean.

use ndarray::{Array2, ArrayView1};
use serde::{Deserialize, Serialize};

use crate::bits::WordSet;
use crate::math::lanes::{Lanes, vectorised};

/// The similarities of more topics would take gigabytes.
pub const TOPICS_MAX: usize = 8192;

/// How one set of topics is paired with another.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Matching {
    /// Each keeps its number.
    #[default]
    None,
    /// Each in turn claims the most similar that is still free.
    Greedy,
    /// The pairs have the highest possible similarity in all.
    Optimal,
}

crate::names!(Matching, "matching", None "none", Greedy "greedy", Optimal "optimal");

impl Matching {
    /// For each of `own`, the number of its match in `reference`.
    pub(crate) fn pair(self, own: &[WordSet], reference: &[WordSet]) -> Vec<usize> {
        match self {
            Self::None => (0..own.len()).collect(),
            Self::Greedy => greedy(&vectorised!(similarities(own, reference))),
            Self::Optimal => optimal(&vectorised!(similarities(own, reference))),
        }
    }
}

/// `2·|A ∩ B| − max(|A|, |B|)` for each pair. It is a kernel for the sake of the instruction that counts bits.
#[inline(always)]
#[allow(clippy::extra_unused_type_parameters)]
fn similarities<L: Lanes>(own: &[WordSet], reference: &[WordSet]) -> Array2<i64> {
    let sizes: Vec<u32> = reference.iter().map(|signature| signature.shared_with(signature)).collect();
    let mut similarities = Array2::zeros((own.len(), reference.len()));
    for (row, signature) in own.iter().enumerate() {
        let size = signature.shared_with(signature);
        for (column, other) in reference.iter().enumerate() {
            similarities[(row, column)] =
                2 * i64::from(signature.shared_with(other)) - i64::from(size.max(sizes[column]));
        }
    }
    similarities
}

/// Ties, and the lack of any similarity above zero, go to the lowest free number.
fn greedy(similarities: &Array2<i64>) -> Vec<usize> {
    let mut free: Vec<usize> = (0..similarities.ncols()).collect();
    let claim = |row: ArrayView1<i64>| {
        let best = (0..free.len()).rev().max_by_key(|&place| row[free[place]].max(0));
        free.remove(best.unwrap_or_default())
    };
    similarities.outer_iter().map(claim).collect()
}

/// The Hungarian method: each row in turn enters by the cheapest chain of exchanges that ends at a free column.
fn optimal(similarities: &Array2<i64>) -> Vec<usize> {
    let count = similarities.nrows();
    // One more column holds the row that is entering.
    let (mut owners, mut previous) = (vec![None; count + 1], vec![count; count]);
    let (mut row_prices, mut column_prices) = (vec![0; count], vec![0; count + 1]);
    for entering in 0..count {
        let (mut slack, mut open, mut reached) = (vec![i64::MAX; count], Vec::from_iter(0..count), Vec::new());
        let mut column = count;
        owners[column] = Some(entering);
        while let Some(row) = owners[column] {
            reached.push((row, column));
            for &other in &open {
                let cost = -similarities[[row, other]] - row_prices[row] - column_prices[other];
                if cost < slack[other] {
                    (slack[other], previous[other]) = (cost, column);
                }
            }
            // Among equals a free column ends the search, which keeps many identical topics from taking cubic time.
            let nearest = (0..open.len()).min_by_key(|&place| (slack[open[place]], owners[open[place]].is_some()));
            column = open.remove(nearest.expect("fewer rows have entered than there are columns"));
            let rise = slack[column];
            for &(row, column) in &reached {
                row_prices[row] += rise;
                column_prices[column] -= rise;
            }
            open.iter().for_each(|&other| slack[other] -= rise);
        }
        while column != count {
            owners[column] = owners[previous[column]];
            column = previous[column];
        }
    }
    let mut columns = Vec::from_iter(0..count);
    columns.sort_by_key(|&column| owners[column]);
    columns
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_permutation_beats_the_optimum() {
        fn best(similarities: &Array2<i64>, row: usize, taken: u32) -> i64 {
            let free = (0..similarities.ncols()).filter(|column| taken >> column & 1 == 0);
            let sums =
                free.map(|column| similarities[[row, column]] + best(similarities, row + 1, taken | 1 << column));
            sums.max().unwrap_or(0)
        }
        let mut random = crate::math::random::Random::new(1, []);
        for case in 0..300 {
            let (count, spread) = (1 + case % 7, [2, 10, 1000][case % 3]);
            let similarities = Array2::from_shape_simple_fn((count, count), || random.below(spread) as i64 - 5);
            let mut columns = optimal(&similarities);
            let sum: i64 = columns.iter().enumerate().map(|(row, &column)| similarities[[row, column]]).sum();
            columns.sort_unstable();
            assert_eq!((sum, columns), (best(&similarities, 0, 0), Vec::from_iter(0..count)), "{similarities}");
        }
    }

    #[test]
    fn the_optimum_gives_up_a_claim_that_greed_keeps() {
        let sets = |spans: [std::ops::Range<u32>; 2]| spans.map(WordSet::from_iter);
        let (own, reference) = (sets([2..12, 0..10]), sets([0..10, 5..15]));
        let pairs = [Matching::None, Matching::Greedy, Matching::Optimal].map(|how| how.pair(&own, &reference));
        assert_eq!(pairs, [[0, 1], [0, 1], [1, 0]]);
        assert_eq!(Matching::Greedy.pair(&sets([50..60, 70..80]), &reference), [0, 1]);
    }
}
