//! Which columns of a file become values, targets and labels.

use std::cell::OnceCell;
use std::ops::Range;

use callsheet::Result;
use ndarray::Array2;
use rustc_hash::{FxHashMap, FxHashSet};
use serde::{Deserialize, Serialize};

use super::listed;
use super::numbers::{Notation, Precision};
use super::partitions::Keys;
use super::text::shown;
use crate::block::LabelsBuilder;
use crate::spelling::composed;
use crate::{Block, Column, Csr, ReadOptions, Schema, Values, invalid};

/// Every column has a name in the client, which at this many takes about 2 GB.
const COLUMNS_MAX: u64 = 1 << 25;

/// Where a column goes, with its place among those that go there.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) enum Role {
    Unused,
    Value(usize),
    Target(usize),
    Label(usize),
}

impl Role {
    pub fn is_numeric(self) -> bool {
        matches!(self, Self::Value(_) | Self::Target(_))
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Selection {
    /// Runs of columns, each with the place of its first among the values; sorted by column.
    runs: Vec<(Range<usize>, usize)>,
    pub width: usize,
    targets: Vec<usize>,
    labels: Vec<usize>,
    /// The spellings of a missing value that are numbers.
    pub na: Vec<f64>,
    /// Whether a whole number that an `f64` would round is an error.
    pub is_exact: bool,
    /// The keys of the file's partition that are used, each as a number and as a label.
    keys: Vec<(Role, f64, Option<String>)>,
}

/// A column that is not read by default.
#[derive(Clone)]
pub(super) struct Unfit {
    pub column: usize,
    reason: String,
    /// Whether it is no target or label either unless it is named, as an index is not.
    needs_naming: bool,
}

impl Unfit {
    pub fn new(column: usize, reason: impl Into<String>) -> Self {
        Self { column, reason: reason.into(), needs_naming: false }
    }

    pub fn unless_named(column: usize, reason: &str) -> Self {
        Self { needs_naming: true, ..Self::new(column, reason) }
    }
}

/// The names of a file's columns, in Unicode's composed form.
pub(super) struct Names<'a> {
    file: &'a str,
    names: &'a [String],
    exact: OnceCell<FxHashMap<&'a str, usize>>,
}

/// Names for columns that have none.
pub(super) fn numbered(file: &str, numbers: Range<u64>) -> Result<Vec<String>> {
    match numbers.end - numbers.start {
        count if count > COLUMNS_MAX => {
            Err(invalid(format!("{file} has {count} columns, and the limit is {COLUMNS_MAX}; renumber those in use")))
        }
        _ => Ok(numbers.map(|number| number.to_string()).collect()),
    }
}

impl<'a> Names<'a> {
    pub fn new(file: &'a str, names: &'a [String]) -> Self {
        Self { file, names, exact: OnceCell::new() }
    }

    fn by_name(&self, name: &str) -> Option<usize> {
        let exact = self.exact.get_or_init(|| self.names.iter().map(String::as_str).zip(0..).collect());
        let name = &*composed(name);
        exact.get(name).copied().or_else(|| {
            let loose = |name: &str| name.trim().to_lowercase().replace(['_', '\u{a0}'], " ");
            let wanted = loose(name);
            let mut alike = (0..self.names.len()).filter(|&column| loose(&self.names[column]) == wanted);
            alike.next().filter(|_| alike.next().is_none())
        })
    }

    fn lacks(&self, what: String) -> callsheet::Error {
        let names = listed(self.names.iter().map(|name| shown(name)));
        invalid(format!("{} has no column {what}; its columns are {names}", self.file))
    }

    fn find(&self, column: &Column, passed: &[usize]) -> Result<usize> {
        let (position, what) = match column {
            Column::Name(name) => {
                (self.by_name(name).or_else(|| name.trim().parse::<usize>().ok()?.checked_sub(1)), shown(name))
            }
            Column::Position(position) => (Some(*position), format!("number {}", position.saturating_add(1))),
            Column::Last => ((0..self.names.len()).rfind(|at| !passed.contains(at)), "at all".to_owned()),
            Column::Usual(names) => (names.iter().find_map(|name| self.by_name(name)), format!("{names:?}")),
        };
        position.filter(|&position| position < self.names.len()).ok_or_else(|| self.lacks(what))
    }

    /// Finds the columns, and gives each [usual](Column::Usual) one a column that nothing else has.
    fn assign(&self, columns: &[&Column], excluded: &FxHashSet<usize>, passed: &[usize]) -> Result<Vec<usize>> {
        let exact =
            |column: &&Column| (!matches!(column, Column::Usual(_))).then(|| self.find(column, passed)).transpose();
        let mut found: Vec<Option<usize>> = columns.iter().map(exact).collect::<Result<_>>()?;
        let is_free = |found: &[Option<usize>], at: usize| !excluded.contains(&at) && !found.contains(&Some(at));
        for (place, column) in columns.iter().enumerate() {
            if let Column::Usual(names) = column {
                found[place] = names.iter().filter_map(|name| self.by_name(name)).find(|&at| is_free(&found, at));
            }
        }
        for (place, column) in columns.iter().enumerate() {
            if let (Column::Usual([name, ..]), None) = (column, found[place]) {
                let free = (0..self.names.len()).find(|&at| is_free(&found, at) && !passed.contains(&at));
                found[place] = Some(free.ok_or_else(|| self.lacks(format!("left for the {name}")))?);
            }
        }
        Ok(found.into_iter().flatten().collect())
    }

