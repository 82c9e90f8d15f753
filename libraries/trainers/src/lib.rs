//! Users see [`public`], as `callsheet::trainers`. All else here is for callsheet's other crates, and is no promise.

// The `task` attribute expands to paths under `::callsheet`.
extern crate callsheet_client as callsheet;

mod classes;
mod factors;
pub mod public;
mod run;
mod training;

pub use factors::unseen_ids;
pub use public::*;

/// The most numbers in a model: 2 GiB as it is saved.
const PARAMETERS_MAX: usize = 1 << 28;

fn invalid(message: impl Into<String>) -> callsheet::Error {
    callsheet::Error::new(callsheet::ErrorKind::Invalid, message)
}

fn check_size(parameters: usize, remedy: &str) -> callsheet::Result<()> {
    if parameters <= PARAMETERS_MAX {
        return Ok(());
    }
    Err(invalid(format!("the model would have {parameters} parameters, and may have {PARAMETERS_MAX}; {remedy}")))
}

fn check_penalty(penalty: f64) -> callsheet::Result<()> {
    if (0.0..=1e12).contains(&penalty) {
        Ok(())
    } else {
        Err(invalid(format!("`l2` must be from 0 to 1e12, not {penalty}")))
    }
}

fn unsound(tag: &str) -> callsheet::Error {
    invalid(format!("it is not a valid `{tag}`: its parts do not fit each other"))
}
