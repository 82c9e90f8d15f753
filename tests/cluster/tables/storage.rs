//! Saving and loading.

use std::os::unix::fs::{PermissionsExt, symlink};
use std::sync::atomic::{AtomicBool, Ordering};

use callsheet::ErrorKind::{Invalid, Io};
use callsheet::ndarray::{Array2, Axis, array};
use callsheet::tables::{ArrayTable, Consistency, KeyValueTable, Solver, TableOptions, Weights};

use super::{KEYS, counters, varied};
use crate::support::{Cluster, assert_fails, until};

const FIXTURE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/table-v1.table");

#[test]
fn a_loaded_table_goes_on_exactly_as_the_saved_one_on_any_number_of_shards() {
    let (cluster, folder) = (Cluster::of(2), tempfile::tempdir().unwrap());
    let path = folder.path().join("saved.table");
    for (solver, row_length) in [(Solver::Adam, 70_000), (Solver::Average, 3), (Solver::DcAsgdA, 3)] {
        let options = TableOptions::new().with_solver(solver).with_trainers(2).with_seed(9).with_shards(1);
        let step = |table: &KeyValueTable, salt: usize| {
            let [first, second] = [0, 1].map(|index| table.trainer(index).unwrap());
            [first, second][salt % 2].add(&KEYS[1..], &varied((7, row_length), salt)).unwrap();
        };
        let table = KeyValueTable::create(&cluster, row_length, &options).unwrap();
        (0..3).for_each(|salt| step(&table, salt));
        table.save(&path).unwrap();
        let loaded = KeyValueTable::load_with(&cluster, &path, |saved| saved.with_shards(3)).unwrap();
        [&table, &loaded].into_iter().for_each(|table| step(table, 3));
        assert_eq!((loaded.shards(), loaded.get(&KEYS).unwrap()), (3, table.get(&KEYS).unwrap()), "{solver}");
    }
    assert_fails(
        KeyValueTable::load_with(&cluster, &path, |saved| saved.with_trainers(3)),
        Invalid,
        &["for 2 trainers"],
    );
    assert_fails(
        KeyValueTable::load_with(&cluster, &path, |saved| saved.with_solver(Solver::Sgd)),
        Invalid,
        &["`dcasgda`"],
    );

    let table = ArrayTable::create(&cluster, 5_001, &TableOptions::new().with_shards(3)).unwrap();
    let gradients = varied((2, 5_001), 0);
    table.add(gradients.row(0)).and_then(|()| table.save(&path)).unwrap();
    let loaded = ArrayTable::load(&cluster, &path).unwrap();
    table.add(gradients.row(1)).and_then(|()| loaded.add(gradients.row(1))).unwrap();
    assert_eq!((loaded.shards(), loaded.get().unwrap()), (2, table.get().unwrap()));
    assert_fails(KeyValueTable::load(&cluster, &path), Invalid, &["saved.table", "`ArrayTable`"]);
    assert_fails(table.save(folder.path().join("no/such")), Io, &["cannot save", "no/such"]);
}

#[test]
fn saving_again_keeps_a_link_and_a_private_file_private() {
    let (cluster, folder) = (Cluster::of(1), tempfile::tempdir().unwrap());
    let (file, link) = (folder.path().join("file"), folder.path().join("link"));
    std::fs::write(&file, "older").unwrap();
    std::fs::set_permissions(&file, PermissionsExt::from_mode(0o600)).unwrap();
    symlink(&file, &link).unwrap();
    ArrayTable::create(&cluster, 3, &TableOptions::new()).unwrap().save(&link).unwrap();
    assert!(link.is_symlink());
    assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    assert_eq!(ArrayTable::load(&cluster, &file).unwrap().length(), 3);
}

/// The fixture has Adam at a rate of 0.5 and the seed 3. Keys 1 and 2 were set to 0, and pushed [1, -1] once.
/// It lacks key 3, so this also holds the first values of rows to what they were when it was saved.
#[test]
fn a_file_of_version_1_opens_and_any_damage_to_it_is_found() {
    let (cluster, folder) = (Cluster::of(1), tempfile::tempdir().unwrap());
    let table = KeyValueTable::load(&cluster, FIXTURE).unwrap();
    table.add(&[2], &[[0.0, 0.0]]).unwrap();
    let expected = array![[-0.5, 0.5], [-0.835_029, 0.835_029], [-0.005_156_19, 0.000_146_47]];
    let rows = table.get(&[1, 2, 3]).unwrap();
    assert!((&rows - expected).iter().all(|error| error.abs() < 1e-6), "{rows:.8}");

    let (whole, path) = (std::fs::read(FIXTURE).unwrap(), folder.path().join("bad.table"));
    let load = |bytes: &[u8]| std::fs::write(&path, bytes).map(|()| KeyValueTable::load(&cluster, &path)).unwrap();
    for at in (0..whole.len()).step_by(3) {
        let mut damaged = whole.clone();
        damaged[at] ^= 0x40;
        assert_fails(load(&damaged), Invalid, &["bad.table"]);
        let cut = format!("cut short at byte {at}");
        assert_fails(load(&whole[..at]), Invalid, &[if at < 16 { "not a file that" } else { &cut }]);
    }
}

#[test]
fn a_save_during_training_has_each_push_whole_or_not_at_all() {
    let (cluster, folder) = (Cluster::of(2), tempfile::tempdir().unwrap());
    let path = folder.path().join("saved.table");
    for consistency in [Consistency::Asynchronous, Consistency::Synchronous] {
        let options = counters().with_shards(4).with_trainers(2).with_consistency(consistency);
        let (table, is_over) = (KeyValueTable::create(&cluster, 3, &options).unwrap(), AtomicBool::new(false));
        let keys: Vec<u64> = (0..64).collect();
        let train = |index: usize| {
            let mine = table.trainer(index).unwrap();
            // Each also makes a row, so that the rows count the pushes too.
            for step in (0..).take_while(|_| !is_over.load(Ordering::Relaxed)) {
                let keys = [&keys[..], &[1_000 + 2 * step + index as u64]].concat();
                let ones = Array2::from_shape_fn((keys.len(), 3), |(_, column)| f32::from(column == index));
                mine.add(&keys, &ones).unwrap();
            }
        };
        let saves: Vec<_> = std::thread::scope(|threads| {
            (0..2).for_each(|index| _ = threads.spawn(move || train(index)));
            until("training has begun", || table.get(&[0]).unwrap().row(0).iter().take(2).all(|&count| count > 0.0));
            let saves = (0..25).map(|_| table.save(&path).and_then(|()| Weights::load(&path))).collect();
            is_over.store(true, Ordering::Relaxed);
            saves
        });
        for saved in saves.into_iter().map(Result::unwrap) {
            let rows = saved.get(&keys).unwrap();
            assert!(rows.rows().into_iter().all(|row| row == rows.row(0)), "{consistency:?}: {rows}");
            let made: Vec<u64> = (1_000..1_100 + 2 * rows.row(0).sum() as u64).collect();
            assert_eq!(saved.get(&made).unwrap().sum_axis(Axis(0)), rows.row(0));
            assert!(consistency == Consistency::Asynchronous || rows[[0, 0]] == rows[[0, 1]], "{rows}");
        }
    }
}
