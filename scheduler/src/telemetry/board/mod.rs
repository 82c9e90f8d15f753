//! Keeps what users' code has written to each job's board, within limits. No decision depends on it.

mod curves;
mod rounds;
mod tables;

use callsheet_protocol::Result;
use callsheet_protocol::board::{Contents, Dropped, Entry, JobBoard, Post, Revised, RoundRecord};
use callsheet_protocol::ids::{ActorId, JobId, PeerId};

use super::Telemetry;
use super::history::actors::ActorLog;
use crate::core::Core;

#[derive(Default)]
pub struct Board {
    curves: curves::Curves,
    tables: tables::Tables,
    rounds: rounds::Rounds,
    dropped: Dropped,
    /// From a count over all boards, so it also tells one job's board from another's. It is 0 until the first post.
    revision: u64,
    rounds_revision: u64,
}

impl Board {
    pub fn is_used(&self) -> bool {
        self.revision > 0
    }

    /// Rows go when they are next looked at, which keeps boards out of the ending of actors.
    fn drop_orphaned_rows(&mut self, actors: &ActorLog, revisions: &mut u64) {
        if self.tables.drop_orphans(|owner| is_living(actors, owner)) {
            self.revision = next(revisions);
        }
    }

    fn contents(&self) -> Contents {
        let mut contents = Contents::default();
        (contents.curves, contents.tables) = (self.curves.contents(), self.tables.contents());
        (contents.rounds, contents.dropped) = (self.rounds.records().cloned().collect(), self.dropped);
        contents
    }
}

fn next(revisions: &mut u64) -> u64 {
    *revisions += 1;
    *revisions
}

fn is_living(actors: &ActorLog, actor: ActorId) -> bool {
    actors.records.get(&actor).is_some_and(|record| record.end.is_none())
}

impl Telemetry {
    pub fn on_post(&mut self, core: &Core, peer: PeerId, post: Post) {
        // An ended job still takes its tasks' last words, unless it has been forgotten.
        if !self.jobs.by_id.contains_key(&post.job) && !core.jobs().contains_key(&post.job) {
            return;
        }
        let (record, clock_offset) = (self.record_for(core, post.job), core.seconds() - post.clock);
        let Self { jobs, actors, board_revisions, .. } = self;
        let board = &mut jobs.records[record].board;
        board.revision = next(board_revisions);
        add_dropped(&mut board.dropped, post.dropped);
        let mut has_swept = false;
        for entry in post.entries {
            let mut dropped = Dropped::default();
            match entry {
                Entry::Points { curve, axes, line, trace, is_rerun } => {
                    dropped.points = board.curves.add(curve, &axes, line, trace, is_rerun)
                }
                Entry::Row { owner: Some(owner), .. } if !is_living(actors, owner) => {}
                Entry::Row { table, key, cells: None, .. } => board.tables.remove(&table, &key),
                Entry::Row { table, key, owner, cells: Some(cells) } => {
                    if board.tables.may_refuse(&table) && !std::mem::replace(&mut has_swept, true) {
                        board.drop_orphaned_rows(actors, board_revisions);
                    }
                    dropped = board.tables.set(table, key, owner, cells);
                }
                Entry::Round { number, name, start, stop } => {
                    let mut round = RoundRecord::default();
                    (round.name, round.start) = (name, start + clock_offset);
                    round.stop = stop.map(|stop| stop + clock_offset);
                    dropped.rounds = board.rounds.note((peer, number), round);
                    board.rounds_revision = board.revision;
                }
            }
            add_dropped(&mut board.dropped, dropped);
        }
    }

    /// For a peer that has left.
    pub(super) fn end_rounds_of(&mut self, core: &Core, peer: PeerId) {
        let now = core.seconds();
        for board in self.jobs.records.values_mut().map(|job| &mut job.board) {
            if board.rounds.end_all_of(peer, now) {
                board.revision = next(&mut self.board_revisions);
                board.rounds_revision = board.revision;
            }
        }
    }

    pub(super) fn sweep_board(&mut self, job: JobId) {
        let Self { jobs, actors, board_revisions, .. } = self;
        if let Some(&record) = jobs.by_id.get(&job) {
            jobs.records[record].board.drop_orphaned_rows(actors, board_revisions);
        }
    }

    /// A job that has done nothing yet has an empty board.
    pub(super) fn board_contents(&self, job: JobId) -> Contents {
        self.job_record(job).map(|job| job.board.contents()).unwrap_or_default()
    }

    pub(super) fn job_board(&self, job: Option<JobId>, unless: Option<u64>) -> Result<Revised<JobBoard>> {
        let Some(id) = job.or_else(|| self.newest_board()) else {
            return Ok(revised(0, unless, JobBoard::default));
        };

        if let Some((saved, _)) = self.saved.get(&id) {
            let job = &saved.detail.job;
            let board = || JobBoard { job: Some((id, job.name.clone())), contents: saved.board.clone() };
            return Ok(revised(job.started.to_bits(), unless, board));
        }
        let job = self.job_record(id)?;
        Ok(revised(job.board.revision, unless, || JobBoard {
            job: Some((id, job.name())),
            contents: job.board.contents(),
        }))
    }

    /// The newest rounds of one job or of all, oldest first.
    pub(super) fn rounds(&self, only: Option<JobId>, unless: Option<u64>) -> Revised<Vec<(JobId, RoundRecord)>> {
        let jobs = || self.jobs.records.values().filter(|job| only.is_none_or(|only| only == job.id));
        revised(jobs().map(|job| job.board.rounds_revision).max().unwrap_or(0), unless, || {
            let mut all: Vec<_> =
                jobs().flat_map(|job| job.board.rounds.records().map(|round| (job.id, round))).collect();
            all.sort_by(|a, b| a.1.start.total_cmp(&b.1.start));
            let newest = &all[all.len().saturating_sub(rounds::ROUNDS_KEPT)..];
            newest.iter().map(|&(job, round)| (job, round.clone())).collect()
        })
    }

    /// The newest job that has a board, and one that has not ended if possible.
    pub(super) fn newest_board(&self) -> Option<JobId> {
        let used = self.jobs.records.values().filter(|job| job.board.is_used());
        let newest =
            used.max_by(|a, b| a.ended.is_none().cmp(&b.ended.is_none()).then(a.started.total_cmp(&b.started)));
        let saved = self.saved.values().filter(|(saved, _)| saved.board != Contents::default());
        let saved = || saved.map(|(saved, _)| &saved.detail.job).max_by(|a, b| a.started.total_cmp(&b.started));
        newest.map(|job| job.id).or_else(|| saved().map(|job| job.id))
    }
}

fn revised<T>(revision: u64, unless: Option<u64>, make: impl FnOnce() -> T) -> Revised<T> {
    Revised { revision, value: (unless != Some(revision)).then(make) }
}

fn add_dropped(total: &mut Dropped, more: Dropped) {
    total.points = total.points.saturating_add(more.points);
    total.rows = total.rows.saturating_add(more.rows);
    total.cells = total.cells.saturating_add(more.cells);
    total.rounds = total.rounds.saturating_add(more.rounds);
}
