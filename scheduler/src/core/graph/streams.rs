//! Generators, and the tasks that stand for their items.
//!
//! A generator goes on only while a later item is waited for, which is its back-pressure. It is its items' lineage: for
//! one that is lost it runs again, and passes over those that nobody waits for.

use std::collections::BTreeSet;

use callsheet_protocol::buffer::{Buffer, Payload};
use callsheet_protocol::ids::{PeerId, Run};
use callsheet_protocol::messages::{Mark, Offer, Product, ToClient};
use callsheet_protocol::{Error, ErrorKind, Result};
use rustc_hash::FxHashMap;

use super::{State, TaskKey};
use crate::core::Core;
use crate::journal::record::{Progress, Record};

#[derive(Default)]
pub struct Streams {
    /// Of the generators that have an offer or a waiting item.
    active: FxHashMap<TaskKey, Stream>,
    /// The furthest of each generator, and that of each item which may have to be made again.
    pub marks: FxHashMap<TaskKey, Mark>,
}

#[derive(Default)]
struct Stream {
    /// With their indices. They are not among the generator's waiters, which are only cleared when it ends.
    waiting: BTreeSet<(u32, TaskKey)>,
    latest: Option<Offered>,
}

struct Offered {
    offer: Offer,
    peer: PeerId,
    /// Until it has been answered.
    request: Option<u64>,
    is_parked: bool,
}

impl Streams {
    pub fn is_empty(&self) -> bool {
        self.active.is_empty() && self.marks.is_empty()
    }

    pub fn is_waiting(&self, (generator, index): (TaskKey, u32), item: TaskKey) -> bool {
        self.active.get(&generator).is_some_and(|stream| stream.waiting.contains(&(index, item)))
    }

    /// How many items the generator has, once it has said so.
    pub fn length(&self, generator: TaskKey) -> Option<u32> {
        self.marks.get(&generator).filter(|mark| mark.is_end).map(|mark| mark.count)
    }
}

impl Core {
    /// The generator and the index, if the task is an item.
    pub fn item_of(&self, key: TaskKey) -> Option<(TaskKey, u32)> {
        let (&[part], &[generator]) = (self.parts_of(key), &*self.tasks[key].inputs) else { return None };
        self.kinds[self.tasks[key].kind].spec.functions.is_empty().then_some((generator, part.index))
    }

    /// Whether the generator waits for its reader.
    pub fn is_held_back(&self, generator: TaskKey) -> bool {
        self.graph.streams.active.get(&generator).is_some_and(|stream| stream.waiting.is_empty())
    }

    pub(super) fn await_item(&mut self, (generator, index): (TaskKey, u32), item: TaskKey) {
        self.graph.streams.active.entry(generator).or_default().waiting.insert((index, item));
        self.graph.tasks_to_review.push(generator);
    }

    /// For a generator that has settled.
    pub(super) fn take_waiting_items(&mut self, generator: TaskKey) -> impl Iterator<Item = TaskKey> + use<> {
        self.graph.streams.active.remove(&generator).into_iter().flat_map(|stream| stream.waiting).map(|(_, item)| item)
    }

    /// Follows a generator or an item that is no longer on its way.
    pub(super) fn leave_stream(&mut self, key: TaskKey) {
        if self.graph.streams.active.is_empty() {
            return;
        }
        let (generator, index) = self.item_of(key).unwrap_or((key, 0));
        let Some(stream) = self.graph.streams.active.get_mut(&generator) else { return };
        stream.waiting.remove(&(index, key));
        let withdrawn = stream.latest.take_if(|_| key == generator);
        if stream.waiting.is_empty() && stream.latest.is_none() {
            self.graph.streams.active.remove(&generator);
        }
        if let Some(Offered { peer, request: Some(request), .. }) = withdrawn {
            self.answer(peer, request, superseded());
        }
        self.graph.tasks_to_review.push(generator);
    }

