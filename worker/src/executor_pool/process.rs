//! An executor as the operating system sees it: a process, its link and the files that it shares with its worker.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitStatus};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use callsheet_os::shared_memory::{FileAddress, memory_file};
use callsheet_os::shared_word::SharedWord;
use callsheet_os::signals;
use callsheet_os::usage::{self, Footprint};
use callsheet_protocol::ids::{JobId, Ref};
use callsheet_protocol::measurements::Stream;
use callsheet_protocol::messages::ExecutorConfig;
use callsheet_transport::frame;
use callsheet_transport::gauge::Gauge;
use callsheet_transport::handshake::PROTOCOL_VERSION;
use callsheet_transport::net::{Handler, Link};
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions};

use super::Launch;
use super::machine::gpus::GPU_VARIABLE;
use super::machine::{Environment, ExecutorId, Flavour, THREAD_VARIABLES};
use super::output::Capture;
use crate::launch::{EXECUTOR_COMMAND, PYTHON_VARIABLE, give_command, withhold_command};
use crate::locks::{self, Mutex, rank};
use crate::worker::Worker;

/// Every process must hash strings alike, or a shuffle scatters equal keys.
const HASH_SEED: (&str, &str) = ("PYTHONHASHSEED", "6640");
const STACK_PATIENCE: Duration = Duration::from_secs(1);
const STACK_POLL: Duration = Duration::from_millis(10);
const STACK_BYTES_MAX: u64 = 64 << 10;

pub(crate) struct Process {
    pub(super) id: ExecutorId,
    pub(super) pid: u32,
    pub(super) link: Arc<Link>,
    pub(super) is_python: bool,
    /// It has joined the cluster, and what it printed before that has been passed on.
    pub(super) is_ready: AtomicBool,
    gauge: Gauge,
    stacks: File,
    output: Mutex<[Capture; 2], { rank::OUTPUT }>,
    /// `None` once it is being reaped, after which its id may pass to another process.
    unreaped: Mutex<Option<Pid>, { rank::LEAF }>,
    /// The kernel's count of a child's peak starts from its parent's.
    inherited_peak: u64,
}

impl AsRef<Gauge> for Process {
    fn as_ref(&self) -> &Gauge {
        &self.gauge
    }
}

impl Process {
    /// Its link is not read until it is resumed.
    pub(super) fn spawn(
        worker: &Worker,
        id: ExecutorId,
        launch: &Launch,
        flavour: &Flavour,
        devices: &[usize],
        environment: &Environment,
        handler: impl Handler,
    ) -> io::Result<Self> {
        locks::assert_none_held();
        let (setup, (near, far)) = (&worker.executors.setup, UnixStream::pair()?);
        let (gauge, stacks) = (Gauge(SharedWord::create()?), memory_file("callsheet-stacks")?);
        let ((stdout, stdout_end), (stderr, stderr_end)) =
            (Capture::new(Stream::Stdout)?, Capture::new(Stream::Stderr)?);
        let config = ExecutorConfig {
            protocol_version: PROTOCOL_VERSION,
            cluster: setup.cluster.clone(),
            endpoint: setup.endpoint.clone(),
            worker: worker.node.session.id(),
            threads: setup.threads,
            memory_limit: setup.memory_limit,
            gauge: gauge.0.address(),
            stacks: FileAddress::of(&stacks),
            pipes: [stdout.pipe(), stderr.pipe()],
        };
        frame::write_one(&near, &config).map_err(io::Error::other)?;
        let mut command = Command::new(&launch.program);
        // Its own group, so that whatever it starts is killed with it.
        command.args(&launch.arguments).stdout(stdout_end).stderr(stderr_end).process_group(0);
        if let Some(gpus) = &setup.gpus {
            command.env(GPU_VARIABLE, devices.iter().map(|&device| &*gpus[device]).collect::<Vec<_>>().join(","));
        }
        let is_python = flavour.is_python();
        if is_python {
            // An executor is one slot, so libraries should not start a thread per core. The user's own settings stand.
            let defaults = THREAD_VARIABLES
                .into_iter()
                .map(|name| (name, "1"))
                .chain([HASH_SEED])
                .filter(|(name, _)| std::env::var_os(name).is_none());
            withhold_command(&mut command).envs(defaults).stdin(OwnedFd::from(far));
        } else {
            give_command(&mut command, EXECUTOR_COMMAND, far.into())?;
            command.envs(setup.python.as_ref().map(|python| (PYTHON_VARIABLE, &python.program)));
        }
        command.envs(environment.iter().cloned());
        let link = Link::new(near, handler)?;
        let child = command.spawn().inspect_err(|_| link.close())?;
        // When memory runs out, the kernel should take an executor and not the worker with its results.
        callsheet_os::process::offer_to_oom_killer(Pid::from_child(&child));
        let (output, unreaped) = (Mutex::new([stdout, stderr]), Mutex::new(Some(Pid::from_child(&child))));
        let (pid, is_ready, inherited_peak) = (child.id(), false.into(), usage::own_peak_bytes());
        Ok(Self { id, pid, link, is_python, is_ready, gauge, stacks, output, unreaped, inherited_peak })
    }

