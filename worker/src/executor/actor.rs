//! The one actor of an executor. Callers reach it directly, on a port of its own.

use std::net::SocketAddr;
use std::sync::Arc;

use actix::System;
use callsheet_protocol::buffer::Payload;
use callsheet_protocol::messages::{ExecutorConfig, FromExecutor, StartActor, Started};
use callsheet_protocol::{Error, Result};
use callsheet_runtime::Encoded;
use callsheet_transport::gauge::{Gauge, Reading};
use callsheet_transport::net::{bind_endpoint, pool};

use super::Language;
use super::parent::{Command, Parent};
use crate::hosting::{Behaviour, Request, Spawner};
use crate::peers;

pub(super) fn start<L: Language>(
    language: &Arc<L>,
    parent: &Arc<Parent>,
    gauge: &Arc<Gauge>,
    config: &ExecutorConfig,
    mut start: Box<StartActor>,
) {
    let address = match listen(parent, config) {
        Ok(address) => address,
        Err(error) => return parent.link.send(&FromExecutor::ActorStarted(Err(error))),
    };
    if let Some(member) = &mut start.spec.options.group {
        member.host = Some(address.ip());
    }
    let main_thread = Arc::clone(parent);
    let spawner: Spawner = match L::KEEPS_ACTORS_ON_MAIN_THREAD {
        true => Arc::new(move |job| main_thread.add_command(Command::Job(job))),
        false => Arc::new(pool::spawn),
    };
    let (language, gauge, kind) = (Arc::clone(language), Arc::clone(gauge), start.spec.clone());
    let (for_constructor, for_outcome) = (Arc::clone(parent), Arc::clone(parent));
    let build = move |constructor| {
        let inner = language.construct(&for_constructor.node.session, &kind, constructor)?;
        Ok(Box::new(Gauged { inner, gauge, calls: 0, parent: for_constructor }) as Box<dyn Behaviour>)
    };
    let apart = Some((address, parent.node.session.id()));
    let report = move |outcome: Result<Option<f64>>| {
        for_outcome
            .link
            .send(&FromExecutor::ActorStarted(outcome.map(|snapshot_time| Started { apart, snapshot_time })));
    };
    parent.node.actors.start(&parent.node, *start, spawner, build, report);
}

fn listen(parent: &Parent, config: &ExecutorConfig) -> Result<SocketAddr> {
    let ((listener, address), node) = (bind_endpoint(&config.endpoint)?, Arc::clone(&parent.node));
    let credentials = peers::credentials(&config.cluster)?;
    let serve = move || System::new().block_on(peers::serve(listener, credentials, node, None));
    std::thread::Builder::new().spawn(serve)?;
    Ok(address)
}

/// Shows the worker which call is running, so that it can enforce a time limit.
struct Gauged {
    inner: Box<dyn Behaviour>,
    gauge: Arc<Gauge>,
    calls: u32,
    parent: Arc<Parent>,
}

impl Behaviour for Gauged {
    fn serve(&mut self, request: Request) {
        self.calls = self.calls.wrapping_add(1);
        self.gauge.set(Reading { batch: self.calls, started: 1, limit: 1 });
        self.inner.serve(request);
        self.gauge.set(Reading { batch: self.calls, started: 0, limit: 0 });
    }

    fn save(&mut self) -> Result<Option<Encoded>> {
        self.inner.save()
    }

    fn method_names(&self) -> Vec<String> {
        self.inner.method_names()
    }

    fn is_same_reply(&self, first: Payload, again: Payload) -> bool {
        self.inner.is_same_reply(first, again)
    }

    fn starts_afresh(&self) -> bool {
        self.inner.starts_afresh()
    }

    fn end(self: Box<Self>, reason: &Error) {
        self.inner.end(reason);
        // Once this process has left, other actors refuse its calls.
        let _ = self.parent.node.session.flush_calls(None);
        let _ = self.parent.node.session.barrier();
        self.parent.end();
    }
}
