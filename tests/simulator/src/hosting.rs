//! The real mailbox and backup store, with a model of the rest of a host. Every actor is a diary of the calls that it has run.

use std::collections::BTreeMap;

use callsheet_protocol::buffer::Payload;
use callsheet_protocol::ids::{ActorId, PeerId};
use callsheet_protocol::messages::{
    Backup, BackupFailure, Durability, FromBackup, FromHost, FromWorker, Origin, Place, Snapshot, StartActor, Started,
    ToActor, ToBackup, ToClient, ToHost, ToScheduler, Watched,
};
use callsheet_protocol::{Error, ErrorKind, Result};
use callsheet_worker::backup_store::BackupStore;
use callsheet_worker::mailbox::{Effect, Mailbox, Outcome};

use crate::client::Context;
use crate::diaries::{pack, unpack};
use crate::network::{DISK, Delivery, Input, LinkId, Network};

#[derive(Default)]
pub struct Hosting {
    pub actors: BTreeMap<ActorId, Hosted>,
    pub backup_store: BackupStore,
}

pub struct Hosted {
    id: ActorId,
    pub epoch: u32,
    durability: Durability,
    threads: u32,
    mailbox: Mailbox,
    pub diary: Vec<u64>,
    /// Until it has started from its backup.
    reclaim: Option<Reclaim>,
    /// The caller on each link, and the number of its attachment; and the link of each caller.
    attached: BTreeMap<LinkId, (PeerId, u64)>,
    callers: BTreeMap<PeerId, LinkId>,
    channel: Option<LinkId>,
    is_due: bool,
}

struct Reclaim {
    place: Place,
    term: u32,
    link: Option<LinkId>,
    /// With the number of entries that it is to have.
    arriving: Option<(Backup, u64)>,
}

fn holder(place: Place) -> PeerId {
    if let Place::Worker(holder) = place { holder.id } else { DISK }
}

pub fn keep_backup(net: &mut Network, backup_store: &mut BackupStore, link: LinkId, actor: ActorId, message: ToBackup) {
    let answers: Vec<_> = match message {
        ToBackup::Snapshot(term, snapshot) => {
            backup_store.store(actor, term, *snapshot).map(FromBackup::Held).into_iter().collect()
        }
        ToBackup::Log(term, index, entry) => {
            backup_store.append(actor, term, index, entry).map(FromBackup::Held).into_iter().collect()
        }
        ToBackup::Reclaim(term) => match backup_store.reclaim(actor, term).cloned() {
            Some(Backup { snapshot, entries }) => {
                let first = FromBackup::Snapshot(Some(Box::new(snapshot)), entries.len() as u64);
                [first].into_iter().chain(entries.into_iter().map(FromBackup::Entry)).collect()
            }
            None => vec![FromBackup::Snapshot(None, 0)],
        },
    };
    answers.into_iter().for_each(|answer| net.respond(link, FromHost::Backup(answer)));
}

impl Hosting {
    pub fn start(&mut self, cx: &mut Context, StartActor { actor: id, epoch, spec, origin, .. }: StartActor) {
        let (durability, (diary, reclaim, attached, callers, channel, is_due)) =
            (spec.options.durability, Default::default());
        let (mailbox, threads) = (Mailbox::new(durability), spec.options.threads);
        let mut hosted =
            Hosted { id, epoch, durability, threads, mailbox, diary, reclaim, attached, callers, channel, is_due };
        match origin {
            Origin::Backup(place, term) => {
                hosted.reclaim = Some(Reclaim { place, term, link: None, arriving: None });
                hosted.redial(cx);
            }
            _ if !cx.book.diaries.contains_key(&id) && cx.net.chance(10) => {
                hosted.report(cx, Err(Error::new(ErrorKind::Failed, "no")));
            }
            _ => {
                hosted.mailbox.open(Vec::new());
                hosted.report(cx, Ok(Started::default()));
            }
        }
        assert!(self.actors.insert(id, hosted).is_none(), "actor {id} was started twice");
    }

    /// The slots that its actors hold.
    pub fn threads(&self) -> u32 {
        self.actors.values().map(|hosted| hosted.threads).sum()
    }

