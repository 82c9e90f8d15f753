//! The columns that a partitioned table keeps in the names of its folders, as in `sales/year=2024/part-0.parquet`.

use std::path::Path;

use percent_encoding::percent_decode_str;

use super::selection::Unfit;
use super::source::Source;
use crate::spelling::composed;

/// What Hive, Spark and Arrow write for a missing key.
const MISSING: &str = "__HIVE_DEFAULT_PARTITION__";

/// A file's keys, which count as columns after its own.
pub(super) struct Keys {
    /// The names of the file's columns, and then of the keys.
    pub names: Vec<String>,
    /// Each key's column and text.
    pub values: Vec<(usize, String)>,
}

impl Keys {
    pub fn of(source: &Source, mut names: Vec<String>) -> Self {
        let folders = Path::new(source.name()).parent().into_iter().flatten();
        let mut values = Vec::new();
        for (name, value) in folders.filter_map(|folder| folder.to_str()?.split_once('=')) {
            let unescaped = |text| percent_decode_str(text).decode_utf8().unwrap_or(text.into());
            let name = composed(&unescaped(name)).into_owned();
            if !name.is_empty() && !names.contains(&name) {
                values.push((names.len(), if value == MISSING { String::new() } else { unescaped(value).into() }));
                names.push(name);
            }
        }
        Self { names, values }
    }

    /// They are read only if they are named.
    pub fn unfit(&self) -> impl Iterator<Item = Unfit> {
        self.values.iter().map(|&(column, _)| Unfit::unless_named(column, "a key in the folders' names"))
    }
}
