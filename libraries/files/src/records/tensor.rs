//! The rows of one field.

use std::borrow::Cow;
use std::hash::Hash;
use std::ops::Range;

use callsheet::{Error, Result};
use ndarray::{ArrayView, ArrayViewD, Dimension};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::{Element, ElementType, Field};
use crate::{invalid, raw};

/// Numbers with a shape, to be written. It converts from a number, a slice or an array view.
#[derive(Clone, Debug)]
pub struct Value<'a> {
    pub(super) element_type: ElementType,
    pub(super) shape: Vec<usize>,
    pub(super) bytes: Cow<'a, [u8]>,
}

impl<'a> Value<'a> {
    /// Little-endian numbers in row order.
    pub fn from_bytes(element_type: ElementType, shape: Vec<usize>, bytes: &'a [u8]) -> Result<Self> {
        if product(shape.iter().copied().chain([element_type.bytes()])) != Some(bytes.len()) {
            return Err(invalid(format!("{} bytes are not a {element_type} array of shape {shape:?}", bytes.len())));
        }
        Ok(Self { element_type, shape, bytes: bytes.into() })
    }
}

impl<T: Element> From<T> for Value<'_> {
    fn from(number: T) -> Self {
        Self { element_type: T::TYPE, shape: Vec::new(), bytes: bytemuck::bytes_of(&number).to_vec().into() }
    }
}

impl<'a, T: Element> From<&'a [T]> for Value<'a> {
    fn from(numbers: &'a [T]) -> Self {
        Self { element_type: T::TYPE, shape: vec![numbers.len()], bytes: bytemuck::cast_slice(numbers).into() }
    }
}

impl<'a, T: Element, D: Dimension> From<ArrayView<'a, T, D>> for Value<'a> {
    fn from(array: ArrayView<'a, T, D>) -> Self {
        let copy = || array.iter().flat_map(bytemuck::bytes_of).copied().collect();
        let bytes = array.to_slice().map_or_else(copy, |numbers| bytemuck::cast_slice(numbers).into());
        Self { element_type: T::TYPE, shape: array.shape().to_vec(), bytes }
    }
}

fn product(mut lengths: impl Iterator<Item = usize>) -> Option<usize> {
    lengths.try_fold(1, usize::checked_mul)
}

/// The rows of one field in a [`Batch`](super::Batch), one after another.
#[derive(Clone, Debug, PartialEq)]
pub struct Tensor {
    element_type: ElementType,
    rows: usize,
    axes: usize,
    /// The shape of every row or, with offsets, of each in turn.
    lengths: Vec<u32>,
    offsets: Option<Vec<usize>>,
    /// Words, so that any type of number is aligned. There may be more than the bytes need.
    words: Vec<u64>,
    byte_count: usize,
}

/// A tensor in a file.
#[derive(Serialize, Deserialize)]
pub(super) struct Stored<'a>(
    usize,
    #[serde(with = "raw")] Vec<u32>,
    #[serde(serialize_with = "raw::serialize")] &'a [u8],
);

impl Tensor {
    /// One without rows, in the form that any of the field's rows fit.
    pub(super) fn empty(field: &Field, room_bytes: usize) -> Self {
        let offsets = field.is_ragged().then(|| vec![0]);
        let lengths =
            field.axes().iter().flatten().filter(|_| offsets.is_none()).map(|&length| length as u32).collect();
        let (element_type, axes, words) = (field.element_type, field.axes().len(), vec![0; room_bytes.div_ceil(8)]);
        Self { element_type, rows: 0, axes, lengths, offsets, words, byte_count: 0 }
    }

    /// So many rows of this shape.
    pub(super) fn uniform(value: &Value, rows: usize, lengths: Vec<u32>) -> Self {
        let (element_type, axes) = (value.element_type, lengths.len());
        let mut tensor = Self { element_type, rows, axes, lengths, offsets: None, words: Vec::new(), byte_count: 0 };
        tensor.push_bytes(&value.bytes);
        tensor
    }

