//! The body of a task: its steps in order, each with its operands. The scheduler never opens it.

use std::sync::Arc;

use callsheet_protocol::buffer::{Buffer, Payload};
use callsheet_protocol::ids::TaskId;
use callsheet_protocol::messages::{Part, Passed};
use callsheet_protocol::{Error, ErrorKind, Result};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::{Argument, Atom, Inputs, Node, TaskEntry};
use crate::Scope;
use crate::session::Session;
use crate::values::{Held, Value};

/// A larger argument goes straight to a worker, and this process retains it.
const LITERAL_BYTES_MAX: u64 = 16 << 20;
/// So does any argument that would take a body past this size, and is not tiny.
const BODY_BYTES_SOFT_MAX: u64 = 64 << 20;
pub(crate) const BODY_BYTES_MAX: usize = 128 << 20;

#[derive(Serialize, Deserialize)]
struct Step {
    /// An index into the kind's functions, from the back.
    function: u32,
    operands: Vec<Passed<Operand>>,
}

#[derive(Serialize, Deserialize)]
enum Operand {
    Literal(Payload),
    Input(u32),
    Step(u32),
    /// An input that is a part, counted from the last.
    Part(u32),
}

/// A call, flattened for submission.
#[derive(Default)]
pub(crate) struct Compiled {
    /// The outermost function comes first.
    pub functions: SmallVec<[&'static TaskEntry; 2]>,
    pub inputs: Vec<TaskId>,
    pub parts: Vec<Part>,
    pub holds: Vec<Held>,
    pub body: Buffer,
    /// Keeps the inputs wanted until the submission is on its way.
    guards: SmallVec<[Held; 2]>,
}

struct Compiler<'a> {
    scope: &'a Scope,
    compiled: Compiled,
    steps: SmallVec<[Step; 1]>,
    step_of: FxHashMap<*const Node, u32>,
    input_of: FxHashMap<TaskId, u32>,
    divided: Vec<(TaskId, Part)>,
    literal_bytes: u64,
}

impl Compiled {
    pub fn new(scope: &Scope, entry: &'static TaskEntry, arguments: &[Argument]) -> Result<Self> {
        Self::compile(scope, |compiler| compiler.step(entry, arguments))
    }

    /// For the one function of a kind that is defined elsewhere. No call may be nested in the arguments.
    pub fn of_foreign(scope: &Scope, arguments: &[Argument]) -> Result<Self> {
        Self::compile(scope, |compiler| compiler.step_of_function(0, arguments))
    }

    fn compile(scope: &Scope, outermost: impl FnOnce(&mut Compiler<'_>) -> Result<u32>) -> Result<Self> {
        let mut compiler = Compiler {
            scope,
            compiled: Self::default(),
            steps: SmallVec::new(),
            step_of: FxHashMap::default(),
            input_of: FxHashMap::default(),
            divided: Vec::new(),
            literal_bytes: 0,
        };
        outermost(&mut compiler)?;
        for (task, part) in compiler.divided.drain(..).rev() {
            compiler.compiled.inputs.push(task);
            compiler.compiled.parts.push(part);
        }
        let body = postcard::to_stdvec(&compiler.steps).map_err(Error::other)?;
        if body.len() > BODY_BYTES_MAX {
            let message = format!("a task's arguments take over {} MiB; scatter them", BODY_BYTES_MAX >> 20);
            return Err(Error::new(ErrorKind::Invalid, message));
        }
        Ok(Self { body: body.into(), ..compiler.compiled })
    }
}

impl Compiler<'_> {
    fn step(&mut self, entry: &'static TaskEntry, arguments: &[Argument]) -> Result<u32> {
        let functions = &mut self.compiled.functions;
        let function = functions.iter().position(|known| std::ptr::eq(*known, entry)).unwrap_or_else(|| {
            functions.push(entry);
            functions.len() - 1
        });
        self.step_of_function(function as u32, arguments)
    }

