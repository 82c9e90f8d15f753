//! The standard descriptors and the working directory that every task starts with, whatever earlier ones did to them.
//!
//! Only a broadcast can change them for good.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use callsheet_os::files::{open_working_directory, stat_working_directory};
use callsheet_protocol::{Error, Result};
use rustix::fs::CWD;
use rustix::io::FdFlags;
use rustix::stdio;

/// Descriptors 0 to 2, and then the directory.
const PLACES: [BorrowedFd<'static>; 4] = [stdio::stdin(), stdio::stdout(), stdio::stderr(), CWD];
const DIRECTORY: usize = 3;

/// A device and an inode, or `None` for a closed descriptor.
type Identity = Option<(u64, u64)>;

pub(super) struct Baseline([Kept; 4]);

#[derive(Default)]
struct Kept {
    file: Option<OwnedFd>,
    identity: Identity,
    /// What came to be in its place during a broadcast.
    proposed: Identity,
}

fn identify(place: usize) -> Identity {
    let status = match place {
        DIRECTORY => stat_working_directory(),
        _ => rustix::fs::fstat(PLACES[place]),
    };
    status.ok().map(|status| (status.st_dev, status.st_ino))
}

impl Kept {
    fn of(place: usize) -> Self {
        // A duplicate never takes the number of a standard descriptor.
        let duplicate = |file: BorrowedFd<'_>| file.try_clone_to_owned().ok();
        let file = match place {
            DIRECTORY => open_working_directory().ok().and_then(|directory| duplicate(directory.as_fd())),
            _ => duplicate(PLACES[place]),
        };
        Self { file, identity: identify(place), proposed: None }
    }
}

impl Baseline {
    pub fn new() -> Self {
        Self(std::array::from_fn(Kept::of))
    }

    /// Runs a broadcast. What changes meanwhile is kept, unless it was a task's doing and is undone by the end of that.
    pub fn amend<T>(&mut self, broadcast: impl FnOnce() -> T) -> T {
        let before: [Identity; 4] = std::array::from_fn(identify);
        let outcome = broadcast();
        for (place, kept) in self.0.iter_mut().enumerate() {
            kept.proposed = identify(place).filter(|now| Some(*now) != before[place]).or(kept.proposed);
        }
        outcome
    }

    /// No task may be running.
    pub fn restore(&mut self) -> Result<()> {
        for (place, kept) in self.0.iter_mut().enumerate() {
            let (now, proposed) = (identify(place), kept.proposed.take());
            match &kept.file {
                _ if now == kept.identity => {}
                _ if now.is_some() && now == proposed => *kept = Kept::of(place),
                Some(file) => put_back(place, file)?,
                None => {}
            }
        }
        // Event loops, such as Node's, leave their streams non-blocking, and a long write would then fail.
        PLACES[1..DIRECTORY].iter().for_each(|stream| _ = rustix::io::ioctl_fionbio(stream, false));
        Ok(())
    }
}

fn put_back(place: usize, file: &OwnedFd) -> Result<()> {
    // A redirection is inherited by programs, and a file that merely got the free number is not. It has an owner.
    if place != DIRECTORY && rustix::io::fcntl_getfd(PLACES[place]).is_ok_and(|flags| flags.contains(FdFlags::CLOEXEC))
    {
        return Err(Error::other(format!("descriptor {place} was closed, and another file has taken its number")));
    }
    let restored = match place {
        0 => stdio::dup2_stdin(file),
        1 => stdio::dup2_stdout(file),
        2 => stdio::dup2_stderr(file),
        _ => rustix::process::fchdir(file),
    };
    Ok(restored.map_err(io::Error::from)?)
}
