//! Topic models for callsheet: latent Dirichlet allocation by streaming variational Bayes or by Langevin chains.
//!
//! Open a [`Corpus`], fit an [`Lda`] to it, and use the [`TopicModel`] that comes out.
//!
//! ```no_run
//! # use callsheet_client::{Client, Result};
//! # use callsheet_topics::{Corpus, CorpusOptions, Lda};
//! # fn run(client: &Client) -> Result<()> {
//! let mut corpus = Corpus::open("posts.txt", &CorpusOptions::new())?;
//! let model = Lda::new(50).fit(client, &mut corpus)?.model;
//! println!("{:?}", model.top_words(10));
//! # Ok(()) }
//! ```

// The attributes expand to paths under `::callsheet`.
extern crate callsheet_client as callsheet;

mod bits;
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
mod sparse;
mod store;
mod streaming;

pub use corpus::{Corpus, CorpusOptions, Document, Format, StopWords, Tally, Vocabulary};
pub use lda::{Fitted, Lda, Method, Weights};
pub use matching::Matching;
pub use model::TopicModel;
#[doc(hidden)]
pub use planted::Planted;
pub use progress::{Merges, Progress};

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
