//! Runs the transport's own source files with shuttle choosing which thread goes next. A lost wake-up is a deadlock.
//!
//! The claim word gets every interleaving. The pool gets a sample, whose size `CALLSHEET_SCHEDULES` sets.
//! Deadlines, writing and closing are not modelled.
#![cfg(test)]
#![allow(dead_code, unused_imports, reason = "the transport's files do more than is checked here")]

/// Takes the place of the standard one in the files below.
macro_rules! thread_local {
    ($(static $name:ident: $type:ty = const { $initial:expr };)*) => {$(
        static $name: crate::sys::Local<$type> = {
            shuttle::thread_local!(static KEY: $type = $initial;);
            crate::sys::Local(&KEY)
        };
    )*};
}

#[path = "../../../transport/src/gauge.rs"]
mod gauge;
#[path = "../../../transport/src/net"]
mod net {
    mod backlog;
    mod link;
    pub mod park;
    pub mod pool;
    pub use link::{Handler, Link};
}
mod socket;
mod sys;

use std::sync::Arc;
use std::task::{Poll, Waker};

use gauge::{Gauge, Reading};
use net::park::block_on;
use net::{Handler, Link, pool};
use shuttle::scheduler::{PctScheduler, RandomScheduler};
use shuttle::sync::Barrier;
use shuttle::{Config, Runner, thread};
use socket::{self as fork, self as frame, self as wire};
use sys::Mutex;

const SCHEDULES: usize = 1000;
/// Bugs that need up to this many switches at the right moments have a known chance of being found.
const PCT_DEPTH: usize = 3;

#[test]
fn a_task_is_either_claimed_or_taken_back_and_never_claimed_for_an_older_batch() {
    let check = || {
        let worker = Arc::new(Gauge(sys::SharedWord::new(0)));
        worker.set(Reading { batch: 1, started: 0, limit: 3 });
        let gauge = Arc::clone(&worker);
        let executor = thread::spawn(move || (0..3).take_while(|_| gauge.claim(1)).count());
        let left = worker.retract(1);
        // The next batch may follow as soon as all that was left has run.
        let next = Reading { batch: 2, started: 0, limit: 2 };
        let has_next = worker.read().started == left;
        if has_next {
            worker.set(next);
        }
        assert_eq!(executor.join().unwrap(), usize::from(left));
        assert!(left >= 1 && (!has_next || worker.read() == next));
    };
    shuttle::check_dfs(check, None);
}

#[test]
fn jobs_that_wait_for_each_other_all_get_threads() {
    explore(|_, _| {
        // Threads end between rounds. The last needs more than join in at once.
        for jobs in [2, 3, std::thread::available_parallelism().map_or(1, usize::from).max(8) + 1] {
            let barrier = Arc::new(Barrier::new(jobs + 1));
            for barrier in vec![Arc::clone(&barrier); jobs] {
                pool::spawn(move || _ = barrier.wait());
            }
            barrier.wait();
        }
    });
}

#[test]
fn every_caller_gets_its_reply_whoever_reads_the_link() {
    explore(|link, replies| {
        let callers = [0, 1, 2].map(|number| {
            let (link, replies) = (Arc::clone(link), replies.clone());
            thread::spawn(move || {
                socket::arrive(number);
                replies.wait(number, Some(&link));
            })
        });
        callers.into_iter().for_each(|caller| caller.join().unwrap());
        // Nobody waits on the link now, so the pool must have taken it back.
        socket::arrive(3);
        replies.wait(3, None);
    });
}

#[test]
fn a_job_that_a_frame_has_started_can_wait_for_the_next_frame() {
    explore(|_, replies| {
        socket::arrive(REQUEST);
        socket::arrive(0);
        replies.wait(1, None);
    });
}

/// Gives `scenario` a fresh pool with one link, in each of many schedules.
fn explore(scenario: fn(&Arc<Link>, &Replies)) {
    let number = |text: String| text.parse().expect("CALLSHEET_SCHEDULES is a number");
    let schedules = std::env::var("CALLSHEET_SCHEDULES").map_or(SCHEDULES, number);
    let execution = move || {
        sys::forget_pool();
        let replies = Replies::default();
        let link = Link::new(socket::Stream::new(), replies.clone()).unwrap();
        link.resume();
        scenario(&link, &replies);
    };
    Runner::new(RandomScheduler::new_from_seed(0, schedules), Config::new()).run(execution);
    Runner::new(PctScheduler::new_from_seed(0, PCT_DEPTH, schedules), Config::new()).run(execution);
}

/// The frame that starts a job, which waits for reply 0 and then gives reply 1. Any other is the reply of its number.
const REQUEST: usize = usize::MAX;

/// Whether each has arrived, and who waits for it.
#[derive(Clone, Default)]
struct Replies(Arc<[Mutex<(bool, Option<Waker>)>; 4]>);

impl Replies {
    fn give(&self, number: usize) {
        let (_, waiter) = std::mem::replace(&mut *self.0[number].lock(), (true, None));
        if let Some(waker) = waiter {
            waker.wake();
        }
    }

    fn wait(&self, number: usize, link: Option<&Arc<Link>>) {
        let poll = |waker: &Waker| {
            let mut reply = self.0[number].lock();
            reply.1 = Some(waker.clone());
            if reply.0 { Poll::Ready(()) } else { Poll::Pending }
        };
        block_on(link, None, poll).unwrap().unwrap();
    }
}

impl Handler for Replies {
    fn on_frame(&self, link: &Arc<Link>, frame: frame::Frame<'_>) -> Result<(), frame::FrameError> {
        let (this, link) = (self.clone(), Arc::clone(link));
        match *frame {
            REQUEST => pool::spawn(move || {
                this.wait(0, Some(&link));
                this.give(1);
            }),
            number => self.give(number),
        }
        Ok(())
    }

    fn on_close(&self, _: frame::FrameError) {
        unreachable!("nobody closes the link");
    }
}