    pub fn on_offer(&mut self, peer: PeerId, request: u64, mut offer: Offer) {
        // After a loss of power, another worker may still have a run of the same number.
        let worker = self.peers[&peer].presence.parent.unwrap_or(peer);
        let is_assigned = |key: &&TaskKey| {
            self.is_current(**key, offer.run)
                && matches!(self.tasks[**key].state, State::Assigned(host) if host == worker)
        };
        let Some(&key) = self.task_keys.get(&offer.run.task).filter(is_assigned) else {
            return self.answer(peer, request, superseded());
        };
        if !self.kinds[self.tasks[key].kind].spec.options.is_generator {
            let error = Error::new(ErrorKind::Invalid, "a generator must be started with `stream`, not `submit`");
            return self.answer(peer, request, Err::<(), _>(error));
        }
        if self.graph.streams.marks.get(&key).is_some_and(|furthest| !furthest.agrees_with(offer.mark)) {
            self.answer(peer, request, superseded());
            return self.fail_as_diverged(key);
        }
        let latest = &mut self.graph.streams.active.entry(key).or_default().latest;
        // An earlier scheduler may have had that copy freed.
        offer.stored_as.take_if(|run| latest.as_ref().is_none_or(|before| before.offer.stored_as != Some(*run)));
        let before = latest.replace(Offered { offer, peer, request: Some(request), is_parked: false });
        if let Some(Offered { peer: other, request: Some(unanswered), .. }) = before
            && (other, unanswered) != (peer, request)
        {
            self.answer(other, unanswered, superseded());
        }
        self.serve_stream(key);
    }

    /// The generator's offer, if it is still good, with the first item that is waited for.
    fn present_offer(&mut self, generator: TaskKey) -> Option<(&mut Offered, Option<(u32, TaskKey)>)> {
        let Offered { offer, peer, .. } = self.graph.streams.active.get(&generator)?.latest.as_ref()?;
        // The futures inside an item go with its process.
        if !(self.is_current(generator, offer.run) && self.peers.contains_key(peer)) {
            return None;
        }
        let Stream { waiting, latest } = self.graph.streams.active.get_mut(&generator)?;
        Some((latest.as_mut()?, waiting.first().copied()))
    }

    /// Does what can be done with the generator's offer.
    pub(super) fn serve_stream(&mut self, generator: TaskKey) {
        let Some((offered, first)) = self.present_offer(generator) else { return };
        let (peer, Some(request), Offer { mark, stored_as, .. }) = (offered.peer, offered.request, &offered.offer)
        else {
            return;
        };
        let (mark, stored_as) = (*mark, *stored_as);
        match (first, &offered.offer.item) {
            (Some((index, item)), Some(product)) if mark.count.checked_sub(1) == Some(index) => {
                if product.inline.is_some() {
                    self.deliver(generator, item, peer);
                } else if stored_as != Some(self.tasks[item].run()) {
                    self.tasks[item].attempt += 1;
                    let name = self.tasks[item].run();
                    self.recorder.add(|| Record::Progress(name, Progress::Unfinished));
                    self.answer_offer(generator, Some(name));
                }
            }
            (Some((index, _)), _) if index < mark.count => self.run_again(generator),
            (_, None) => {
                self.set_mark(generator, Mark { is_end: true, ..mark });
                // Its result must not outlast a loss of power without this.
                self.recorder.must_sync = true;
                self.answer_offer(generator, None);
            }
            (Some(_), Some(_)) => self.answer_offer(generator, None),
            (None, Some(_)) => {
                if !std::mem::replace(&mut offered.is_parked, true) {
                    self.out.client(peer, ToClient::Parked(request));
                }
            }
        }
    }

    fn answer_offer(&mut self, generator: TaskKey, store_as: Option<Run>) {
        let Some((offered, _)) = self.present_offer(generator) else { return };
        offered.offer.stored_as = store_as;
        if let (peer, Some(request)) = (offered.peer, offered.request.take()) {
            self.answer(peer, request, Ok(store_as));
        }
    }

