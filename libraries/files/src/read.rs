//! Opens files as a [`Dataset`].

use std::path::Path;

use callsheet::{Client, Result};

use crate::{Dataset, ReadOptions, invalid};

pub(crate) fn dataset(_: &Client, path: &Path, _: &ReadOptions) -> Result<Dataset> {
    Err(invalid(format!("{}: this build has no reader for its format", path.display())))
}
