//! Writes a record file.

use std::path::Path;

use callsheet::{Error, Result};

use super::batch::Samples;
use super::field::shape_text;
use super::field::{AXES_MAX, Fields};
use super::file::{self, Index};
use super::{Field, Tensor, Value};
use crate::{AtomicFile, invalid};

/// A chunk is what is checked and shuffled as one, and this much stays in a core's cache.
const CHUNK_BYTES: usize = 64 << 10;
/// Well within what a frame can hold.
const RECORD_BYTES_MAX: usize = 2 << 30;

/// Writes samples to a file, which appears, whole, at [`Self::finish`]. A refused sample leaves no trace.
pub struct RecordWriter {
    file: AtomicFile,
    fields: Fields,
    /// For each field, whether its shape was declared.
    declared: Vec<bool>,
    pending: Vec<Tensor>,
    chunks: Vec<(u32, u32)>,
    samples: u64,
    /// A failed write may have left part of a frame.
    failure: Option<Error>,
}

impl RecordWriter {
    /// Starts a file with these fields.
    pub fn create(path: impl AsRef<Path>, fields: impl IntoIterator<Item = Field>) -> Result<Self> {
        let fields = Fields::new(fields.into_iter().collect())?;
        let mut file = AtomicFile::create(path)?;
        file::write_header(&mut file)?;
        let declared = fields.all.iter().map(|field| field.shape.is_some()).collect();
        Ok(Self { file, declared, pending: no_rows(&fields), fields, chunks: Vec::new(), samples: 0, failure: None })
    }

    /// Writes one sample: a row of any shape for each field, by name.
    pub fn write_sample(&mut self, values: &[(&str, Value)]) -> Result<()> {
        self.write(values, 0)
    }

    /// Writes several samples. The first axis of each value runs over the rows of its field.
    pub fn write_record(&mut self, values: &[(&str, Value)]) -> Result<()> {
        self.write(values, 1)
    }

    /// How many samples it has taken.
    pub fn samples(&self) -> u64 {
        self.samples
    }

    fn write(&mut self, values: &[(&str, Value)], row_axes: usize) -> Result<()> {
        self.failure.clone().map_or(Ok(()), Err)?;
        let record =
            self.record(values, row_axes).map_err(|error| error.context(format!("sample {}", self.samples)))?;
        if record.count == 0 {
            return Ok(());
        }
        for (field, tensor) in self.fields.all.iter_mut().zip(&record.tensors) {
            field.widen(tensor.row_shape(0).iter().map(|&length| Some(length as usize)));
        }
        let step = (CHUNK_BYTES * record.count / weight(&record.tensors)).max(1);
        let mut start = 0;
        // Samples that share a row stay in one chunk.
        for end in record.groups().map(|group| group.end) {
            if end - start >= step || end == record.count {
                self.pending.iter_mut().zip(&record.tensors).for_each(|(pending, tensor)| pending.admit(tensor));
                record.copy(&self.fields, start..end, &mut self.pending);
                start = end;
                if weight(&self.pending) >= CHUNK_BYTES * 3 / 4 {
                    self.write_chunk().inspect_err(|error| self.failure = Some(error.clone()))?;
                }
            }
        }
        self.samples += record.count as u64;
        Ok(())
    }

    fn record(&self, values: &[(&str, Value)], row_axes: usize) -> Result<Samples> {
        let mut tensors = vec![None; self.fields.all.len()];
        for (position, (name, value)) in values.iter().enumerate() {
            let is_in_order = self.fields.all.get(position).is_some_and(|field| field.name == *name);
            let at = if is_in_order { position } else { self.fields.find(name)? };
            let tensor = self.tensor(at, value, row_axes).map_err(|fault| invalid(format!("`{name}` {fault}")))?;
            if tensors[at].replace(tensor).is_some() {
                return Err(invalid(format!("`{name}` is given twice")));
            }
        }
        let given = |(tensor, field): (Option<Tensor>, &Field)| {
            tensor.ok_or_else(|| invalid(format!("`{}` is missing", field.name)))
        };
        let tensors: Vec<Tensor> = tensors.into_iter().zip(&self.fields.all).map(given).collect::<Result<_>>()?;
        if weight(&tensors) > RECORD_BYTES_MAX {
            return Err(invalid("a record has at most 2 GiB; write it in parts"));
        }
        Samples::new(&self.fields, tensors)
    }

    fn tensor(&self, at: usize, value: &Value, row_axes: usize) -> Result<Tensor, String> {
        let field = &self.fields.all[at];
        if value.element_type != field.element_type {
            return Err(format!("is {}, but its field holds {}", value.element_type, field.element_type));
        }
        let (rows, shape) = value.shape.split_at_checked(row_axes).ok_or("is one number, but needs an axis of rows")?;
        let fits = match self.declared[at] {
            true => field.allows(shape.iter().copied()),
            false => field.shape.as_ref().is_none_or(|seen| seen.len() == shape.len()),
        };
        if !fits {
            return Err(format!("has a row of shape {shape:?}, but its field has rows of shape {}", shape_text(field)));
        }
        let lengths = shape.iter().map(|&length| u32::try_from(length).ok()).collect::<Option<Vec<_>>>();
        let lengths =
            lengths.filter(|lengths| lengths.len() <= AXES_MAX).ok_or("has too many axes, or too long a one")?;
        Ok(Tensor::uniform(value, rows.iter().product(), lengths))
    }

    fn write_chunk(&mut self) -> Result<()> {
        let pending = std::mem::replace(&mut self.pending, no_rows(&self.fields));
        let samples = pending[self.fields.first_of_samples].rows() as u32;
        if samples > 0 {
            let stored: Vec<_> = pending.iter().map(Tensor::stored).collect();
            self.chunks.push((file::write_frame(&mut self.file, samples, &stored)?, samples));
        }
        Ok(())
    }

    /// Completes the file, and gives it its name.
    pub fn finish(mut self) -> Result<()> {
        self.failure.take().map_or_else(|| self.write_chunk(), Err)?;
        file::write_index(&mut self.file, &Index { fields: self.fields.all, chunks: self.chunks })?;
        self.file.commit()
    }
}

fn no_rows(fields: &Fields) -> Vec<Tensor> {
    fields.all.iter().map(|field| Tensor::empty(field, 0)).collect()
}

fn weight(tensors: &[Tensor]) -> usize {
    tensors.iter().map(Tensor::weight).sum()
}
