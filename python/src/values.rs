//! Pickles as they cross between Python and Rust.
//!
//! Going out, a value is `bytes` or `(pickle, buffers, holds)`, a list of those for a result in parts, a [`Block`]
//! or a [`RustValue`] for Rust tasks, or [`Confined`]. Coming in, it is `bytes` or `(pickle, buffers)`.

use std::ffi::c_int;
use std::os::fd::{IntoRawFd, RawFd};
use std::ptr::NonNull;

use callsheet_protocol::buffer::{Buffer, Format, MAPPED_BYTES_MIN, Payload};
use callsheet_runtime::{Argument, Encoded, Expression, Held};
use pyo3::buffer::PyUntypedBuffer;
use pyo3::exceptions::{PyBufferError, PyTypeError};
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyList};
use pyo3::{IntoPyObjectExt, ffi};

use crate::actors::ActorRef;
use crate::confined::{self, Confined};
use crate::datasets::Block;
use crate::errors::exception;
use crate::futures::Remote;
use crate::rust::{self, RustValue};

/// Received or mapped bytes, which Python may read and write in place.
#[pyclass(frozen, module = "callsheet._native")]
pub struct Memory {
    bytes: NonNull<[u8]>,
    _owner: Box<dyn Send>,
}

// SAFETY: the pointer is to the heap memory or mapping of `_owner`, which is `Send`.
unsafe impl Send for Memory {}
// SAFETY: Rust never touches the bytes again; Python's threads share them as they share a `bytearray`.
unsafe impl Sync for Memory {}

impl From<Buffer> for Memory {
    fn from(buffer: Buffer) -> Self {
        let mut owner = buffer.into_writable();
        Self { bytes: NonNull::from(&mut *owner), _owner: Box::new(owner) }
    }
}

impl<T: bytemuck::Pod + Send> From<Vec<T>> for Memory {
    fn from(mut numbers: Vec<T>) -> Self {
        Self { bytes: NonNull::from(bytemuck::cast_slice_mut::<T, u8>(&mut numbers)), _owner: Box::new(numbers) }
    }
}

#[pymethods]
impl Memory {
    unsafe fn __getbuffer__(this: Bound<'_, Self>, view: *mut ffi::Py_buffer, flags: c_int) -> PyResult<()> {
        let bytes = this.get().bytes;
        // SAFETY: Python passes a view to fill in. That takes a reference to `this`, which keeps the bytes in place.
        let status = unsafe {
            ffi::PyBuffer_FillInfo(view, this.as_ptr(), bytes.as_ptr().cast(), bytes.len() as isize, 0, flags)
        };
        if status == 0 { Ok(()) } else { Err(PyErr::fetch(this.py())) }
    }
}

pub fn to_python(py: Python<'_>, payload: Payload) -> PyResult<Bound<'_, PyAny>> {
    if payload.format == Format::Parts {
        return Err(PyTypeError::new_err("this value is in parts, or is a part that its result does not have"));
    }
    if payload.format == Format::Confined {
        return Err(confined::refusal(py, &payload));
    }
    if payload.format != Format::Pickle {
        return to_python(py, rust::as_pickle(payload));
    }
    if payload.buffers.is_empty() && payload.header.len() < MAPPED_BYTES_MIN {
        return Ok(PyBytes::new(py, &payload.header).into_any());
    }
    let buffers: Vec<_> = payload.buffers.into_iter().map(Memory::from).collect();
    (Memory::from(payload.header), buffers).into_bound_py_any(py)
}

/// A pickle and its buffers, which are still Python's.
struct Lent<'py> {
    pickle: Bound<'py, PyBytes>,
    views: Vec<PyUntypedBuffer>,
}

impl<'py> Lent<'py> {
    /// Adds what it refers to to `holds`.
    fn of(packed: &Bound<'py, PyAny>, holds: &mut Vec<Held>) -> PyResult<Self> {
        if let Ok(pickle) = packed.cast::<PyBytes>() {
            return Ok(Self { pickle: pickle.clone(), views: Vec::new() });
        }
        let (pickle, buffers, references): (_, Vec<Bound<'_, PyAny>>, Vec<Bound<'_, PyAny>>) = packed.extract()?;
        holds.extend(holds_of(&references)?);
        let views = buffers.iter().map(PyUntypedBuffer::get).collect::<PyResult<Vec<_>>>()?;
        match views.iter().all(PyUntypedBuffer::is_c_contiguous) {
            true => Ok(Self { pickle, views }),
            false => Err(PyBufferError::new_err("a pickle's buffers must be contiguous")),
        }
    }

