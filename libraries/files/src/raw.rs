//! For `#[serde(with)]`: a vector of numbers as its little-endian memory, not element by element.

use std::fmt;
use std::marker::PhantomData;

use bytemuck::Pod;
use serde::de::{Error, Visitor};
use serde::{Deserializer, Serializer};

const _: () = assert!(cfg!(target_endian = "little"), "stored numbers are little-endian");

/// Writes them as one string of bytes.
pub fn serialize<T: Pod, S: Serializer>(elements: &[T], serializer: S) -> Result<S::Ok, S::Error> {
    let bytes: &[u8] = bytemuck::cast_slice(elements);
    // MessagePack would write a longer length cut to 32 bits.
    if u32::try_from(bytes.len()).is_err() {
        return Err(serde::ser::Error::custom(
            "an array of 4 GiB or more cannot travel in one piece; use smaller blocks",
        ));
    }
    serializer.serialize_bytes(bytes)
}

/// Reads what [`serialize`] wrote.
pub fn deserialize<'de, T: Pod, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<T>, D::Error> {
    deserializer.deserialize_bytes(Elements(PhantomData))
}

struct Elements<T>(PhantomData<T>);

impl<T: Pod> Visitor<'_> for Elements<T> {
    type Value = Vec<T>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "numbers of {} bytes each", size_of::<T>())
    }

    fn visit_bytes<E: Error>(self, bytes: &[u8]) -> Result<Vec<T>, E> {
        if !bytes.len().is_multiple_of(size_of::<T>()) {
            return Err(E::invalid_length(bytes.len(), &self));
        }
        Ok(bytemuck::pod_collect_to_vec(bytes))
    }
}

/// The same for an `Array2<f64>`.
pub mod matrix {
    use ndarray::Array2;
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    #[derive(Serialize)]
    struct Borrowed<'a>(usize, usize, #[serde(with = "super")] &'a [f64]);

    #[derive(Deserialize)]
    struct Owned(usize, usize, #[serde(with = "super")] Vec<f64>);

    /// Writes its shape, and its elements in row order.
    pub fn serialize<S: Serializer>(matrix: &Array2<f64>, serializer: S) -> Result<S::Ok, S::Error> {
        let in_row_order = matrix.as_standard_layout();
        Borrowed(matrix.nrows(), matrix.ncols(), in_row_order.as_slice().unwrap_or_default()).serialize(serializer)
    }

    /// Reads what [`serialize`] wrote.
    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Array2<f64>, D::Error> {
        let Owned(rows, columns, elements) = Owned::deserialize(deserializer)?;
        Array2::from_shape_vec((rows, columns), elements).map_err(serde::de::Error::custom)
    }
}
