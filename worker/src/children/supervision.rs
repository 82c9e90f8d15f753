//! Looks in on the executors a few times a second: their output, their limits, and whether they are still needed.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::time::{Duration, Instant};

use bytesize::ByteSize;
use callsheet_os::usage::Footprint;
use callsheet_protocol::ids::Ref;
use callsheet_protocol::messages::ToExecutor;
use callsheet_protocol::{Error, ErrorKind, Result};

use super::child::{Child, Duty, GRACE, State};
use super::{Children, Flavour};
use crate::worker::Worker;

/// A task that has run this long gives up those lined up behind it.
const OVERRUN: Duration = Duration::from_millis(10);
/// Executors beyond one for each thread end after idling this long.
const SURPLUS_IDLE_LIFE: Duration = Duration::from_secs(10);
const STACK_PATIENCE: Duration = Duration::from_secs(1);
const STACK_POLL: Duration = Duration::from_millis(10);
const STACK_BYTES_MAX: u64 = 64 << 10;

impl Children {
    /// Says whether it should be called again soon.
    pub fn supervise(&self, worker: &Worker) -> bool {
        let mut state = self.state.lock();
        let mut surplus = Vec::new();
        for idle in state.idle.values_mut() {
            let extra = idle.len().saturating_sub(self.setup.threads as usize);
            surplus.extend(idle.extract_if(..extra, |child| child.state.lock().since.elapsed() > SURPLUS_IDLE_LIFE));
        }
        drop(state);
        surplus.iter().for_each(|child| child.dismiss());
        self.lend_if_stuck(worker);
        let needs_watching = self.all().iter().filter(|child| self.look_in(worker, child)).count() > 0;
        self.weigh_descendants_if_due();
        worker.tasks.store.note_executors(self.executor_bytes());
        self.review_actors(worker) || needs_watching
    }

    /// The executors' footprints by process id, with their descendants' memory.
    pub fn footprints(&self) -> Vec<(u32, Footprint)> {
        let measure = |child: &Child| {
            let own = Footprint::of(child.pid)?;
            Some(Footprint { private_bytes: own.private_bytes + child.state.lock().descendant_bytes, ..own })
        };
        self.all().iter().filter_map(|child| Some((child.pid, measure(child)?))).collect()
    }

    fn look_in(&self, worker: &Worker, child: &Child) -> bool {
        let mut state = child.state.lock();
        // The lengths are read first: if the gauge then shows no later task, all of it is this one's.
        let printed = state.printed();
        let reading = child.gauge.read();
        let (is_in_step, is_running, time_limit) = match &mut *state {
            State { duty: Duty::Batch { tasks, finished, .. }, is_ready, .. } => {
                let limit = tasks.front().and_then(|task| task.start.kind.spec.options.time_limit);
                (reading.started <= *finished + 1, *is_ready && reading.started == *finished + 1, limit)
            }
            State { duty: Duty::Actor { time_limit, seen, .. }, since, .. } => {
                if std::mem::replace(seen, reading) != reading {
                    *since = Instant::now();
                }
                (true, reading.started > 0, *time_limit)
            }
            _ => (true, false, None),
        };
        let source = state.duty.source();
        if is_in_step && state.is_ready {
            state.pass_on_output(worker, source, printed, false);
        }
        let is_on_duty = source.is_some();
        let is_cancelled = matches!(&state.duty, Duty::Batch { tasks, .. } if tasks[0].activity.is_cancelled());
        if let (true, None, Duty::Batch { tasks, .. }) = (is_cancelled, state.deadline, &state.duty) {
            child.link.send(&ToExecutor::Cancel(tasks[0].start.run));
            state.deadline = Some(Instant::now() + GRACE);
        }
        let unstarted = if state.since.elapsed() > OVERRUN { child.retract(&mut state) } else { Default::default() };
        // Chores that hold a task up are no part of its time.
        if matches!(state.duty, Duty::Batch { finished, .. } if reading.started <= finished) {
            state.since = Instant::now();
        }
        state.growth.bytes = Footprint::of(child.pid).unwrap_or_default().private_bytes;
        let is_watched = is_on_duty || state.deadline.is_some();
        let verdict = if is_watched { self.verdict(&mut state, time_limit.filter(|_| is_running)) } else { Ok(()) };
        // A process that it has forked may be keeping its end of the link open.
        let has_ended = state.process.as_ref().is_some_and(|process| process.has_ended());
        let needs_watching = is_running || state.deadline.is_some() || matches!(state.duty, Duty::Batch { .. });
        drop(state);
        worker.tasks.requeue(unstarted);
        match verdict {
            Err(reason) => child.kill(Some(reason)),
            Ok(()) if has_ended => child.link.close(),
            Ok(()) => {}
        }
        needs_watching
    }

    /// The reason to kill it, if there is one.
    fn verdict(&self, state: &mut State, time_limit: Option<Duration>) -> Result<()> {
        let used = state.growth.bytes;
        state.peak_bytes = state.peak_bytes.max(used);
        if used > self.setup.memory_limit {
            return Err(self.over_limit("its executor was", used));
        }
        if let Some(limit) = time_limit.filter(|limit| state.since.elapsed() > *limit) {
            return Err(Error::new(
                ErrorKind::TimedOut,
                format!("it ran past its time limit of {limit:?}, and was killed"),
            ));
        }
        match state.deadline {
            Some(deadline) if Instant::now() > deadline => {
                Err(Error::new(ErrorKind::Cancelled, "it was cancelled, and killed"))
            }
            _ => Ok(()),
        }
    }

    pub(super) fn over_limit(&self, subject: &str, used: u64) -> Error {
        let [used, limit] = [used, self.setup.memory_limit].map(|bytes| ByteSize(bytes).display().si());
        let message = format!(
            "{subject} killed at a peak memory of {used}, over the worker's limit of {limit}; \
             work on smaller pieces, or raise --memory-limit"
        );
        Error::new(ErrorKind::Crashed, message)
    }

    /// The stacks of the Python executor that is running this task or actor. It blocks for a moment.
    pub fn stack(&self, subject: Ref) -> Result<String> {
        let runs_it = |child: &Child| {
            let state = child.state.lock();
            let is_it = child.flavour == Flavour::Python
                && state.is_ready
                && state.duty.source().is_some_and(|(source, _)| source == subject);
            is_it
                && state
                    .process
                    .as_ref()
                    .inspect(|process| {
                        let _ = child.stacks.set_len(0);
                        process.ask_for_stacks();
                    })
                    .is_some()
        };
        let child = self.all().into_iter().find(|child| runs_it(child));
        let child =
            child.ok_or_else(|| Error::new(ErrorKind::NotFound, "only running Python code has a stack to show"))?;
        Ok(read_when_settled(&child.stacks))
    }
}

fn read_when_settled(file: &File) -> String {
    let (began, mut length) = (Instant::now(), 0);
    while began.elapsed() < STACK_PATIENCE {
        std::thread::sleep(STACK_POLL);
        let now = file.metadata().map_or(0, |metadata| metadata.len());
        if std::mem::replace(&mut length, now) == now && now > 0 {
            break;
        }
    }
    let mut bytes = vec![0; length.min(STACK_BYTES_MAX) as usize];
    let _ = file.read_exact_at(&mut bytes, 0);
    String::from_utf8_lossy(&bytes).into_owned()
}
