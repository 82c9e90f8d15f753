//! An atomic word that two processes share.

use std::fs::File;
use std::io;
use std::ops::Deref;
use std::sync::atomic::AtomicU64;

use crate::shared_memory::{FileAddress, Mapping, memory_file};

/// Either process's view of it.
pub struct SharedWord {
    file: File,
    mapping: Mapping,
}

impl SharedWord {
    /// A new one, which is zero.
    pub fn create() -> io::Result<Self> {
        let file = memory_file("callsheet-gauge")?;
        file.set_len(size_of::<u64>() as u64)?;
        Self::map(file)
    }

    /// One that another process has created.
    pub fn open(address: FileAddress) -> io::Result<Self> {
        Self::map(File::options().read(true).write(true).open(address.path())?)
    }

    fn map(file: File) -> io::Result<Self> {
        Ok(Self { mapping: Mapping::shared(&file, size_of::<u64>())?, file })
    }

    /// Where the other process finds it.
    pub fn address(&self) -> FileAddress {
        FileAddress::of(&self.file)
    }
}

impl Deref for SharedWord {
    type Target = AtomicU64;

    fn deref(&self) -> &AtomicU64 {
        // SAFETY: the mapping is page-aligned, lives as long as `self`, and both processes use it only atomically.
        unsafe { self.mapping.start().cast().as_ref() }
    }
}
