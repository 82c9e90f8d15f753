//! Results as bytes and files, which load without their type being told.

use std::path::Path;

use callsheet::{Client, Result};
use callsheet_files::{Block, Dataset, Envelope, Save, Schema};
use serde::{Deserialize, Serialize};

use crate::{Covariance, KMeansModel, LinearModel, Model, Moments, NaiveBayesModel, PcaModel, Qr, Svd, invalid};

/// Reads whatever result of this library a file holds.
pub fn load(path: impl AsRef<Path>) -> Result<Saved> {
    Saved::load(path)
}

macro_rules! saved {
    ($($kind:ident $tag:literal),*) => {
        /// Any result of this library.
        #[derive(Clone, Debug)]
        #[non_exhaustive]
        #[allow(clippy::large_enum_variant, reason = "it is matched once, and not kept in numbers")]
        pub enum Saved {
            $(#[doc = concat!("One with the tag `", $tag, "`.")] $kind($kind)),*
        }

        /// The tags that a [`Saved`] is written with. Earlier versions are read too.
        pub const TAGS: &[&str] = &[$($tag),*];

        impl Saved {
            /// The tag of its envelope.
            pub fn tag(&self) -> &'static str {
                match self {
                    $(Self::$kind(_) => $tag),*
                }
            }
        }

        impl Save for Saved {
            fn to_envelope(&self) -> Result<Envelope> {
                match self {
                    $(Self::$kind(value) => value.to_envelope()),*
                }
            }

            fn from_envelope(envelope: &Envelope) -> Result<Self> {
                match envelope.tag() {
                    $(_ if callsheet_files::holds(envelope, $tag) => $kind::from_envelope(envelope).map(Self::$kind),)*
                    other => Err(invalid(format!("it holds a `{other}`, which is not a result of this library"))),
                }
            }
        }

        $(
            impl From<$kind> for Saved {
                fn from(value: $kind) -> Self {
                    Self::$kind(value)
                }
            }

            impl Save for $kind {
                fn to_envelope(&self) -> Result<Envelope> {
                    Envelope::new($tag, self)
                }

                fn from_envelope(envelope: &Envelope) -> Result<Self> {
                    let unsound = || invalid(format!("it is not a valid `{}`: its parts do not fit each other", $tag));
                    Some(callsheet_files::value_up_to::<Self>(envelope, $tag)?).filter(Self::is_sound).ok_or_else(unsound)
                }
            }
        )*
    };
}

saved! {
    Table "table/1",
    Moments "moments/2",
    Covariance "covariance/1",
    Qr "qr/1",
    Svd "svd/1",
    PcaModel "pca/2",
    LinearModel "linear/2",
    NaiveBayesModel "naive-bayes/2",
    KMeansModel "kmeans/2"
}

impl Saved {
    /// It, if it can predict.
    pub fn model(&self) -> Option<&dyn Model> {
        match self {
            Self::PcaModel(model) => Some(model),
            Self::LinearModel(model) => Some(model),
            Self::NaiveBayesModel(model) => Some(model),
            Self::KMeansModel(model) => Some(model),
            Self::Table(_) | Self::Moments(_) | Self::Covariance(_) | Self::Qr(_) | Self::Svd(_) => None,
        }
    }

    /// The result of its rows and the other's together, if both are of one kind.
    pub fn merge(&self, other: &Self) -> Result<Self> {
        match (self, other) {
            (Self::Moments(own), Self::Moments(other)) => own.merge(other).map(Self::from),
            (Self::Covariance(own), Self::Covariance(other)) => own.merge(other).map(Self::from),
            (Self::Qr(own), Self::Qr(other)) => own.merge(other).map(Self::from),
            (Self::Svd(own), Self::Svd(other)) => own.merge(other).map(Self::from),
            (Self::PcaModel(own), Self::PcaModel(other)) => own.merge(other).map(Self::from),
            (Self::LinearModel(own), Self::LinearModel(other)) => own.merge(other).map(Self::from),
            (Self::NaiveBayesModel(own), Self::NaiveBayesModel(other)) => own.merge(other).map(Self::from),
            (Self::KMeansModel(_), Self::KMeansModel(_)) => {
                Err(invalid("clusterings do not merge; start a new one from the centres of the old"))
            }
            _ => Err(invalid(format!("a `{}` does not merge with a `{}`", self.tag(), other.tag()))),
        }
    }
}

/// A whole table in this process, which can be saved with its names, targets and labels.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Table {
    schema: Schema,
    blocks: Vec<Block>,
}

impl Table {
    /// Brings a table's rows into this process.
    pub fn of(data: &Dataset) -> Result<Self> {
        Ok(Self { schema: data.schema().clone(), blocks: data.blocks().collect::<Result<_>>()? })
    }

    /// The names of its columns.
    pub fn schema(&self) -> &Schema {
        &self.schema
    }

    /// Its rows.
    pub fn blocks(&self) -> &[Block] {
        &self.blocks
    }

    /// Sends it to the workers.
    pub fn scatter(self, client: &Client) -> Result<Dataset> {
        Dataset::from_blocks(client, self.blocks)?.with_schema(self.schema)
    }

    fn is_sound(&self) -> bool {
        let Schema { columns, targets, labels, .. } = &self.schema;
        let counts = |block: &Block| [block.columns(), block.targets().ncols(), block.labels().len()];
        self.blocks.iter().all(|block| counts(block) == [columns.len(), targets.len(), labels.len()])
    }
}
