//! Whether a program that was built on one machine can run on another.

use std::env::consts::{ARCH, OS};
use std::fmt;

use serde::{Deserialize, Serialize};

/// What a machine offers, or what a program needs.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Platform {
    /// Such as `linux`.
    pub os: String,
    /// Such as `x86_64`.
    pub architecture: String,
    /// The minor version of glibc 2; `None` for a machine without it, or a program that is linked statically.
    pub glibc: Option<u32>,
}

impl Platform {
    /// This machine.
    pub fn here() -> Self {
        Self { os: OS.into(), architecture: ARCH.into(), glibc: callsheet_os::glibc_minor() }
    }

    /// What the running program needs, given its bytes: the newest glibc whose symbols it names.
    pub fn needed_by(executable: &[u8]) -> Self {
        let marker = [&b"\0GLIBC"[..], b"_2."].concat();
        let minor_at = |found: usize| {
            let digits = executable[found + marker.len()..].split(|byte| !byte.is_ascii_digit()).next()?;
            str::from_utf8(digits).ok()?.parse::<u32>().ok()
        };
        let here = Self::here();
        // It runs here, so anything newer is not a symbol's version but some other text.
        let named = memchr::memmem::find_iter(executable, &marker)
            .filter_map(minor_at)
            .filter(|minor| Some(*minor) <= here.glibc);
        Self { glibc: named.max(), ..here }
    }

    /// Whether this machine can run a program with those needs.
    pub fn runs(&self, needs: &Self) -> bool {
        (&self.os, &self.architecture) == (&needs.os, &needs.architecture) && self.glibc >= needs.glibc
    }
}

impl fmt::Display for Platform {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let libc = self.glibc.map_or("no glibc".to_owned(), |minor| format!("glibc 2.{minor}"));
        write!(f, "{} on {} with {libc}", self.os, self.architecture)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_program_runs_on_its_own_or_a_newer_libc() {
        let needs = Platform::needed_by(b"\0GLIBC_2.2.5\0GLIBC_2.17\0GLIBC_2.999\0");
        assert_eq!(needs.glibc, Some(17));
        for (glibc, runs) in [(Some(17), true), (Some(40), true), (Some(16), false), (None, false)] {
            assert_eq!(Platform { glibc, ..Platform::here() }.runs(&needs), runs);
        }
        assert!(!Platform { architecture: "s390x".into(), ..Platform::here() }.runs(&needs));
    }
}