    fn pieces(&self) -> impl Iterator<Item = &[u8]> {
        let buffers = self.views.iter().map(|view| match view.len_bytes() {
            0 => &[],
            // SAFETY: the view keeps that many contiguous bytes in place. They are only copied, so a thread that writes
            // to the object meanwhile gets a mixed copy, as it would from NumPy.
            len => unsafe { std::slice::from_raw_parts(view.buf_ptr().cast(), len) },
        });
        [self.pickle.as_bytes()].into_iter().chain(buffers)
    }
}

/// Copies a value out of Python's memory, so that later changes to the object do not reach it.
pub fn from_python(packed: &Bound<'_, PyAny>, copy: fn(&[&[u8]]) -> Vec<Buffer>) -> PyResult<Encoded> {
    let (py, mut holds) = (packed.py(), Vec::new());
    let pickled = |header, buffers| Payload::new(Format::Pickle, header, buffers);
    if let Some(pickle) = packed.cast::<PyBytes>().ok().filter(|pickle| pickle.as_bytes().len() < MAPPED_BYTES_MIN) {
        return Ok(Encoded::new(pickled(pickle.as_bytes().into(), Vec::new()), holds));
    }
    if let Ok(object) = packed.cast::<Confined>() {
        return Ok(Encoded::new(confined::keep(object), holds));
    }
    if let Ok(value) = packed.cast::<RustValue>() {
        return Ok(Encoded::new(value.get().0.clone(), holds));
    }
    if let Ok(block) = packed.cast::<Block>() {
        let rows = block.get().take()?;
        return py.detach(|| Encoded::from_owned(rows)).map_err(|error| exception(py, &error));
    }
    if let Ok(parts) = packed.cast::<PyList>() {
        let lent = parts.iter().map(|part| Lent::of(&part, &mut holds)).collect::<PyResult<Vec<_>>>()?;
        let parts: Vec<_> =
            lent.iter().map(|part| (Format::Pickle, part.pieces().map(|piece| (piece, 1)).collect())).collect();
        return Ok(Encoded::new(py.detach(|| Payload::of_parts(&parts)), holds));
    }
    let lent = Lent::of(packed, &mut holds)?;
    let pieces: Vec<_> = lent.pieces().collect();
    let is_small = pieces.iter().map(|piece| piece.len()).sum::<usize>() < MAPPED_BYTES_MIN;
    let mut copies = if is_small { private_copy(&pieces) } else { py.detach(|| copy(&pieces)) };
    Ok(Encoded::new(pickled(copies.remove(0), copies), holds))
}

/// Each is a value, a future, or a list of futures.
pub fn arguments_of(arguments: &Bound<'_, PyList>) -> PyResult<Vec<Argument>> {
    let future = |item: &Bound<'_, PyAny>| {
        item.cast::<Remote>()?.get().future().map(Expression::from).map_err(|error| exception(item.py(), &error))
    };
    let convert = |argument: Bound<'_, PyAny>| match argument.cast::<PyList>() {
        Ok(items) => items.iter().map(|item| future(&item)).collect(),
        _ if argument.is_instance_of::<Remote>() => future(&argument).map(Argument::from),
        _ => Ok(Ok(from_python(&argument, private_copy)?).into()),
    };
    arguments.iter().map(convert).collect()
}

/// For a value that leaves through a socket.
pub fn private_copy(pieces: &[&[u8]]) -> Vec<Buffer> {
    pieces.iter().map(|&piece| piece.into()).collect()
}

pub fn holds_of(references: &[Bound<'_, PyAny>]) -> PyResult<Vec<Held>> {
    let hold = |reference: &Bound<'_, PyAny>| match reference.cast::<ActorRef>() {
        Ok(actor) => Ok(actor.get().0.hold()),
        Err(_) => {
            let held = reference.cast::<Remote>()?.get().future().and_then(|future| future.hold());
            held.map(|(_, hold)| hold).map_err(|error| exception(reference.py(), &error))
        }
    };
    references.iter().map(hold).collect()
}

/// The descriptor of a new file in memory. The Pythons of conda-forge have no `os.memfd_create`.
#[pyfunction]
pub fn memory_file(label: &str) -> PyResult<RawFd> {
    Ok(callsheet_os::shared_memory::memory_file(label)?.into_raw_fd())
}
