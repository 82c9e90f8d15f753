//! Refuses tables that an algorithm cannot use, and says why.

use callsheet::{Error, Result};
use callsheet_files::spelling::composed;
use callsheet_files::{Dataset, Schema};
use callsheet_kernels::Scatter;

use crate::{Moments, invalid};

/// A square matrix this wide takes 512 MiB, and a merge holds several.
const SQUARE_COLUMNS_MAX: usize = 8192;
/// The most numbers in the centres of k-means, or the classes of naive Bayes: 512 MiB.
pub const PARAMETERS_MAX: usize = SQUARE_COLUMNS_MAX * SQUARE_COLUMNS_MAX;
const NAMES_SHOWN_MAX: usize = 8;

pub fn has_columns(data: &Dataset) -> Result<usize> {
    match data.schema().columns.len() {
        0 => Err(invalid("the table has no column of numbers to work on")),
        width => Ok(width),
    }
}

/// For algorithms that keep a number for each pair of columns.
pub fn fits_a_square(data: &Dataset, what: &str) -> Result<()> {
    match has_columns(data)? {
        ..=SQUARE_COLUMNS_MAX => Ok(()),
        width => Err(invalid(format!("{what} takes up to {SQUARE_COLUMNS_MAX} columns, not {width}; choose fewer"))),
    }
}

/// Columns match if they have the same names in the same order. Numbered ones match any.
pub fn same_columns(own: &[String], other: &[String]) -> Result<()> {
    if own.len() != other.len() {
        let (expected, found) = (own.len(), other.len());
        return Err(invalid(format!("expected {expected} columns ({}), but found {found}", listed(own))));
    }
    let is_numbered = |names: &[String]| names == Schema::numbered(names.len()).columns;
    match own.iter().zip(other).find(|(own, other)| composed(own) != composed(other)) {
        Some((own_name, other_name)) if !is_numbered(own) && !is_numbered(other) => Err(invalid(format!(
            "expected the column `{own_name}`, but found `{other_name}`; give the same columns in the same order"
        ))),
        _ => Ok(()),
    }
}

/// Targets or labels that both sides name must be the same, in the same order. Those of arrays and of files without a
/// header have made-up names, which match any.
pub fn same_targets(own: &[impl AsRef<str>], other: &[impl AsRef<str>]) -> Result<()> {
    let is_made_up = |name: &str| {
        let stem = name.trim_end_matches(|letter: char| letter.is_ascii_digit());
        matches!(stem, "" | "target" | "target_" | "label" | "label_")
    };
    let mut pairs = own.iter().zip(other).map(|(own, other)| (own.as_ref(), other.as_ref()));
    match pairs.find(|&(own, other)| composed(own) != composed(other) && !is_made_up(own) && !is_made_up(other)) {
        Some((own, other)) => Err(invalid(format!(
            "expected the target `{own}`, but found `{other}`; give the same targets in the same order"
        ))),
        None => Ok(()),
    }
}

pub fn is_usable(scatter: &Scatter) -> bool {
    scatter.count() > 0 && scatter.lengths(false).iter().all(|length| length.is_finite())
}

/// Looks at the table again, to say why it gave no complete row or no finite result.
pub fn diagnose(data: &Dataset) -> Error {
    let moments = match Moments::with_targets(data) {
        Ok(moments) => moments,
        Err(error) => return error,
    };
    let mut columns: Vec<_> = moments.iter().collect();
    if moments.rows() == 0 {
        return crate::reduce::no_rows();
    }
    if let Some((name, _)) = columns.iter().find(|(_, own)| own.minimum.is_infinite() || own.maximum.is_infinite()) {
        return invalid(format!("the column `{name}` has an infinite value; leave it out, or count that as missing"));
    }
    if let Some((name, _)) = columns.iter().find(|(_, own)| own.sum_of_squares.is_infinite()) {
        return invalid(format!("the squares of the column `{name}` overflow; scale it down"));
    }
    columns.sort_by_key(|(_, own)| own.count);
    let worst: Vec<_> = columns.iter().filter(|(_, own)| own.missing > 0).map(|(name, _)| *name).collect();
    invalid(match &worst[..] {
        [] => "no row is complete: every label is missing".to_owned(),
        _ => format!("no row is complete; leave out the columns with the most missing values: {}", listed(&worst)),
    })
}

fn listed(names: &[impl AsRef<str>]) -> String {
    let shown: Vec<_> = names.iter().take(NAMES_SHOWN_MAX).map(|name| format!("`{}`", name.as_ref())).collect();
    shown.join(", ") + if names.len() > NAMES_SHOWN_MAX { ", ..." } else { "" }
}
