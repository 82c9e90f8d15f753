//! A result in numbered parts, each of which is a value that can be read and sent alone.
//!
//! The header lists where each part ends, as little-endian `u64`s, and the one buffer holds the parts. A part begins with
//! its [`Layout`], in postcard. That, the part's header and each of its buffers begin at a multiple of [`ALIGNMENT`].

use std::ops::Range;

use super::{ALIGNMENT, Buffer, Format, Payload};

/// A part's format, and the length and width of its header and of each buffer.
type Layout = (Format, Vec<(usize, u8)>);

/// A value that is still in its owner's memory: its format, then its header and buffers with their elements' widths.
pub type Unpacked<'a> = (Format, Vec<(&'a [u8], u8)>);

impl Payload {
    /// Copies values into one that has them as its parts.
    pub fn of_parts(parts: &[Unpacked<'_>]) -> Self {
        let encode = |(format, pieces): &Unpacked<'_>| {
            let layout: Layout = (*format, pieces.iter().map(|(bytes, width)| (bytes.len(), *width)).collect());
            postcard::to_stdvec(&layout).expect("a layout has a known length")
        };
        let layouts: Vec<_> = parts.iter().map(encode).collect();
        let (mut pieces, mut ends, mut end) = (Vec::new(), Vec::new(), 0_usize);
        for (layout, (_, own)) in layouts.iter().zip(parts) {
            for piece in [&layout[..]].into_iter().chain(own.iter().map(|(bytes, _)| *bytes)) {
                end = end.next_multiple_of(ALIGNMENT) + piece.len();
                pieces.push(piece);
            }
            ends.extend((end as u64).to_le_bytes());
        }
        let joined = Buffer::join_in_segment(&pieces).unwrap_or_else(|| {
            let mut joined = Vec::with_capacity(end);
            for piece in pieces {
                joined.resize(joined.len().next_multiple_of(ALIGNMENT), 0);
                joined.extend_from_slice(piece);
            }
            joined.into()
        });
        Self::new(Format::Parts, ends.into(), vec![joined])
    }

    /// One of its parts, without a copy. If it has no such part, this is a value that nobody can decode.
    pub fn part(&self, index: u32) -> Self {
        let range = Self::part_range(&self.header, index).filter(|_| self.format == Format::Parts);
        Self::unpack_part(&range.and_then(|range| self.buffers.first()?.slice(range, 1)).unwrap_or_default())
    }

    /// Where a part lies in the buffer of the result that has this header.
    pub fn part_range(header: &[u8], index: u32) -> Option<Range<usize>> {
        let end_of = |index: u32| Some(u64::from_le_bytes(*header.as_chunks().0.get(index as usize)?) as usize);
        Some(index.checked_sub(1).map_or(Some(0), end_of)?.checked_next_multiple_of(ALIGNMENT)?..end_of(index)?)
    }

    /// The part whose range these bytes are.
    pub fn unpack_part(packed: &Buffer) -> Self {
        let unpack = || {
            let ((format, pieces), rest): (Layout, _) = postcard::take_from_bytes(packed).ok()?;
            let mut end = packed.len() - rest.len();
            let mut pieces = pieces.into_iter().map(|(len, width)| {
                let start = end.checked_next_multiple_of(ALIGNMENT)?;
                end = start.checked_add(len)?;
                packed.slice(start..end, width)
            });
            Some(Self::new(format, pieces.next()??, pieces.collect::<Option<_>>()?))
        };
        unpack().unwrap_or(Self::new(Format::Parts, Buffer::default(), Vec::new()))
    }
}

#[cfg(test)]
mod tests {
    use super::super::MAPPED_BYTES_MIN;
    use super::*;

    #[test]
    fn each_part_comes_back_alone_and_no_other_number_gives_one() {
        for len in [1, ALIGNMENT + 1, 3 * MAPPED_BYTES_MIN] {
            let elements: Vec<u8> = (0..251).cycle().take(len).collect();
            let parts: [Unpacked<'_>; 3] = [
                (Format::Pickle, vec![(b"first", 1), (&elements, 1), (b"", 1)]),
                (Format::MessagePack, vec![(b"", 1)]),
                (Format::Array { class: b'u', width: 4 }, vec![(b"shape", 1), (&elements[len / 2..], 4)]),
            ];
            let whole = Payload::of_parts(&parts);
            assert_eq!(whole.buffers[0].is_mapped(), len > MAPPED_BYTES_MIN);
            for (index, expected) in (0..).zip(&parts) {
                let part = whole.part(index).portable().map().unwrap();
                let pieces = [&part.header].into_iter().chain(&part.buffers);
                assert!((part.format, pieces.map(|piece| (&piece[..], piece.width())).collect()) == *expected);
            }
            for absent in [whole.part(3), whole.part(0).part(0)] {
                assert_eq!((absent.format, absent.size()), (Format::Parts, 0));
            }
        }
    }
}
