//! Runs the Rust code that is linked into an executor.

use std::io::Write;
use std::sync::Arc;

use callsheet_protocol::buffer::{Buffer, Payload};
use callsheet_protocol::ids::TaskId;
use callsheet_protocol::messages::Kind;
use callsheet_protocol::{Error, ErrorKind, Result};
use callsheet_runtime::{Encoded, Session, TaskEntry, Value, execute, find_task};

use super::Language;
use crate::hosting::{Behaviour, Constructor, construct_linked};

/// The language of a user's own program, and of isolated tasks.
pub struct Rust;

impl Language for Rust {
    type Code = Result<Vec<&'static TaskEntry>>;

    const KEEPS_ACTORS_ON_MAIN_THREAD: bool = false;

    fn load(&self, kind: &Kind) -> Self::Code {
        kind.functions.iter().map(find_task).collect()
    }

    fn run(
        &self,
        session: &Arc<Session>,
        code: &Self::Code,
        _: TaskId,
        body: Buffer,
        inputs: Vec<Payload>,
    ) -> Result<Encoded> {
        let inputs: Vec<Value> = inputs.into_iter().map(Value::from).collect();
        let result = execute(code.as_ref().map_err(Clone::clone)?, &body, &inputs, session);
        let _ = std::io::stdout().flush();
        result?.encode()
    }

    fn construct(&self, session: &Arc<Session>, kind: &Kind, constructor: Constructor) -> Result<Box<dyn Behaviour>> {
        construct_linked(session, kind, constructor)
    }

    fn broadcast(&self, _: Buffer) -> Result<Payload> {
        Err(Error::new(ErrorKind::Invalid, "broadcasts are Python code"))
    }
}
