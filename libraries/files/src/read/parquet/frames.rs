//! What data frames note beside Parquet's own schema: which columns are an index, and which integers are times.

use base64::prelude::{BASE64_STANDARD, Engine};
use parquet::file::metadata::FileMetaData;
use rustc_hash::FxHashSet;
use serde_json::Value;

/// In Arrow's `Schema.fbs` and `Message.fbs`: the slots of the fields that are read, and a member of the union `Type`.
const MESSAGE_HEADER: usize = 2;
const SCHEMA_FIELDS: usize = 1;
const FIELD_NAME: usize = 0;
const FIELD_TYPE: usize = 2;
const DURATION: u8 = 18;

#[derive(Default)]
pub(super) struct Frame {
    index: FxHashSet<String>,
    times: FxHashSet<String>,
}

impl Frame {
    pub fn of(file: &FileMetaData) -> Self {
        let noted = |key: &str| file.key_value_metadata()?.iter().find(|pair| pair.key == key)?.value.as_deref();
        let pandas: Value = noted("pandas").and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default();
        let list = |key: &str| pandas[key].as_array().into_iter().flatten();
        let is_time = |column: &&Value| {
            let kind = column["numpy_type"].as_str().unwrap_or_default();
            kind.starts_with("timedelta") || kind.starts_with("period")
        };
        let name = |name: &Value| name.as_str().map(str::to_owned);
        let arrow = noted("ARROW:schema").and_then(|text| BASE64_STANDARD.decode(text).ok());
        let durations = arrow.and_then(|message| durations(&message)).unwrap_or_default();
        Self {
            index: list("index_columns").filter_map(name).collect(),
            times: list("columns")
                .filter(is_time)
                .filter_map(|own| name(&own["field_name"]))
                .chain(durations)
                .collect(),
        }
    }

    /// Also by the names that pandas and Dask make up, since Spark keeps those and drops the notes.
    pub fn is_index(&self, name: &str) -> bool {
        self.index.contains(name) || name.starts_with("__index_level_") || name == "__null_dask_index__"
    }

    /// Whether it holds durations or periods.
    pub fn is_time(&self, name: &str) -> bool {
        self.times.contains(name)
    }
}

/// The names of the durations in an Arrow schema, which is a FlatBuffer after a marker and a length.
///
/// The crate that reads one would bring most of Arrow with it, for these four fields.
fn durations(message: &[u8]) -> Option<Vec<String>> {
    let bytes = message.strip_prefix(&[0xff; 4]).unwrap_or(message).get(4..)?;
    let word = |at: usize| Some(u32::from_le_bytes(*bytes.get(at..)?.first_chunk()?));
    let half = |at: usize| Some(usize::from(u16::from_le_bytes(*bytes.get(at..)?.first_chunk()?)));
    let follow = |at: usize| Some(at + word(at)? as usize);
    let field = |table: usize, slot: usize| {
        let slots = table.checked_add_signed(-(word(table)? as i32 as isize))?;
        let entry = Some(4 + 2 * slot).filter(|&entry| Some(entry) < half(slots))?;
        half(slots + entry).filter(|&offset| offset > 0).map(|offset| table + offset)
    };
    let schema = follow(field(follow(0)?, MESSAGE_HEADER)?)?;
    let columns = follow(field(schema, SCHEMA_FIELDS)?)?;
    let (mut names, mut room) = (Vec::new(), bytes.len());
    for place in 1..=word(columns)? as usize {
        let column = follow(columns + 4 * place)?;
        if bytes.get(field(column, FIELD_TYPE)?) == Some(&DURATION) {
            let name = follow(field(column, FIELD_NAME)?)?;
            let name = bytes.get(name + 4..)?.get(..word(name)? as usize)?;
            // In a damaged schema all might point at one long name.
            room = room.checked_sub(name.len())?;
            names.push(str::from_utf8(name).ok()?.to_owned());
        }
    }
    Some(names)
}
