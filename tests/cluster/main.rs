//! Whole clusters of real processes. Their schedulers and workers are copies of this test program.

mod actors;
mod allocations;
mod arrays;
mod attributes;
mod bad_input;
mod board;
mod command_line;
mod dashboard;
mod dashboard_report;
mod dashboard_support;
mod diagnosis;
mod durable;
mod encryption;
mod errors;
mod executors;
mod faults;
mod files;
mod fixtures;
mod groups;
mod hosts;
mod learn;
mod lifetimes;
mod links;
mod logging;
mod memory;
mod network;
mod processes;
mod program;
mod recovery;
mod replicas;
mod reruns;
mod restarts;
mod retiring;
mod scheduling;
mod settings;
mod spill_folder;
mod streams;
mod submitting;
mod supervision;
mod support;
mod tables;
mod tasks;
mod topics;
mod trainers;
mod values;

/// Where those copies enter. In the test run itself it must come straight back.
#[test]
fn entry_point() {
    callsheet::serve_if_launched();
}
