//! The spans by which `CALLSHEET_LOG` follows one job, task, actor or link. Filters name them and their fields.
//!
//! All are at the debug level. Above it, making one is a single load of a global.

use std::net::SocketAddr;

use tracing::level_filters::LevelFilter;
use tracing::{Span, debug_span};

use crate::ids::{JobId, PeerId, Ref};

/// Whether any filter may want a span.
#[inline]
pub fn are_enabled() -> bool {
    LevelFilter::current() >= LevelFilter::DEBUG
}

/// The span of a job.
pub fn job(id: JobId) -> Span {
    debug_span!(parent: None, "job", %id)
}

/// The span of a link that a peer has opened.
pub fn link(peer: PeerId, from: SocketAddr) -> Span {
    debug_span!(parent: None, "link", peer = peer.0, %from)
}

/// The span of a task or an actor, and its job's. A filter sees only spans that are entered, so both are kept.
pub struct Spans(Option<Box<[Span; 2]>>);

impl Spans {
    /// `name` gives the task's function, or the actor's type.
    #[inline]
    pub fn new<'a>(job: JobId, subject: Ref, name: impl FnOnce() -> &'a str) -> Self {
        Self(are_enabled().then(|| open(job, subject, name())))
    }

    /// Runs `work` inside them.
    #[inline]
    pub fn in_scope<T>(&self, work: impl FnOnce() -> T) -> T {
        let _job = self.0.as_deref().map(|[job, _]| job.enter());
        let _subject = self.0.as_deref().map(|[_, subject]| subject.enter());
        work()
    }
}

#[cold]
fn open(id: JobId, subject: Ref, name: &str) -> Box<[Span; 2]> {
    let job = job(id);
    let subject = job.in_scope(|| match subject {
        Ref::Task(id) => debug_span!(parent: &job, "task", %id, function = %name),
        Ref::Actor(id) => debug_span!(parent: &job, "actor", %id, type_name = %name),
    });
    Box::new([job, subject])
}