    /// Follows the options.
    pub fn select(&self, unfit: &[Unfit], options: &ReadOptions) -> Result<(Selection, Schema)> {
        let passed: Vec<usize> = unfit.iter().filter(|own| own.needs_naming).map(|own| own.column).collect();
        let find_all =
            |columns: &[Column]| columns.iter().map(|column| self.find(column, &passed)).collect::<Result<Vec<_>>>();
        let mut taken: FxHashSet<usize> = find_all(&options.exclude)?.into_iter().collect();
        let mut labels =
            self.assign(&Vec::from_iter(options.labels.iter().chain(&options.targets)), &taken, &passed)?;
        let targets = labels.split_off(options.labels.len());
        self.refuse_repeats(targets.iter().chain(&labels))?;
        taken.extend(targets.iter().chain(&labels));
        let mut left_out = Vec::new();
        let mut columns = if let Some(chosen) = &options.columns {
            find_all(chosen).and_then(|chosen| self.refuse_repeats(&chosen).map(|()| chosen))?
        } else {
            let reason = |own: &Unfit| format!("{} ({})", shown(&self.names[own.column]), own.reason);
            left_out = unfit.iter().filter(|own| taken.insert(own.column)).map(reason).collect();
            (0..self.names.len()).collect()
        };
        columns.retain(|column| !taken.contains(column));
        if columns.is_empty() && targets.is_empty() && labels.is_empty() {
            let reasons = if left_out.is_empty() { String::new() } else { format!(": it has {}", listed(&left_out)) };
            return Err(invalid(format!("{} has no column of numbers to read{reasons}", self.file)));
        }
        let names = |columns: &[usize]| columns.iter().map(|&column| self.names[column].clone()).collect();
        let notes = (!left_out.is_empty()).then(|| format!("left out {}", listed(&left_out))).into_iter().collect();
        let schema = Schema {
            columns: names(&columns),
            targets: names(&targets),
            labels: names(&labels),
            notes,
            ..Schema::default()
        };
        Ok((Selection::new(&columns, targets, labels, options), schema))
    }

    /// Finds the columns that were chosen in the table's first file, wherever they are in this one.
    pub fn select_like(&self, schema: &Schema, options: &ReadOptions) -> Result<Selection> {
        let find = |name: &String| {
            self.by_name(name).ok_or_else(|| self.lacks(format!("{}, which the first file has", shown(name))))
        };
        let find_all = |names: &[String]| names.iter().map(find).collect::<Result<Vec<_>>>();
        let (columns, targets, labels) =
            (find_all(&schema.columns)?, find_all(&schema.targets)?, find_all(&schema.labels)?);
        self.refuse_repeats(columns.iter().chain(&targets).chain(&labels))?;
        Ok(Selection::new(&columns, targets, labels, options))
    }

    fn refuse_repeats<'c>(&self, columns: impl IntoIterator<Item = &'c usize>) -> Result<()> {
        let mut seen = FxHashSet::default();
        match columns.into_iter().find(|&&column| !seen.insert(column)) {
            Some(&column) => Err(invalid(format!("the column {} is named twice", shown(&self.names[column])))),
            None => Ok(()),
        }
    }
}

impl Selection {
    fn new(columns: &[usize], targets: Vec<usize>, labels: Vec<usize>, options: &ReadOptions) -> Self {
        let (mut runs, mut width) = (Vec::new(), 0);
        for run in columns.chunk_by(|a, b| a + 1 == *b) {
            runs.push((run[0]..run[0] + run.len(), width));
            width += run.len();
        }
        runs.sort_by_key(|(run, _)| run.start);
        let na = options.na.iter().filter_map(|na| na.trim().replace(',', ".").parse().ok()).collect();
        Self { runs, width, targets, labels, na, is_exact: options.is_exact, keys: Vec::new() }
    }

    /// Gives every row the keys of its file's partition.
    pub fn with_keys(mut self, file: &str, keys: &Keys, options: &ReadOptions) -> Result<Self> {
        let notation = Notation { decimal: None, na: options.na.clone() };
        for (column, text) in &keys.values {
            let (role, number) = (self.role(*column), notation.number(text));
            if role.is_numeric() && number.is_none() {
                let (name, text) = (shown(&keys.names[*column]), shown(text));
                return Err(invalid(format!("{file}, key {name}: {text} is not a number")));
            }
            let label = notation.label(text).map(Into::into);
            self.keys.extend((role != Role::Unused).then_some((role, number.unwrap_or_default(), label)));
        }
        Ok(self)
    }