    pub fn save_backup(&mut self, cx: &mut Context, start: &StartActor) {
        let (actor, &Origin::Backup(_, term)) = (start.actor, &start.origin) else { panic!("it has no backup") };
        let Backup { snapshot, entries } = self.backup_store.reclaim(actor, term).expect("its holder has it").clone();
        let first = snapshot.index + 1;
        cx.book.disk.store(actor, term, snapshot);
        (first..).zip(entries).for_each(|(index, entry)| _ = cx.book.disk.append(actor, term, index, entry));
        cx.send(ToScheduler::BackedUp { actor, term, outcome: Ok(()) });
    }

    pub fn on_news(&mut self, cx: &mut Context, news: &ToClient) {
        for hosted in self.actors.values_mut() {
            match *news {
                ToClient::Backup { actor, epoch, order } if (actor, epoch) == (hosted.id, hosted.epoch) => {
                    hosted.mailbox.on_order(order);
                }
                ToClient::PeerLeft(caller) => {
                    hosted.callers.remove(&caller);
                    hosted.mailbox.on_ended(Watched::Peer(caller));
                }
                ToClient::JobEnded(job) => hosted.mailbox.on_ended(Watched::Job(job)),
                ToClient::TasksEnded(actor, ref tasks) if actor == hosted.id => {
                    cx.book.ended.extend(tasks);
                    hosted.mailbox.on_tasks_ended(tasks.clone());
                }
                _ => continue,
            }
            hosted.carry_out(cx);
        }
    }

    pub fn on_input(&mut self, cx: &mut Context, input: Input) {
        if let Input::Request(link, ToHost::Backup(actor, message)) = input {
            return keep_backup(cx.net, &mut self.backup_store, link, actor, message);
        }
        for hosted in self.actors.values_mut() {
            match &input {
                Input::Request(link, ToHost::Actor(id, message)) if *id == hosted.id => {
                    hosted.on_call(*link, message.clone())
                }
                Input::Response(link, FromHost::Backup(answer)) => hosted.on_answer(cx, *link, answer.clone()),
                Input::LinkEnded(link) => hosted.on_link_ended(cx, *link),
                Input::Redial(id) if *id == hosted.id => hosted.redial(cx),
                Input::Serve(id) if *id == hosted.id => hosted.serve(cx),
                _ => continue,
            }
            hosted.carry_out(cx);
        }
    }
}

impl Hosted {
    fn report(&self, cx: &mut Context, outcome: Result<Started>) {
        cx.send(ToScheduler::Worker(FromWorker::ActorStarted { actor: self.id, epoch: self.epoch, outcome }));
    }

    fn on_call(&mut self, link: LinkId, message: ToActor) {
        if let ToActor::Attach { caller, epoch, number, .. } = message {
            if epoch == self.epoch && self.mailbox.on_message(caller, message) {
                self.attached.insert(link, (caller, number));
                self.callers.insert(caller, link);
            }
        } else if let Some(&(caller, _)) = self.attached.get(&link) {
            self.mailbox.on_message(caller, message);
        }
    }

    fn on_answer(&mut self, cx: &mut Context, link: LinkId, answer: FromBackup) {
        if let (FromBackup::Held(index), Some(order)) =
            (&answer, self.mailbox.order().filter(|_| self.channel == Some(link)))
        {
            return self.mailbox.on_held(order.term, *index);
        }
        let Some(reclaim) = self.reclaim.as_mut().filter(|reclaim| reclaim.link == Some(link)) else { return };
        match (answer, &mut reclaim.arriving) {
            (FromBackup::Snapshot(Some(snapshot), count), arriving) => {
                *arriving = Some((Backup { snapshot: *snapshot, entries: Vec::new() }, count));
            }
            (FromBackup::Entry(entry), Some((backup, _))) => backup.entries.push(entry),
            _ => {
                self.reclaim = None;
                return self.report(cx, Err(Error::new(ErrorKind::Lost, "its backup is gone")));
            }
        }
        if let Some((backup, _)) = reclaim.arriving.take_if(|(backup, count)| backup.entries.len() as u64 == *count) {
            let snapshot_time = Some(backup.snapshot.time);
            (self.reclaim, self.diary) = (None, unpack(&backup.snapshot.state));
            self.mailbox = Mailbox::restore(self.durability, backup, false).expect("a mailbox wrote it");
            while self.run_call() {
                assert!(self.mailbox.take_divergence().is_none(), "the replay of {} gave another reply", self.id);
            }
            self.mailbox.open(Vec::new());
            self.report(cx, Ok(Started { apart: None, snapshot_time }));
        }
    }

