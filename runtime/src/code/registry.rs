//! The tasks and actor types linked into this program.

use std::any::Any;
use std::fmt::Write;
use std::hash::{DefaultHasher, Hasher};
use std::pin::Pin;
use std::sync::LazyLock;

use callsheet_protocol::ids::{Function, Runtime};
use callsheet_protocol::{Error, ErrorKind, Result};
use serde::Serialize;

use super::Inputs;
use crate::values::{Encoded, Value};

/// Where a function is defined.
pub struct Identity {
    /// Its module path and name.
    pub name: &'static str,
    /// Tells apart functions of one name that are local to different blocks.
    pub line: u32,
    /// With a version, any build that declares the same one may run it.
    pub version: Option<&'static str>,
}

/// A task function.
pub struct TaskEntry {
    /// Its name.
    pub identity: Identity,
    /// Runs it.
    pub run: fn(Inputs<'_>) -> Result<Value>,
}

/// An actor type.
pub struct ActorEntry {
    /// Its name.
    pub identity: Identity,
    /// Runs its `new`.
    pub construct: fn(Inputs<'_>) -> Result<Box<dyn Any + Send>>,
    /// How its state is saved, if it can be.
    pub state_codec: fn() -> Option<super::StateCodec>,
    /// Its methods, in the order that calls number them.
    pub methods: &'static [MethodEntry],
}

/// A method of an actor type.
pub struct MethodEntry {
    /// Its name.
    pub name: &'static str,
    /// Whether it takes `&mut self`.
    pub mutates: bool,
    /// Whether it may answer "not yet".
    pub parks: bool,
    /// Runs it.
    pub run: MethodBody,
}

/// A call that is under way.
pub type Replying<'a> = Pin<Box<dyn Future<Output = Result<Encoded>> + 'a>>;

/// How a method has the actor's state.
#[derive(Clone, Copy)]
pub enum MethodBody {
    /// To itself, until it returns. `None` is "not yet".
    Exclusive(fn(&mut dyn Any, Inputs<'_>) -> Result<Option<Encoded>>),
    /// Together with other such calls, which run while it awaits.
    Shared(for<'a> fn(&'a dyn Any, Inputs<'a>) -> Replying<'a>),
}

/// What a program has, for other languages to call.
#[derive(Serialize)]
pub struct Catalog {
    hash: String,
    tasks: Vec<Function>,
    /// Each with the names of its methods, and whether each takes `&mut self`.
    actors: Vec<(Function, Vec<(&'static str, bool)>)>,
}

impl Catalog {
    /// That of this program.
    pub fn of_this_program() -> Self {
        let mut catalog = Self { hash: PROGRAM.clone(), tasks: Vec::new(), actors: Vec::new() };
        for linked in inventory::iter::<Linked>() {
            let function = linked.identity().function();
            match linked {
                Linked::Task(_) => catalog.tasks.push(function),
                Linked::Actor(entry) => {
                    catalog.actors.push((function, entry.methods.iter().map(|it| (it.name, it.mutates)).collect()))
                }
            }
        }
        catalog
    }
}

/// What the attributes register.
pub enum Linked {
    /// A task function.
    Task(&'static TaskEntry),
    /// An actor type.
    Actor(&'static ActorEntry),
}

inventory::collect!(Linked);

impl Linked {
    fn identity(&self) -> &Identity {
        match self {
            Self::Task(entry) => &entry.identity,
            Self::Actor(entry) => &entry.identity,
        }
    }

    fn find(function: &Function) -> Option<&'static Self> {
        let is_it = |identity: &Identity| identity.name == function.name && identity.function() == *function;
        inventory::iter::<Self>().find(|linked| is_it(linked.identity()))
    }
}

/// Differs between any two builds, so that a worker never runs stale code under a current name.
pub(crate) static PROGRAM: LazyLock<String> = LazyLock::new(|| {
    let hash_of_file = || {
        let mut hasher = DefaultHasher::new();
        hasher.write(&std::fs::read(callsheet_os::process::OWN_PROGRAM).unwrap_or_default());
        hasher.finish().to_le_bytes().to_vec()
    };
    let id = buildid::build_id().map_or_else(hash_of_file, <[u8]>::to_vec);
    id.iter().take(8).fold(String::new(), |mut text, byte| {
        let _ = write!(text, "{byte:02x}");
        text
    })
});

impl Identity {
    /// The name by which the cluster knows it.
    pub fn function(&self) -> Function {
        let program = match self.version {
            Some(version) => format!("version {version}"),
            None => format!("build {}:{}", *PROGRAM, self.line),
        };
        Function { runtime: Runtime::Rust, program, name: self.name.to_owned() }
    }
}

/// Everything that this program can run as a worker.
pub fn linked_functions() -> Vec<Function> {
    inventory::iter::<Linked>().map(|linked| linked.identity().function()).collect()
}

/// The task function of that name.
pub fn find_task(function: &Function) -> Result<&'static TaskEntry> {
    if let Some(Linked::Task(entry)) = Linked::find(function) { Ok(entry) } else { Err(missing(function)) }
}

/// The actor type of that name.
pub fn find_actor(function: &Function) -> Result<&'static ActorEntry> {
    if let Some(Linked::Actor(entry)) = Linked::find(function) { Ok(entry) } else { Err(missing(function)) }
}

fn missing(function: &Function) -> Error {
    Error::new(ErrorKind::NotFound, format!("`{}` is not linked into this worker", function.name))
}
