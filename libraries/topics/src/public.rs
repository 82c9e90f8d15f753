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

pub use crate::corpus::{Corpus, CorpusOptions, Document, Format, StopWords, Tally, Vocabulary};
pub use crate::lda::{Fitted, Lda, Method, Weights};
pub use crate::matching::Matching;
pub use crate::model::TopicModel;
pub use crate::progress::{Merges, Progress};
