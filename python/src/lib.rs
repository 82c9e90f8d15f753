//! `callsheet._native`: the client, the executor and the command line, for Python.
//!
//! Pickling stays in Python. Whatever can block does so without the GIL, and no socket thread ever takes it.

mod actors;
mod board;
mod cluster;
mod companion;
mod confined;
mod connection;
mod coordination;
mod datasets;
mod errors;
mod executor;
mod files;
mod fitted;
mod fork;
mod futures;
mod groups;
mod inputs;
mod learn;
mod options;
mod output;
mod records;
mod rust;
mod stacks;
mod streams;
mod tables;
mod topics;
mod trainers;
mod values;
mod views;

use std::ffi::OsString;

use callsheet_os::process::{Liveness, Process};
use callsheet_protocol::messages::Packages;
use pyo3::prelude::*;

#[global_allocator]
static ALLOCATOR: callsheet::Allocator = callsheet::Allocator::new();

/// Runs the `callsheet` command, or the daemon that this process was launched to be.
#[pyfunction]
fn run_command_line(
    py: Python<'_>,
    interpreter: OsString,
    version: String,
    packages: Packages,
    arguments: Vec<OsString>,
) -> u8 {
    py.detach(|| {
        callsheet::internal::embed_in_python(interpreter, version, packages);
        callsheet::serve_if_launched();
        callsheet::internal::run_command_line(arguments)
    })
}

/// Names a process in a way that outlasts the reuse of its id.
#[pyfunction]
fn process_label(pid: u32) -> String {
    Process::of(pid).label()
}

/// Whether the process with this label is surely gone.
#[pyfunction]
fn has_ended(label: OsString) -> bool {
    label.to_str().and_then(Process::from_label).is_some_and(|process| process.liveness() == Liveness::Ended)
}

#[pymodule]
fn _native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    callsheet_runtime::set_interrupt_check(errors::is_interrupted);
    callsheet_storage::set_interrupt_check(errors::is_interrupted);
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    module.add("ARRAY_EXTENSION", callsheet_runtime::ARRAY_EXTENSION)?;
    module.add("INTERRUPT_SIGNAL", callsheet_os::signals::interrupt())?;
    module.add("STACKS_SIGNAL", callsheet_os::signals::stacks())?;
    module.add_class::<actors::ActorRef>()?;
    module.add_class::<board::Board>()?;
    module.add_class::<board::Round>()?;
    module.add_class::<cluster::Cluster>()?;
    module.add_class::<confined::Confined>()?;
    module.add_class::<connection::Connection>()?;
    module.add_class::<connection::Definition>()?;
    module.add_class::<coordination::Claim>()?;
    module.add_class::<datasets::Block>()?;
    module.add_class::<datasets::Dataset>()?;
    module.add_class::<executor::PendingCall>()?;
    module.add_class::<files::Reader>()?;
    module.add_class::<fitted::Fitted>()?;
    module.add_class::<futures::Remote>()?;
    module.add_class::<futures::Watcher>()?;
    module.add_class::<groups::Group>()?;
    module.add_class::<groups::GroupPlan>()?;
    module.add_class::<groups::Member>()?;
    module.add_class::<learn::Learn>()?;
    module.add_class::<options::Options>()?;
    module.add_class::<output::Output>()?;
    module.add_class::<records::Feeder>()?;
    module.add_class::<records::RecordWriter>()?;
    module.add_class::<rust::RustValue>()?;
    module.add_class::<streams::Stream>()?;
    module.add_class::<streams::Yielder>()?;
    module.add_class::<tables::Request>()?;
    module.add_class::<tables::Table>()?;
    module.add_class::<tables::Weights>()?;
    module.add_class::<trainers::Trainers>()?;
    module.add_class::<topics::Topics>()?;
    module.add_class::<values::Memory>()?;
    module.add_function(wrap_pyfunction!(companion::join_as_companion, module)?)?;
    module.add_function(wrap_pyfunction!(companion::reply_to_call, module)?)?;
    module.add_function(wrap_pyfunction!(companion::take_calls, module)?)?;
    module.add_function(wrap_pyfunction!(connection::run_as_distributed, module)?)?;
    module.add_function(wrap_pyfunction!(values::memory_file, module)?)?;
    module.add_function(wrap_pyfunction!(inputs::has_same_items, module)?)?;
    module.add_function(wrap_pyfunction!(executor::set_teardown, module)?)?;
    module.add_function(wrap_pyfunction!(executor::take_interruption, module)?)?;
    module.add_function(wrap_pyfunction!(executor::task_id, module)?)?;
    module.add_function(wrap_pyfunction!(executor::count_decoding, module)?)?;
    module.add_function(wrap_pyfunction!(executor::note_loop_running, module)?)?;
    module.add_function(wrap_pyfunction!(executor::lend_slot, module)?)?;
    module.add_function(wrap_pyfunction!(executor::serve, module)?)?;
    module.add_function(wrap_pyfunction!(fork::fork_refusal, module)?)?;
    module.add_function(wrap_pyfunction!(views::job_report, module)?)?;
    module.add_function(wrap_pyfunction!(views::profile_view, module)?)?;
    module.add_function(wrap_pyfunction!(views::search_tasks, module)?)?;
    module.add_function(wrap_pyfunction!(views::worker_log, module)?)?;
    module.add_function(wrap_pyfunction!(views::workers_view, module)?)?;
    module.add_function(wrap_pyfunction!(files::check_url, module)?)?;
    module.add_function(wrap_pyfunction!(files::write_table, module)?)?;
    module.add_function(wrap_pyfunction!(records::convert_to_records, module)?)?;
    module.add_function(wrap_pyfunction!(records::inspect_records, module)?)?;
    module.add_function(wrap_pyfunction!(process_label, module)?)?;
    module.add_function(wrap_pyfunction!(has_ended, module)?)?;
    module.add_function(wrap_pyfunction!(run_command_line, module)?)
}
