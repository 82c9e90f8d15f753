//! Carries what the executor prints into the files that its worker reads.
//!
//! Tasks write to pipes, since a program that opened `/dev/stdout` would truncate a file.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::OpenOptionsExt;
use std::sync::Arc;

use callsheet_os::files::empty_pipe;
use callsheet_os::shared_memory::FileAddress;
use parking_lot::Mutex;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

/// Standard output and standard error.
pub(super) struct Output {
    pipes: [File; 2],
    files: [File; 2],
    /// Of the files. It is locked while they are written.
    lengths: Mutex<[u64; 2]>,
}

impl Output {
    /// Puts these pipes in the place of the files that the process began with.
    pub fn divert([stdout, stderr]: [FileAddress; 2]) -> io::Result<Arc<Self>> {
        // Being a writer too, it never finds a pipe at its end.
        let open =
            |pipe: FileAddress| File::options().read(true).write(true).custom_flags(libc::O_NONBLOCK).open(pipe.path());
        let pipes = [open(stdout)?, open(stderr)?];
        let files =
            [io::stdout().as_fd().try_clone_to_owned()?, io::stderr().as_fd().try_clone_to_owned()?].map(File::from);
        let output = Arc::new(Self { pipes, lengths: Mutex::new(files.each_ref().map(length_of)), files });
        let pump = Arc::clone(&output);
        std::thread::Builder::new().name("callsheet-pipes".into()).spawn(move || {
            loop {
                pump.await_bytes(None);
                pump.printed();
            }
        })?;
        rustix::stdio::dup2_stdout(File::options().write(true).open(stdout.path())?)?;
        rustix::stdio::dup2_stderr(File::options().write(true).open(stderr.path())?)?;
        Ok(output)
    }

    /// The lengths of the files, once they have all that has been written so far.
    pub fn printed(&self) -> [u64; 2] {
        let mut lengths = self.lengths.lock();
        let has_bytes = self.await_bytes(Some(&Timespec::default()));
        for index in (0..2).filter(|index| has_bytes[*index]) {
            empty_pipe(&self.pipes[index], &self.files[index]);
            lengths[index] = length_of(&self.files[index]);
        }
        *lengths
    }

    fn await_bytes(&self, patience: Option<&Timespec>) -> [bool; 2] {
        let mut watched = self.pipes.each_ref().map(|pipe| PollFd::new(pipe, PollFlags::IN));
        let _ = rustix::io::retry_on_intr(|| poll(&mut watched, patience));
        watched.map(|pipe| !pipe.revents().is_empty())
    }
}

fn length_of(file: &File) -> u64 {
    rustix::fs::tell(file).unwrap_or(0)
}
