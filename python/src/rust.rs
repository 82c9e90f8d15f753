//! Values on their way between Python and a user's Rust code.

use callsheet_protocol::buffer::{Buffer, Format, Payload};
use pyo3::buffer::PyBuffer;
use pyo3::prelude::*;

/// A value as Rust reads it.
#[pyclass(frozen, module = "callsheet._native")]
pub struct RustValue(pub Payload);

#[pymethods]
impl RustValue {
    #[staticmethod]
    fn document(bytes: &[u8]) -> Self {
        Self(Payload::message_pack(bytes))
    }

    #[staticmethod]
    fn array(py: Python<'_>, kind: char, width: u8, shape: Vec<u64>, elements: PyBuffer<u8>) -> PyResult<Self> {
        let header = shape.into_iter().flat_map(u64::to_le_bytes).collect::<Vec<_>>().into();
        let buffers = vec![Buffer::from_owner(elements.to_vec(py)?, width)];
        Ok(Self(Payload::new(Format::Array { class: kind as u8, width }, header, buffers)))
    }
}

/// A pickle that calls `callsheet._rust.read` with a NumPy type or nothing, the header and the buffers.
pub fn as_pickle(Payload { format, header, buffers, .. }: Payload) -> Payload {
    let dtype =
        if let Format::Array { class, width } = format { format!("{}{width}", class as char) } else { String::new() };
    let buffers: Vec<_> = [dtype.into_bytes().into(), header].into_iter().chain(buffers).collect();
    // The opcodes are PROTO, GLOBAL, MARK, a NEXT_BUFFER for each, TUPLE, REDUCE and STOP.
    let pickle = [&b"\x80\x05ccallsheet._rust\nread\n("[..], &vec![0x97; buffers.len()], b"tR."].concat();
    Payload::new(Format::Pickle, pickle.into(), buffers)
}
