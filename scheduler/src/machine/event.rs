//! What the driver tells the machine.

use callsheet_protocol::Error;
use callsheet_protocol::ids::PeerId;
use callsheet_protocol::messages::{FromWorker, Query, ToScheduler};
use callsheet_protocol::views::Inspection;

/// Something that has happened.
#[derive(Debug)]
#[allow(clippy::large_enum_variant, reason = "nearly every event is a message, and boxing those would cost more")]
pub enum Event {
    /// A peer has sent a message.
    Received(PeerId, ToScheduler),
    /// A peer's link has closed.
    Cut(PeerId),
    /// A peer's process is known to have ended.
    Left(PeerId),
    /// The companion that was started with this number has ended, or could not start.
    CompanionExited(u64, Error),
    /// It is time for a heartbeat.
    Beat {
        /// Whether all that was recorded before the last beat that said so is on the disk.
        is_synced: bool,
    },
    /// No more events are waiting, so it is time to hand out tasks.
    BatchEnded,
    /// Time has passed.
    Tick,
}

impl Event {
    /// Telemetry and viewers come all the time, and do not.
    pub(super) fn may_change_stalls(&self) -> bool {
        match self {
            Self::Received(
                _,
                ToScheduler::Worker(FromWorker::Report(_) | FromWorker::Profile(_) | FromWorker::Lines(_)),
            ) => false,
            Self::Received(_, ToScheduler::Post(_) | ToScheduler::Beat) => false,
            Self::Received(_, ToScheduler::Query { query: Query::Inspect(inspection), .. }) => {
                matches!(inspection, Inspection::CancelJob(_))
            }
            Self::Received(..) | Self::Cut(_) | Self::Left(_) => true,
            Self::BatchEnded | Self::Tick | Self::Beat { .. } | Self::CompanionExited(..) => false,
        }
    }
}
