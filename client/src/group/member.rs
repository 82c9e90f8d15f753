//! A group, as one of its members sees it. Each has a process to itself.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use callsheet_os::usage::Footprint;
use callsheet_protocol::buffer::Payload;
use callsheet_protocol::messages::Membership;
use callsheet_runtime::{Activity, Encoded, Scope};
use parking_lot::Mutex;

use super::coordinator::{Coordinator, Pace, Place};
use crate::{Data, Error, ErrorKind, Handle, Result};

const GPU_VARIABLE: &str = "CUDA_VISIBLE_DEVICES";
const REPORT_EVERY: Duration = Duration::from_millis(500);
/// A checkpoint is kept in the memory of two workers.
const STATE_BYTES_MAX: u64 = 2 << 30;

static MEMBER: OnceLock<Member> = OnceLock::new();

/// The running task's or actor's place in its [group](crate::Client::group).
pub struct Member {
    membership: Membership,
    scope: Scope,
    coordinator: Handle<Coordinator>,
    /// By rank.
    places: Vec<Place>,
    /// With the process that does the work.
    pace: Mutex<(Pace, u32)>,
}

/// A member's own part of one step, which ends when this is dropped.
#[must_use = "a step ends when it is dropped; bind it to a name"]
pub struct Step(&'static Member, Instant);

/// Waits for the other members, if the actor that is about to be constructed is in a group.
pub fn join_group() -> Result<()> {
    let Some((membership, scope)) = Activity::current_membership().zip(Scope::current()) else { return Ok(()) };
    let Membership { attempt, rank, host, .. } = membership;
    let host = host.ok_or_else(|| Error::other("a member of a group needs a process of its own"))?;
    let any: IpAddr = if host.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    // It stays taken until all are there.
    let listener = TcpListener::bind((any, 0))?;
    let gpus = std::env::var(GPU_VARIABLE).unwrap_or_default().split_terminator(',').map(str::to_owned).collect();
    let (address, worker) = (SocketAddr::new(host, listener.local_addr()?.port()), scope.session().name().to_owned());
    let coordinator = Handle::<Coordinator>::new(scope.actor_of(membership.coordinator));
    coordinator.join(attempt, rank, Place { address, worker, gpus }).wait()?;
    let (places, pace) = (coordinator.places(attempt).wait()?, Mutex::new((Pace::default(), std::process::id())));
    let member = MEMBER.get_or_init(|| Member { membership, scope, coordinator, places, pace });
    std::thread::Builder::new().name("callsheet-member".into()).spawn(|| member.report_regularly())?;
    Ok(())
}

impl Member {
    /// `None` outside a group. Any thread of a member may ask.
    pub fn current() -> Option<&'static Self> {
        MEMBER.get()
    }

    /// Its number in the group, from 0.
    pub fn rank(&self) -> u32 {
        self.membership.rank
    }

    /// How many members the group has.
    pub fn size(&self) -> u32 {
        self.membership.size
    }

    /// Its number among those on its machine.
    pub fn local_rank(&self) -> u32 {
        self.places[..self.rank() as usize].iter().filter(|place| self.is_local(place)).count() as u32
    }

    /// How often the group has started again.
    pub fn restarts(&self) -> u32 {
        self.membership.attempt
    }

    /// Where to meet: a port that is free for rank 0 to listen on.
    pub fn address(&self) -> SocketAddr {
        self.places[0].address
    }

    /// The variables that `torchrun` would set, for a program that the member starts. Python's members have them.
    pub fn environment(&self) -> Vec<(&'static str, String)> {
        let local: Vec<_> = self.places.iter().filter(|place| self.is_local(place)).collect();
        let machines: Vec<_> = self.places.chunk_by(|one, next| one.address.ip() == next.address.ip()).collect();
        let machine = machines.iter().position(|places| self.is_local(&places[0])).unwrap_or_default();
        let mut variables = vec![
            ("RANK", self.rank().to_string()),
            ("WORLD_SIZE", self.size().to_string()),
            ("ROLE_RANK", self.rank().to_string()),
            ("ROLE_WORLD_SIZE", self.size().to_string()),
            ("LOCAL_RANK", self.local_rank().to_string()),
            ("LOCAL_WORLD_SIZE", local.len().to_string()),
            ("GROUP_RANK", machine.to_string()),
            ("GROUP_WORLD_SIZE", machines.len().to_string()),
            ("MASTER_ADDR", self.address().ip().to_string()),
            ("MASTER_PORT", self.address().port().to_string()),
            ("TORCHELASTIC_RESTART_COUNT", self.restarts().to_string()),
            ("TORCHELASTIC_RUN_ID", self.membership.coordinator.to_string()),
        ];
        // Scripts choose their device by their local rank, so each must see those of all on its machine.
        let mut gpus: Vec<_> = local.iter().flat_map(|place| &place.gpus).map(String::as_str).collect();
        gpus.dedup();
        variables.extend((!gpus.is_empty()).then(|| (GPU_VARIABLE, gpus.join(","))));
        variables
    }

    /// Saves a checkpoint for the whole group, and returns when it is safe. Only rank 0 may.
    pub fn save<T: Data>(&self, state: &T) -> Result<()> {
        self.save_encoded(Encoded::from_ref(state)?, false)
    }

    /// Saves this rank's part of a checkpoint, and waits for those of all the others. Until then it does not count.
    pub fn save_shard<T: Data>(&self, state: &T) -> Result<()> {
        self.save_encoded(Encoded::from_ref(state)?, true)
    }

    /// The checkpoint that the group has started again from, or this rank's shard of it.
    pub fn load<T: Data>(&self) -> Result<Option<T>> {
        self.load_encoded()?.map(|state| self.scope.decode(state)).transpose()
    }

    /// Waits until every member has called it.
    pub fn barrier(&self) -> Result<()> {
        self.meet(None)
    }

    /// Times this rank's own work in a step, without its waits for others. The dashboard names the slowest rank by it.
    pub fn step(&'static self) -> Step {
        Step(self, Instant::now())
    }

    /// Has the dashboard show the processor time of this child, in place of this process's.
    pub fn delegate_to(&self, child: &std::process::Child) {
        self.pace.lock().1 = child.id();
    }

    pub(super) fn save_encoded(&self, state: Encoded, is_shard: bool) -> Result<()> {
        let (state, invalid) = (state.escape(self.scope.session())?, |text: &str| Error::new(ErrorKind::Invalid, text));
        if state.size() > STATE_BYTES_MAX {
            return Err(invalid("a rank may save up to 2 GiB; write a file that all workers see, and save its path"));
        }
        match (is_shard, self.rank()) {
            (true, _) => self.meet(Some(state)),
            (false, 0) => self.coordinator.save(self.restarts(), state).wait(),
            (false, _) => {
                Err(invalid("only rank 0 saves for the whole group; for a state of each rank's own, use `save_shard`"))
            }
        }
    }

    pub(super) fn load_encoded(&self) -> Result<Option<Payload>> {
        if self.restarts() == 0 { Ok(None) } else { self.coordinator.load(self.rank()).take() }
    }

    fn meet(&self, shard: Option<Payload>) -> Result<()> {
        let barrier = self.coordinator.arrive(self.restarts(), self.rank(), shard).wait()?;
        self.coordinator.passed(self.restarts(), barrier).wait()
    }

    fn is_local(&self, other: &Place) -> bool {
        other.address.ip() == self.places[self.rank() as usize].address.ip()
    }

    fn report_regularly(&self) {
        let (began, used) = (Instant::now(), |pid| Footprint::of(pid).unwrap_or_default().processor_time);
        let (own, before) = (std::process::id(), used(std::process::id()));
        loop {
            std::thread::sleep(REPORT_EVERY);
            let (pace, pid) = *self.pace.lock();
            let time = used(pid).saturating_sub(if pid == own { before } else { Duration::ZERO });
            let pace = Pace { processor_share: time.div_duration_f64(began.elapsed()), ..pace };
            // A report that waits would take Python's lock, to look for signals.
            if super::supervisor::settled(&self.coordinator.report(self.restarts(), self.rank(), pace).raw, None)
                != Some(true)
            {
                return;
            }
        }
    }
}

impl Drop for Step {
    fn drop(&mut self) {
        let (pace, _) = &mut *self.0.pace.lock();
        pace.steps += 1;
        pace.seconds_in_steps += self.1.elapsed().as_secs_f64();
    }
}
