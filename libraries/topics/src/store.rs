//! A run of numbers that lives in memory or, if it is too large for that, in a file that nothing else can open.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use bytemuck::Pod;
use callsheet::{Error, ErrorKind, Result};

pub enum Store<T> {
    Memory(Vec<T>),
    Disk { file: File, folder: PathBuf },
}

impl<T: Pod> Store<T> {
    /// Takes the space at once, so that a lack of it shows before any work is done.
    pub fn zeros(length: usize, folder: Option<&Path>) -> Result<Self> {
        let Some(folder) = folder else {
            let refused = |()| crate::invalid(format!("there is no memory for {length} numbers; set a memory limit"));
            return bytemuck::try_zeroed_vec(length).map(Self::Memory).map_err(refused);
        };
        let bytes = (length * size_of::<T>()) as u64;
        let file = tempfile::tempfile_in(folder).map_err(|error| failure(folder, &error))?;
        let space = rustix::fs::fstatvfs(&file).map_err(|error| failure(folder, &error.into()))?;
        let free = space.f_bavail.saturating_mul(space.f_frsize);
        if bytes > free {
            let (needed, free) = (crate::size(bytes), crate::size(free));
            return Err(failure(folder, &std::io::Error::other(format!("{needed} are needed and {free} are free"))));
        }
        callsheet_os::files::reserve(&file, bytes).map_err(|error| failure(folder, &error))?;
        Ok(Self::Disk { file, folder: folder.to_owned() })
    }

    #[inline(always)]
    pub fn read(&self, start: usize, into: &mut [T]) -> Result<()> {
        match self {
            Self::Memory(numbers) => into.copy_from_slice(&numbers[start..][..into.len()]),
            Self::Disk { file, folder } => file
                .read_exact_at(bytemuck::cast_slice_mut(into), (start * size_of::<T>()) as u64)
                .map_err(|error| failure(folder, &error))?,
        }
        Ok(())
    }

    /// The numbers from `start`, as many as `spare` has. They are copied there only from a file.
    #[inline(always)]
    pub fn view<'a>(&'a self, start: usize, spare: &'a mut [T]) -> Result<&'a [T]> {
        match self {
            Self::Memory(numbers) => Ok(&numbers[start..][..spare.len()]),
            Self::Disk { .. } => self.read(start, spare).map(|()| &*spare),
        }
    }

    /// Overwrites numbers, or adds them at the very end.
    #[inline(always)]
    pub fn write(&mut self, start: usize, from: &[T]) -> Result<()> {
        match self {
            Self::Memory(numbers) if start == numbers.len() => numbers.extend_from_slice(from),
            Self::Memory(numbers) => numbers[start..][..from.len()].copy_from_slice(from),
            Self::Disk { file, folder } => file
                .write_all_at(bytemuck::cast_slice(from), (start * size_of::<T>()) as u64)
                .map_err(|error| failure(folder, &error))?,
        }
        Ok(())
    }

    /// Moves to a file, if it is in memory and takes more than this.
    pub fn spill_beyond(&mut self, bytes: u64, folder: &Path) -> Result<()> {
        if let Self::Memory(numbers) = self
            && size_of_val(&numbers[..]) as u64 > bytes
        {
            let mut on_disk = Self::zeros(numbers.len(), Some(folder))?;
            on_disk.write(0, numbers)?;
            *self = on_disk;
        }
        Ok(())
    }
}

fn failure(folder: &Path, error: &std::io::Error) -> Error {
    let remedy = "free some space there, or name another folder with --scratch";
    Error::new(ErrorKind::Io, format!("cannot page to {}: {error}; {remedy}", folder.display()))
}
