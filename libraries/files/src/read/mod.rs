//! Opens files as a table: lists them, detects their format, and has that format plan their blocks.

mod csv;
mod cutting;
mod gzip;
pub(crate) mod input;
mod libsvm;
pub(crate) mod lines;
pub(crate) mod listing;
mod matrix_market;
mod npy;
mod numbers;
#[cfg(feature = "parquet")]
mod parquet;
mod partitions;
mod plan;
mod selection;
mod site;
mod source;
mod text;

use std::fmt::Display;
use std::ops::Range;
use std::path::Path;

use callsheet::{Client, Error, Result};
use input::Input;
pub use plan::TableReader;
use plan::{Decoder, Place, Plan};
use site::Site;
use source::Source;

use crate::{Dataset, Dialect, Format, ReadOptions, invalid};

/// A block is an eighth of its table within these bounds, whatever the number of workers.
const BLOCK_BYTES: Range<u64> = 256 << 10..8 << 20;
const BLOCK_BYTES_MAX: u64 = 2 << 30;
/// Files of less are sent, which is quicker than asking who sees them.
const SHARED_BYTES_MIN: u64 = 64 << 10;

pub(crate) fn dataset(client: &Client, path: &Path, options: &ReadOptions) -> Result<Dataset> {
    open(Some(client), path, options).map(|(plan, site)| plan.into_dataset(client, &site))
}

fn open(client: Option<&Client>, path: &Path, options: &ReadOptions) -> Result<(Plan, Site)> {
    check(options)?;
    let name = Input::new(path).name();
    let (spool, mut notes) = (listing::spool(path)?, Vec::new());
    let inputs = match &spool {
        Some(copy) => vec![(Input::new(&**copy), name.clone())],
        None => listing::files(path, &mut notes)?.into_iter().map(|input| (input.clone(), input.name())).collect(),
    };
    let mut sources = Source::open_all(&inputs)?;
    let total = |sources: &[Source]| sources.iter().map(|source| source.length).sum::<u64>();
    let site = match client.filter(|_| spool.is_none() && !options.stream && total(&sources) >= SHARED_BYTES_MIN) {
        Some(client) => Site::choose(client, &sources)?,
        None => Site::Here,
    };
    if client.is_some() && matches!(site, Site::Here) && total(&sources) >= SHARED_BYTES_MIN {
        notes.push("its bytes are sent to the workers from here".to_owned());
    }
    source::index(&site, &mut sources)?;
    sources.retain(|source| source.length > 0);
    if sources.is_empty() {
        return Err(invalid(format!("{name} is empty")));
    }
    if sources.len() > 1 {
        notes.insert(0, format!("{} files, from {} on", sources.len(), sources[0].name()));
    }
    // UTF-16 needs it even.
    let block_bytes = (total(&sources) / 16 * 2).clamp(BLOCK_BYTES.start, BLOCK_BYTES.end);
    let opening = Opening { name: &name, sources: &sources, site: &site, options, block_bytes };
    let mut plan = opening.plan_like_model()?;
    plan.schema.notes.splice(..0, notes);
    Ok((Plan { _spool: spool, ..plan }, site))
}

fn check(options: &ReadOptions) -> Result<()> {
    let is_usable =
        |separator: char| separator.is_ascii() && !separator.is_alphanumeric() && !"\"\r\n.+-".contains(separator);
    match *options {
        ReadOptions { block_rows: Some(0), .. } => Err(invalid("a block needs at least one row")),
        ReadOptions { separator: Some(separator), .. } if !is_usable(separator) => {
            Err(invalid(format!("{separator:?} cannot separate cells; use an ASCII sign that numbers do not have")))
        }
        ReadOptions { decimal: Some(mark), .. } if mark != '.' && mark != ',' => {
            Err(invalid(format!("{mark:?} is not a decimal mark; use `.` or `,`")))
        }
        _ => Ok(()),
    }
}

