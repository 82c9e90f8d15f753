//! Writes files, and reads them back whole.

use std::io::Write;
use std::path::{Path, PathBuf};

use callsheet_client::Result;
use callsheet_files::{Block, ReadOptions, Schema, TableReader};
use flate2::Compression;
use flate2::write::GzEncoder;

#[derive(Debug)]
pub struct Table {
    pub schema: Schema,
    pub blocks: Vec<Block>,
}

impl Table {
    pub fn at(path: impl AsRef<Path>, options: &ReadOptions) -> Result<Self> {
        let reader = TableReader::open(path, options)?;
        Ok(Self { schema: reader.schema().clone(), blocks: reader.collect::<Result<_>>()? })
    }

    pub fn of(bytes: impl AsRef<[u8]>, options: &ReadOptions) -> Result<Self> {
        let folder = tempfile::tempdir()?;
        std::fs::write(folder.path().join("data"), bytes)?;
        Self::at(folder.path().join("data"), options)
    }

    pub fn rows(&self) -> Vec<Vec<f64>> {
        let rows = |block: &Block| block.to_dense().rows().into_iter().map(|row| row.to_vec()).collect::<Vec<_>>();
        self.blocks.iter().flat_map(rows).collect()
    }

    /// Such as `x y: 1 2; 3 NaN`.
    pub fn brief(&self) -> String {
        let row = |row: &Vec<f64>| row.iter().map(f64::to_string).collect::<Vec<_>>().join(" ");
        format!("{}: {}", self.schema.columns.join(" "), self.rows().iter().map(row).collect::<Vec<_>>().join("; "))
    }

    pub fn targets(&self) -> Vec<f64> {
        self.blocks.iter().flat_map(|block| block.targets().to_owned()).collect()
    }

    /// With `<none>` for a missing one.
    pub fn labels(&self) -> Vec<&str> {
        let labels = self.blocks.iter().map(|block| &block.labels()[0]);
        labels.flat_map(|labels| (0..labels.len()).map(|row| labels.get(row).unwrap_or("<none>"))).collect()
    }
}

pub fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

pub fn utf16(text: &str, unit: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(unit).collect()
}

pub fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(name)
}

#[track_caller]
pub fn assert_refused<T: std::fmt::Debug>(outcome: Result<T>, phrase: &str) {
    let error = outcome.expect_err(phrase);
    assert!(error.message().contains(phrase), "{phrase:?} is missing from: {error}");
}
