//! Runs the cluster until it is at rest, and checks what must hold then.

use std::collections::BTreeSet;
use std::time::Duration;

use callsheet_protocol::ErrorKind;
use callsheet_protocol::messages::ToScheduler;

use crate::world::World;

/// Far longer than any seed's work takes, so this catches both silence and work that goes round in circles.
const PATIENCE: Duration = Duration::from_secs(200);

impl World {
    pub fn settle(&mut self) {
        let deadline = self.net.now + PATIENCE;
        while !(self.step() && self.is_at_rest()) {
            assert!(self.net.now < deadline, "the cluster hangs: {:?}", self.scheduler.status());
        }
    }

    fn is_at_rest(&self) -> bool {
        self.net.is_quiet() && self.clients().all(|(_, client)| client.is_done()) && {
            let tasks = self.scheduler.status().tasks;
            tasks.waiting + tasks.queued + tasks.processing == 0
        }
    }

    pub fn check_stores(&self) {
        for (id, worker) in self.workers() {
            let (held, believed) = (worker.machine.results(), self.scheduler.results_on(id));
            assert_eq!(BTreeSet::from_iter(held), BTreeSet::from_iter(believed), "{id:?} and the scheduler disagree");
            assert!(worker.threads.is_empty(), "a task still runs on {id:?}");
        }
        assert!(self.scheduler.status().workers.iter().all(|worker| worker.assigned == 0), "a run was never answered");
    }

    pub fn dismiss_clients(&mut self) {
        let clients: Vec<_> = self.clients().map(|(id, _)| id).collect();
        clients.into_iter().for_each(|id| self.end_process(id));
        let (survivor, _) = self.workers().next().expect("dead workers are replaced");
        self.named_actors.iter().for_each(|&actor| self.net.tell_scheduler(survivor, ToScheduler::Kill(actor)));
    }

    pub fn check_nothing_is_left(&self) {
        assert!(self.scheduler.is_empty(), "the scheduler leaks: {:?}", self.scheduler.status());
        for (id, worker) in self.workers() {
            assert!(worker.machine.is_empty() && worker.kinds.is_empty() && worker.actors.is_empty(), "{id:?} leaks");
        }
        for (id, _) in self.book.recipes.iter().enumerate().filter(|(_, recipe)| recipe.detached && !recipe.has_run) {
            let causes = [ErrorKind::Failed, ErrorKind::Cancelled, ErrorKind::Lost];
            assert!(causes.iter().any(|&cause| self.book.excuses(id, cause)), "detached recipe {id} never ran");
        }
    }
}
