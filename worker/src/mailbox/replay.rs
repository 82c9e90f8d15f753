//! Compares the replies of a replay with the first ones, which shows a method that depends on more than its inputs.

use callsheet_protocol::Result;
use callsheet_protocol::buffer::{Format, Payload};
use callsheet_protocol::messages::ReplyDigest;

use super::UNIT;

/// Of a reply with a larger header, only the buffers are compared.
const HEADER_BYTES_MAX: usize = 64 << 10;
const PICKLED_NONE: &[u8] = b"\x80\x05N.";

/// A replayed call whose reply is not, byte for byte, the first one.
pub struct Divergence {
    /// The name of its method.
    pub method: String,
    /// The first reply and the new one, unless they differ for certain.
    pub replies: Option<(Payload, Payload)>,
}

/// It does not depend on their order, which may be that of a hash map.
fn checksum(reply: &Payload) -> u32 {
    reply.buffers.iter().map(|buffer| crc32fast::hash(buffer)).fold(0, u32::wrapping_add)
}

/// What to log of a reply. An empty one, as most updates give, is not worth an entry.
pub(super) fn digest(reply: &Result<Payload>) -> Option<ReplyDigest> {
    let Ok(reply) = reply else { return Some(ReplyDigest::Failed) };
    let is_empty = *reply.header == *if reply.format == Format::Pickle { PICKLED_NONE } else { UNIT };
    let header = (reply.header.len() <= HEADER_BYTES_MAX).then(|| reply.header.clone());
    (!is_empty).then(|| ReplyDigest::Value(header, checksum(reply)))
}

pub(super) fn compare(
    first: ReplyDigest,
    again: &Result<Payload>,
    method: impl FnOnce() -> String,
) -> Option<Divergence> {
    let replies = match (first, again) {
        (ReplyDigest::Failed, Err(_)) => return None,
        (ReplyDigest::Value(header, sum), Ok(again)) if sum == checksum(again) => {
            let header = header.filter(|header| *header != again.header)?;
            Some((Payload { header, ..again.clone() }, again.clone()))
        }
        _ => None,
    };
    Some(Divergence { method: method(), replies })
}
