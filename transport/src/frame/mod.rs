//! Messages as frames on a socket.
//!
//! A frame is the body's length (`u32`), the number of attachments (`u16`), the postcard body, an element width
//! (`u8`) and a length (`u64`) for each attachment, and then the attachments. Numbers are little-endian.

mod arriving;
mod backlog;
mod inbox;
mod outbox;

use std::io::{Read, Write};
use std::time::Instant;

pub use arriving::serve_executors;
pub use backlog::Backlog;
use callsheet_protocol::buffer::{Buffer, with_attachments};
pub use inbox::{Filled, Inbox};
pub use outbox::Outbox;
use serde::Serialize;
use serde::de::DeserializeOwned;

const HEADER_BYTES: usize = 6;
const DESCRIPTOR_BYTES: usize = 9;
/// Set in the width of an attachment that executors have made or used, and so will probably use again.
const FOR_EXECUTORS: u8 = 0x80;
/// The longest body of a frame. That of a task holds all its inputs that are small results.
pub const BODY_BYTES_MAX: usize = 2 << 30;
/// The most that the attachments of one frame hold together, and so the size of the largest value.
const ATTACHED_BYTES_MAX: u64 = 256 << 30;

/// Why a link cannot go on.
#[derive(Debug, thiserror::Error)]
pub enum FrameError {
    /// The other end hung up.
    #[error("the connection was closed")]
    Closed,
    /// A length is past its limit.
    #[error("a frame is oversized: its {part} would take {bytes} bytes, and the limit is {limit}")]
    Oversized {
        /// Body or attachments.
        part: &'static str,
        /// What the frame claims.
        bytes: u64,
        /// What is allowed.
        limit: u64,
    },
    /// The bytes are not a message that belongs on this link.
    #[error("a frame is malformed: {0}")]
    Malformed(String),
    /// The allocator refused.
    #[error("there is not enough memory to receive {0} bytes")]
    OutOfMemory(u64),
    /// The socket failed.
    #[error(transparent)]
    Io(#[from] std::io::Error),
}

/// One whole message, not yet decoded.
pub struct Frame<'a> {
    body: &'a [u8],
    attachments: Vec<Buffer>,
    began: Option<Instant>,
}

impl Frame<'_> {
    /// When it began to arrive, for a frame with attachments.
    pub fn began(&self) -> Option<Instant> {
        self.began
    }

    /// Decodes the message.
    pub fn decode<M: DeserializeOwned>(mut self) -> Result<M, FrameError> {
        self.attachments.reverse();
        match with_attachments(self.attachments, || postcard::take_from_bytes(self.body)).0 {
            Ok((message, [])) => Ok(message),
            Ok(_) => Err(FrameError::Malformed("bytes follow the message".into())),
            Err(error) => Err(FrameError::Malformed(error.to_string())),
        }
    }
}

/// Sends one message without large buffers on a blocking socket.
pub fn write_one(mut socket: impl Write, message: &impl Serialize) -> Result<(), FrameError> {
    let body = postcard::to_stdvec(message).map_err(|error| FrameError::Malformed(error.to_string()))?;
    Ok(socket.write_all(&[&(body.len() as u32).to_le_bytes()[..], &[0, 0], &body].concat())?)
}

/// Reads exactly one such message, and leaves later frames unread.
pub fn read_one<M: DeserializeOwned>(mut socket: impl Read) -> Result<M, FrameError> {
    let mut header = [0; HEADER_BYTES];
    socket.read_exact(&mut header)?;
    let [length @ .., _, _] = header;
    let mut body = Vec::new();
    socket.take(u64::from(u32::from_le_bytes(length)).min(BODY_BYTES_MAX as u64)).read_to_end(&mut body)?;
    Frame { body: &body, attachments: Vec::new(), began: None }.decode()
}

#[cfg(test)]
mod tests;
