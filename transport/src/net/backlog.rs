//! The pool's waiting jobs, and when they deserve another thread.
//!
//! A job may block, so one that waits must get a thread in the end. But a thread for each of many short jobs would
//! only make them slower. So a few threads join in at once, and more only while few jobs finish.

use std::collections::VecDeque;
use std::time::Duration;

/// Jobs that run at once; others wait their turn. It bounds tasks, lent slots and busy actors together.
pub const JOBS_MAX: usize = 4096;
/// How long after a thread was refused the backlog is reviewed.
pub(super) const REVIEW_DELAY: Duration = Duration::from_millis(1);
/// A backlog is slow if fewer jobs than this finish before its review.
const FINISHED_MIN: usize = 4;
/// Threads that join in between reviews, unless there are more cores.
const RECRUITS_MIN: usize = 8;

/// Whether another thread is to join in.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Help {
    Now,
    /// [`Backlog::review`] must be called after [`REVIEW_DELAY`].
    AfterReview,
    No,
}

pub(super) struct Backlog<Job> {
    queue: VecDeque<Job>,
    running: usize,
    /// Threads that have joined in since it was last empty or slow.
    recruits: usize,
    recruits_max: usize,
    /// Jobs that have finished since a review was asked for, if one has been.
    finished: Option<usize>,
}

impl<Job> Backlog<Job> {
    pub fn new(cores: usize) -> Self {
        Self { queue: VecDeque::new(), running: 0, recruits: 0, recruits_max: cores.max(RECRUITS_MIN), finished: None }
    }

    pub fn push(&mut self, job: Job) {
        self.queue.push_back(job);
    }

    pub fn wanted_help(&mut self) -> Help {
        if self.queue.is_empty() || self.running == JOBS_MAX {
            Help::No
        } else if self.recruits < self.recruits_max {
            Help::Now
        } else if self.finished.is_none() {
            self.finished = Some(0);
            Help::AfterReview
        } else {
            Help::No
        }
    }

    /// The first job of a thread that joins in.
    pub fn join(&mut self) -> Option<Job> {
        if self.recruits == self.recruits_max || self.queue.is_empty() || self.running == JOBS_MAX {
            return None;
        }
        self.recruits += 1;
        self.take()
    }

    /// The next job of a thread that has finished one.
    pub fn finish(&mut self) -> Option<Job> {
        self.running -= 1;
        self.finished.iter_mut().for_each(|finished| *finished += 1);
        self.take()
    }

    pub fn review(&mut self) {
        if self.finished.take().is_some_and(|finished| finished < FINISHED_MIN) {
            self.recruits = 0;
        }
    }

    fn take(&mut self) -> Option<Job> {
        let job = self.queue.pop_front()?;
        self.running += 1;
        if self.queue.is_empty() {
            self.recruits = 0;
        }
        Some(job)
    }
}

#[cfg(test)]
mod tests {
    use std::iter;

    use super::*;

    fn backlog(cores: usize, jobs: usize) -> Backlog<usize> {
        let mut backlog = Backlog::new(cores);
        (0..jobs).for_each(|job| backlog.push(job));
        backlog
    }

    fn recruit(backlog: &mut Backlog<usize>) -> usize {
        iter::from_fn(|| backlog.join()).count()
    }

    #[test]
    fn short_jobs_share_a_thread_for_each_core() {
        let mut backlog = backlog(64, 100_000);
        assert_eq!(recruit(&mut backlog), 64);
        for _ in 0..1000 {
            assert_eq!([backlog.wanted_help(), backlog.wanted_help()], [Help::AfterReview, Help::No]);
            (0..FINISHED_MIN).for_each(|_| _ = backlog.finish());
            backlog.review();
            assert_eq!(recruit(&mut backlog), 0);
        }
    }

    #[test]
    fn jobs_that_block_all_get_threads_up_to_the_limit() {
        let mut backlog = backlog(2, JOBS_MAX + 1);
        let mut threads = recruit(&mut backlog);
        while backlog.wanted_help() == Help::AfterReview {
            backlog.review();
            threads += recruit(&mut backlog);
        }
        assert_eq!((threads, backlog.finish()), (JOBS_MAX, Some(JOBS_MAX)));
    }

    #[test]
    fn a_job_that_finds_none_waiting_starts_at_once() {
        let mut backlog = backlog(2, 0);
        for job in 0..100 {
            backlog.push(job);
            assert_eq!((backlog.wanted_help(), backlog.join()), (Help::Now, Some(job)));
        }
    }
}
