//! Averages the chains. Each part of the touched words has a task of its own, so no process sees them all.

use callsheet::{Client, Handle, Result};

use super::chain::{Chain, Standing};
use super::plan::Plan;
use crate::bits::WordSet;
use crate::progress::{Merges, Reporter};
use crate::sparse::Counts;

/// `touched` has, for each of the first chains, the places among `words` that it uploads. Only those are averaged.
#[callsheet::task(version = "1")]
fn average_topics(chains: Vec<Handle<Chain>>, words: &[u32], touched: Vec<WordSet>, topics: usize) -> Result<()> {
    let places: Vec<Vec<u32>> = touched.iter().map(WordSet::to_vec).collect();
    let upload = |(chain, places): (&Handle<Chain>, &Vec<u32>)| {
        chain.upload(places.iter().map(|&place| words[place as usize]).collect::<Vec<_>>())
    };
    let uploads: Vec<_> = chains.iter().zip(&places).map(upload).collect();
    let share = 1.0 / touched.len() as f32;
    let (mut sums, mut absent) = (vec![0.0; words.len() * topics], vec![touched.len(); words.len()]);
    for (upload, places) in uploads.into_iter().zip(&places) {
        for (row, &place) in upload.wait()?.chunks(topics).zip(places) {
            sums[place as usize * topics..].iter_mut().zip(row).for_each(|(sum, count)| *sum += share * count);
            absent[place as usize] -= 1;
        }
    }
    let rest: Vec<f32> = absent.into_iter().map(|chains| chains as f32 * share).collect();
    let downloads: Vec<_> = chains.iter().map(|chain| chain.download(words, &sums, &rest)).collect();
    downloads.into_iter().try_for_each(|download| download.wait())
}

/// Sets every chain to the mean of the first ones, whose standings are given, and returns the topics' totals.
pub fn average(client: &Client, plan: &Plan, chains: &Vec<Handle<Chain>>, standings: &[Standing]) -> Result<Vec<f64>> {
    if let [only] = &chains[..] {
        only.merge_alone().wait()?;
    } else {
        let mut union = WordSet::default();
        standings.iter().for_each(|standing| union.add_all(&standing.touched));
        let submit = |words: &[u32]| {
            let places = |standing: &Standing| {
                (0..).zip(words).filter(|(_, word)| standing.touched.contains(**word)).map(|(place, _)| place).collect()
            };
            let touched: Vec<WordSet> = standings.iter().map(places).collect();
            client.submit(average_topics, (chains, words, touched, plan.setup.topics))
        };
        // Tasks that wait lend out their slots, so only a window keeps their parts from piling up.
        let (mut running, mut outcome) = (client.as_completed(Vec::<callsheet::Remote<()>>::new()), Ok(()));
        for (index, words) in union.to_vec().chunks(plan.part_words).enumerate() {
            if index >= 2 * chains.len() {
                outcome = running.next().map_or(Ok(()), |(_, part)| part.wait());
            }
            if outcome.is_err() {
                break;
            }
            running.push(submit(words));
        }
        // Even after a failure, no part may be left to overwrite what recovery does.
        running
            .map(|(_, part)| part.wait())
            .collect::<Vec<_>>()
            .into_iter()
            .try_fold((), |(), part| part)
            .and(outcome)?;
    }
    let totals = mean_totals(standings, |_, topic| topic);
    client.wait(chains.iter().map(|chain| chain.end_round(&totals)).collect::<Vec<_>>())?;
    Ok(totals)
}

/// Sets every chain to these counts at this step. They have a row for each word of the corpus.
pub fn restore(
    client: &Client,
    plan: &Plan,
    chains: &[Handle<Chain>],
    counts: &Counts,
    words: usize,
    step: u32,
) -> Result<()> {
    let (topics, eta) = (plan.setup.topics, plan.setup.eta);
    client.wait(chains.iter().map(|chain| chain.skip_to(step)).collect::<Vec<_>>())?;
    for part in counts.words().chunks(plan.part_words) {
        let (mut rows, rest) = (vec![eta; part.len() * topics], vec![0.0; part.len()]);
        for (&word, row) in part.iter().zip(rows.chunks_mut(topics)) {
            counts.of_word(word).for_each(|(topic, count)| row[topic] += count);
        }
        client.wait(chains.iter().map(|chain| chain.download(part, &rows, &rest)).collect::<Vec<_>>())?;
    }
    let mut totals = vec![f64::from(eta) * words as f64; topics];
    counts.add_to(&mut totals, 1.0);
    client.wait(chains.iter().map(|chain| chain.end_round(&totals)).collect::<Vec<_>>())
}

/// `number` says what a chain's topic counts as.
fn mean_totals(standings: &[Standing], number: impl Fn(usize, usize) -> usize) -> Vec<f64> {
    let mut totals = vec![0.0; standings.first().map_or(0, |standing| standing.totals.len())];
    for (chain, standing) in standings.iter().enumerate() {
        for (topic, total) in standing.totals.iter().enumerate() {
            totals[number(chain, topic)] += total / standings.len() as f64;
        }
    }
    totals
}

/// The topics' tokens, from totals that include the prior.
pub fn without_prior(totals: &[f64], plan: &Plan, words: usize) -> Vec<f64> {
    totals.iter().map(|total| (total - f64::from(plan.setup.eta) * words as f64).max(0.0)).collect()
}

/// The first chain's counts for these words, which ascend.
pub fn counts(chain: &Handle<Chain>, plan: &Plan, words: &[u32]) -> Result<Counts> {
    let mut counts = Counts::default();
    for part in words.chunks(plan.part_words) {
        counts.append(&chain.counts(part).wait()?);
    }
    Ok(counts)
}

/// Scores the mean of the chains as they are, and with each chain's topics renumbered. It changes none of them.
pub fn compare(
    chains: &[Handle<Chain>],
    plan: &Plan,
    words: usize,
    matches: &[Vec<usize>],
    reporter: &Reporter,
) -> Result<Option<Merges>> {
    let wanted = reporter.wanted_words(words);
    let standings = chains.iter().map(|chain| chain.standing().wait()).collect::<Result<Vec<_>>>()?;
    let each = chains.iter().map(|chain| counts(chain, plan, &wanted)).collect::<Result<Vec<_>>>()?;
    let score = |number: &dyn Fn(usize, usize) -> usize| {
        let (mut mean, mut row) = (Counts::default(), vec![0.0; plan.setup.topics]);
        for (place, &word) in wanted.iter().enumerate() {
            row.fill(0.0);
            for (chain, counts) in each.iter().enumerate() {
                counts.row(place).for_each(|(topic, count)| row[number(chain, topic)] += count / each.len() as f32);
            }
            mean.push_above(word, &row, 0.0);
        }
        reporter.score(&mean, &without_prior(&mean_totals(&standings, number), plan, words), words)
    };
    let renumbered =
        matches.iter().flat_map(|numbers| numbers.iter().enumerate()).filter(|(old, new)| old != *new).count();
    let scores = score(&|_, topic| topic).zip(score(&|chain, topic| matches[chain][topic]));
    Ok(scores.map(|(plain, matched)| Merges { plain, matched, renumbered }))
}
