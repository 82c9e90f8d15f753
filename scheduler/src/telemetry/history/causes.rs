//! Groups errors by their cause, so that ten thousand failures read as one.

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::sync::Arc;

use callsheet_protocol::ids::{PeerId, TaskId};
use callsheet_protocol::views::Cause;
use callsheet_protocol::{Error, ErrorKind};

use crate::core::{Core, KindKey, clipped};
use crate::telemetry::Telemetry;

/// The one that was seen longest ago makes room.
const CAUSES_KEPT: usize = 200;
const EXAMPLES_MAX: usize = 5;
const LINE_BYTES_MAX: usize = 300;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct CauseId(NonZeroU32);

#[derive(Default)]
pub struct Causes {
    pub kept: BTreeMap<CauseId, Cause>,
    made: u32,
}

impl Causes {
    pub fn add_dependent(&mut self, id: Option<CauseId>) {
        if let Some(cause) = id.and_then(|id| self.kept.get_mut(&id)) {
            cause.dependents += 1;
        }
    }

    fn next_id(&mut self) -> CauseId {
        if self.kept.len() == CAUSES_KEPT {
            let stalest = self.kept.iter().min_by(|(_, a), (_, b)| a.last.total_cmp(&b.last)).map(|(id, _)| *id);
            if let Some(id) = stalest {
                self.kept.remove(&id);
            }
        }
        self.made = self.made.wrapping_add(1);
        CauseId(NonZeroU32::MIN.saturating_add(self.made))
    }
}

impl Telemetry {
    /// Counts an error that began at this task. A cancellation is not one.
    pub(in crate::telemetry) fn record_error(
        &mut self,
        core: &Core,
        task: TaskId,
        kind: KindKey,
        worker: Option<PeerId>,
        error: &Error,
    ) -> Option<CauseId> {
        if error.kind() == ErrorKind::Cancelled {
            return None;
        }
        let (now, line) = (core.seconds(), essence(error.message()));
        let (group, causes) = (&self.jobs.groups[self.kinds[kind]], &mut self.causes);
        let is_it = |it: &Cause| Arc::ptr_eq(&it.name, &group.name) && it.kind == error.kind() && it.cause == line;
        let known = causes.kept.iter().find(|(_, cause)| is_it(cause)).map(|(id, _)| *id);
        let id = known.unwrap_or_else(|| causes.next_id());
        let cause = causes.kept.entry(id).or_insert_with(|| Cause {
            job: group.job,
            name: Arc::clone(&group.name),
            kind: error.kind(),
            cause: line,
            message: String::new(),
            count: 0,
            dependents: 0,
            first: now,
            last: now,
            tasks: Vec::new(),
            workers: Vec::new(),
        });
        (cause.count, cause.last) = (cause.count + 1, now);
        error.message().clone_into(&mut cause.message);
        add_example(&mut cause.tasks, &task);
        if let Some(worker) = worker.and_then(|worker| self.workers.get(&worker)) {
            add_example(&mut cause.workers, &worker.name);
        }
        Some(id)
    }
}

fn add_example<T: Clone + PartialEq>(examples: &mut Vec<T>, example: &T) {
    if examples.len() < EXAMPLES_MAX && !examples.contains(example) {
        examples.push(example.clone());
    }
}

/// The last line that is not indented, which in a traceback is the exception, with `#` for each number or address.
fn essence(message: &str) -> String {
    let line = message.trim().lines().rfind(|line| line.starts_with(|c: char| !c.is_whitespace())).unwrap_or_default();
    let (mut essence, mut rest) = (String::new(), line);
    while let Some(start) = rest.find(|c: char| c.is_ascii_digit()).filter(|_| essence.len() <= LINE_BYTES_MAX) {
        essence.extend([&rest[..start], "#"]);
        rest = match rest[start..].strip_prefix("0x") {
            Some(address) => address.trim_start_matches(|c: char| c.is_ascii_hexdigit()),
            None => rest[start..].trim_start_matches(|c: char| c.is_ascii_digit()),
        };
    }
    clipped(&(essence + rest), LINE_BYTES_MAX)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_essence_of_an_error_has_no_numbers() {
        for (message, expected) in [
            ("row 17 of part-003.csv is bad", "row # of part-#.csv is bad"),
            ("Traceback:\n  File \"a.py\", line 3\nKeyError: <Foo at 0x7f3ab0>\n\n", "KeyError: <Foo at #>"),
            ("KeyError: 0\n  File \"a.py\", line 8, in bad", "KeyError: #"),
            ("", ""),
        ] {
            assert_eq!(essence(message), expected);
        }
        assert_eq!(essence(&"é1".repeat(9_000)), format!("{}…", "é#".repeat(100)));
    }
}
