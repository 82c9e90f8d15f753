//! What the dashboard asks the scheduler.

use serde::{Deserialize, Serialize};

use crate::ids::TaskId;

/// A question about the cluster. Each is answered with one MessagePack document.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Inspection {
    /// Answered with a [`Status`](crate::status::Status).
    Status,
    /// Answered with an [`Explanation`](crate::status::Explanation).
    Explain(TaskId),
    /// Answered with a [`TransferPage`](crate::transfers::TransferPage).
    Transfers {
        /// Where the page starts.
        cursor: u64,
    },
}
