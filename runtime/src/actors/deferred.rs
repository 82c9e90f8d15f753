//! Calls that wait in their caller's process for the futures among their arguments, and those behind them.
//!
//! Each task and actor has a line of its own. So a future's own task can call the same actor from this process.

use std::collections::VecDeque;
use std::task::Waker;

use callsheet_protocol::buffer::Format;
use callsheet_protocol::ids::TaskId;
use callsheet_protocol::messages::{Location, ToActor};
use rustc_hash::FxHashMap;

use super::credit::Credit;
use super::route::Awaited;
use crate::activity::Activity;
use crate::futures::Source;

/// Whose calls keep their order: a task's or an actor's, or else those of the rest of the process.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(crate) struct Line(u64);

impl Line {
    pub fn of(activity: Option<&Activity>) -> Self {
        Self(activity.map_or(0, |activity| activity.caller))
    }
}

type Call = (ToActor, Awaited);

#[derive(Default)]
pub(super) struct Deferred {
    /// Each with the task that its first call waits for.
    lines: FxHashMap<Line, (Option<TaskId>, VecDeque<Call>)>,
}

impl Deferred {
    pub fn is_empty(&self) -> bool {
        self.lines.is_empty()
    }

    pub fn has(&self, line: Line) -> bool {
        !self.is_empty() && self.lines.contains_key(&line)
    }

    pub fn lines(&self) -> Vec<Line> {
        self.lines.keys().copied().collect()
    }

    pub fn push(&mut self, line: Line, call: Call) {
        self.lines.entry(line).or_default().1.push_back(call);
    }

    /// Has those who wait for the line's last call lend out their slots, since what holds it up may need one.
    pub fn park_last(&mut self, line: Line, credit: &mut Credit) {
        if let Some((behind, calls)) = self.lines.get_mut(&line)
            && let Some((_, awaited)) = calls.back_mut()
        {
            if let Some(charge) = &mut awaited.charge {
                credit.park(charge);
            }
            awaited.slot.set_behind(*behind);
            awaited.slot.park();
        }
    }

    /// The line's first call, if it can leave. Otherwise `waker` is woken when that may have changed.
    pub fn pop(&mut self, line: Line, credit: &mut Credit, waker: &Waker) -> Option<Call> {
        let (behind, calls) = self.lines.get_mut(&line)?;
        let (request, awaited) = calls.front_mut()?;
        if let ToActor::Call(call, _, Some(references)) = request {
            let mut located = Vec::new();
            for (place, slot) in &awaited.futures {
                *behind = slot.task();
                match slot.poll(waker, Clone::clone).ok()? {
                    Ok(location) => located.push((*place, slot, location)),
                    Err(error) => {
                        call.spoil(&error);
                        located.clear();
                        break;
                    }
                }
            }
            let size = |(.., location): &(_, _, Location)| {
                if let Location::Stored { size, .. } = location { *size } else { 0 }
            };
            *behind = None;
            awaited.fetched_bytes = credit.reserve_fetch(located.iter().map(size).sum(), waker)?;
            let mut values = Vec::new();
            for (place, slot, location) in located {
                let is_plain = matches!(&location, Location::Inline(value) if matches!(value.format, Format::MessagePack | Format::Array { .. }));
                if let (Source::Task(task), false) = (&slot.source, is_plain) {
                    references.containers.push(*task);
                }
                match location {
                    Location::Inline(value) => {
                        references.inside.extend(value.holds.references());
                        values.push((place, value));
                    }
                    Location::Stored { result, .. } => references.results.push((place, result.task)),
                }
            }
            call.put(values);
        }
        awaited.slot.set_behind(None);
        let call = calls.pop_front();
        if calls.is_empty() {
            self.lines.remove(&line);
        }
        call
    }

    pub fn abandon(&mut self) -> impl Iterator<Item = Awaited> {
        self.lines.drain().flat_map(|(_, (_, calls))| calls).map(|(_, awaited)| awaited)
    }
}
