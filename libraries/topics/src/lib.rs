//! Users see [`public`], as `callsheet::topics`. All else here is for callsheet's other crates, and is no promise.

// The attributes expand to paths under `::callsheet`.
extern crate callsheet_client as callsheet;

mod bits;
mod checkpoint;
mod corpus;
mod documents;
mod inference;
mod langevin;
mod lda;
mod matching;
mod math;
mod model;
mod planted;
mod progress;
pub mod public;
mod sparse;
mod store;
mod streaming;

pub use checkpoint::TAG as CHECKPOINT_TAG;
pub use lda::check_settings;
pub use model::{TAG, topic_names};
pub use planted::Planted;
pub use public::*;

fn invalid(message: impl Into<String>) -> callsheet::Error {
    callsheet::Error::new(callsheet::ErrorKind::Invalid, message)
}

fn size(bytes: u64) -> impl std::fmt::Display {
    bytesize::ByteSize(bytes).display().si()
}

/// Gives each variant the one name that it has in flags, in Python and in messages.
macro_rules! names {
    ($type:ty, $what:literal, $($variant:ident $name:literal),*) => {
        impl std::fmt::Display for $type {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.write_str(match self { $(Self::$variant => $name),* })
            }
        }

        impl std::str::FromStr for $type {
            type Err = callsheet::Error;

            fn from_str(name: &str) -> callsheet::Result<Self> {
                match name {
                    $($name => Ok(Self::$variant),)*
                    _ => Err($crate::invalid(format!("`{name}` is no {}; choose from {}", $what, [$($name),*].join(", ")))),
                }
            }
        }
    };
}
use names;
