//! The real record of pending calls, with a model of the rest of a caller.

use std::collections::BTreeMap;

use callsheet_protocol::ids::{ActorId, JobId, Ref, TaskId};
use callsheet_protocol::messages::{ActorLocation, FromHost, Method, Notice, Once, Passed, ToClient};
use callsheet_protocol::{Error, ErrorKind};
use callsheet_runtime::{Pending, new_call};

use crate::client::Context;
use crate::diaries::{Key, pack, unpack};
use crate::network::{Delivery, Input, LinkId};

#[derive(Default)]
pub struct Calls(BTreeMap<ActorId, Route>);

struct Route {
    pending: Pending<u64>,
    /// Entries, each with the task that writes it, if any.
    unanswered: BTreeMap<u64, Option<TaskId>>,
    location: Option<ActorLocation>,
    link: Option<LinkId>,
    is_closed: bool,
}

impl Calls {
    pub fn are_answered(&self) -> bool {
        self.0.values().all(|route| route.pending.is_empty())
    }

    pub fn reach(&self, actor: ActorId) -> bool {
        self.0.contains_key(&actor)
    }

    /// A route outlasts the handles of its actor.
    pub fn actors(&self) -> impl Iterator<Item = Ref> {
        self.0.keys().copied().map(Ref::Actor)
    }

    pub fn awaits(&self, actor: ActorId, entry: u64) -> bool {
        self.0.get(&actor).is_some_and(|route| route.unanswered.contains_key(&entry))
    }

    /// Writes some entries in a diary, without waiting. Some repeat a key.
    pub fn write(&mut self, cx: &mut Context, job: JobId, actor: ActorId) {
        if !self.reach(actor) {
            cx.session.claim(cx.net, Ref::Actor(actor));
        }
        for _ in 0..cx.net.pick(&[1, 1, 5]) {
            let key = cx.net.chance(25).then(|| (job, cx.net.below(3).to_string()));
            let once = key.clone().map(Box::new).map_or(Once::No, Once::Key);
            self.send(cx, actor, key.map(|(job, name)| Key::Given(job, name)), once);
        }
    }

    /// Writes one entry, unless the actor has died. Of those that have the same `key`, only one may ever be written.
    pub fn send(&mut self, cx: &mut Context, actor: ActorId, key: Option<Key>, once: Once) -> Option<u64> {
        let route = self.0.entry(actor).or_insert_with(|| {
            let (unanswered, location, link, is_closed) = Default::default();
            Route { pending: Pending::new(actor, cx.session.id), unanswered, location, link, is_closed }
        });
        let diary = cx.book.diaries.get_mut(&actor).expect("it is a diary");
        let entry = (!route.is_closed).then(|| diary.add(cx.session.id, key))?;
        let writer = if let Once::Numbered(call) = &once { Some(call.task.root) } else { None };
        let call = new_call(Method::Index(0), vec![Passed::One(pack(&[entry]))], once);
        let message = route.pending.add(call, entry, route.link.is_some());
        if let Some(link) = route.link {
            cx.net.request(link, message.clone());
        }
        route.unanswered.insert(entry, writer);
        route.connect(cx);
        Some(entry)
    }

    pub fn on_news(&mut self, cx: &mut Context, news: &ToClient) {
        let (ToClient::Actor { actor, .. } | ToClient::ActorGone(actor)) = news else { return };
        let Some(route) = self.0.get_mut(actor).filter(|route| !route.is_closed) else { return };
        let diary = cx.book.diaries.get_mut(actor).expect("it is a diary");
        match news {
            ToClient::Actor { outcome: Ok(location), .. } => {
                diary.has_started = true;
                if route.pending.enter_epoch(location.epoch) {
                    route.location = Some(*location);
                    if let Some(link) = route.link.take() {
                        cx.net.break_link(link);
                    }
                    route.connect(cx);
                }
            }
            _ => {
                let reason = if let ToClient::Actor { outcome: Err(reason), .. } = news { Some(reason) } else { None };
                diary.death.get_or_insert(reason.map_or("it is gone", Error::message).to_owned());
                (route.is_closed, _) = (true, route.pending.abandon());
                route.unanswered.clear();
            }
        }
    }

    pub fn on_input(&mut self, cx: &mut Context, input: &Input) {
        for (id, route) in &mut self.0 {
            match input {
                Input::Response(_, FromHost::Actor { actor, epoch, sequence, notice: Notice::Reply(reply), .. })
                    if actor == id =>
                {
                    let size = cx.net.pick(&[8, 8, 100_000]);
                    let Some(entry) = route.pending.answer(*epoch, *sequence, size) else { continue };
                    let has_ended =
                        route.unanswered.remove(&entry).flatten().is_some_and(|task| cx.book.ended.contains(&task));
                    let seen = match reply {
                        Ok(reply) => unpack(reply),
                        // The reply to an ended task is dropped, and only a run that no longer counts misses it.
                        Err(error) if error.kind() == ErrorKind::NotFound && has_ended => continue,
                        Err(error) => panic!("writing has failed: {error}"),
                    };
                    cx.book.diaries.get_mut(id).expect("it is a diary").acknowledge(entry, seen);
                    route
                        .link
                        .zip(route.pending.overdue_receipt())
                        .into_iter()
                        .for_each(|(link, receipt)| cx.net.request(link, receipt));
                }
                Input::LinkEnded(link) if route.link == Some(*link) => {
                    route.link = None;
                    cx.net.within(50_000, Delivery::Peer(cx.session.id, Input::Redial(*id)));
                }
                Input::Redial(actor) if actor == id => route.connect(cx),
                _ => {}
            }
        }
    }
}

impl Route {
    fn connect(&mut self, cx: &mut Context) {
        if let Some(location) = self.location.filter(|_| self.link.is_none() && !self.pending.is_empty()) {
            let link = *self.link.insert(cx.net.dial(cx.session.id, location.host.id));
            self.pending.attach(|message| cx.net.request(link, message.clone()));
        }
    }
}
