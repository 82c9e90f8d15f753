//! Says what a group is doing: on its job's board, and to those who wait for it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use callsheet_protocol::views::{ActorView, Inspection};
use callsheet_runtime::{ActorRef, Explainer, Promise, RawFuture, Scope};
use parking_lot::Mutex;

use super::coordinator::{Coordinator, Pace, Roll};
use super::supervisor::settled;
use crate::board::{Cell, Table};
use crate::{Client, ErrorKind, Handle, Remote, Result};

const REFRESH_EVERY: Duration = Duration::from_millis(400);
const LAST_ROLL_PATIENCE: Duration = Duration::from_millis(200);

pub(super) struct Display {
    scope: Scope,
    name: String,
    size: u32,
    groups: Table,
    ranks: Table,
    state: Arc<Mutex<String>>,
    roll: Roll,
    /// The coordinator's next roll, and the scheduler's view of rank 0.
    asked: Option<(Remote<Roll>, Option<RawFuture>)>,
    next_asking: Instant,
}

impl Display {
    pub fn new(scope: &Scope, name: String, size: u32) -> Self {
        let board = Client(scope.clone()).board();
        let (groups, ranks) = (board.table("Groups").with_lasting(true), board.table("Ranks"));
        let (scope, state) = (scope.clone(), Arc::new(Mutex::new("starting".into())));
        Self {
            scope,
            name,
            size,
            groups,
            ranks,
            state,
            roll: Roll::default(),
            asked: None,
            next_asking: Instant::now(),
        }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// A future of this group, whose waits say what the group is doing when they time out.
    pub fn promise(&self) -> (Promise, RawFuture) {
        Promise::new(&self.scope, self.explainer())
    }

    pub fn explainer(&self) -> Explainer {
        let (name, state) = (self.name.clone(), Arc::clone(&self.state));
        Arc::new(move || format!("the group `{name}` is {}", state.lock()))
    }

    /// It never waits. Without a `first` member, the group waits for its arguments.
    pub fn refresh(&mut self, coordinator: &Handle<Coordinator>, attempt: u32, first: Option<&ActorRef>) {
        // The coordinator too may be without a worker, so the scheduler's answer does not wait for its.
        if let Some((roll, view)) = self.asked.take_if(|(_, view)| view.as_ref().is_none_or(RawFuture::is_done)) {
            if roll.is_done() {
                self.roll = roll.wait().unwrap_or_default();
            }
            let state = match view.map(|view| view.take::<ActorView>(None)) {
                None => "waiting for its arguments".to_owned(),
                Some(Ok(view)) if view.state == "waiting" => format!("waiting: {}", view.reason.unwrap_or_default()),
                _ if self.roll.attempt != attempt || self.roll.members.len() < self.size as usize => "starting".into(),
                _ => self
                    .roll
                    .awaited
                    .first()
                    .map_or("running".into(), |rank| format!("running; others wait for rank {rank}")),
            };
            self.show(attempt, state);
        }
        if self.asked.is_none() && Instant::now() >= self.next_asking {
            let view = first.map(|member| self.scope.inspect(Inspection::Actor(member.id())));
            (self.asked, self.next_asking) = (Some((coordinator.roll(), view)), Instant::now() + REFRESH_EVERY);
        }
    }

    pub fn conclude(&mut self, coordinator: &Handle<Coordinator>, attempt: u32, outcome: &Result<()>) {
        let roll = coordinator.roll();
        if settled(&roll.raw, Some(Instant::now() + LAST_ROLL_PATIENCE)) == Some(true) {
            self.roll = roll.wait().unwrap_or_default();
        }
        self.show(
            attempt,
            match outcome {
                Ok(()) => "finished".into(),
                Err(error) if error.kind() == ErrorKind::Cancelled => "ended".into(),
                Err(error) => format!("failed: {}", error.message().lines().next().unwrap_or_default()),
            },
        );
        (0..self.size).for_each(|rank| self.ranks.remove(self.key_of(rank)));
    }

    fn key_of(&self, rank: u32) -> String {
        format!("{rank} of {}", self.name)
    }

    fn show(&self, attempt: u32, state: String) {
        let per_step = |pace: &Pace| pace.seconds_in_steps / pace.steps.max(1) as f64;
        let mut slowest = None;
        for (&rank, (place, pace)) in &self.roll.members {
            let mut cells =
                vec![("worker", Cell::text(&place.worker)), ("processor", Cell::share(pace.processor_share))];
            if pace.steps > 0 {
                cells
                    .extend([("steps", Cell::count(pace.steps)), ("own time per step", Cell::seconds(per_step(pace)))]);
            }
            self.ranks.set(self.key_of(rank), cells);
            // Ranks that do not time their steps keep step with each other, and the slowest waits least.
            let load = (per_step(pace), pace.processor_share);
            if load > slowest.as_ref().map_or((0.0, 0.0), |(most, _)| *most) {
                slowest = Some((load, format!("{rank}, on {}", place.worker)));
            }
        }
        self.groups.set(
            &self.name,
            [
                ("state", Cell::text(&state)),
                ("size", Cell::count(self.size.into())),
                ("restarts", Cell::count(attempt.into())),
                ("checkpoints", Cell::count(self.roll.checkpoints)),
                ("slowest rank", Cell::text(slowest.map(|(_, rank)| rank).unwrap_or_default())),
            ],
        );
        *self.state.lock() = state;
    }
}
