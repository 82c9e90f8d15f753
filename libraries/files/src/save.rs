//! What every value that is kept in an envelope can do.

use std::path::Path;

use callsheet::Result;

use crate::{Compression, Envelope};

/// A value that goes into an [`Envelope`]. Loading one checks it, and runs no code.
///
/// Your own types may implement it.
pub trait Save: Sized {
    /// Wraps it.
    fn to_envelope(&self) -> Result<Envelope>;

    /// Unwraps it, if the envelope holds this type.
    fn from_envelope(envelope: &Envelope) -> Result<Self>;

    /// Its stored form.
    fn to_bytes(&self, compression: Compression) -> Result<Vec<u8>> {
        Ok(self.to_envelope()?.to_bytes(compression))
    }

    /// Reads the stored form.
    fn from_bytes(bytes: &[u8]) -> Result<Self> {
        Self::from_envelope(&Envelope::from_bytes(bytes)?)
    }

    /// Writes a file, which is replaced whole or not at all.
    fn save(&self, path: impl AsRef<Path>, compression: Compression) -> Result<()> {
        self.to_envelope()?.save(path, compression)
    }

    /// Reads a file.
    fn load(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        Self::from_envelope(&Envelope::load(path)?).map_err(|error| error.context(path.display()))
    }
}
