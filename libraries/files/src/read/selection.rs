//! Which columns of a file become values, targets and labels.

use std::cell::OnceCell;
use std::ops::Range;

use callsheet::Result;
use ndarray::Array2;
use rustc_hash::{FxHashMap, FxHashSet};
use serde::{Deserialize, Serialize};

use super::listed;
use super::text::shown;
use crate::block::LabelsBuilder;
use crate::{Block, Column, Csr, ReadOptions, Schema, Values, invalid};

/// Every column has a name in the client, which at this many takes about 2 GB.
const COLUMNS_MAX: u64 = 1 << 25;

/// Where a column goes, with its place among those that go there.
#[derive(Clone, Copy, PartialEq)]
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
    na: Vec<f64>,
}

/// The names of a file's columns.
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

    fn find(&self, column: &Column) -> Result<usize> {
        let (position, what) = match column {
            Column::Name(name) => {
                (self.by_name(name).or_else(|| name.trim().parse::<usize>().ok()?.checked_sub(1)), shown(name))
            }
            Column::Position(position) => (Some(*position), format!("number {}", position.saturating_add(1))),
            Column::Last => (self.names.len().checked_sub(1), "at all".to_owned()),
            Column::Usual(names) => (names.iter().find_map(|name| self.by_name(name)), format!("{names:?}")),
        };
        position.filter(|&position| position < self.names.len()).ok_or_else(|| self.lacks(what))
    }

    /// Finds the columns, and gives each [usual](Column::Usual) one a column that nothing else has.
    fn assign(&self, columns: &[&Column], excluded: &FxHashSet<usize>) -> Result<Vec<usize>> {
        let exact = |column: &&Column| (!matches!(column, Column::Usual(_))).then(|| self.find(column)).transpose();
        let mut found: Vec<Option<usize>> = columns.iter().map(exact).collect::<Result<_>>()?;
        let is_free = |found: &[Option<usize>], at: usize| !excluded.contains(&at) && !found.contains(&Some(at));
        for (place, column) in columns.iter().enumerate() {
            if let Column::Usual(names) = column {
                found[place] = names.iter().filter_map(|name| self.by_name(name)).find(|&at| is_free(&found, at));
            }
        }
        for (place, column) in columns.iter().enumerate() {
            if let (Column::Usual([name, ..]), None) = (column, found[place]) {
                let free = (0..self.names.len()).find(|&at| is_free(&found, at));
                found[place] = Some(free.ok_or_else(|| self.lacks(format!("left for the {name}")))?);
            }
        }
        Ok(found.into_iter().flatten().collect())
    }

    /// Follows the options. `unfit` has the columns that are not read by default, each with the reason.
    pub fn select(&self, unfit: &[(usize, String)], options: &ReadOptions) -> Result<(Selection, Schema)> {
        let find_all = |columns: &[Column]| columns.iter().map(|column| self.find(column)).collect::<Result<Vec<_>>>();
        let mut taken: FxHashSet<usize> = find_all(&options.exclude)?.into_iter().collect();
        let mut labels = self.assign(&Vec::from_iter(options.labels.iter().chain(&options.targets)), &taken)?;
        let targets = labels.split_off(options.labels.len());
        self.refuse_repeats(targets.iter().chain(&labels))?;
        taken.extend(targets.iter().chain(&labels));
        let mut left_out = Vec::new();
        let mut columns = if let Some(chosen) = &options.columns {
            find_all(chosen).and_then(|chosen| self.refuse_repeats(&chosen).map(|()| chosen))?
        } else {
            let reason = |(column, why): &(usize, String)| format!("{} ({why})", shown(&self.names[*column]));
            left_out = unfit.iter().filter(|(column, _)| taken.insert(*column)).map(reason).collect();
            (0..self.names.len()).collect()
        };
        columns.retain(|column| !taken.contains(column));
        if columns.is_empty() && targets.is_empty() && labels.is_empty() {
            let reasons = if left_out.is_empty() { String::new() } else { format!(": it has {}", listed(&left_out)) };
            return Err(invalid(format!("{} has no column of numbers to read{reasons}", self.file)));
        }
        let names = |columns: &[usize]| columns.iter().map(|&column| self.names[column].clone()).collect();
        let notes = (!left_out.is_empty()).then(|| format!("left out {}", listed(&left_out))).into_iter().collect();
        let schema =
            Schema { columns: names(&columns), targets: names(&targets), labels: names(&labels), sparse: false, notes };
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
        Self { runs, width, targets, labels, na }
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

    pub fn set_label(&mut self, place: usize, label: Option<&str>) {
        self.labels[place].push(label);
    }

    /// Gives the labels that the row lacks the number that a sparse row leaves out.
    pub fn zero_other_labels(&mut self) {
        self.labels.iter_mut().filter(|labels| labels.len() < self.count).for_each(|labels| labels.push(Some("0")));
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