    fn on_link_ended(&mut self, cx: &mut Context, link: LinkId) {
        if let Some((caller, number)) = self.attached.remove(&link) {
            self.mailbox.on_detached(caller, number);
        } else if let Some(reclaim) = self.reclaim.as_mut().filter(|reclaim| reclaim.link == Some(link)) {
            (reclaim.link, reclaim.arriving) = (None, None);
            cx.net.within(50_000, Delivery::Peer(cx.session.id, Input::Redial(self.id)));
        } else if let (Some(_), Some(order)) = (self.channel.take_if(|own| *own == link), self.mailbox.order()) {
            self.mailbox.on_connected(order.term, false);
            if cx.net.chance(5) {
                let outcome = Err(BackupFailure::Unreachable);
                cx.send(ToScheduler::BackedUp { actor: self.id, term: order.term, outcome });
            }
            cx.net.within(50_000, Delivery::Peer(cx.session.id, Input::Redial(self.id)));
        }
    }

    fn redial(&mut self, cx: &mut Context) {
        if let Some(Reclaim { place, term, link: link @ None, .. }) = &mut self.reclaim {
            let link = *link.insert(cx.net.dial(cx.session.id, holder(*place)));
            cx.net.request(link, ToHost::Backup(self.id, ToBackup::Reclaim(*term)));
        } else if let Some(order) = self.mailbox.order().filter(|_| self.channel.is_none()) {
            self.channel = Some(cx.net.dial(cx.session.id, holder(order.place)));
            self.mailbox.on_connected(order.term, true);
        }
    }

    fn serve(&mut self, cx: &mut Context) {
        self.is_due = false;
        // Far sooner than a real one would, so that forgetting races with everything else.
        if cx.net.chance(30) {
            self.mailbox.effects.push(Effect::FindEnded(self.mailbox.remembered_tasks()));
        }
        if let Some((term, index, mailbox)) = self.mailbox.snapshot() {
            let (time, state) = (cx.net.now.as_secs_f64(), pack(&self.diary));
            let snapshot = Snapshot { index, time, type_name: String::new(), methods: Vec::new(), state, mailbox };
            self.tell_backup(cx, ToBackup::Snapshot(term, Box::new(snapshot)));
        } else if self.run_call() && self.durability != Durability::Plain && cx.net.chance(15) {
            self.mailbox.ask_for_snapshot();
        }
    }

    /// The reply is the whole diary, so that it shows everything that the call came after.
    fn run_call(&mut self) -> bool {
        let Some(call) = self.mailbox.next_call() else { return false };
        self.diary.extend(
            call.arguments.iter().flat_map(|argument| argument.items()).flat_map(|entry: &Payload| unpack(entry)),
        );
        self.mailbox.finish(call, Outcome::Replied(Ok(pack(&self.diary)), true));
        true
    }

    fn tell_backup(&self, cx: &mut Context, message: ToBackup) {
        if let Some(link) = self.channel {
            cx.net.request(link, ToHost::Backup(self.id, message.clone()));
        }
    }

    fn carry_out(&mut self, cx: &mut Context) {
        for effect in std::mem::take(&mut self.mailbox.effects) {
            match effect {
                Effect::Tell(caller, sequence, notice) => {
                    if let Some(&link) = self.callers.get(&caller) {
                        cx.net.respond(
                            link,
                            FromHost::Actor { actor: self.id, epoch: self.epoch, sequence, notice, inside: Vec::new() },
                        );
                    }
                }
                Effect::Connect(_) => {
                    if let Some(link) = self.channel.take() {
                        cx.net.break_link(link);
                    }
                    self.redial(cx);
                }
                Effect::Log(index, entry) => {
                    let term = self.mailbox.order().expect("it logs under an order").term;
                    self.tell_backup(cx, ToBackup::Log(term, index, entry));
                }
                Effect::BackedUp(term) => cx.send(ToScheduler::BackedUp { actor: self.id, term, outcome: Ok(()) }),
                Effect::FindEnded(tasks) => cx.send(ToScheduler::FindEnded(self.id, tasks)),
                Effect::Watch(subject) => cx.session.watch(cx.net, subject),
            }
        }
        if (self.mailbox.has_work() || self.mailbox.wants_snapshot()) && !std::mem::replace(&mut self.is_due, true) {
            let micros = cx.net.pick(&[0, 100, 10_000]);
            cx.net.within(micros, Delivery::Peer(cx.session.id, Input::Serve(self.id)));
        }
    }
}
