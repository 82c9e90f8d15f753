//! One spelling for the names and labels that people take for the same.

use std::borrow::Cow;

use unicode_normalization::{UnicodeNormalization, is_nfc};

/// Unicode's composed form, in which `é` is one character however it was typed.
pub fn composed(text: &str) -> Cow<'_, str> {
    if text.is_ascii() || is_nfc(text) { text.into() } else { text.nfc().collect::<String>().into() }
}

/// A class or an id as the readers give it: composed, and with `True` and `False` for those words in any case.
pub fn label(text: &str) -> Cow<'_, str> {
    let truth = ["True", "False"].into_iter().find(|truth| truth.eq_ignore_ascii_case(text));
    truth.map_or_else(|| composed(text), Cow::Borrowed)
}

/// What a model's classes and a table's are matched by. Truth values are also written as 1 and 0.
pub fn class(text: &str) -> Cow<'_, str> {
    match label(text) {
        label if label == "True" => "1".into(),
        label if label == "False" => "0".into(),
        label => label,
    }
}