    pub(super) fn stored(&self) -> Stored<'_> {
        Stored(self.rows, self.lengths.clone(), self.bytes())
    }

    /// `None` unless it fits the field.
    pub(super) fn from_stored(Stored(rows, lengths, bytes): Stored, field: &Field) -> Option<Self> {
        let (element_type, axes) = (field.element_type, field.axes().len());
        let size = |shape: &[u32]| {
            let lengths = || shape.iter().map(|&length| length as usize);
            field.allows(lengths()).then(|| product(lengths()))?
        };
        let (offsets, total) = if lengths.len() == axes {
            (None, size(&lengths)?.checked_mul(rows)?)
        } else if rows.checked_mul(axes)? == lengths.len() && axes > 0 {
            let (mut offsets, mut total) = (vec![0], 0usize);
            for shape in lengths.chunks(axes) {
                total = total.checked_add(size(shape)?)?;
                offsets.push(total);
            }
            (Some(offsets), total)
        } else {
            return None;
        };
        let (words, byte_count) = (bytemuck::pod_collect_to_vec(bytes), bytes.len());
        (total.checked_mul(element_type.bytes())? == byte_count).then_some(Self {
            element_type,
            rows,
            axes,
            lengths,
            offsets,
            words,
            byte_count,
        })
    }

    /// The type of its numbers.
    pub fn element_type(&self) -> ElementType {
        self.element_type
    }

    /// How many rows it has.
    pub fn rows(&self) -> usize {
        self.rows
    }

    /// Where each row starts among the numbers, and the last one ends. Only a [ragged](Field::is_ragged) field has them.
    pub fn offsets(&self) -> Option<&[usize]> {
        self.offsets.as_deref()
    }

    /// The shape of one row.
    ///
    /// # Panics
    /// If the field is ragged and has no such row.
    pub fn row_shape(&self, row: usize) -> &[u32] {
        if self.offsets.is_some() { &self.lengths[row * self.axes..][..self.axes] } else { &self.lengths }
    }

    /// All its numbers, little-endian.
    #[inline]
    pub fn bytes(&self) -> &[u8] {
        &bytemuck::cast_slice(&self.words)[..self.byte_count]
    }

    /// All its numbers, if they have this type.
    pub fn values<T: Element>(&self) -> Result<&[T]> {
        if T::TYPE != self.element_type {
            return Err(invalid(format!("the field holds {}, and {} was asked for", self.element_type, T::TYPE)));
        }
        Ok(bytemuck::cast_slice(self.bytes()))
    }

    /// The numbers of one row.
    pub fn row<T: Element>(&self, row: usize) -> Result<&[T]> {
        if row >= self.rows {
            return Err(invalid(format!("there is no row {row} among {}", self.rows)));
        }
        Ok(&self.values()?[self.span(row..row + 1)])
    }

    /// An array whose first axis runs over the rows, unless the field is ragged.
    pub fn view<T: Element>(&self) -> Result<ArrayViewD<'_, T>> {
        if self.offsets.is_some() {
            return Err(invalid("the field's rows differ in shape; use `row`, or `values` with `offsets`"));
        }
        let shape: Vec<usize> =
            [self.rows].into_iter().chain(self.lengths.iter().map(|&length| length as usize)).collect();
        ArrayViewD::from_shape(shape, self.values()?).map_err(Error::other)
    }

    /// The distinct ids in the order first seen, and for each of its numbers the position among them.
    pub fn distinct<T: Element + Hash + Eq>(&self) -> Result<(Vec<T>, Vec<u32>)> {
        let (mut ids, mut known) = (Vec::new(), FxHashMap::default());
        let position = |&id: &T| {
            *known.entry(id).or_insert_with(|| {
                ids.push(id);
                ids.len() as u32 - 1
            })
        };
        let positions = self.values()?.iter().map(position).collect();
        Ok((ids, positions))
    }

    #[inline]
    fn span(&self, rows: Range<usize>) -> Range<usize> {
        match &self.offsets {
            Some(offsets) => offsets[rows.start]..offsets[rows.end],
            None => {
                let size: usize = self.lengths.iter().map(|&length| length as usize).product();
                rows.start * size..rows.end * size
            }
        }
    }

    /// Adds so many bytes, and returns them to be filled in.
    #[inline]
    fn grow(&mut self, bytes: usize) -> &mut [u8] {
        let start = self.byte_count;
        self.byte_count += bytes;
        if self.byte_count > self.words.len() * 8 {
            self.words.resize(self.byte_count.div_ceil(8), 0);
        }
        &mut bytemuck::cast_slice_mut(&mut self.words)[start..self.byte_count]
    }

    #[inline]
    fn push_bytes(&mut self, bytes: &[u8]) {
        self.grow(bytes.len()).copy_from_slice(bytes);
    }

    /// Appends single rows, each given as the position of its source and its position there.
    ///
    /// Shuffled rows are seldom in the cache, and a loop this short lets the processor wait for several at once.
    pub(super) fn gather(&mut self, sources: &[&Self], picks: &[(u32, Range<u32>)]) {
        #[inline(always)]
        fn copy(into: &mut [u8], size: usize, sources: &[&Tensor], picks: &[(u32, Range<u32>)]) {
            for (into, (source, row)) in into.chunks_exact_mut(size).zip(picks) {
                into.copy_from_slice(&sources[*source as usize].bytes()[row.start as usize * size..][..size]);
            }
        }
        if self.offsets.is_some() {
            return picks.iter().for_each(|(source, row)| {
                self.append(sources[*source as usize], row.start as usize..row.end as usize)
            });
        }
        let size = self.span(0..1).end * self.element_type.bytes();
        self.rows += picks.len();
        match (self.grow(size * picks.len()), size) {
            (_, 0) => {}
            (into, 4) => copy(into, 4, sources, picks),
            (into, 8) => copy(into, 8, sources, picks),
            (into, _) => copy(into, size, sources, picks),
        }
    }

    pub(super) fn push_count(&mut self, count: u32) {
        self.push_bytes(&count.to_le_bytes());
        self.rows += 1;
    }

    /// Lets it take the rows of `other`, whose shapes it has not seen before.
    pub(super) fn admit(&mut self, other: &Self) {
        if self.rows == 0 {
            (self.axes, self.lengths, self.offsets) = (other.axes, other.lengths.clone(), None);
        } else if self.offsets.is_none() && self.lengths != other.lengths {
            self.offsets = Some((0..=self.rows).map(|row| self.span(0..row).end).collect());
            self.lengths = self.lengths.repeat(self.rows);
        }
    }

    /// Appends rows whose shapes fit its form.
    #[inline]
    pub(super) fn append(&mut self, other: &Self, rows: Range<usize>) {
        let (span, width) = (other.span(rows.clone()), self.element_type.bytes());
        if let Some(offsets) = &mut self.offsets {
            let base = self.byte_count / width;
            offsets.extend(rows.clone().map(|row| base + other.span(row..row + 1).end - span.start));
            rows.clone().for_each(|row| self.lengths.extend_from_slice(other.row_shape(row)));
        }
        self.push_bytes(&other.bytes()[span.start * width..span.end * width]);
        self.rows += rows.len();
    }

    /// What it takes in a file, and at least a byte for each row.
    pub(super) fn weight(&self) -> usize {
        (self.byte_count + size_of_val(&self.lengths[..])).max(self.rows)
    }
}
