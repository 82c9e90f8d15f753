use std::fmt::Write;

use callsheet_files::{Column, Envelope, ReadOptions};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use crate::support::{Table, assert_refused, fixture, gzip};

#[test]
fn libsvm_rows_are_sparse_and_can_take_the_width_of_another_file() {
    let text = "# made at 12:30\n+1 qid:4 3:0.5 1:2 # 99:1\r\n\n-1\n-1.0 2:1e2 \n";
    let table = Table::of(text, &ReadOptions::new().with_label(Column::Last)).unwrap();
    assert!(table.schema.sparse);
    assert_eq!((table.brief().as_str(), table.labels()), ("1 2 3: 2 0 0.5; 0 0 0; 0 100 0", vec!["1", "-1", "-1"]));
    let table = Table::of(text, &ReadOptions::new().with_target("label").with_columns(["4", "1"])).unwrap();
    assert_eq!((table.brief().as_str(), table.targets()), ("4 1: 0 2; 0 0; 0 0", vec![1.0, -1.0, -1.0]));
    assert_eq!(Table::of("1 0:5 1:6\n", &ReadOptions::new()).unwrap().brief(), "0 1: 5 6");
    for (last, phrase) in [
        ("1 2:x", "line 3, column 2: `x` is not a number"),
        ("1 2:", "line 3, column 2: `` is not a number"),
        ("1 2:1 7", "line 3, entry 2: `7` is not of the form index:value"),
        ("1 2:1 2:1", "line 3, column 2: it is given twice"),
        ("1 99999999999:1", "the limit is"),
    ] {
        assert_refused(Table::of(format!("1 1:1\n1 1:1\n{last}\n"), &ReadOptions::new()), phrase);
    }
}

#[test]
fn matrix_market_has_every_real_form() {
    let read = |text: &str| Table::of(format!("%%MatrixMarket matrix {text}"), &ReadOptions::new().with_block_rows(2));
    for (text, expected) in [
        ("coordinate real general\n% a remark\n3 2 3\n3 1 1.5D1\n1 2 2\n1 2 1\n", "1 2: 0 3; 0 0; 15 0"),
        ("coordinate pattern symmetric\n2 2 2\n1 1\n2 1\n", "1 2: 1 1; 1 0"),
        ("array integer general\n3 2\n1\n2\n3\n4\n5\n6\n", "1 2: 1 4; 2 5; 3 6"),
        ("array real symmetric\n2 2\n1\n2\n3\n", "1 2: 1 2; 2 3"),
        ("array real skew-symmetric\n3 3\n1\n2\n3\n", "1 2 3: 0 -1 -2; 1 0 -3; 2 3 0"),
    ] {
        assert_eq!(read(text).unwrap().brief(), expected);
    }
    assert_refused(read("coordinate real general\n2 2 2\n1 1 1\n"), "has 1 entries, and its header says 2");
    assert_refused(
        read("coordinate real general\n2 2 1\n1 3 1\n"),
        "line 3, column 2: `3` is not an index from 1 to 2",
    );
    assert_refused(read("coordinate complex general\n1 1 1\n1 1 1 1\n"), "only real numbers");
}

#[test]
fn matrix_market_rows_are_gathered_from_many_ranges() {
    let mut text = "%%MatrixMarket matrix array real general\n30000 3\n".to_owned();
    (0..90_000).for_each(|entry| writeln!(text, "{entry}.000").unwrap());
    let table = Table::of(text, &ReadOptions::new()).unwrap();
    assert!(table.blocks.len() > 1);
    assert!(table.rows().into_iter().eq((0..30_000).map(f64::from).map(|row| vec![row, row + 3e4, row + 6e4])));
}

/// NumPy wrote these files, with `tests/fixtures/make.py`.
#[test]
fn npy_has_any_type_of_number_in_either_order() {
    for name in ["f8.npy", "f2.npy", "big-endian-i2-by-columns.npy"] {
        let bytes = std::fs::read(fixture(name)).unwrap();
        for bytes in [gzip(&bytes), bytes.clone()] {
            let table = Table::of(bytes, &ReadOptions::new().with_block_rows(2).with_label("2")).unwrap();
            assert_eq!((table.brief().as_str(), table.labels()), ("1: 1; 3; -5", vec!["-2", "4", "600"]), "{name}");
        }
        assert_refused(Table::of(&bytes[..bytes.len() - 1], &ReadOptions::new()), "cut short");
    }
    assert_refused(Table::at(fixture("text.npy"), &ReadOptions::new()), "of type `<U1`");
}

