//! Peers joining and leaving, which nearly every part has to hear of, in the right order.

use std::time::Duration;

use callsheet_protocol::ids::PeerId;
use callsheet_protocol::messages::{Admission, Inventory, Join};

use super::Machine;
use crate::core::Effect;
use crate::recovery::{are_all_workers_silent, judge_silence};

impl Machine {
    /// Admits a client or worker. The answer must reach it before any effect does.
    pub fn join(&mut self, now: Duration, join: Join) -> Admission {
        self.core.set_time(now);
        let is_back = join.returning_as.is_some();
        let admitted = match join.returning_as {
            Some(id) => self.core.rejoin(id, &join),
            None => self.core.admit_newcomer(join),
        }?;
        self.companion.on_linked(&self.core, admitted.id);
        if is_back {
            // Their answers would come twice, since the peer asks again.
            self.retirements.forget_peer(admitted.id);
            self.coordination.on_cut(admitted.id);
            self.actors.repeat_backup_orders(&mut self.core, admitted.id);
        } else if self.core.workers().contains_key(&admitted.id) {
            self.actors.add_host(admitted.id);
            self.packages.on_worker_joined(&mut self.core, admitted.id);
            self.questions.send_kept_broadcasts(&mut self.core, admitted.id);
            self.on_worker_available();
        }
        self.stalls.invalidate();
        self.settle();
        Ok(admitted)
    }

    pub(super) fn on_inventory(&mut self, id: PeerId, inventory: Inventory) {
        if self.core.awaits_inventory(id) {
            self.core.reconcile_tasks(id, &inventory);
            // Copies that were lost with the old link must not count against the worker once it is available.
            while let Some(notice) = self.core.next_notice() {
                self.on_notice(notice);
            }
            self.actors.reconcile(&mut self.core, id, inventory.actors.into_iter().collect(), &inventory.backups);
            self.questions.repeat(&mut self.core, id);
            self.retirements.drain(&mut self.core, &mut self.actors, id);
            self.core.reopen_window(id);
            self.on_worker_available();
        }
    }

    /// For when a worker has joined, or has come back.
    fn on_worker_available(&mut self) {
        self.core.ask_for_programs();
        self.replicas.on_worker_joined();
        self.actors.place_waiting(&mut self.core);
        self.actors.improve_backups(&mut self.core);
        self.core.answer_awaited_workers();
    }

    pub(super) fn on_cut(&mut self, id: PeerId) {
        match self.core.peers().get(&id) {
            Some(peer) if peer.runs_tasks => self.on_left(id),
            Some(_) => {
                self.core.unlink(id);
                self.coordination.on_cut(id);
            }
            None => {}
        }
    }

    pub(super) fn on_beat(&mut self, is_synced: bool) {
        let silent = self.core.beat(is_synced);
        let is_total = are_all_workers_silent(&self.core);
        for &id in &silent {
            if judge_silence(&mut self.core, &self.actors, id, is_total) {
                self.dismiss(id, "");
            }
        }
        self.outage.announce(&mut self.core, &silent);
        self.core.retry_slowly();
        self.coordination.review(self.core.now(), |task| self.core.may_run(task), |held| self.core.size_of(held));
    }

    pub(super) fn dismiss(&mut self, id: PeerId, reason: &str) {
        self.core.out.push(Effect::Disconnect(id, reason.to_owned()));
        self.on_left(id);
    }

    pub(super) fn on_left(&mut self, id: PeerId) {
        let was_companion = self.core.companion() == Some(id);
        let Some(peer) = self.core.remove_peer(id) else { return };
        self.companion.on_left(&mut self.core, id, was_companion);
        self.packages.forget_peer(id);
        self.coordination.on_left(id);
        self.retirements.forget_peer(id);
        let Some(worker) = self.core.remove_worker(id) else { return self.core.release_peer(id, peer) };
        // First every record stops naming the worker; only then is it safe to decide anything.
        self.retirements.report_departure(&mut self.core, id, &worker);
        self.placement.forget_worker(id);
        self.actors.remove_host(&mut self.core, &worker);
        self.core.recover_work_of(&worker);
        self.questions.excuse(&mut self.core, id, &worker.name);
        self.actors.recover_actors_of(&mut self.core, &worker);
        self.core.release_peer(id, peer);
        let executors = self.core.peers().iter().filter(|(_, peer)| peer.presence.parent == Some(id));
        for executor in executors.map(|(id, _)| *id).collect::<Vec<_>>() {
            self.dismiss(executor, "");
        }
    }
}
