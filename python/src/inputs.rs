//! Tells whether a task has changed its copy of a large container, which is cheaper than copying that again.

use std::ptr::null_mut;

use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList};

/// Whether two dicts or two lists hold the very same objects in the same order. It does not touch those.
#[pyfunction]
pub fn has_same_items(first: &Bound<'_, PyAny>, second: &Bound<'_, PyAny>) -> bool {
    if let (Ok(first), Ok(second)) = (first.cast_exact::<PyDict>(), second.cast_exact::<PyDict>()) {
        return first.len() == second.len() && addresses(first).eq(addresses(second));
    }
    let (Ok(first), Ok(second)) = (first.cast_exact::<PyList>(), second.cast_exact::<PyList>()) else { return false };
    // SAFETY: the index is within the list, which cannot change while this thread has the GIL.
    let item = |list: &Bound<'_, PyList>, index| unsafe { ffi::PyList_GetItem(list.as_ptr(), index) };
    first.len() == second.len() && (0..first.len().cast_signed()).all(|index| item(first, index) == item(second, index))
}

fn addresses(dict: &Bound<'_, PyDict>) -> impl Iterator<Item = [*mut ffi::PyObject; 2]> {
    let mut position = 0;
    std::iter::from_fn(move || {
        let (mut key, mut value) = (null_mut(), null_mut());
        // SAFETY: the dict cannot change while this thread has the GIL, and its items are never followed.
        (unsafe { ffi::PyDict_Next(dict.as_ptr(), &mut position, &mut key, &mut value) } != 0).then_some([key, value])
    })
}
