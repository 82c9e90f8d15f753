//! Finds a table by its name. The scheduler keeps the handle's bytes, which do not keep the table alive.

use callsheet::{Client, Error, ErrorKind, Result};
use callsheet_protocol::coordination::{Ending, OpaqueValue, Operation};
use callsheet_runtime::Scope;

use super::Table;
use crate::invalid;

fn ask(scope: &Scope, name: &str, operation: Operation) -> Result<Option<Vec<u8>>> {
    let claim = scope.coordinate(format!("table:{name}"), operation, Vec::new(), false)?;
    let answer = claim.answer().payload(None)?;
    claim.end(Ending::Commit);
    Ok(answer.buffers.first().map(|value| value.to_vec()))
}

impl<Kind: Clone + Send + Sync + 'static> Table<Kind> {
    /// Lets others find it, if it has a name. It comes last, so that nobody finds a table that is half made.
    pub(super) fn published(self, client: &Client) -> Result<Self> {
        let Some(name) = &self.shared.options.name else { return Ok(self) };
        let scope = Scope::of(client);
        let value = OpaqueValue { bytes: scope.write_document(&self)?.0.into(), holds: Vec::new() };
        // On a task's own thread a rerun would skip this, though its table is a new one.
        let assign = || ask(scope, name, Operation::Assign(Some(value)));
        let outcome = std::thread::scope(|threads| threads.spawn(assign).join());
        outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic)).map(|_| self.clone())
    }

    pub(super) fn look_up(client: &Client, name: &str, is_array: bool) -> Result<Self> {
        let scope = Scope::of(client);
        let missing = |why: &str| Error::new(ErrorKind::NotFound, format!("the table named {name:?} {why}"));
        let document =
            ask(scope, name, Operation::Read)?.ok_or_else(|| missing("does not exist; create it with `name`"))?;
        let table: Self = scope.read_document(&document)?;
        if table.shared.length.is_some() != is_array {
            let kind = if is_array { "a `KeyValueTable`" } else { "an `ArrayTable`" };
            return Err(invalid(format!("the table named {name:?} is {kind}; find it as one")));
        }
        match table.shared.shards[0].statistics().take() {
            Err(error) if matches!(error.kind(), ErrorKind::ActorDied | ErrorKind::NotFound) => {
                Err(missing(&format!("has ended, as a table does with its last handle ({error})")))
            }
            outcome => outcome.map(|_| table),
        }
    }
}
