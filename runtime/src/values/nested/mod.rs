//! The raw path for numeric arrays and vectors inside other values.
//!
//! Serde hands a format their elements one by one. So wrappers around MessagePack's writer and reader know such a type
//! by its id, and put an extension value in the place of its elements. That has their class, their width, a form, and
//! then either the elements (form 0) or the index of the payload's buffer that has them (form 1).

mod reading;
mod writing;

pub(super) use reading::Reading;
pub(crate) use writing::Lifted;
pub(super) use writing::Writing;

/// The type of that extension value.
pub const ARRAY_EXTENSION: i8 = 0x43;

const INLINE: u8 = 0;
const IN_BUFFER: u8 = 1;