    fn step_of_function(&mut self, function: u32, arguments: &[Argument]) -> Result<u32> {
        let operands = arguments.iter().map(|argument| match &argument.0 {
            Passed::One(atom) => self.operand(atom).map(Passed::One),
            Passed::List(atoms) => atoms.iter().map(|atom| self.operand(atom)).collect::<Result<_>>().map(Passed::List),
        });
        let operands = operands.collect::<Result<_>>()?;
        self.steps.push(Step { function, operands });
        Ok(self.steps.len() as u32 - 1)
    }

    fn operand(&mut self, atom: &Atom) -> Result<Operand> {
        match atom {
            Atom::Invalid(error) => Err(error.clone()),
            Atom::Future(slot) => self.input(slot.as_task()?),
            Atom::Part(slot, part) => {
                let (task, held) = slot.as_task()?;
                self.scope.session.check_owns(&held)?;
                self.compiled.guards.push(held);
                self.divided.push((task, *part));
                Ok(Operand::Part(self.divided.len() as u32 - 1))
            }
            Atom::Call(node) => {
                let step = match self.step_of.get(&Arc::as_ptr(node)) {
                    Some(&step) => step,
                    None => self.step(node.entry, &node.arguments)?,
                };
                self.step_of.insert(Arc::as_ptr(node), step);
                Ok(Operand::Step(step))
            }
            Atom::Literal(literal) => {
                let size = literal.encoded.payload.size();
                if size > LITERAL_BYTES_MAX || (self.literal_bytes + size > BODY_BYTES_SOFT_MAX && size > 1 << 16) {
                    let scatter = || self.scope.scatter(Ok(literal.encoded.clone()), true).0;
                    return self.input(literal.scattered.get_or_init(scatter).as_task()?);
                }
                self.literal_bytes += size;
                for held in &literal.encoded.holds {
                    self.scope.session.check_owns(held)?;
                    self.compiled.holds.push(held.clone());
                }
                Ok(Operand::Literal(literal.encoded.payload.clone()))
            }
        }
    }

    fn input(&mut self, (task, held): (TaskId, Held)) -> Result<Operand> {
        self.scope.session.check_owns(&held)?;
        Ok(Operand::Input(*self.input_of.entry(task).or_insert_with(|| {
            self.compiled.guards.push(held);
            self.compiled.inputs.push(task);
            self.compiled.inputs.len() as u32 - 1
        })))
    }
}

/// Runs a task's body. `functions` are those of its kind, in the kind's order.
pub fn execute(functions: &[&TaskEntry], body: &[u8], inputs: &[Value], session: &Arc<Session>) -> Result<Value> {
    let malformed = || Error::new(ErrorKind::Invalid, "the task's body is malformed");
    let steps: SmallVec<[Step; 1]> = postcard::from_bytes(body).map_err(|_| malformed())?;
    // The last reader of a step's result gets the only reference, and so can change it in place.
    let mut results: SmallVec<[(u32, Option<Value>); 1]> = smallvec::smallvec![(0, None); steps.len()];
    for operand in steps.iter().flat_map(|step| &step.operands).flat_map(Passed::items) {
        if let Operand::Step(step) = operand {
            results.get_mut(*step as usize).ok_or_else(malformed)?.0 += 1;
        }
    }
    for (index, step) in steps.into_iter().enumerate() {
        let mut resolve = |operand| match operand {
            Operand::Literal(payload) => Ok(payload.into()),
            Operand::Input(input) => inputs.get(input as usize).cloned().ok_or_else(malformed),
            Operand::Part(input) => inputs.iter().nth_back(input as usize).cloned().ok_or_else(malformed),
            Operand::Step(step) => {
                let (readers, result) = &mut results[step as usize];
                *readers -= 1;
                if *readers == 0 { result.take() } else { result.clone() }.ok_or_else(malformed)
            }
        };
        let values = step.operands.into_iter().map(|operand| operand.try_map(&mut resolve)).collect::<Result<_>>()?;
        let entry = functions.iter().nth_back(step.function as usize).ok_or_else(malformed)?;
        results[index].1 = Some((entry.run)(Inputs::new(values, session))?);
    }
    results.pop().and_then(|(_, result)| result).ok_or_else(malformed)
}
