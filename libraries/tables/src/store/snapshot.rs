//! A store as a durable actor's snapshot: its layout, then its records in pieces. The index is built again.
//!
//! If rows have been evicted, an empty piece follows, and then one with the marks of the idle rows.

use std::fmt;

use serde::de::{Error, SeqAccess, Visitor};
use serde::ser::SerializeSeq;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_bytes::{ByteBuf, Bytes};

use super::Store;

/// MessagePack takes no more than 4 GiB in one piece, and a reader copies one piece at a time.
const PIECE_WORDS: usize = 1 << 20;

impl Serialize for Store {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let marks: &[&[u32]] = if self.idle.0.is_empty() { &[] } else { &[&[], &self.idle.0] };
        let pieces = self.records.chunks(PIECE_WORDS.next_multiple_of(self.stride));
        let mut sequence = serializer.serialize_seq(Some(1 + pieces.len() + marks.len()))?;
        sequence.serialize_element(&self.layout)?;
        pieces
            .chain(marks.iter().copied())
            .try_for_each(|piece| sequence.serialize_element(Bytes::new(bytemuck::cast_slice(piece))))?;
        sequence.end()
    }
}

impl<'de> Deserialize<'de> for Store {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_seq(Pieces)
    }
}

struct Pieces;

impl<'de> Visitor<'de> for Pieces {
    type Value = Store;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a layout and records")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut sequence: A) -> Result<Store, A::Error> {
        let mut store = Store::new(sequence.next_element()?.ok_or_else(|| A::Error::missing_field("layout"))?);
        while let Some(piece) = sequence.next_element::<ByteBuf>()? {
            if piece.is_empty() {
                let marks: ByteBuf = sequence.next_element()?.ok_or_else(|| A::Error::missing_field("idle"))?;
                store.idle.0 = bytemuck::pod_collect_to_vec(&marks);
            }
            store.import(&bytemuck::pod_collect_to_vec(&piece)).map_err(A::Error::custom)?;
        }
        Ok(store)
    }
}