fn common_format(sources: &[Source], options: &ReadOptions) -> Result<Format> {
    let format = detect_format(&sources[0], options)?;
    for source in &sources[1..] {
        let other = detect_format(source, options)?;
        if other != format {
            let (first, name) = (sources[0].name(), source.name());
            return Err(invalid(format!("{first} is {format} but {name} is {other}; choose the files with a pattern")));
        }
    }
    Ok(format)
}

/// Goes by the contents, and by the name only where they could be either.
fn detect_format(source: &Source, options: &ReadOptions) -> Result<Format> {
    let foreign = |what: &str| Err(invalid(format!("{} is {what}", source.name())));
    let start = source.read(0..16)?;
    match &start[..] {
        start if start.starts_with(npy::MAGIC) => return Ok(Format::Npy),
        start if start.starts_with(crate::envelope::MAGIC) => {
            return foreign("a saved model or other value, not a table");
        }
        [0x89, b'C', b'S', b'H', ..] => return foreign("a record file, which the feeder reads"),
        [b'P', b'A', b'R', b'1', next, ..] if next.is_ascii_control() => return Ok(Format::Parquet),
        [b'P', b'K', 3, 4, ..] => {
            return foreign("a zip archive, a workbook or an .npz file; unpack it, or save it as CSV");
        }
        [0xd0, 0xcf, 0x11, 0xe0, ..] => return foreign("an Excel workbook; save it as CSV"),
        [0x28, 0xb5, 0x2f, 0xfd, ..]
        | [0xfd, b'7', b'z', b'X', b'Z', ..]
        | [b'B', b'Z', b'h', _, b'1', b'A', b'Y', ..] => {
            return foreign("compressed by zstd, xz or bzip2; decompress it, or use gzip");
        }
        _ => {}
    }
    let head = text::Head::read(source, options.encoding, 8 << 10)?;
    let (text, extension) = (head.text.trim_ascii_start(), listing::extension(source.name()));
    let controls = text.iter().take(1024).filter(|byte| matches!(byte, 1..=8 | 14..=25)).count();
    // Zeros at the end only pad a file.
    let zeros = text.iter().take(1024).rev().skip_while(|&&byte| byte == 0).filter(|&&byte| byte == 0).count();
    match extension.as_str() {
        _ if controls * 50 > text.len().min(1024) => foreign("not text, nor a .npy or Parquet file"),
        _ if zeros * 8 > text.len().min(1024) => {
            foreign("full of zero bytes; if it is UTF-16, say --encoding utf-16le or --encoding utf-16be")
        }
        _ if text
            .get(..matrix_market::BANNER.len())
            .is_some_and(|start| start.eq_ignore_ascii_case(matrix_market::BANNER)) =>
        {
            Ok(Format::MatrixMarket)
        }
        "json" | "jsonl" | "ndjson" => foreign("JSON; save its table as CSV or Parquet"),
        "mtx" => Ok(Format::MatrixMarket),
        "libsvm" | "svm" => Ok(Format::Libsvm),
        _ if options.separator.is_none() && libsvm::is_libsvm(text) => Ok(Format::Libsvm),
        _ => Ok(Format::Csv),
    }
}

/// What a format needs to plan a table's blocks.
struct Opening<'a> {
    name: &'a str,
    /// At least one, and none empty.
    sources: &'a [Source],
    site: &'a Site,
    options: &'a ReadOptions,
    block_bytes: u64,
}

