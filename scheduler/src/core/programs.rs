//! Rust programs that clients send, for workers that do not have their code linked.
//!
//! A program is asked for only when some worker lacks a function of it. It is kept while any kind names it, which
//! includes all lineage, and for a while after, so that running the same build again sends nothing.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use callsheet_protocol::ids::PeerId;
use callsheet_protocol::messages::{Kind, Program, ToClient, ToWorker};
use callsheet_protocol::{Error, Result};

use super::{Core, KindKey};
use crate::journal::record::{Named, Record};

/// Programs that nothing names are kept up to this number and size.
const SPARES_MAX: usize = 8;
const SPARE_BYTES_MAX: usize = 1 << 30;

#[derive(Default)]
pub struct Programs {
    records: BTreeMap<String, Entry>,
    /// The oldest first.
    spares: VecDeque<String>,
}

#[derive(Default)]
struct Entry {
    /// The program, or why its client could not send it.
    outcome: Option<Result<Box<Program>>>,
    kinds: BTreeSet<KindKey>,
    /// Peers that are running it.
    sources: BTreeSet<PeerId>,
    asked: Option<PeerId>,
    is_needed: bool,
    /// Some worker could run it, and so one may again.
    has_had_a_worker: bool,
}

impl Entry {
    fn program(&self) -> Option<&Program> {
        self.outcome.as_ref()?.as_deref().ok()
    }
}

/// What stands between a kind and workers that lack its code.
pub enum Availability<'a> {
    OnItsWay,
    Held { program: &'a Program, has_had_a_worker: bool },
    Refused(&'a Error),
    Absent,
}

impl Programs {
    pub fn restore(&mut self, program: Program) {
        let (hash, outcome) = (program.hash.clone(), Some(Ok(Box::new(program))));
        self.records.insert(hash, Entry { outcome, has_had_a_worker: true, ..Entry::default() });
    }

    pub fn availability(&self, kind: &Kind) -> Availability<'_> {
        match kind.program.as_ref().and_then(|hash| self.records.get(hash)) {
            Some(Entry { outcome: Some(Ok(program)), has_had_a_worker, .. }) => {
                Availability::Held { program, has_had_a_worker: *has_had_a_worker }
            }
            Some(Entry { outcome: Some(Err(error)), .. }) => Availability::Refused(error),
            Some(Entry { asked: Some(_), .. }) => Availability::OnItsWay,
            _ => Availability::Absent,
        }
    }
}

impl Core {
    pub fn name_program(&mut self, source: Option<PeerId>, kind: KindKey) {
        let spec = &self.kinds[kind].spec;
        let Some(hash) = spec.program.clone() else { return };
        self.programs.spares.retain(|spare| *spare != hash);
        let record = self.programs.records.entry(hash).or_default();
        record.kinds.insert(kind);
        if record.outcome.is_none() {
            record.sources.extend(source);
            record.is_needed = record.is_needed || self.workers.values().any(|worker| !worker.links(spec));
            self.ask_for_programs();
        }
    }

    pub(super) fn unname_program(&mut self, kind: KindKey, hash: String) {
        let Some(record) = self.programs.records.get_mut(&hash) else { return };
        record.kinds.remove(&kind);
        match (record.kinds.is_empty(), record.program()) {
            (false, _) => return,
            (true, Some(_)) => self.programs.spares.push_back(hash),
            (true, None) => drop(self.programs.records.remove(&hash)),
        }
        let size = |programs: &Programs| -> usize {
            programs
                .spares
                .iter()
                .filter_map(|hash| programs.records[hash].program())
                .map(|program| program.bytes.len())
                .sum()
        };
        while (self.programs.spares.len() > SPARES_MAX || size(&self.programs) > SPARE_BYTES_MAX)
            && let Some(oldest) = self.programs.spares.pop_front()
        {
            self.programs.records.remove(&oldest);
            self.recorder.add(|| Record::ProgramGone(oldest.clone()));
            for (id, worker) in self.workers.iter_mut() {
                if worker.programs.remove(&oldest) == Some(true) {
                    self.out.worker(*id, ToWorker::ForgetProgram(oldest.clone()));
                }
            }
        }
    }

    /// After a restart, those that no kind names are the spares.
    pub(super) fn retire_unnamed_programs(&mut self) {
        let unnamed = self.programs.records.iter().filter(|(_, record)| record.kinds.is_empty());
        self.programs.spares = unnamed.map(|(hash, _)| hash.clone()).collect();
    }

    /// For a peer that has come back, and whose answer may have been lost.
    pub(super) fn ask_again_for_programs(&mut self, peer: PeerId) {
        self.programs.records.values_mut().for_each(|record| _ = record.asked.take_if(|asked| *asked == peer));
        self.ask_for_programs();
    }

    /// Asks for each program that is needed, unless a peer that is still here has been asked.
    pub fn ask_for_programs(&mut self) {
        for (hash, record) in
            self.programs.records.iter_mut().filter(|(_, record)| record.is_needed && record.outcome.is_none())
        {
            record.sources.retain(|source| self.peers.contains_key(source));
            if record.asked.is_none_or(|asked| !record.sources.contains(&asked)) {
                record.asked = record.sources.first().copied();
                if let Some(source) = record.asked {
                    self.out.client(source, ToClient::SendProgram(hash.clone()));
                }
            }
        }
    }

    /// Says whether it was awaited.
    pub fn on_program(&mut self, hash: &str, outcome: Result<Box<Program>>) -> bool {
        let Some(record) = self.programs.records.get_mut(hash).filter(|record| record.outcome.is_none()) else {
            return false;
        };
        if let Ok(program) = &outcome {
            self.recorder.add(|| Record::Program(Named(program.clone())));
        }
        record.outcome = Some(outcome);
        record.kinds.iter().for_each(|&kind| self.kinds[kind].reconsider_workers());
        self.reconsider_queues();
        for id in self.workers.keys().copied().collect::<Vec<_>>() {
            self.offer_programs(id);
            self.mark_dirty(id);
        }
        true
    }

    /// Notes which programs the worker can run, and which it needs that are not here.
    pub(super) fn offer_programs(&mut self, id: PeerId) {
        let Some(worker) = self.workers.get_mut(&id) else { return };
        for (hash, record) in &mut self.programs.records {
            if record.program().is_some_and(|program| worker.spec.platform.runs(&program.needs)) {
                worker.programs.entry(hash.clone()).or_insert(false);
                record.has_had_a_worker = true;
            } else if record.outcome.is_none() {
                record.is_needed |= record.kinds.iter().any(|&kind| !worker.links(&self.kinds[kind].spec));
            }
        }
    }

    /// Sends the kind's program to a worker that needs it, once.
    pub fn deliver_program(&mut self, kind: KindKey, id: PeerId) {
        let spec = &self.kinds[kind].spec;
        if let (Some(hash), Some(worker)) = (&spec.program, self.workers.get_mut(&id))
            && !worker.links(spec)
            && let Some(was_sent @ false) = worker.programs.get_mut(hash)
            && let Some(program) = self.programs.records.get(hash).and_then(Entry::program)
        {
            *was_sent = true;
            self.out.worker(id, ToWorker::Program(Box::new(program.clone())));
        }
    }
}
