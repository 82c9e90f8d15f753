//! Users' values: how they are encoded, and how they are shared within a process.

mod arrays;
mod codec;
mod nested;
mod shared;

pub(crate) use arrays::MappedArray;
pub(crate) use codec::read_document;
pub use codec::{Data, Encoded, Held};
pub(crate) use codec::{decode, decoding_session, hold};
pub use nested::ARRAY_EXTENSION;
pub(crate) use nested::Lifted;
pub use shared::Value;