    pub(super) fn footprint(&self) -> Option<Footprint> {
        locks::assert_none_held();
        Footprint::of(self.pid)
    }

    pub(super) fn kill(&self) {
        if let Some(pid) = *self.unreaped.lock() {
            kill(pid);
        }
        self.link.close();
    }

    pub(super) fn has_ended(&self) -> bool {
        let without_reaping = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        self.unreaped
            .lock()
            .is_some_and(|pid| !matches!(rustix::process::waitid(WaitId::Pid(pid), without_reaping), Ok(None)))
    }

    /// Kills what is left of it, and returns how it ended and its peak memory, if the kernel knows that.
    pub(super) fn reap(&self) -> Option<(ExitStatus, Option<u64>)> {
        let pid = self.unreaped.lock().take()?;
        locks::assert_none_held();
        kill(pid);
        let (status, peak) = usage::reap(pid);
        self.output.lock().iter().for_each(Capture::salvage);
        Some((status, (peak > self.inherited_peak).then_some(peak)))
    }

    /// How many bytes it has written to each stream.
    pub(super) fn printed(&self) -> [u64; 2] {
        self.output.lock().each_ref().map(Capture::len)
    }

    /// The lines are sent while the output is locked, or another thread could overtake them with later lines, or with
    /// the result, after which the client may no longer listen.
    pub(super) fn pass_on_output(
        &self,
        worker: &Worker,
        ends: [u64; 2],
        has_finished: bool,
        writer: impl FnOnce() -> Option<(Ref, JobId)>,
    ) {
        let (mut output, mut lines) = (self.output.lock(), Vec::new());
        output.iter_mut().zip(ends).for_each(|(capture, end)| capture.drain(end, has_finished, &mut lines));
        if !lines.is_empty() {
            let source = writer();
            lines.iter_mut().for_each(|line| line.source = source);
            worker.print(lines);
        }
    }

    pub(super) fn last_lines(&self) -> String {
        self.output.lock()[1].last_lines()
    }

    /// Has Python write its stacks, and waits until it seems to have finished.
    pub(super) fn stacks(&self) -> String {
        let _ = self.stacks.set_len(0);
        if let Some(pid) = *self.unreaped.lock() {
            signals::ask_for_stacks(pid);
        }
        locks::assert_none_held();
        let (began, mut length) = (Instant::now(), 0);
        while began.elapsed() < STACK_PATIENCE {
            std::thread::sleep(STACK_POLL);
            let now = self.stacks.metadata().map_or(0, |metadata| metadata.len());
            if std::mem::replace(&mut length, now) == now && now > 0 {
                break;
            }
        }
        let mut bytes = vec![0; length.min(STACK_BYTES_MAX) as usize];
        let _ = self.stacks.read_exact_at(&mut bytes, 0);
        String::from_utf8_lossy(&bytes).into_owned()
    }
}

fn kill(pid: Pid) {
    let _ = rustix::process::kill_process_group(pid, Signal::KILL);
    let _ = rustix::process::kill_process(pid, Signal::KILL);
}
