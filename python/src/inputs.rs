//! Tells whether a task has changed its copy of a large container, which is cheaper than copying that again.

use std::ptr::null_mut;

use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList};

/// Where the items of a dict or a list are, in their order. The container must outlive it, unchanged.
#[pyclass(frozen, module = "callsheet._native")]
pub struct Addresses(Vec<usize>);

#[pymethods]
impl Addresses {
    #[new]
    fn new(container: &Bound<'_, PyAny>) -> Self {
        let mut addresses = Vec::new();
        visit(container, |item| addresses.push(item.addr()));
        Self(addresses)
    }

    /// Whether a copy still holds the very same objects. It is false for any other type.
    fn are_those_of(&self, copy: &Bound<'_, PyAny>) -> bool {
        let (mut expected, mut are_same) = (self.0.iter(), true);
        visit(copy, |item| are_same &= expected.next() == Some(&item.addr())) && are_same && expected.len() == 0
    }
}

/// Goes through a list's items, or a dict's keys and values, without touching them. Says whether it is either.
fn visit(container: &Bound<'_, PyAny>, mut each: impl FnMut(*mut ffi::PyObject)) -> bool {
    if container.is_exact_instance_of::<PyDict>() {
        let (mut position, mut key, mut value) = (0, null_mut(), null_mut());
        // SAFETY: the dict cannot change while this thread has the GIL, and its items are never followed.
        while unsafe { ffi::PyDict_Next(container.as_ptr(), &mut position, &mut key, &mut value) } != 0 {
            each(key);
            each(value);
        }
        return true;
    }
    let Ok(list) = container.cast_exact::<PyList>() else { return false };
    // SAFETY: the index is within the list, which cannot change while this thread has the GIL.
    (0..list.len().cast_signed()).for_each(|index| each(unsafe { ffi::PyList_GetItem(list.as_ptr(), index) }));
    true
}
