//! A thread beside each trainer that says it is alive, and finds out what has become of those that no longer say so.
//!
//! Silence is counted in the watcher's own heartbeats, so a pause of the roster or of the watcher condemns nobody.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use callsheet::telemetry::Explanation;
use callsheet::{Data, ErrorKind, Result, TaskId};
use callsheet_protocol::views::{Found, Inspection, Search, SearchCursor, Stage, TaskDetail};
use callsheet_runtime::{ActorRef, Scope};

use super::seat::{Member, Standing};
use super::{Lineup, Presence};
use crate::TableOptions;

const BEATS_PER_PATIENCE: u32 = 10;
/// A trainer that has not joined may still be starting, or loading its data.
const BEATS_TO_JOIN: u32 = 6 * BEATS_PER_PATIENCE;
const SCHEDULER_PATIENCE: Duration = Duration::from_secs(2);

struct Watch {
    member: Arc<Member>,
    scope: Scope,
    interval: Duration,
    skips_lost_trainers: bool,
}

/// What has become of a trainer that is not heard from.
enum Fate {
    Coming,
    Finished,
    Lost(String),
}

pub(super) fn start(member: Arc<Member>, options: &TableOptions) -> Result<JoinHandle<()>> {
    let watch = Watch {
        scope: ActorRef::from(&member.roster).scope(),
        member,
        interval: options.patience / BEATS_PER_PATIENCE,
        skips_lost_trainers: options.skip_lost_trainers || !options.consistency.holds_pushes(),
    };
    // It ends with an error only when the table or the cluster has gone, which the trainer learns by itself.
    Ok(std::thread::Builder::new().name("table-watch".into()).spawn(move || drop(watch.run()))?)
}

impl Watch {
    fn run(&self) -> Result<()> {
        let member = &*self.member;
        // For each trainer, what was last seen of it and for how many beats.
        let mut silences: Vec<((Presence, u64), u32)> = Vec::new();
        let mut beats_since_drop = 0;
        loop {
            let (lineup, beats) = member.roster.beat(member.trainer).take()?;
            member.relay_if_new(&lineup);
            silences.resize(beats.len(), ((Presence::Away, 0), 0));
            for (trainer, (last, silence)) in silences.iter_mut().enumerate() {
                let seen @ (presence, _) = (lineup.presences[trainer], beats[trainer]);
                (*last, *silence) = (seen, if *last == seen { *silence + 1 } else { 0 });
                let limit = if presence == Presence::Expected { BEATS_TO_JOIN } else { BEATS_PER_PATIENCE };
                if *silence >= limit {
                    *silence = 0;
                    if presence.is_awaited() && !lineup.lost.contains_key(&trainer) {
                        self.look_into(trainer, &lineup)?;
                    }
                }
            }
            let mut standing = member.standing.lock();
            if *standing == Standing::Seated && lineup.misses(member.trainer) {
                // Sent under the lock, so that it cannot overtake this trainer's leaving.
                member.roster.come_back(member.trainer);
            }
            let goes_on = |standing: &mut Standing| matches!(standing, Standing::Seated | Standing::Dropped(_));
            member.has_changed.wait_while_for(&mut standing, goes_on, self.interval);
            let now = *standing;
            drop(standing);
            match now {
                Standing::Seated => {}
                // Its task goes on, so it was dropped on purpose.
                Standing::Dropped(_) if beats_since_drop == BEATS_PER_PATIENCE => return member.leave(),
                Standing::Dropped(_) => beats_since_drop += 1,
                Standing::Failed(clock) => return member.roster.suspend(member.trainer, clock).take(),
                Standing::Left => return Ok(()),
            }
        }
    }

    fn look_into(&self, trainer: usize, lineup: &Lineup) -> Result<()> {
        let roster = &self.member.roster;
        let tasks = roster.tasks().take()?;
        let fate = match (lineup.presences[trainer], tasks.get(&trainer)) {
            (Presence::Expected, _) => self.fate_of_newcomer(&tasks),
            (_, Some(&task)) => self.fate_of_task(task),
            (_, None) => Ok(Fate::Lost(format!("has been silent for {:?}", self.interval * BEATS_PER_PATIENCE))),
        };
        let changed = match fate {
            // The scheduler may be restarting.
            Err(_) => return Ok(()),
            Ok(Fate::Coming) => {
                tracing::info!("waiting for trainer {trainer}, whose task is queued or starting");
                return Ok(());
            }
            Ok(Fate::Finished) => roster.leave(trainer, 0),
            Ok(Fate::Lost(cause)) if self.skips_lost_trainers => {
                tracing::warn!("trainer {trainer} {cause}; the others go on without it");
                roster.leave(trainer, 0)
            }
            Ok(Fate::Lost(cause)) => roster.lose(trainer, cause),
        };
        changed.take().map(|lineup| self.member.relay_if_new(&lineup))
    }

    fn ask<T: Data>(&self, inspection: Inspection) -> Result<T> {
        self.scope.inspect(inspection).take(Some(Instant::now() + SCHEDULER_PATIENCE))
    }

    fn fate_of_task(&self, task: TaskId) -> Result<Fate> {
        match self.ask::<TaskDetail>(Inspection::Task(task)).map(|detail| detail.task.state) {
            Ok(Stage::Waiting | Stage::Queued | Stage::Processing) => Ok(Fate::Coming),
            Ok(Stage::Done) => Ok(Fate::Finished),
            Ok(Stage::Failed) => Ok(Fate::Lost(format!("is gone, since its task {task} has failed"))),
            Ok(Stage::Cancelled) => Ok(Fate::Lost(format!("is gone, since its task {task} was cancelled"))),
            Err(error) if error.kind() == ErrorKind::NotFound => {
                Ok(Fate::Lost(format!("is gone with its task {task}")))
            }
            Err(error) => Err(error),
        }
    }

    /// Which task it will be is unknown, so it may come for as long as any other task of the job can get on.
    fn fate_of_newcomer(&self, trainers: &BTreeMap<usize, TaskId>) -> Result<Fate> {
        let mut search = Search { job: Some(self.scope.job()), limit: 100, ..Search::default() };
        while !self.skips_lost_trainers && !matches!(search.after, Some(SearchCursor::Finished(_))) {
            let found: Found = self.ask(Inspection::Tasks(Box::new(search.clone())))?;
            for task in found.tasks.iter().filter(|task| !trainers.values().any(|&known| known == task.id)) {
                // The explanation of one that is blocked goes on to what it waits for.
                let is_at_work =
                    || self.ask::<Explanation>(Inspection::Explain(task.id)).map(|why| why.reasons.len() == 1);
                if task.state == Stage::Queued || (task.state == Stage::Processing && is_at_work()?) {
                    return Ok(Fate::Coming);
                }
            }
            search.after = found.next.or(Some(SearchCursor::Finished(0)));
        }
        Ok(Fate::Lost(format!("has not joined in {:?}", self.interval * BEATS_TO_JOIN)))
    }
}
