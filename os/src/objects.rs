//! The programs and libraries that are loaded in this process.

use std::ffi::{CStr, OsStr, c_int, c_void};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::slice;

/// One ELF file, as it is mapped.
pub struct Object {
    /// Where it can be read, even if it is a program that has been replaced on disk.
    pub path: PathBuf,
    /// What to add to an address in the file.
    pub bias: u64,
    /// Where its segments are.
    pub addresses: Range<u64>,
    /// Its `.eh_frame_hdr`, and the whole segment which has that and `.eh_frame`.
    pub unwinding: Option<(&'static [u8], &'static [u8])>,
}

/// All that are loaded now.
///
/// # Safety
/// An object's `unwinding` must not be read after that has been unloaded.
pub unsafe fn loaded() -> Vec<Object> {
    unsafe extern "C" fn add(info: *mut libc::dl_phdr_info, _: usize, objects: *mut c_void) -> c_int {
        // SAFETY: the loader passes a valid record with its name and headers, and the list is that of the caller below.
        let (info, objects) = unsafe { (&*info, &mut *objects.cast::<Vec<Object>>()) };
        // SAFETY: likewise.
        let (name, headers) =
            unsafe { (CStr::from_ptr(info.dlpi_name), slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into())) };
        let bias = info.dlpi_addr as usize;
        let of_type = |kind| {
            let headers = headers.iter().filter(move |header| header.p_type == kind);
            headers.map(move |header| {
                let start = bias.wrapping_add(header.p_vaddr as usize);
                start..start + header.p_memsz as usize
            })
        };
        // SAFETY: a segment with unwinding tables is mapped readable, and never changes.
        let bytes = |range: Range<usize>| unsafe {
            slice::from_raw_parts(std::ptr::with_exposed_provenance(range.start), range.len())
        };
        let unwinding = of_type(libc::PT_GNU_EH_FRAME).next().and_then(|index| {
            let segment = of_type(libc::PT_LOAD).find(|segment| segment.contains(&index.start))?;
            Some((bytes(index), bytes(segment)))
        });
        let whole = of_type(libc::PT_LOAD).reduce(|a, b| a.start.min(b.start)..a.end.max(b.end)).unwrap_or_default();
        let path = if name.is_empty() { "/proc/self/exe".into() } else { OsStr::from_bytes(name.to_bytes()).into() };
        objects.push(Object { path, bias: bias as u64, addresses: whole.start as u64..whole.end as u64, unwinding });
        0
    }
    let mut objects = Vec::<Object>::new();
    // SAFETY: the callback takes the pointer for what it is.
    unsafe { libc::dl_iterate_phdr(Some(add), (&raw mut objects).cast()) };
    objects
}
