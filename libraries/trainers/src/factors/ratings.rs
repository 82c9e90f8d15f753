//! Gives each user and item a key, and puts ratings in the form that trainers read.

use std::collections::BTreeMap;

use callsheet::{Remote, Result, Task};
use callsheet_files::{Block, Dataset, Labels, raw};
use serde::{Deserialize, Serialize};

use crate::invalid;
use crate::run::{Census, Moments, Share, survey};

#[derive(Serialize, Deserialize)]
struct Partial {
    census: Census,
    /// The ratings of each user, and of each item.
    counts: [BTreeMap<String, u64>; 2],
    moments: Moments,
    range: [f64; 2],
}

/// The users have the first keys and the items the rest, each in the order of their ids.
#[derive(Serialize, Deserialize)]
pub(super) struct Vocabulary {
    pub census: Census,
    pub ids: [Vec<String>; 2],
    /// The ratings of each key.
    #[serde(with = "raw")]
    pub counts: Vec<f32>,
    pub mean: f64,
    /// The ratings' standard deviation, unless all are equal.
    pub scale: f64,
    pub range: [f64; 2],
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Ratings {
    #[serde(with = "raw")]
    pub keys: Vec<[u32; 2]>,
    /// With mean 0 and variance 1.
    #[serde(with = "raw")]
    pub values: Vec<f32>,
}

impl Ratings {
    pub const ROW_BYTES: u64 = 12;
}

impl Partial {
    fn new(census: Census) -> Self {
        Self { census, counts: Default::default(), moments: Moments::default(), range: [f64::MAX, f64::MIN] }
    }

    fn include(&mut self, moments: Moments, [low, high]: [f64; 2]) {
        self.moments.merge(moments);
        self.range = [self.range[0].min(low), self.range[1].max(high)];
    }
}

#[callsheet::task(version = "1")]
fn survey_ratings(block: &Block) -> Partial {
    let complete = block.complete_rows();
    let mut partial = Partial::new(Census::of(block, &complete));
    complete.targets().column(0).iter().for_each(|&rating| partial.include(Moments::of(rating), [rating; 2]));
    for (labels, named) in complete.labels().iter().zip(&mut partial.counts) {
        let mut counts = vec![0; labels.names().len()];
        labels.codes().iter().for_each(|&code| counts[code as usize] += 1);
        *named = labels.names().iter().cloned().zip(counts).filter(|&(_, count)| count > 0).collect();
    }
    partial
}

#[callsheet::task(version = "1")]
fn merge_rating_surveys(partials: Vec<&Partial>) -> Partial {
    let mut merged = Partial::new(Census::default());
    for partial in partials {
        merged.census.append(&partial.census);
        merged.include(partial.moments, partial.range);
        for (own, more) in merged.counts.iter_mut().zip(&partial.counts) {
            more.iter().for_each(|(id, count)| *own.entry(id.clone()).or_default() += count);
        }
    }
    merged
}

#[callsheet::task(version = "1")]
fn number_ids(survey: &Partial) -> Vocabulary {
    let deviation = survey.moments.deviation();
    Vocabulary {
        census: survey.census.clone(),
        ids: survey.counts.each_ref().map(|counts| counts.keys().cloned().collect()),
        counts: survey.counts.iter().flat_map(BTreeMap::values).map(|&count| count as f32).collect(),
        mean: survey.moments.mean,
        scale: if deviation == 0.0 { 1.0 } else { deviation },
        range: survey.range,
    }
}

/// The position among the sorted `ids` of each of the labels' names.
fn positions(labels: &Labels, ids: &[String]) -> Vec<Option<usize>> {
    labels.names().iter().map(|name| ids.binary_search(name).ok()).collect()
}

#[callsheet::task(version = "1")]
pub(super) fn encode_ratings(block: &Block, share: Share, vocabulary: &Vocabulary) -> Ratings {
    let (labels, mut ratings) = (block.labels(), Ratings::default());
    let positions = [0, 1].map(|side| positions(&labels[side], &vocabulary.ids[side]));
    for row in share.rows(block) {
        let position = |side: usize| positions[side][labels[side].codes()[row] as usize].unwrap_or(0);
        ratings.keys.push([position(0) as u32, (vocabulary.ids[0].len() + position(1)) as u32]);
        ratings.values.push(((block.targets()[(row, 0)] - vocabulary.mean) / vocabulary.scale) as f32);
    }
    ratings
}

impl Vocabulary {
    /// The vocabulary, here and on the cluster.
    pub fn of(data: &Dataset) -> Result<(Self, Remote<Self>)> {
        let schema = data.schema();
        if schema.labels.len() < 2 || schema.targets.is_empty() {
            return Err(invalid("factors need users and items as two columns of labels, and ratings as a target"));
        }
        let survey = survey(data, |block| survey_ratings.bind(block), merge_rating_surveys)?;
        let shared = data.client().submit(number_ids, survey);
        let own = shared.wait()?;
        own.census.check()?;
        if !own.scale.powi(2).is_normal() {
            return Err(invalid(format!("`{}` has infinite, huge or tiny ratings; scale it", schema.targets[0])));
        }
        Ok((own, shared))
    }

    /// A key's side, and its number of ratings.
    #[inline]
    pub fn describe(&self, key: u64) -> (usize, f32) {
        (usize::from(key as usize >= self.ids[0].len()), self.counts[key as usize])
    }
}