    fn deliver(&mut self, generator: TaskKey, item: TaskKey, holder: PeerId) {
        let Some((offered, _)) = self.present_offer(generator) else { return };
        let (mark, Some(product)) = (Mark { is_end: false, ..offered.offer.mark }, offered.offer.item.clone()) else {
            return;
        };
        if self.graph.streams.marks.get(&item).is_some_and(|first| *first != mark) {
            return self.fail_as_diverged(generator);
        }
        if self.graph.streams.marks.get(&generator).is_none_or(|furthest| furthest.count < mark.count) {
            self.set_mark(generator, mark);
            // One that keeps getting further is not what kills its workers.
            self.tasks[generator].deaths = 0;
        }
        if product.inline.is_none() || !product.holds.is_empty() {
            self.set_mark(item, mark);
        }
        self.finish(item, product, holder);
    }

    fn set_mark(&mut self, key: TaskKey, mark: Mark) {
        self.graph.streams.marks.insert(key, mark);
        self.recorder.add(|| Record::Yielded(self.tasks[key].id, mark));
    }

    /// The generator, if `worker` has been asked to store this task's value under the name `result`.
    pub(in crate::core) fn awaited_storer(&mut self, key: TaskKey, worker: PeerId, result: Run) -> Option<TaskKey> {
        let (generator, index) = self.item_of(key)?;
        self.graph.tasks_to_review.push(generator);
        let is_awaited = self.tasks[key].run() == result
            && self.graph.streams.is_waiting((generator, index), key)
            && matches!(self.tasks[generator].state, State::Assigned(host) if host == worker);
        // If the item is needed again later, it has to be stored again.
        self.present_offer(generator)?.0.offer.stored_as.take_if(|name| *name == result)?;
        is_awaited.then_some(generator)
    }

    /// Finishes an item, if this is the copy that it is waiting for.
    pub(in crate::core) fn on_item_stored(&mut self, key: TaskKey, worker: PeerId, result: Run) -> bool {
        if let Some(generator) = self.awaited_storer(key, worker, result) {
            self.deliver(generator, key, worker);
            return matches!(self.tasks[key].state, State::Done(_));
        }
        false
    }

    /// For an item that is ready, since its generator has finished.
    pub fn finish_item(&mut self, item: TaskKey, (generator, index): (TaskKey, u32)) {
        match (&self.tasks[generator].state, self.graph.streams.length(generator)) {
            (State::Done(_), None) => {
                let message = format!("{} has yielded nothing: it is no generator", self.describe_task(generator));
                self.fail(item, &Error::new(ErrorKind::Invalid, message));
            }
            (State::Done(_), Some(length)) if index >= length => {
                let nothing =
                    Product { size: 0, inline: Some(Payload::message_pack(Buffer::default())), holds: vec![] };
                self.finish(item, nothing, PeerId::of(self.tasks[item].id));
            }
            (state, _) => {
                if matches!(state, State::Done(_)) {
                    self.run_again(generator);
                }
                self.evaluate(item);
            }
        }
    }

    /// Has the worker's generators that wait for their readers start again elsewhere.
    pub fn evict_held_back(&mut self, worker: PeerId) {
        let is_here = |key: TaskKey| matches!(self.tasks[key].state, State::Assigned(host) if host == worker);
        let generators =
            self.graph.streams.active.keys().copied().filter(|&key| is_here(key) && self.is_held_back(key));
        BTreeSet::from_iter(generators).into_iter().for_each(|generator| self.run_again(generator));
    }

    /// For a generator that has passed an item which is needed again.
    fn run_again(&mut self, generator: TaskKey) {
        self.leave_state(generator, State::Released);
        self.activate(generator);
    }

    fn fail_as_diverged(&mut self, generator: TaskKey) {
        let message = format!(
            "{} had to run again, and yields other items than before; make it repeatable, by seeding its random \
             numbers and leaving the time out of its items",
            self.describe_task(generator)
        );
        self.fail(generator, &Error::new(ErrorKind::Diverged, message));
    }
}

fn superseded() -> Result<()> {
    Err(Error::new(ErrorKind::Cancelled, "this attempt at the generator is no longer wanted"))
}
