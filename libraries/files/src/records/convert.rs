//! Makes a record file from a table.

use std::collections::BTreeSet;
use std::path::Path;

use callsheet::Result;
use ndarray::{Array1, ArrayView1};
use rustc_hash::FxHashMap;

use super::{Element, ElementType, Field, RecordWriter, Value};
use crate::{Block, Labels, ReadOptions, Schema, TableReader, Values, invalid};

/// Writes a sample for each row of a table, with its numbers as `F32` or `F64`, and returns what was read. A whole
/// number that the type would round is an error, since it may be an id.
///
/// The fields are `values`; `indices` if the table is sparse; `target`, by default a LIBSVM file's label; and one
/// named after each column of labels, with each label's position among the field's sorted [`names`](Field::names), or
/// [`Labels::MISSING`].
pub fn convert(
    table: impl AsRef<Path>,
    options: &ReadOptions,
    path: impl AsRef<Path>,
    element_type: ElementType,
) -> Result<Schema> {
    let mut table = TableReader::open(table, &ReadOptions { keeps_label: true, is_exact: true, ..options.clone() })?;
    if table.reads(path.as_ref()) {
        return Err(invalid(format!(
            "{} is one of the files that are read; write to another",
            path.as_ref().display()
        )));
    }
    let schema = table.schema().clone();
    let classes = sorted_labels(&mut table)?;
    let mut writer = RecordWriter::create(path, fields(&schema, &classes, element_type))?;
    let codes: Vec<FxHashMap<&str, u32>> =
        classes.iter().map(|names| names.iter().map(String::as_str).zip(0..).collect()).collect();
    for block in table {
        match element_type {
            ElementType::F32 => write_rows(&mut writer, &block?, &schema, &codes, narrow)?,
            ElementType::F64 => write_rows(&mut writer, &block?, &schema, &codes, Ok)?,
            _ => return Err(invalid(format!("a table converts to f32 or f64, not to {element_type}"))),
        }
    }
    writer.finish().map(|()| schema)
}

fn narrow(number: f64) -> Result<f32> {
    if number.is_finite() && (number as f32).is_infinite() {
        return Err(invalid(format!("{number:e} is too large for f32; use --type f64")));
    }
    // Beyond 64 bits every float is whole, and none is an id or a count.
    if f64::from(number as f32) != number && number.fract() == 0.0 && number.abs() < u64::MAX as f64 {
        let remedy = "use --type f64, take the column as ids with --label, or --exclude it";
        return Err(invalid(format!("f32 would round {number} to {:.0}; {remedy}", number as f32)));
    }
    Ok(number as f32)
}

/// Sorted, so that two files with the same classes give them the same codes.
fn sorted_labels(table: &mut TableReader) -> Result<Vec<Vec<String>>> {
    let mut columns = vec![BTreeSet::new(); table.schema().labels.len()];
    if !columns.is_empty() {
        for block in table.by_ref() {
            columns
                .iter_mut()
                .zip(block?.labels())
                .for_each(|(seen, labels)| seen.extend(labels.names().iter().cloned()));
        }
        table.rewind();
    }
    let sorted = |names: BTreeSet<String>| {
        let mut names = Vec::from_iter(names);
        names.sort_by_cached_key(|name| name.parse::<i128>().unwrap_or(i128::MAX));
        names
    };
    Ok(columns.into_iter().map(sorted).collect())
}

fn fields(schema: &Schema, classes: &[Vec<String>], element_type: ElementType) -> Vec<Field> {
    let (values, columns) = (Field::new("values", element_type), schema.columns.clone());
    let mut fields = match schema.sparse {
        true => vec![
            values.with_shape([None]),
            Field::new("indices", ElementType::U32).with_shape([None]).with_names(columns),
        ],
        false => vec![values.with_shape([Some(columns.len())]).with_names(columns)],
    };
    fields.extend(
        (!schema.targets.is_empty()).then(|| Field::new("target", element_type).with_names(schema.targets.clone())),
    );
    let label =
        |(name, classes): (&String, &Vec<String>)| Field::new(name, ElementType::U32).with_names(classes.clone());
    fields.extend(schema.labels.iter().zip(classes).map(label));
    fields
}

fn write_rows<T: Element>(
    writer: &mut RecordWriter,
    block: &Block,
    schema: &Schema,
    codes: &[FxHashMap<&str, u32>],
    cast: fn(f64) -> Result<T>,
) -> Result<()> {
    let cast_all = |numbers: ArrayView1<f64>, names: &[String], columns: Option<&[u32]>| {
        let named = |at: usize| format!("column `{}`", names[columns.map_or(at, |columns| columns[at] as usize)]);
        let cast = |(at, &number)| cast(number).map_err(|error| error.context(named(at)));
        numbers.iter().enumerate().map(cast).collect::<Result<Array1<T>>>()
    };
    for row in 0..block.rows() {
        let (values, indices) = match block.values() {
            Values::Dense(dense) => (dense.row(row), None),
            Values::Sparse(sparse) => (sparse.row(row).1.into(), Some(sparse.row(row).0)),
        };
        let values = cast_all(values, &schema.columns, indices)?;
        let targets = cast_all(block.targets().row(row), &schema.targets, None)?;
        let mut sample: Vec<(&str, Value)> = vec![("values", values.view().into())];
        sample.extend(indices.map(|indices| ("indices", indices.into())));
        match targets.len() {
            0 => {}
            1 => sample.push(("target", targets[0].into())),
            _ => sample.push(("target", targets.view().into())),
        }
        for ((name, labels), codes) in schema.labels.iter().zip(block.labels()).zip(codes) {
            sample.push((
                name,
                labels.get(row).and_then(|label| codes.get(label)).map_or(Labels::MISSING, |&code| code).into(),
            ));
        }
        writer.write_sample(&sample)?;
    }
    Ok(())
}
