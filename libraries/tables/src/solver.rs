//! The solvers and their options. [`crate::store`] has their arithmetic.

use std::fmt;
use std::str::FromStr;

use callsheet::{Error, Result};
use serde::{Deserialize, Serialize};

use crate::invalid;

/// What a shard does with a pushed value `g` to its own value `w`. Push plain gradients, not scaled ones.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Solver {
    /// `w += g`.
    Add,
    /// `w -= learning_rate * g`.
    Sgd,
    /// `v = momentum * v + (1 - momentum) * g`, then `w -= learning_rate * v`.
    Momentum,
    /// Adam with bias correction. Each row counts its own steps.
    #[default]
    Adam,
    /// `a += g²`, then `w -= learning_rate * g / sqrt(a + epsilon)`.
    AdaGrad,
    /// Once a row has had as many pushes as there are trainers at work, it becomes their mean.
    Average,
    /// Delay-compensated SGD: `w -= learning_rate * (g + compensation * g² * (w - b))`, where `b` is what this
    /// trainer's last push left.
    DcAsgd,
    /// The same, with `compensation` divided by the root of a running mean of this trainer's `g²`.
    DcAsgdA,
    /// Adam, after `w *= 1 - learning_rate * weight_decay`. A row decays only when it is pushed to.
    AdamW,
    /// AdaGrad with one `a` for a whole row, which grows by the mean of `g²`.
    #[serde(rename = "rowwise_adagrad")]
    RowwiseAdaGrad,
}

impl Solver {
    const ALL: [Self; 10] = [
        Self::Add,
        Self::Sgd,
        Self::Momentum,
        Self::Adam,
        Self::AdaGrad,
        Self::Average,
        Self::DcAsgd,
        Self::DcAsgdA,
        Self::AdamW,
        Self::RowwiseAdaGrad,
    ];

    /// Its name in Python, in flags and in files.
    pub fn name(self) -> &'static str {
        match self {
            Self::Add => "add",
            Self::Sgd => "sgd",
            Self::Momentum => "momentum",
            Self::Adam => "adam",
            Self::AdaGrad => "adagrad",
            Self::Average => "average",
            Self::DcAsgd => "dcasgd",
            Self::DcAsgdA => "dcasgda",
            Self::AdamW => "adamw",
            Self::RowwiseAdaGrad => "rowwise_adagrad",
        }
    }

    fn options(self) -> &'static [&'static str] {
        match self {
            Self::Add | Self::Average => &[],
            Self::Sgd => &["learning_rate"],
            Self::Momentum => &["learning_rate", "momentum"],
            Self::Adam => &["learning_rate", "beta1", "beta2", "epsilon"],
            Self::AdamW => &["learning_rate", "beta1", "beta2", "epsilon", "weight_decay"],
            Self::AdaGrad | Self::RowwiseAdaGrad => &["learning_rate", "epsilon"],
            Self::DcAsgd => &["learning_rate", "compensation"],
            Self::DcAsgdA => &["learning_rate", "compensation", "momentum", "epsilon"],
        }
    }

    pub(crate) fn has_state_per_trainer(self) -> bool {
        matches!(self, Self::DcAsgd | Self::DcAsgdA)
    }

    pub(crate) fn defaults(self) -> Settings {
        let epsilon = match self {
            Self::AdaGrad | Self::RowwiseAdaGrad => 1e-6,
            Self::DcAsgdA => 1e-7,
            _ => 1e-8,
        };
        Settings {
            learning_rate: 0.001,
            momentum: 0.9,
            beta1: 0.9,
            beta2: 0.999,
            epsilon,
            compensation: 0.1,
            weight_decay: 0.01,
        }
    }
}

impl fmt::Display for Solver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl FromStr for Solver {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let unknown = || invalid(format!("there is no solver {name:?}; use {}", Self::ALL.map(Self::name).join(", ")));
        Self::ALL.into_iter().find(|solver| solver.name() == name).ok_or_else(unknown)
    }
}

/// The values that an option may have.
struct Range(fn(f32) -> bool, &'static str);

const NOT_NEGATIVE: Range = Range(|value| value >= 0.0 && value.is_finite(), "finite and not negative");
const POSITIVE: Range = Range(|value| value > 0.0 && value.is_finite(), "finite and above 0");
const FRACTION: Range = Range(|value| (0.0..1.0).contains(&value), "at least 0 and below 1");

macro_rules! options {
    ($($(#[$doc:meta])* $name:ident $setter:ident: $range:ident,)*) => {
        /// A solver's options, for a table or for some pushes. One that the solver does not have is refused.
        #[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
        #[must_use]
        pub struct SolverOptions {
            $(#[serde(default, skip_serializing_if = "Option::is_none")] $name: Option<f32>,)*
        }

        /// Every option's value for one push.
        #[derive(Clone, Copy, Debug)]
        pub(crate) struct Settings {
            $(pub $name: f32,)*
        }

        /// The method that sets the option of this name.
        pub fn solver_setter(name: &str) -> Result<fn(SolverOptions, f32) -> SolverOptions> {
            match name {
                $(stringify!($name) => Ok(SolverOptions::$setter),)*
                _ => {
                    let known = [$(stringify!($name)),*].join(", ");
                    Err(invalid(format!("there is no solver option {name:?}; use {known}")))
                }
            }
        }

        impl SolverOptions {
            $($(#[$doc])*
            pub fn $setter(self, value: f32) -> Self {
                Self { $name: Some(value), ..self }
            })*

            /// These options, and those of `fallback` where these are silent.
            pub(crate) fn or(&self, fallback: &Self) -> Self {
                Self { $($name: self.$name.or(fallback.$name),)* }
            }

            pub(crate) fn over(&self, settings: Settings) -> Settings {
                Settings { $($name: self.$name.unwrap_or(settings.$name),)* }
            }

            pub(crate) fn check(&self, solver: Solver) -> Result<()> {
                $(self.$name.map_or(Ok(()), |value| check_option(solver, stringify!($name), value, $range))?;)*
                Ok(())
            }
        }
    };
}

options! {
    /// The size of a step. The default is 0.001.
    learning_rate with_learning_rate: NOT_NEGATIVE,
    /// How much of a running mean is kept at each step. The default is 0.9.
    momentum with_momentum: FRACTION,
    /// The decay of Adam's mean. The default is 0.9.
    beta1 with_beta1: FRACTION,
    /// The decay of Adam's mean square. The default is 0.999.
    beta2 with_beta2: FRACTION,
    /// Keeps a divisor from zero. The default is 1e-8 for Adam, 1e-6 for AdaGrad and 1e-7 for `DcAsgdA`.
    epsilon with_epsilon: POSITIVE,
    /// The strength of delay compensation. The default is 0.1.
    compensation with_compensation: NOT_NEGATIVE,
    /// How fast AdamW pulls values towards zero. The default is 0.01.
    weight_decay with_weight_decay: NOT_NEGATIVE,
}

impl SolverOptions {
    /// Leaves every option as it is.
    pub fn new() -> Self {
        Self::default()
    }
}

fn check_option(solver: Solver, name: &str, value: f32, Range(allows, wanted): Range) -> Result<()> {
    if !solver.options().contains(&name) {
        let known = if solver.options().is_empty() { "none".to_owned() } else { solver.options().join(", ") };
        return Err(invalid(format!("the solver `{solver}` has no option `{name}`; it has {known}")));
    }
    if allows(value) { Ok(()) } else { Err(invalid(format!("`{name}` must be {wanted}, but is {value}"))) }
}
