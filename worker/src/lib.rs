//! The callsheet worker.
