//! What the scheduler is told by workers' telemetry, and what it answers to queries.

mod explain;
mod status;

use std::collections::BTreeMap;

use callsheet_protocol::buffer::Payload;
use callsheet_protocol::ids::PeerId;
use callsheet_protocol::measurements::Report;
use callsheet_protocol::messages::{Query, ToClient, ToWorker};
use callsheet_protocol::ring::Ring;
use callsheet_protocol::transfers::{Direction, Transfer, TransferKind, TransferPage};
use callsheet_protocol::views::Inspection;
use callsheet_protocol::{Error, Result};
use serde::Serialize;

use super::{Breach, Machine};

/// Twice what a dashboard shows by default in both directions together.
const TRANSFERS_KEPT: usize = 40_000;
/// Keeps one answer from holding up scheduling for more than a millisecond or two.
const TRANSFERS_PER_PAGE: usize = 2_000;
/// Records can name a worker after it has left.
const WORKER_NAMES_KEPT: usize = 100_000;

pub(super) struct Reports {
    dashboard: Option<String>,
    pid: u32,
    transfers: Ring<Transfer>,
    worker_names: BTreeMap<PeerId, String>,
}

impl Default for Reports {
    fn default() -> Self {
        Self::new(None, 0)
    }
}

impl Reports {
    pub fn new(dashboard: Option<String>, pid: u32) -> Self {
        Self { dashboard, pid, transfers: Ring::new(TRANSFERS_KEPT), worker_names: BTreeMap::new() }
    }

    pub fn remember_worker(&mut self, id: PeerId, name: &str) {
        self.worker_names.insert(id, name.to_owned());
        if self.worker_names.len() > WORKER_NAMES_KEPT {
            self.worker_names.pop_first();
        }
    }

    fn transfer_page(&self, cursor: u64) -> TransferPage {
        let (missed, newer) = self.transfers.since(cursor);
        let left_over = newer.len().saturating_sub(TRANSFERS_PER_PAGE) as u64;
        let mut page = TransferPage::default();
        page.transfers = newer.take(TRANSFERS_PER_PAGE).cloned().collect();
        (page.cursor, page.missed, page.more) = (self.transfers.end() - left_over, missed, left_over > 0);
        page
    }
}

impl Machine {
    pub(super) fn on_report(&mut self, id: PeerId, report: Report) {
        self.out.worker(id, ToWorker::Clock { echo: report.clock, scheduler: self.now.as_secs_f64() });
        self.worker(id).transferred_bytes = (report.incoming_bytes, report.outgoing_bytes);
        for logged in report.transfers {
            let worker = self.reports.worker_names.get(&logged.peer);
            if (logged.direction, logged.kind, worker.is_some()) == (Direction::Incoming, TransferKind::Block, true) {
                self.placement.stealing.learn_bandwidth(logged.total, logged.stop - logged.start);
            }
            let peer = worker.cloned().unwrap_or_else(|| format!("client-{}", logged.peer.0));
            let transfer = logged.named(&self.workers[&id].name, &peer, worker.is_some());
            self.reports.transfers.push(transfer);
        }
    }

    pub(super) fn on_query(&mut self, peer: PeerId, request: u64, query: Query) -> Result<(), Breach> {
        match query {
            Query::Barrier => self.answer(peer, request, Ok(())),
            Query::Inspect(Inspection::Status) => self.answer(peer, request, Ok(self.status())),
            Query::Inspect(Inspection::Explain(task)) => self.answer(peer, request, self.explain(task)),
            Query::Inspect(Inspection::Transfers { cursor }) => {
                self.answer(peer, request, Ok(self.reports.transfer_page(cursor)))
            }
            Query::Ask(workers, question) => self.ask(peer, request, &workers, &question),
            Query::Holdings(tasks) => self.answer(peer, request, Ok(self.holdings(tasks))),
            Query::Restart => self.restart(peer, request),
            Query::Shutdown => {
                self.answer(peer, request, Ok(()));
                self.out.0.push(super::Effect::Stop);
            }
            Query::FindActor(name, function) => self.answer(peer, request, self.find_actor(&name, &function)),
            Query::Workers(count) => {
                self.directory.awaited.insert((count, peer, request));
                self.answer_awaited_workers();
            }
            Query::Spawn(spawn) => {
                let accepted = self.spawn_actor(peer, *spawn)?;
                self.answer(peer, request, accepted);
            }
        }
        Ok(())
    }

    pub(super) fn answer(&mut self, peer: PeerId, request: u64, answer: Result<impl Serialize>) {
        let outcome =
            answer.and_then(|answer| rmp_serde::to_vec(&answer).map_err(Error::other)).map(Payload::message_pack);
        self.out.client(peer, ToClient::Answer { request, outcome });
    }
}
