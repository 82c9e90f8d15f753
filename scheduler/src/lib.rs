//! The callsheet scheduler.
