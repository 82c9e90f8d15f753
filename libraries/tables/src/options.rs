//! What a table is made from.

use std::str::FromStr;
use std::time::Duration;

use callsheet::{Error, Result};
use serde::{Deserialize, Serialize};

use crate::{Initial, Solver, SolverOptions, invalid};

pub(crate) const SHARDS_MAX: usize = 1024;
const TRAINERS_MAX: usize = 1024;
const PATIENCE_MIN: Duration = Duration::from_millis(100);

/// How far the [trainers](TableOptions::with_trainers) of a table may drift apart. Each push is one step of its trainer.
///
/// A trainer that has left or waits at the barrier holds nobody up. One whose task is run again is waited for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Consistency {
    /// Pushes are applied as they arrive, and nobody waits.
    #[default]
    Asynchronous,
    /// Pushes are applied as they arrive, but a `get` waits until no trainer is more than this many steps behind.
    Bounded(u32),
    /// A step's pushes are applied once all are there, in the order of the trainers, and a `get` waits for that. So
    /// all trainers read the same values at each step, and a run can be repeated exactly.
    Synchronous,
    /// Synchronous, with one step of the solver on the mean of the pushes, by their [weights](crate::Table::with_weight).
    Averaged,
}

impl Consistency {
    pub(crate) fn holds_pushes(self) -> bool {
        matches!(self, Self::Synchronous | Self::Averaged)
    }
}

/// Reads a name in lower case, or `bounded:STEPS`.
impl FromStr for Consistency {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match (name, name.strip_prefix("bounded:").and_then(|steps| steps.parse().ok())) {
            (_, Some(steps)) => Ok(Self::Bounded(steps)),
            ("asynchronous", _) => Ok(Self::Asynchronous),
            ("synchronous", _) => Ok(Self::Synchronous),
            ("averaged", _) => Ok(Self::Averaged),
            _ => Err(invalid(format!(
                "there is no consistency {name:?}; use asynchronous, bounded:STEPS, synchronous or averaged"
            ))),
        }
    }
}

/// The settings of a table.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[must_use]
pub struct TableOptions {
    pub(crate) name: Option<String>,
    pub(crate) solver: Solver,
    pub(crate) solver_options: SolverOptions,
    pub(crate) initial: Initial,
    pub(crate) seed: u64,
    pub(crate) padding: Option<u64>,
    pub(crate) shards: Option<usize>,
    pub(crate) trainers: usize,
    pub(crate) consistency: Consistency,
    pub(crate) patience: Duration,
    #[serde(default)]
    pub(crate) skip_lost_trainers: bool,
}

impl Default for TableOptions {
    fn default() -> Self {
        Self {
            name: None,
            solver: Solver::default(),
            solver_options: SolverOptions::new(),
            initial: Initial::default(),
            seed: 0,
            padding: None,
            shards: None,
            trainers: 0,
            consistency: Consistency::default(),
            patience: Duration::from_secs(10),
            skip_lost_trainers: false,
        }
    }
}

impl TableOptions {
    /// Adam, small random rows, a shard for each worker, and no waiting.
    pub fn new() -> Self {
        Self::default()
    }

    /// What the dashboard calls the table, and what `find` knows it by.
    pub fn with_name(self, name: impl Into<String>) -> Self {
        Self { name: Some(name.into()), ..self }
    }

    /// What shards do with a push.
    pub fn with_solver(self, solver: Solver) -> Self {
        Self { solver, ..self }
    }

    /// Sets these of the solver's options, and keeps the others.
    pub fn with_solver_options(self, options: SolverOptions) -> Self {
        Self { solver_options: options.or(&self.solver_options), ..self }
    }

    /// Sets the solver's learning rate.
    pub fn with_learning_rate(self, rate: f32) -> Self {
        self.with_solver_options(SolverOptions::new().with_learning_rate(rate))
    }

    /// How rows start.
    pub fn with_initial(self, initial: Initial) -> Self {
        Self { initial, ..self }
    }

    /// The seed of the rows' first values. The default is 0.
    pub fn with_seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// A key that always reads as zeros, and ignores what is pushed to it.
    pub fn with_padding(self, key: u64) -> Self {
        Self { padding: Some(key), ..self }
    }

    /// How many actors share the rows. The default is the number of workers.
    pub fn with_shards(self, count: usize) -> Self {
        Self { shards: Some(count), ..self }
    }

    /// How many [trainers](crate::Table::trainer) will join. The barrier, every consistency but the asynchronous one,
    /// and the averaging and delay-compensated solvers need to know.
    pub fn with_trainers(self, count: usize) -> Self {
        Self { trainers: count, ..self }
    }

    /// How far the trainers may drift apart.
    pub fn with_consistency(self, consistency: Consistency) -> Self {
        Self { consistency, ..self }
    }

    /// How long a trainer may be silent before it is lost. The default is 10 s. One that has yet to join gets six times
    /// as long. One that is merely slow, or whose task is being run again, is waited for without limit.
    pub fn with_patience(self, patience: Duration) -> Self {
        Self { patience, ..self }
    }

    /// Whether the trainers of a synchronous or averaged table go on without one that is lost, as those of any other
    /// table do. By default they fail, since they would end with other weights.
    pub fn with_skip_lost_trainers(self, skip_lost_trainers: bool) -> Self {
        Self { skip_lost_trainers, ..self }
    }

    /// Why a push has to come from a trainer, if it has to.
    pub(crate) fn need_for_trainer(&self) -> Option<String> {
        if self.consistency != Consistency::Asynchronous {
            return Some("is not asynchronous".to_owned());
        }
        self.solver.has_state_per_trainer().then(|| format!("has the solver `{}`", self.solver))
    }

    pub(crate) fn check(&self) -> Result<()> {
        self.solver_options.check(self.solver)?;
        self.initial.check()?;
        if let Some(shards) = self.shards.filter(|shards| !(1..=SHARDS_MAX).contains(shards)) {
            return Err(invalid(format!("a table has from 1 to {SHARDS_MAX} shards, not {shards}")));
        }
        if self.trainers > TRAINERS_MAX {
            return Err(invalid(format!("a table has at most {TRAINERS_MAX} trainers, not {}", self.trainers)));
        }
        if self.patience < PATIENCE_MIN {
            return Err(invalid(format!("`patience` must be at least {PATIENCE_MIN:?}, but is {:?}", self.patience)));
        }
        let averages = (self.solver == Solver::Average).then(|| "has the solver `average`".to_owned());
        match self.need_for_trainer().or(averages) {
            Some(need) if self.trainers == 0 => Err(invalid(format!("a table that {need} needs `trainers` to be set"))),
            _ => Ok(()),
        }
    }
}
