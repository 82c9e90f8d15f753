//! The variables that an executor starts with. Libraries read theirs once, so it serves only those who ask for the same.

use callsheet_protocol::messages::Kind;

use super::{Flavour, gpus};

/// Those by which libraries for Python size their pools of threads.
pub const THREAD_VARIABLES: [&str; 3] = ["OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"];

/// Of two with one name, the later counts.
pub type Environment = Vec<(String, String)>;

pub(super) fn environment_of(flavour: &Flavour, kind: &Kind) -> Environment {
    let threads = kind.options.threads;
    let names = THREAD_VARIABLES.into_iter().filter(|_| threads > 1 && flavour.is_python());
    names.map(|name| (name.to_owned(), threads.to_string())).chain(kind.options.environment.iter().cloned()).collect()
}

/// Whether a task of one kind can follow a task of the other, in its executor and its slots.
pub fn share_a_batch(one: &Kind, other: &Kind) -> bool {
    let (own, others) = (&one.options, &other.options);
    gpus::need_of(one) == gpus::need_of(other)
        && (own.threads.max(1), &own.environment) == (others.threads.max(1), &others.environment)
        && !(own.is_fresh || others.is_fresh)
}
