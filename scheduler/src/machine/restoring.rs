//! The order in which the core and the parts are rebuilt from a journal.

use std::collections::BTreeMap;
use std::time::Duration;

use super::Machine;
use crate::coordination::Coordination;
use crate::core::KindKey;
use crate::journal::Image;
use crate::requests::Questions;

impl Machine {
    /// Has an empty machine go on from a journal, and keep it from now on. `loss` says what was dropped of it.
    ///
    /// An [`Event::BatchEnded`](super::Event::BatchEnded) must follow.
    pub fn restore(&mut self, now: Duration, image: Image, loss: Option<String>) {
        self.core.set_time(now);
        let tickets = self.core.restore_counters(&image);
        let Image {
            lives,
            members,
            kinds,
            tasks,
            actors,
            pins,
            programs,
            broadcasts,
            coordination,
            functions_seen,
            ..
        } = image;
        self.core.restore_functions_seen(functions_seen);
        let summary = format!("{} tasks, {} actors and {} peers", tasks.len(), actors.len(), members.len());
        self.questions = Questions::restore(tickets, broadcasts);
        programs.into_values().for_each(|program| self.core.restore_program(program));
        // Each kind keeps one user until the end.
        let kinds: BTreeMap<u64, KindKey> =
            kinds.into_iter().map(|(serial, spec)| (serial, self.core.add_kind(serial, spec))).collect();
        self.record_facts();
        for (id, member) in members {
            let is_retiring = member.is_retiring;
            self.core.restore_member(id, member, &kinds);
            if self.core.workers().contains_key(&id) {
                self.actors.add_host(id);
                if is_retiring {
                    self.retirements.begin_retiring(&mut self.core, id);
                }
            }
        }
        for &kind in kinds.values() {
            self.core.relax_kind(kind);
            self.core.name_program(None, kind);
        }
        let tasks: Vec<_> =
            tasks.into_iter().filter_map(|(id, task)| self.core.restore_task(id, task, &kinds)).collect();
        let holds: Vec<_> = actors
            .into_iter()
            .filter_map(|(id, actor)| self.actors.restore_actor(&mut self.core, id, actor, &kinds))
            .collect();
        holds.into_iter().for_each(|(id, holds)| self.actors.restore_holds(&mut self.core, id, holds));
        let mut orphans = Vec::new();
        let tasks = tasks.into_iter().map(|task| self.core.restore_progress(task, &mut orphans)).collect();
        pins.into_iter().for_each(|(job, pins)| self.core.restore_pins(job, pins));

        self.core.start_recording();
        self.coordination = Coordination::restore(coordination, |peer| self.core.peers().contains_key(&peer));
        self.act_for_coordination();
        self.core.resume_tasks(tasks, orphans);
        self.actors.review_restored(&mut self.core);
        self.settle();
        self.core.finish_restoring(kinds);
        self.stalls.invalidate();
        if lives > 0 {
            self.core.note_incident(format!("the scheduler has started again, and has {summary} from its journal"));
        }
        if let Some(loss) = loss {
            self.core.warn_of_incident(loss);
        }
        self.settle();
    }
}
