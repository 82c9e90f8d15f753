//! Adds up the profiler's samples that pass a filter.

use callsheet_protocol::views::{Frame, Profile, ProfileFilter, is_in_span};
use rustc_hash::FxHashMap;

use super::View;
use crate::telemetry::history::jobs::JobKey;
use crate::telemetry::history::profile::{CallTree, Node};

const FRAMES_LISTED_MAX: usize = 5_000;

fn passes_name(filter: &ProfileFilter, name: &str) -> bool {
    filter.name.as_ref().is_none_or(|wanted| wanted == name)
        && filter.span.as_ref().is_none_or(|span| is_in_span(name, span))
}

fn profile_of(frames: Vec<Frame>, since: Option<f64>) -> Profile {
    let roots = frames.iter().filter(|frame| frame.parent.is_none());
    Profile { seconds: roots.fold(0.0, |sum, frame| sum + frame.seconds), since, frames }
}

/// A saved profile has only names to go by.
pub(in crate::telemetry) fn narrowed(profile: &Profile, filter: &ProfileFilter) -> Profile {
    let (mut places, mut frames) = (Vec::<Option<u32>>::new(), Vec::new());
    let is_by_name = filter.actor.is_none() && filter.workers.is_empty() && filter.start.or(filter.stop).is_none();
    for frame in profile.frames.iter().take_while(|_| is_by_name) {
        let parent = frame.parent.and_then(|parent| *places.get(parent as usize)?);
        let is_kept = if frame.parent.is_some() { parent.is_some() } else { passes_name(filter, &frame.name) };
        places.push(is_kept.then_some(frames.len() as u32));
        frames.extend(is_kept.then(|| Frame { parent, ..frame.clone() }));
    }
    profile_of(frames, None)
}

/// Nodes of any jobs' trees, joined where they have the same names all the way.
#[derive(Default)]
struct Merged {
    tree: CallTree,
    places: FxHashMap<(JobKey, u32), u32>,
}

impl Merged {
    fn add(&mut self, job: JobKey, nodes: &[Node], node: u32, seconds: f64) {
        let ancestors = std::iter::successors(Some(node), |node| nodes[*node as usize].parent);
        let new: Vec<_> = ancestors.take_while(|node| !self.places.contains_key(&(job, *node))).collect();
        for node in new.into_iter().rev() {
            let Node { parent, name, .. } = &nodes[node as usize];
            let place = self.tree.node(parent.map(|parent| self.places[&(job, parent)]), None, name);
            self.places.insert((job, node), place);
        }
        self.tree.nodes[self.places[&(job, node)] as usize].seconds += seconds;
    }
}

impl View<'_> {
    /// One job or actor has totals from its start. Anything else comes from the log of the latest samples.
    pub(in crate::telemetry) fn profile(&self, filter: &ProfileFilter) -> Profile {
        let (history, mut merged) = (self.history, Merged::default());
        let job = filter.job.or_else(|| Some(history.actors.records.get(&filter.actor?)?.job));
        let passes = |nodes: &[Node], node: u32| {
            let Node { root, actor, .. } = nodes[node as usize];
            filter.actor.is_none_or(|wanted| actor == Some(wanted)) && passes_name(filter, &nodes[root as usize].name)
        };
        if let Some(job) = job.filter(|_| filter.workers.is_empty() && filter.start.or(filter.stop).is_none()) {
            if let Some(&key) = history.jobs.by_id.get(&job) {
                let nodes = &history.jobs.records[key].calls.nodes;
                let wanted = nodes.iter().zip(0..).filter(|(node, place)| node.seconds > 0.0 && passes(nodes, *place));
                wanted.for_each(|(node, place)| merged.add(key, nodes, place, node.seconds));
            }
            return profile_of(merged.tree.frames(FRAMES_LISTED_MAX), None);
        }
        let (start, stop) = (filter.start.unwrap_or(f64::NEG_INFINITY), filter.stop.unwrap_or(f64::INFINITY));
        let (missed, samples) = history.profile.since(0);
        for sample in samples.filter(|sample| (start..=stop).contains(&sample.time)) {
            let is_on = |name: &String| history.names.worker_names.get(&sample.worker) == Some(name);
            if let Some(record) = history.jobs.records.get(sample.job)
                && job.is_none_or(|job| job == record.id)
                && (filter.workers.is_empty() || filter.workers.iter().any(is_on))
                && passes(&record.calls.nodes, sample.node)
            {
                merged.add(sample.job, &record.calls.nodes, sample.node, sample.seconds.into());
            }
        }
        let oldest = history.profile.get(missed).map(|sample| sample.time);
        profile_of(merged.tree.frames(FRAMES_LISTED_MAX), oldest.filter(|oldest| missed > 0 && *oldest > start))
    }
}
