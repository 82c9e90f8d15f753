//! CSV, TSV and other separated text, as people save it.

mod cells;
mod decode;
mod first_row;
mod footer;
mod header;
mod layout;
mod sample;
mod separator;
mod series;
mod totals;

use callsheet::Result;
pub(super) use decode::Decoder;
use layout::Layout;

use super::cutting::{Body, Syntax};
use super::partitions::Keys;
use super::selection::Names;
use super::source::Source;
use super::text::{Head, in_file, shown};
use super::{Opening, Plan, listed};
use crate::invalid;

/// How much of the first file, and of each other, shows how it is written.
const SAMPLE_BYTES: [usize; 2] = [1 << 20, 32 << 10];

pub(super) fn plan(opening: &Opening) -> Result<Plan> {
    let options = opening.options;
    let mut files: Vec<(&Source, Layout)> = Vec::new();
    for source in opening.sources {
        let first = files.first().map(|(_, layout)| layout);
        let head = Head::read(source, options.encoding, SAMPLE_BYTES[usize::from(first.is_some())])?;
        let layout = Layout::detect(source, &head, options, first).map_err(|error| error.context(source.name()))?;
        files.extend(layout.filter(|layout| !layout.body.is_empty()).map(|layout| (source, layout)));
    }
    let Some((first_source, first)) = files.first() else { return Err(opening.no_rows()) };
    let keys = Keys::of(first_source, first.names.clone());
    let unfit: Vec<_> = first.unfit.iter().cloned().chain(keys.unfit()).collect();
    let selected = Names::new(first_source.name(), &keys.names).select(&unfit, options);
    let used = selected.as_ref().map_or([&first.names; 3], |(_, own)| [&own.columns, &own.targets, &own.labels]);
    first.check_names(used.into_iter().flatten()).map_err(|error| in_file(first_source.name(), &error))?;
    let (_, mut schema) = selected.map_err(|error| invalid(format!("{error}\nit was {}", first.notes[0])))?;
    schema.notes.splice(..0, first.notes.iter().cloned());
    schema.notes.extend(differences(&files));
    schema.dialect.is_headerless = !first.has_header;
    let bodies = files.iter().map(|(source, layout)| Body {
        source,
        span: layout.body.clone(),
        first_line: layout.first_line,
        encoding: layout.encoding,
        syntax: Syntax::Csv { separator: layout.separator },
    });
    let (mut plan, mut empty_rows) = (Plan::new(schema), 0);
    for ((source, layout), cutting) in files.iter().zip(opening.cut(&bodies.collect::<Vec<_>>(), options.block_rows)?) {
        if !(layout.has_header && first.has_header) && layout.names.len() != first.names.len() {
            let (name, width, first_name) = (source.name(), layout.names.len(), first_source.name());
            return Err(invalid(format!(
                "{name} has {width} columns and {first_name} has {}, and without headers they cannot be matched",
                first.names.len()
            )));
        }
        // A file that was split by lines has its header in the first part only.
        let names = if layout.has_header && first.has_header { &layout.names } else { &first.names };
        let keys = Keys::of(source, names.clone());
        let selection = Names::new(source.name(), &keys.names).select_like(&plan.schema, options).map_err(|lack| {
            layout.check_names(names.iter()).map_or_else(|error| in_file(source.name(), &error), |()| lack)
        })?;
        let decoder = Decoder {
            file: source.name().to_owned(),
            encoding: layout.encoding,
            separator: layout.separator,
            notation: layout.notation.clone(),
            keeps_empty_rows: options.keep_empty_rows,
            selection: selection.with_keys(source.name(), &keys, options)?,
            names: names.clone(),
        };
        plan.add(super::Decoder::Csv(decoder), cutting.blocks);
        empty_rows += cutting.empty_rows;
    }
    if empty_rows > 0 && !options.keep_empty_rows {
        plan.schema.notes.push(format!("left out rows in which every cell is empty: {empty_rows}"));
    }
    Ok(plan)
}

/// Notes on how the other files differ from the first.
fn differences(files: &[(&Source, Layout)]) -> Vec<String> {
    const NOTES_MAX: usize = 8;
    let first = &files[0].1;
    let known: rustc_hash::FxHashSet<&String> = first.names.iter().collect();
    let mut notes = Vec::new();
    for (source, layout) in &files[1..] {
        let own = layout.notes.iter().filter(|note| !first.notes.contains(note));
        notes.extend(own.map(|note| format!("{}: {note}", source.name())));
        let extra: Vec<_> = layout.names.iter().filter(|name| !known.contains(name)).map(|name| shown(name)).collect();
        if layout.has_header && first.has_header && !extra.is_empty() {
            notes.push(format!("{}: the first file has no column spelled {}", source.name(), listed(extra)));
        }
    }
    if let Some(more @ 1..) = notes.len().checked_sub(NOTES_MAX) {
        notes.splice(NOTES_MAX.., [format!("and {more} more notes on single files")]);
    }
    notes
}