impl Opening<'_> {
    /// A file need not have been saved as the model's table was. So where its first block cannot be read with that
    /// one's layout, its own is detected.
    fn plan_like_model(&self) -> Result<Plan> {
        let (dialect, plain) = (&self.options.dialect, self.options.dialect.without_layout());
        let plan_with = |dialect: &Dialect| -> Result<Plan> {
            let mut plan = Opening { options: &dialect.fill(self.options.clone()), ..*self }.plan()?;
            let note = |flags| format!("read as the model's table was, with {flags}");
            plan.schema.notes.extend(dialect.flags_beyond(self.options).map(note));
            Ok(plan)
        };
        let Some(flags) = dialect.flags_beyond(self.options) else { return plan_with(dialect) };
        let explained =
            |error: Error| invalid(format!("{error}\nthe model's table was read with {flags}; a flag overrides that"));
        if plain == *dialect {
            return plan_with(dialect)
                .map_err(|error| if dialect.encoding.is_some() { explained(error) } else { error });
        }
        let tried = |dialect: &Dialect| -> Result<Plan> {
            let plan = plan_with(dialect)?;
            plan.parts.first().map(|part| part.read()).transpose().map(|_| plan)
        };
        tried(dialect).or_else(|error| tried(&plain).map_err(|_| explained(error)))
    }

    fn plan(&self) -> Result<Plan> {
        let mut plan = match self.options.format.map_or_else(|| common_format(self.sources, self.options), Ok)? {
            Format::Csv => csv::plan(self),
            Format::Libsvm => libsvm::plan(self),
            Format::MatrixMarket => matrix_market::plan(self),
            Format::Npy => npy::plan(self),
            #[cfg(feature = "parquet")]
            Format::Parquet => parquet::plan(self),
            #[cfg(not(feature = "parquet"))]
            Format::Parquet => {
                Err(invalid(format!("{} is Parquet, and this build lacks the feature `parquet`", self.name)))
            }
        }?;
        if plan.block_count() == 0 {
            return Err(self.no_rows());
        }
        if let Some(part) = plan.parts.iter().find(|part| part.piece.length() > BLOCK_BYTES_MAX) {
            return Err(invalid(format!("a block of {} is over 2 GiB; lower --block-rows", part.piece.name())));
        }
        plan.schema.dialect = Dialect::of(self.options, plan.schema.dialect.is_headerless);
        Ok(plan)
    }

    fn cut(&self, bodies: &[cutting::Body], block_rows: Option<usize>) -> Result<Vec<cutting::Cutting>> {
        cutting::cut(self.site, bodies, self.block_bytes, block_rows)
    }

    /// Cuts rows that take about so many bytes each.
    fn row_blocks(&self, rows: u64, row_bytes: u64) -> impl Iterator<Item = Range<u64>> + use<> {
        // A few bytes of a sparse or compressed file can stand for many rows.
        let block_bytes = (rows.saturating_mul(row_bytes) / 8).clamp(self.block_bytes, BLOCK_BYTES.end);
        steps(rows, self.options.block_rows.unwrap_or(block_bytes.div_ceil(row_bytes.max(1)) as usize))
    }

    /// The number of columns that each file must have.
    fn same_width(&self, widths: impl Iterator<Item = u64>) -> Result<u64> {
        let widths: Vec<u64> = widths.collect();
        let Some(odd) = widths.iter().position(|&width| width != widths[0]) else { return Ok(widths[0]) };
        let (first, other) = (self.sources[0].name(), self.sources[odd].name());
        Err(invalid(format!("{first} has {} columns but {other} has {}", widths[0], widths[odd])))
    }

    fn no_rows(&self) -> Error {
        invalid(format!("{} has no rows of data", self.name))
    }
}

fn steps(rows: u64, step: usize) -> impl Iterator<Item = Range<u64>> {
    (0..rows).step_by(step).map(move |start| start..rows.min(start.saturating_add(step as u64)))
}

/// The first few items, and how many more there are.
pub(crate) fn listed(items: impl IntoIterator<Item: Display>) -> String {
    const ITEMS_MAX: usize = 12;
    let mut items = items.into_iter();
    let first = items.by_ref().take(ITEMS_MAX).map(|item| item.to_string()).collect::<Vec<_>>().join(", ");
    match items.count() {
        0 => first,
        more => format!("{first} and {more} more"),
    }
}
