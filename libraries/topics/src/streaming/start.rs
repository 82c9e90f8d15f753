//! The first topics, from documents alone.
//!
//! From a random start, two true topics often share one found topic while another is found twice, and no later update
//! parts them. So more topics are fitted at first, and the most alike are joined.

use ndarray::Array2;

use super::posterior::{Batch, Prior, fit};
use crate::math::rows::{Rows, flat};
use crate::sparse::Counts;

const ROUNDS: usize = 20;

/// How many topics are fitted at first. Joining costs their cube, and among very many one fault matters little, so
/// then there is no such start.
pub fn spare_topics(topics: usize) -> usize {
    match topics {
        2..=32 => 3 * topics,
        33..=256 => 2 * topics,
        _ => 0,
    }
}

/// The batch's tokens by word and topic, or nothing if there are too many topics for this.
pub fn first_topics(batch: &Batch, prior: &Prior) -> Counts {
    let (topics, mut first) = (prior.totals.len(), Counts::default());
    let spare = spare_topics(topics);
    if spare == 0 {
        return first;
    }
    let wide = Batch { counts: &Rows::zeros(batch.words.len(), spare), ..*batch };

    let wide_prior = Prior { totals: vec![0.0; spare], ..prior.clone() };
    let (by_word, gammas) = fit(&wide, &wide_prior, &first, ROUNDS);
    let (mut by_document, mut sizes) = (Counts::default(), vec![0.0; spare]);
    for document in 0..batch.documents.len() {
        let tokens: Vec<f32> =
            flat(gammas.row(document))[..spare].iter().map(|gamma| gamma - prior.alpha as f32).collect();
        by_document.push_above(document as u32, &tokens, 0.0);
    }
    by_word.add_to(&mut sizes, 1.0);
    let joined = join([products(&by_word, spare), products(&by_document, spare)], sizes, topics);
    let mut row = vec![0.0; topics];
    for (place, &word) in batch.words.iter().enumerate() {
        row.fill(0.0);
        by_word.row(place).for_each(|(topic, count)| row[joined[topic]] += count);
        first.push_above(word, &row, 0.0);
    }
    first
}

/// The inner product of each two topics. Each row is damped by its sum, or the commonest would decide alone.
fn products(counts: &Counts, topics: usize) -> Array2<f64> {
    let (mut products, mut row) = (Array2::zeros((topics, topics)), Vec::new());
    for place in 0..counts.words().len() {
        let sum: f32 = counts.row(place).map(|(_, count)| count).sum();
        row.clear();
        row.extend(counts.row(place).filter(|&(_, count)| count > 0.02 * sum));
        for (&(a, first), &(b, second)) in row.iter().flat_map(|a| row.iter().map(move |b| (a, b))) {
            products[[a, b]] += f64::from(first * second / sum);
        }
    }
    products
}

/// Joins the pair that is smallest and most alike, in words or in documents, until `wanted` topics are left. Returns
/// what each has become.
fn join(mut products: [Array2<f64>; 2], mut sizes: Vec<f64>, wanted: usize) -> Vec<usize> {
    let mut groups: Vec<Vec<usize>> = (0..sizes.len()).map(|topic| vec![topic]).collect();
    while groups.len() > wanted {
        let cost = |a: usize, b: usize| {
            let [words, documents] =
                products.each_ref().map(|of| of[[a, b]] / (of[[a, a]] * of[[b, b]] + 1e-30).sqrt());
            sizes[a] * sizes[b] / (sizes[a] + sizes[b] + 1e-30) / (0.01 + words + documents)
        };
        let pairs = (0..groups.len()).flat_map(|later| (0..later).map(move |earlier| (earlier, later)));
        let costs = pairs.map(|(earlier, later)| (cost(groups[earlier][0], groups[later][0]), earlier, later));
        let Some((_, earlier, later)) = costs.min_by(|a, b| a.0.total_cmp(&b.0)) else { break };
        let members = groups.swap_remove(later);
        let (kept, gone) = (groups[earlier][0], members[0]);
        groups[earlier].extend(members);
        sizes[kept] += sizes[gone];
        for products in &mut products {
            (0..sizes.len()).for_each(|other| products[[kept, other]] += products[[gone, other]]);
            (0..sizes.len()).for_each(|other| products[[other, kept]] += products[[other, gone]]);
        }
    }
    let mut joined = vec![0; sizes.len()];
    for (group, members) in groups.iter().enumerate() {
        members.iter().for_each(|&topic| joined[topic] = group);
    }
    joined
}
