//! The tables of one board.

use std::collections::BTreeMap;
use std::sync::Arc;

use callsheet_protocol::board::{COLUMNS_MAX, Cell, Dropped, Row, TableContents, weight_of};
use callsheet_protocol::ids::ActorId;

const TABLES_MAX: usize = 100;
/// Of all rows together.
const BYTES_MAX: usize = 4 << 20;
/// What a row takes beside its key and its cells.
const ROW_BYTES: usize = 100;

#[derive(Default)]
pub struct Tables {
    tables: Vec<Table>,
    bytes: usize,
}

struct Table {
    name: Arc<str>,
    columns: Vec<String>,
    rows: BTreeMap<Arc<str>, Kept>,
}

struct Kept {
    owner: Option<ActorId>,
    /// By column, up to the last that it has.
    cells: Vec<Option<Cell>>,
    bytes: usize,
}

impl Tables {
    /// Whether a row of this table could come up against a limit.
    pub fn may_refuse(&self, table: &str) -> bool {
        self.bytes > BYTES_MAX * 9 / 10 || (self.tables.len() == TABLES_MAX && self.place_of(table).is_none())
    }

    fn place_of(&self, name: &str) -> Option<usize> {
        self.tables.iter().position(|table| *table.name == *name)
    }

    pub fn set(
        &mut self,
        name: Arc<str>,
        key: Arc<str>,
        owner: Option<ActorId>,
        cells: Vec<(String, Cell)>,
    ) -> Dropped {
        let mut dropped = Dropped::default();
        let place = self.place_of(&name).unwrap_or(self.tables.len());
        if place == self.tables.len() && place < TABLES_MAX {
            self.tables.push(Table { name, columns: Vec::new(), rows: BTreeMap::new() });
        }
        let Some(table) = self.tables.get_mut(place) else {
            dropped.rows = 1;
            return dropped;
        };
        let columns_before = table.columns.len();
        let cells = table.arrange(cells, &mut dropped.cells);
        let weights = cells.iter().map(|cell| cell.as_ref().map_or(size_of::<Cell>(), weight_of));
        let bytes = ROW_BYTES + key.len() + weights.sum::<usize>();
        let total = self.bytes + bytes - table.rows.get(&key).map_or(0, |older| older.bytes);
        if total <= BYTES_MAX {
            self.bytes = total;
            table.rows.insert(key, Kept { owner, cells, bytes });
        } else {
            (dropped.rows, dropped.cells) = (1, 0);
            table.columns.truncate(columns_before);
            self.drop_empty();
        }
        dropped
    }

    pub fn remove(&mut self, table: &str, key: &str) {
        if let Some(row) = self.place_of(table).and_then(|place| self.tables[place].rows.remove(key)) {
            self.bytes -= row.bytes;
            self.drop_empty();
        }
    }

    /// Removes the rows of actors that have ended, and says whether there were any.
    pub fn drop_orphans(&mut self, is_living: impl Fn(ActorId) -> bool) -> bool {
        let before = self.bytes;
        for table in &mut self.tables {
            let orphans = table.rows.extract_if(.., |_, row| !row.owner.is_none_or(&is_living));
            self.bytes -= orphans.map(|(_, row)| row.bytes).sum::<usize>();
        }
        self.drop_empty();
        self.bytes < before
    }

    fn drop_empty(&mut self) {
        self.tables.retain(|table| !table.rows.is_empty());
    }

    pub fn contents(&self) -> Vec<TableContents> {
        self.tables.iter().map(Table::contents).collect()
    }
}

impl Table {
    /// Puts cells in the order of the columns, which grow to take them.
    fn arrange(&mut self, cells: Vec<(String, Cell)>, dropped: &mut u64) -> Vec<Option<Cell>> {
        let mut arranged = Vec::with_capacity(cells.len().min(COLUMNS_MAX));
        for (column, cell) in cells {
            let place = self.columns.iter().position(|known| *known == column).unwrap_or(self.columns.len());
            if place == COLUMNS_MAX {
                *dropped += 1;
                continue;
            }
            if place == self.columns.len() {
                self.columns.push(column);
            }
            arranged.resize(arranged.len().max(place + 1), None);
            arranged[place] = Some(cell);
        }
        arranged
    }

    fn contents(&self) -> TableContents {
        let mut table = TableContents::default();
        (table.name, table.columns) = (self.name.to_string(), self.columns.clone());
        for (key, kept) in &self.rows {
            let mut row = Row::default();
            (row.key, row.cells) = (key.to_string(), kept.cells.clone());
            row.cells.resize(self.columns.len(), None);
            table.rows.push(row);
        }
        table
    }
}
