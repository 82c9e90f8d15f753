//! Turns runs into the spans of the task stream. Short runs that follow each other on a lane share one.

use std::sync::Arc;

use callsheet_protocol::ids::TaskId;
use callsheet_protocol::measurements::Timing;
use callsheet_protocol::ring::Ring;
use callsheet_protocol::views::Span;

use super::Spent;
use super::jobs::Group;

/// Seconds. A run, or a pause between two, that is shorter than this is too narrow to be seen alone.
const SHORT: f64 = 0.005;
const MERGED_SECONDS_MAX: f64 = 0.1;
/// Runs on higher lanes are not merged.
const LANES_MAX: usize = 4096;

/// One run.
pub struct Piece<'a> {
    pub group: &'a Group,
    pub task: TaskId,
    pub timing: &'a Timing,
    pub spent: Spent,
    pub end: RunEnd,
}

#[derive(Clone, Copy, PartialEq)]
pub enum RunEnd {
    Returned,
    Failed,
    Cancelled,
}

/// Of each lane of a worker, the span that may still grow.
#[derive(Default)]
pub struct OpenSpans(Vec<Option<Span>>);

impl OpenSpans {
    /// Returns how long the lane stood empty, if the run is short and follows a short one of its job.
    pub fn add(&mut self, worker: &Arc<str>, piece: &Piece, log: &mut Ring<Span>) -> f64 {
        let (lane, start, spent) = (piece.timing.lane as usize, piece.timing.start, &piece.spent);
        if lane >= LANES_MAX {
            log.push(piece.span(worker));
            return 0.0;
        }
        if lane >= self.0.len() {
            self.0.resize(lane + 1, None);
        }
        let is_short = spent.duration() + spent.transfer < SHORT;
        let before = self.0[lane].as_mut().filter(|span| is_short && span.job == piece.group.job);
        let gap = before.as_ref().map_or(0.0, |span| (start - span.stop - spent.transfer).max(0.0));
        if let Some(span) = before
            && (start - span.stop).abs() < SHORT
            && start - span.start < MERGED_SECONDS_MAX
        {
            span.stop = span.stop.max(start + spent.duration());
            span.tasks += 1;
            span.failed += u32::from(piece.end == RunEnd::Failed);
            span.cancelled += u32::from(piece.end == RunEnd::Cancelled);
            span.mixed |= !Arc::ptr_eq(&span.name, &piece.group.name);
            span.transfer += spent.transfer;
            span.compute += spent.compute;
            span.actor_wait += spent.actor_wait;
            span.lent += spent.lent;
            return gap;
        }
        if let Some(span) = self.0[lane].take() {
            log.push(span);
        }
        if is_short {
            self.0[lane] = Some(piece.span(worker));
        } else {
            log.push(piece.span(worker));
        }
        gap
    }

    pub fn close(&mut self, log: &mut Ring<Span>) {
        self.0.drain(..).flatten().for_each(|span| log.push(span));
    }
}

impl Piece<'_> {
    fn span(&self, worker: &Arc<str>) -> Span {
        let Spent { compute, transfer, actor_wait, lent } = self.spent;
        Span {
            worker: Arc::clone(worker),
            lane: self.timing.lane,
            job: self.group.job,
            name: Arc::clone(&self.group.name),
            task: self.task,
            tasks: 1,
            failed: (self.end == RunEnd::Failed).into(),
            cancelled: (self.end == RunEnd::Cancelled).into(),
            mixed: false,
            start: self.timing.start,
            stop: self.timing.start + self.spent.duration(),
            transfer,
            compute,
            actor_wait,
            lent,
        }
    }
}
