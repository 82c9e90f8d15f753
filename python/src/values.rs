//! Pickles as they cross between Python and Rust.
//!
//! Going out, a value is `bytes` or `(pickle, buffers, holds)`, or a [`Block`] for Rust tasks. Coming in, it is
//! `bytes` or `(pickle, buffers)`.

use std::ffi::c_int;
use std::ptr::NonNull;

use callsheet_protocol::buffer::{Buffer, Format, MAPPED_BYTES_MIN, Payload};
use callsheet_runtime::{Encoded, Held};
use pyo3::buffer::PyUntypedBuffer;
use pyo3::exceptions::{PyBufferError, PyTypeError};
use pyo3::prelude::*;
use pyo3::types::PyBytes;
use pyo3::{IntoPyObjectExt, ffi};

use crate::actors::ActorRef;
use crate::datasets::Block;
use crate::errors::exception;
use crate::futures::Remote;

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
    if payload.format != Format::Pickle {
        return Err(PyTypeError::new_err("this value was made by Rust code, and Python cannot read it"));
    }
    if payload.buffers.is_empty() && payload.header.len() < MAPPED_BYTES_MIN {
        return Ok(PyBytes::new(py, &payload.header).into_any());
    }
    let buffers: Vec<_> = payload.buffers.into_iter().map(Memory::from).collect();
    (Memory::from(payload.header), buffers).into_bound_py_any(py)
}

/// Copies a value out of Python's memory, so that later changes to the object do not reach it.
pub fn from_python(packed: &Bound<'_, PyAny>, copy: fn(&[u8]) -> Buffer) -> PyResult<Encoded> {
    let py = packed.py();
    let copy = |bytes: &[u8]| if bytes.len() < MAPPED_BYTES_MIN { copy(bytes) } else { py.detach(|| copy(bytes)) };
    let encoded = |header, buffers, holds| Encoded::new(Payload { format: Format::Pickle, header, buffers }, holds);
    if let Ok(pickle) = packed.cast::<PyBytes>() {
        return Ok(encoded(copy(pickle.as_bytes()), Vec::new(), Vec::new()));
    }
    if let Ok(block) = packed.cast::<Block>() {
        let rows = block.get().take()?;
        return py.detach(|| Encoded::from_owned(rows)).map_err(|error| exception(py, &error));
    }
    let (pickle, buffers, holds): (Bound<'_, PyBytes>, Vec<Bound<'_, PyAny>>, Vec<Bound<'_, PyAny>>) =
        packed.extract()?;
    let copy_buffer = |buffer: &Bound<'_, PyAny>| {
        let view = PyUntypedBuffer::get(buffer)?;
        if !view.is_c_contiguous() {
            return Err(PyBufferError::new_err("a pickle's buffers must be contiguous"));
        }
        if view.len_bytes() == 0 {
            return Ok(Buffer::default());
        }
        // SAFETY: the view keeps that many contiguous bytes in place. They are only copied, so a thread that writes
        // to the object meanwhile gets a mixed copy, as it would from NumPy.
        Ok(copy(unsafe { std::slice::from_raw_parts(view.buf_ptr().cast(), view.len_bytes()) }))
    };
    let buffers = buffers.iter().map(copy_buffer).collect::<PyResult<_>>()?;
    Ok(encoded(copy(pickle.as_bytes()), buffers, holds_of(&holds)?))
}

/// For a value that leaves through a socket.
pub fn private_copy(bytes: &[u8]) -> Buffer {
    bytes.into()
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