#[test]
fn an_npy_header_may_be_of_python_2_and_is_not_parsed_in_depth() {
    let with_shape = |shape: &str| {
        let header = format!("{{'descr': '|u1', 'fortran_order': False, 'shape': {shape}, }}\n");
        let bytes = [&b"\x93NUMPY\x01\x00"[..], &(header.len() as u16).to_le_bytes(), header.as_bytes(), &[4, 5]];
        Table::of(bytes.concat(), &ReadOptions::new())
    };
    assert_eq!(with_shape("(2L, 1L)").unwrap().brief(), "1: 4; 5");
    assert_refused(with_shape(&"{".repeat(1000)), "damaged");
}

/// PyArrow and Polars wrote these files, with `tests/fixtures/make.py`.
#[cfg(feature = "parquet")]
#[test]
fn parquet_has_any_type_of_number_and_the_common_codecs() {
    for name in ["snappy.parquet", "gzip.parquet", "lz4.parquet", "polars.parquet"] {
        for options in [ReadOptions::new(), ReadOptions::new().with_block_rows(1)] {
            let table = Table::at(fixture(name), &options.with_label("text").with_label("id")).unwrap();
            let expected =
                "real single unsigned flag price: 1.5 0.25 4000000000 1 -12.34; NaN 1 1 0 0.5; 3 2 2 NaN NaN";
            assert_eq!((table.brief().as_str(), table.labels()), (expected, vec!["NA", "<none>", "b"]), "{name}");
            assert_eq!(table.blocks[0].labels()[1].get(0), Some("9007199254740993"));
            assert!(table.schema.notes[1].starts_with("left out `day` (dates or times), `list."));
        }
    }
    let options = ReadOptions::new().with_columns(["text"]);
    assert_refused(Table::at(fixture("snappy.parquet"), &options), "column `text`: row 3: `b` is not a number");
    let bytes = std::fs::read(fixture("snappy.parquet")).unwrap();
    assert_refused(Table::of(&bytes[..bytes.len() - 1], &ReadOptions::new()), "cut short");
}

#[test]
fn an_envelope_of_version_1_still_opens() {
    let envelope = Envelope::load(fixture("version-1.envelope")).unwrap();
    assert_eq!(envelope.value::<(String, f64)>("pair/1").unwrap(), ("half".to_owned(), 0.5));
}

#[test]
fn a_damaged_file_gives_whole_blocks_or_an_error() {
    let mut samples = vec![
        b"Title\n\nname;x;y\n\"A\nn\";1,5;2\n# c\nBob;3;4\nTotal;4,5;6\n".to_vec(),
        b"# x y\n1 2\n3 4\n".to_vec(),
        b"1 1:2 3:4\n-1 2:5\n".to_vec(),
        b"%%MatrixMarket matrix array real symmetric\n2 2\n1\n2\n3\n".to_vec(),
        b"%%MatrixMarket matrix coordinate real general\n2 2 1\n1 2 3\n".to_vec(),
        gzip(b"x,y\n1,2\n3,4\n"),
        std::fs::read(fixture("f2.npy")).unwrap(),
    ];
    samples.push(crate::support::utf16("\u{feff}x\ty\r\n1\t2\r\n", u16::to_le_bytes));
    samples.extend(cfg!(feature = "parquet").then(|| std::fs::read(fixture("polars.parquet")).unwrap()));
    let (mut random, mut refused) = (SmallRng::seed_from_u64(2), 0);
    let rounds = std::env::var("CALLSHEET_ROUNDS").map_or(800, |rounds| rounds.parse().unwrap());
    for round in 0..rounds {
        let mut bytes = samples[round % samples.len()].clone();
        for _ in 0..random.random_range(1..4) {
            let (at, signs) = (random.random_range(0..bytes.len()), b"\"\n\r,;\t #:0129-.e\xff\0");
            match (random.random_range(0..7), signs[random.random_range(0..signs.len())]) {
                (0, _) => bytes.truncate(at + 1),
                (1..4, sign) => bytes.insert(at, sign),
                (_, sign) => bytes[at] = sign,
            }
        }
        match Table::of(&bytes, &ReadOptions::new()) {
            Ok(table) => assert!(table.blocks.iter().all(|block| block.columns() == table.schema.columns.len())),
            Err(_) => refused += 1,
        }
    }
    assert!((rounds / 10..rounds).contains(&refused));
}
