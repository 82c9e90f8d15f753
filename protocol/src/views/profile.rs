//! Where in users' code the time went.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::ids::{ActorId, JobId};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ProfileFilter {
    pub job: Option<JobId>,
    pub name: Option<String>,
    pub span: Option<String>,
    pub actor: Option<ActorId>,
    /// All, if there are none.
    pub workers: Vec<String>,
    pub start: Option<f64>,
    pub stop: Option<f64>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Profile {
    pub seconds: f64,
    /// Set if samples from before this time were wanted, and are no longer kept.
    pub since: Option<f64>,
    /// A caller comes before its callees.
    pub frames: Vec<Frame>,
}

/// One function, as reached through one chain of callers. One without a parent is the name of a task or an actor.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Frame {
    pub parent: Option<u32>,
    pub name: Arc<str>,
    /// With its callees'.
    pub seconds: f64,
}
