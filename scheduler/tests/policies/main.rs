//! The scheduler's policies, one rule to a test. The simulator covers races and faults.

mod affinity;
mod board;
mod companion;
mod coordination;
mod diagnosis;
mod findings;
mod history;
mod journals;
mod layers;
mod lineage;
mod order;
mod peers;
mod placement;
mod programs;
mod rig;
mod spreading;
