//! Public data sets with known answers, from the folder that `CALLSHEET_DATA` names.

use callsheet_files::{Column, ReadOptions, Values};

use crate::support::Table;

#[test]
fn public_data_sets_have_their_known_shapes_and_values() {
    let Some(folder) = std::env::var_os("CALLSHEET_DATA").map(std::path::PathBuf::from) else {
        return eprintln!("skipped: CALLSHEET_DATA is not set");
    };
    let read = |name: &str, options: &ReadOptions| Table::at(folder.join(name), options).unwrap();
    for (name, shape) in [
        ("csv/winequality-red.csv", (1599, 12)),
        ("csv/worldbank-life-expectancy.csv", (264, 57)),
        ("dense/digits.csv", (1797, 65)),
        ("nist/Longley.csv", (16, 7)),
        ("nist/NumAcc1.csv", (3, 1)),
        ("nist/Wampler1.csv", (21, 6)),
    ] {
        let table = read(name, &ReadOptions::new());
        assert_eq!((table.rows().len(), table.schema.columns.len()), shape, "{name}");
    }

    let bank = read("csv/worldbank-life-expectancy.csv", &ReadOptions::new().with_block_rows(3)).rows();
    assert_eq!(bank.concat().iter().filter(|value| value.is_nan()).count(), 1795);
    let year_2000: Vec<f64> = bank.iter().map(|row| row[40]).filter(|value| !value.is_nan()).collect();
    assert!((year_2000.iter().sum::<f64>() / 247.0 - 66.762_516_26).abs() < 1e-8);

    let options = ReadOptions::new().with_label(Column::Last);
    let train = read("libsvm/a9a.gz", &options);
    let test = read("libsvm/a9a.t.gz", &options.with_columns(&train.schema.columns));
    assert_eq!((train.labels().len(), test.labels().len()), (32_561, 16_281));
    assert!(test.blocks.iter().all(|block| matches!(block.values(), Values::Sparse(rows) if rows.columns() == 123)));
    let majority = test.labels().iter().filter(|&&label| label == "-1").count() as f64 / 16_281.0;
    assert!((majority - 0.7638).abs() < 5e-5);
}
