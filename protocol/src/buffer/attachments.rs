//! Keeps large buffers out of the bodies of messages.
//!
//! Such a buffer is set aside while its message is serialised, and goes to the socket from its own memory; the
//! receiver reads it into memory that can become an array as it is.

use std::cell::RefCell;

use serde::de::Error as _;
use serde::{Deserialize, Serialize};

use super::Buffer;

/// Below this size a copy is cheaper than a separate read.
pub(super) const ATTACHED_BYTES_MIN: usize = 32 << 10;
/// Further buffers of one message are copied into its body.
pub const ATTACHMENTS_MAX: usize = 4096;

thread_local! {
    /// The attachments of the frame that this thread is writing or reading, if any.
    static ATTACHMENTS: RefCell<Option<Vec<Buffer>>> = const { RefCell::new(None) };
}

/// Runs `work` with `attachments` in place, and returns them as it left them. Reading takes them from the back.
pub fn with_attachments<R>(attachments: Vec<Buffer>, work: impl FnOnce() -> R) -> (R, Vec<Buffer>) {
    ATTACHMENTS.set(Some(attachments));
    let result = work();
    (result, ATTACHMENTS.take().unwrap_or_default())
}

struct Raw<'a>(&'a [u8]);

impl Serialize for Raw<'_> {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(self.0)
    }
}

impl Serialize for Buffer {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let attached = self.len() >= ATTACHED_BYTES_MIN
            && ATTACHMENTS.with_borrow_mut(|attachments| {
                let open = attachments.as_mut().filter(|list| list.len() < ATTACHMENTS_MAX);
                open.map(|list| list.push(self.clone())).is_some()
            });
        (!attached).then(|| Raw(self)).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Buffer {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match Option::<&[u8]>::deserialize(deserializer)? {
            Some(bytes) => Ok(bytes.into()),
            None => ATTACHMENTS
                .with_borrow_mut(|attachments| attachments.as_mut()?.pop())
                .ok_or_else(|| D::Error::custom("an attachment is missing")),
        }
    }
}