    /// The missing values as floats of this precision hold them.
    pub fn na_in(&self, precision: Precision) -> Vec<f64> {
        self.na.iter().map(|&na| precision.round(na)).collect()
    }

    #[inline]
    pub fn role(&self, column: usize) -> Role {
        let later = self.runs.partition_point(|(run, _)| run.end <= column);
        if let Some((run, first)) = self.runs.get(later).filter(|(run, _)| run.start <= column) {
            return Role::Value(first + column - run.start);
        }
        let among = |columns: &[usize]| columns.iter().position(|&other| other == column);
        among(&self.targets).map(Role::Target).or_else(|| among(&self.labels).map(Role::Label)).unwrap_or(Role::Unused)
    }
}

/// Fills a block, a cell at a time. A row's labels must each be given once.
pub(super) struct Rows<'a> {
    selection: &'a Selection,
    count: usize,
    values: Vec<f64>,
    /// With the values, the offsets and indices of sparse rows.
    sparse: Option<(Vec<usize>, Vec<u32>)>,
    targets: Vec<f64>,
    labels: Vec<LabelsBuilder>,
}

impl<'a> Rows<'a> {
    /// Makes room for so many values.
    pub fn new(selection: &'a Selection, is_sparse: bool, room: usize) -> Self {
        Self {
            selection,
            count: 0,
            values: Vec::with_capacity(room),
            sparse: is_sparse.then(|| (Vec::new(), Vec::with_capacity(room))),
            targets: Vec::new(),
            labels: selection.labels.iter().map(|_| LabelsBuilder::default()).collect(),
        }
    }

    /// Starts a row whose dense values and targets are `absent` until they are set.
    #[inline]
    pub fn start_row(&mut self, absent: f64) {
        self.count += 1;
        match &mut self.sparse {
            Some((offsets, _)) => offsets.push(self.values.len()),
            None => self.values.resize(self.count * self.selection.width, absent),
        }
        self.targets.resize(self.count * self.selection.targets.len(), absent);
        for (role, number, label) in &self.selection.keys {
            match *role {
                Role::Label(place) => self.set_label(place, label.as_deref()),
                role => self.set(role, *number),
            }
        }
    }

    #[inline]
    pub fn set(&mut self, role: Role, number: f64) {
        match (role, &mut self.sparse) {
            (Role::Value(place), None) => self.values[(self.count - 1) * self.selection.width + place] = number,
            (Role::Value(place), Some((_, indices))) => {
                indices.push(place as u32);
                self.values.push(number);
            }
            (Role::Target(place), _) => self.targets[(self.count - 1) * self.selection.targets.len() + place] = number,
            (Role::Label(place), _) => self.set_label(place, number_label(number, &self.selection.na).as_deref()),
            (Role::Unused, _) => {}
        }
    }

    /// Sets one column of dense rows that have been started, from this row on.
    #[cfg(feature = "parquet")]
    pub fn set_column(&mut self, role: Role, first_row: usize, numbers: &[f64]) {
        let (cells, width, place) = match role {
            Role::Value(place) => (&mut self.values, self.selection.width, place),
            Role::Target(place) => (&mut self.targets, self.selection.targets.len(), place),
            Role::Label(_) | Role::Unused => return,
        };
        cells[first_row * width..].chunks_exact_mut(width).zip(numbers).for_each(|(row, &number)| row[place] = number);
    }

    pub fn set_label(&mut self, place: usize, label: Option<&str>) {
        self.labels[place].push(label);
    }

    /// Gives this to the labels that the row lacks.
    pub fn set_other_labels(&mut self, label: Option<&str>) {
        self.labels.iter_mut().filter(|labels| labels.len() < self.count).for_each(|labels| labels.push(label));
    }

    pub fn finish(mut self) -> Result<Block> {
        let Selection { width, na, .. } = self.selection;
        if !na.is_empty() {
            let numbers = self.values.iter_mut().chain(&mut self.targets);
            numbers.filter(|number| na.contains(number)).for_each(|number| *number = f64::NAN);
        }
        let matrix = |columns, elements| {
            Array2::from_shape_vec((self.count, columns), elements).map_err(callsheet::Error::other)
        };
        let values = match self.sparse {
            Some((mut offsets, indices)) => {
                offsets.push(self.values.len());
                Values::Sparse(Csr::new(*width, offsets, indices, self.values)?)
            }
            None => Values::Dense(matrix(*width, self.values)?),
        };
        let block = Block::new(values).with_targets(matrix(self.selection.targets.len(), self.targets)?)?;
        self.labels.into_iter().try_fold(block, |block, labels| block.with_labels(labels.finish()))
    }
}

fn number_label(number: f64, na: &[f64]) -> Option<String> {
    // Adding zero takes the sign off a negative zero.
    (!number.is_nan() && !na.contains(&number)).then(|| (number + 0.0).to_string())
}
