//! Fills a [`Segment`], in huge pages where the kernel gives them.
//!
//! Most systems have huge pages switched off for shared memory, but `MADV_COLLAPSE` (Linux 6.1) makes them all the same.
//! They are filled in a third of the time of small ones, and mapped and freed in a twentieth.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use super::{HUGE_PAGE, Mapping, Segment, WASTE_DIVISOR, leaves_descriptors, memory_file};

const MADV_COLLAPSE: libc::c_int = 25;

/// A segment whose bytes are still coming.
pub struct Draft {
    file: File,
    len: usize,
    written: usize,
    /// `None` once the kernel has refused a huge page.
    view: Option<Mapping>,
    /// The pages up to here are huge.
    huge_end: usize,
}

impl Draft {
    /// `None` when no descriptor is left for it.
    pub fn new(len: usize) -> Option<Self> {
        let file = memory_file("callsheet-value").ok().filter(leaves_descriptors)?;
        let whole = len.next_multiple_of(HUGE_PAGE);
        let room = if whole - len <= len / WASTE_DIVISOR { whole } else { len };
        file.set_len(room as u64).ok()?;
        let view = (room >= HUGE_PAGE).then(|| Mapping::shared(&file, room).ok()).flatten();
        Some(Self { file, len, written: 0, view, huge_end: 0 })
    }

    /// Where the next bytes go, if that is a huge page. [`Self::advance`] must say how many were put there.
    pub fn vacant(&mut self) -> Option<&mut [u8]> {
        if self.written == self.huge_end && !self.add_huge_page() {
            self.view = None;
        }
        Some(&mut self.view.as_mut()?[self.written..self.huge_end.min(self.len)])
    }

    /// Counts bytes that were put in [`Self::vacant`].
    pub fn advance(&mut self, count: usize) {
        self.written += count;
    }

    /// Copies the next bytes in.
    pub fn append(&mut self, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty()
            && let Some(vacant @ [_, ..]) = self.vacant()
        {
            let (own, rest) = bytes.split_at(bytes.len().min(vacant.len()));
            vacant[..own.len()].copy_from_slice(own);
            self.advance(own.len());
            bytes = rest;
        }
        // In small pages, writing is quicker than filling a mapping, which faults on each.
        self.file.write_all_at(bytes, self.written as u64).map(|()| self.advance(bytes.len()))
    }

    /// The bytes that are still to come.
    pub fn missing(&self) -> usize {
        self.len - self.written
    }

    /// Ends the writing.
    pub fn finish(self) -> Segment {
        Segment::new(self.file, self.len)
    }

    /// One at a time, so that a page is still in the cache from being zeroed when it is filled.
    fn add_huge_page(&mut self) -> bool {
        let Some(page) = self.view.as_mut().and_then(|view| view.get_mut(self.huge_end..self.huge_end + HUGE_PAGE))
        else {
            return false;
        };
        // The kernel leaves a range alone that has no page yet.
        let is_huge = self.file.write_all_at(&[0], self.huge_end as u64).is_ok()
            // SAFETY: the range is part of a live mapping, and the advice changes none of its contents.
            && unsafe { libc::madvise(page.as_mut_ptr().cast(), HUGE_PAGE, MADV_COLLAPSE) } == 0;
        self.huge_end += if is_huge { HUGE_PAGE } else { 0 };
        is_huge
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_length_arrives_whole_and_a_change_to_one_view_reaches_no_other() {
        for len in [1, HUGE_PAGE - 1, HUGE_PAGE, HUGE_PAGE + 1, 5_000_000, 8_000_000] {
            let bytes: Vec<u8> = (0..251).collect::<Vec<_>>().repeat(len / 251 + 1)[..len].to_vec();
            let mut draft = Draft::new(len).unwrap();
            bytes.chunks(700_001).for_each(|chunk| draft.append(chunk).unwrap());
            let segment = draft.finish();
            let mut changed = Segment::open(segment.address(), len).unwrap().map(0..len).unwrap();
            assert!(*changed == bytes);
            changed[len - 1] ^= 1;
            assert!(segment.bytes() == bytes && *changed != bytes);
            let middle = len / 2..len - len / 5;
            assert!(*segment.map(middle.clone()).unwrap() == bytes[middle] && segment.map(0..len + 1).is_err());
        }
    }
}
