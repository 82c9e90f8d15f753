use std::fmt::Write;

use callsheet_files::{Column, Encoding, Labels, ReadOptions, TableWriter};
use ndarray::array;
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use crate::support::{Table, assert_refused, gzip, utf16};

#[test]
fn a_table_reads_the_same_however_it_was_saved() {
    let clean = "name,x,y\nAnn,1.5,-2\nBob,3,4000\n";
    let texts = [
        clean,
        "\u{feff}name,x,y\r\nAnn,1.5,-2\r\nBob,3,4000",
        "name,x,y\rAnn,1.5,-2\rBob,3,4000\r\r",
        "name;x;y\nAnn;1,5;-2\nBob;3;4.000\n",
        "name\tx\ty\nAnn Lee\t1.5\t(2)\nBob\t3\t4,000\n",
        "name|x|y\nAnn|1.5|\u{2212}2\nBob|3|4e3\n",
        "  name   x    y\n  Ann  1.5   -2\n\"B b\"    3\t4000  \n",
        "# name x y\nAnn 1.5 -2\nBob 3 4000\n",
        "sep=;\nname;x;y\nAnn;1.5;-2\nBob;3;4000\n",
        "\"name\", \"x\", \"y\"\n\"A, \"\"n\"\"\nn\", \"1.5\", \"-2\"\n\"Bob\", \"3\", \"4,000\"\n",
        "name,x,y\n5\" disk,1.5,-2\n\"Big\" Bob,3,4000\n",
        "Survey, first part\n\nname,x,y\nAnn,1.5,-2\n\n  \nBob,3,4000\n,,\n\"\",\"\",\"\"\n",
        "Survey,,\nRows,2,\n,,\nname,x,y\nAnn,1.5,-2\nBob,3,4000\n",
        "# made by a tool, version 2, today\nname,x,y\nAnn,1.5,-2\n# a remark\nBob,3,4000\n",
        ",Sizes,\nname,x,y\n,kg,[m]\nAnn,1.5,-2\nBob,3,4000\n",
        "name,x,,y,\nAnn,1.5,,-2,\nBob,3,,4000,\n",
        "name,x,y\nAnn,1.5,-2,\nBob,3,4000,\n",
        "name,x,y\nAnn,1.5,-2\nBob,3,4000\nTotal,4.5,3998\n\nSource: a survey\n",
        "```csv\nname,x,y\nAnn,1.5,-2\nBob,3,4000\n```\n",
        ",x,y\n0,1.5,-2\n1,3,4000\n",
        "\"x\" \"y\"\n\"1\" 1.5 -2\n\"2\" 3 4000\n",
        "day,x,y\n31.01.2024,1.5,-2\n01.02.2024,3,4000\n",
        "name,x,y\nAnn,1.5,-2\nTotal,3,4000\n",
    ];
    let encoded = [
        utf16(&format!("\u{feff}{}", clean.replace("Ann", "\u{a0a}\u{222c}")), u16::to_le_bytes),
        utf16(&format!("\u{feff}{clean}"), u16::to_be_bytes),
        b"name,x,y\nRen\xe9,1.5,-2\nBob,3,4000\n".to_vec(),
        [gzip(&clean.as_bytes()[..13]), gzip(&clean.as_bytes()[13..])].concat(),
    ];
    for bytes in texts.map(|text| text.as_bytes().to_vec()).into_iter().chain(encoded) {
        for options in [ReadOptions::new(), ReadOptions::new().with_block_rows(1)] {
            let read = Table::of(&bytes, &options).map(|table| table.brief());
            assert_eq!(read, Ok("x y: 1.5 -2; 3 4000".to_owned()), "{}", String::from_utf8_lossy(&bytes));
        }
    }
}

#[test]
fn headers_are_told_from_data() {
    for (text, expected) in [
        ("1,2,3\n4,5,6\n", "1 2 3: 1 2 3; 4 5 6"),
        ("0,1,2\n3,4,5\n", "1 2 3: 0 1 2; 3 4 5"),
        ("7\n", "1: 7"),
        ("A title\n\n1,5\n2,5\n", "1 2: 1 5; 2 5"),
        ("x\n1,5\n2,25\n", "x: 1.5; 2.25"),
        ("x\n\"\"\n1\nNA\n\"\"\n", "x: NaN; 1; NaN; NaN"),
        ("x;y;remark\n1,5;1.234;long enough for the quick way of reading\n", "x y: 1.5 1234"),
        ("Ann,1\nBob,2\n", "2: 1; 2"),
        ("NA,1\n2,?\n", "1 2: NaN 1; 2 NaN"),
        ("0,1,2\n0.5,0.25,2\n", "0 1 2: 0.5 0.25 2"),
        ("land,2019,2020\nPeru,5,6\n", "2019 2020: 5 6"),
        ("x,x,\n1,2,3\n", "x x_2 3: 1 2 3"),
        ("name,x,y\nAnn,,\nBob,1,\n", "x y: NaN NaN; 1 NaN"),
        ("id,x\n#1,5\n#2,6\n", "x: 5; 6"),
    ] {
        assert_eq!(Table::of(text, &ReadOptions::new()).map(|table| table.brief()), Ok(expected.to_owned()), "{text}");
    }
}

#[test]
fn what_is_wrong_or_doubtful_is_named_with_its_place() {
    for (text, phrase) in [
        ("a,b\n1,2\n\n3,abc\n5,6\n", "data, line 4, column 2 (`b`): `abc` is not a number"),
        ("t,b\n\"x\ny\",2\r\nz,#DIV/0!\nw,6\n", "line 4, column 2 (`b`): `#DIV/0!`"),
        ("y\nabc\n1\n2\n", "line 2, column 1 (`y`): `abc`"),
        ("a,b\n1,2\n3,4\na,b\n5,6\n", "line 4, column 1 (`a`): `a` is not a number; the header is repeated"),
        ("a,b\n1,2\n3,4\n5", "line 4: `5` has 1 cells, and the table 2"),
        ("a,b\n1,2\n3,4,5\n6,7\n", "line 3: `3,4,5` has 3 cells"),
        ("a,b\n1,x\n2,\"y\n3,z\n", "line 3: a quote is never closed"),
        ("a,b\n1,x\n2,\"y\n3,\"z\n", "line 3: a quote opens here"),
        ("a;b\n1,234;5\n", "line 2, column 1: `1,234` could be 1234 or 1.234"),
        ("a;b\n1,5;2,5\n3.5;4\n", "line 3, column 1 (`a`): `3.5` is not a number; correct it, or say with --decimal"),
        ("1,abc,3\n4,5,6\n7,8,9\n", "say --header or --no-header"),
        ("0\n0.5\n-1.25\n0.75\n", "say --header or --no-header"),
        ("0,1,2\n5,1,7\n3,3,1\n", "say --header or --no-header"),
        ("leaf,400,402,404,406,408\noak,3,1,4,1,5\n", "say --header or --no-header"),
        ("a,b\n1.5,1\ntbd,2\ntbd,3\n2.5,9\ntbd,5\n", "line 3, column 1 (`a`): `tbd` is not a number"),
        ("a,b\n#REF!,1\n:,2\n#NAME?,3\n2.5,9\n", "line 2, column 1 (`a`): `#REF!` is not a number"),
        ("1,2,k;5\n4,3,m;6\n", "both split its first rows evenly; say which with --separator"),
        ("a,b\nx,y\n", "no column of numbers to read: it has `a` (text, such as `x`)"),
        ("a,b\n", "has no rows of data"),
        ("\n \n", "has no rows of data"),
        ("", "is empty"),
        ("PK\x03\x04", "a workbook"),
    ] {
        assert_refused(Table::of(text, &ReadOptions::new()), phrase);
    }
    assert_refused(Table::of(format!("id,marks\n{}", "7,1;2;3;4;5\n".repeat(5)), &ReadOptions::new()), "--separator");
    assert_refused(Table::of(&gzip(b"a,b\n1,2\n")[..20], &ReadOptions::new()), "gzip data is cut short");
}

#[test]
fn a_decimal_mark_that_first_shows_after_the_sample_is_not_guessed() {
    let ending = |last: &str| Table::of(format!("a;b\n{}{last}\n", "1;2\n".repeat(2_500)), &ReadOptions::new());
    assert_eq!(ending("5,5;0.125").unwrap().rows()[2_500], [5.5, 0.125]);
    assert_refused(ending("1.234;1"), "line 2502, column 1 (`a`): `1.234` could be 1.234 or 1234");
    assert_refused(ending("1;1,234"), "line 2502, column 2 (`b`): `1,234` could be 1234 or 1.234");
}

#[test]
fn options_choose_columns_and_override_detection() {
    let text = "id,Body Mass,b,class,y\n007,1,-999.0,+1,5\n8,2,gone,1.0,6\n9,3,4,,7\n";
    let options = ReadOptions::new().with_na("-999").with_na("gone").with_target(Column::Last).with_label("class");
    let table = Table::of(text, &options.clone().with_columns(["3", "body_mass", "y"])).unwrap();
    assert_eq!(table.brief(), "b Body Mass: NaN 1; NaN 2; 4 3");
    assert_eq!((table.targets(), table.labels()), (vec![5.0, 6.0, 7.0], vec!["1", "1", "<none>"]));
    assert_refused(Table::of(text, &options.with_columns(["z"])), "no column `z`; its columns are `id`, `Body Mass`");

    let mut options = ReadOptions::new();
    (options.header, options.decimal, options.skip_lines) = (Some(true), Some(','), Some(1));
    assert_eq!(Table::of("9;9\n5;6\n1,234;7\n", &options).unwrap().brief(), "5 6: 1.234 7");
}

#[test]
fn the_files_of_a_folder_are_matched_by_name() {
    let folder = tempfile::tempdir().unwrap();
    let write = |name: &str, bytes: &[u8]| std::fs::write(folder.path().join(name), bytes).unwrap();
    write("part-1.csv", b"x,y\n");
    write("part-2.csv", b"x,y\n1,2\n");
    write("part-10.csv.gz", &gzip(b"y;x\n4,5;3\n"));
    write("part-11.csv", b"5,6\n");
    write("README.md", b"Not a table");
    write("_SUCCESS", b"");
    let table = Table::at(folder.path(), &ReadOptions::new()).unwrap();
    assert_eq!(table.brief(), "x y: 1 2; 3 4.5; 5 6");
    assert!(table.schema.notes.iter().any(|note| note.contains("README.md")));
    assert_eq!(Table::at(folder.path().join("*.csv"), &ReadOptions::new()).unwrap().brief(), "x y: 1 2; 5 6");
    assert_refused(Table::at(folder.path().join("*.tsv"), &ReadOptions::new()), "no files in or matching");
    write("part-12.csv", b"x,z\n7,8\n");
    assert_refused(Table::at(folder.path(), &ReadOptions::new()), "part-12.csv has no column `y`");
}

/// Most line ends lie within quotes, and what is quoted looks like rows. One cell is longer than a whole range.
#[test]
fn ranges_are_cut_exactly_among_quoted_line_breaks() {
    let mut random = SmallRng::seed_from_u64(1);
    let (mut text, mut labels) = ("number,text\r\n".to_owned(), Vec::new());
    for row in 0..3_000 {
        let pieces = if row == 2_000 { 150_000 } else { random.random_range(0..80) };
        let mut label: String =
            (0..pieces).map(|_| ["\n", "\r\n", "\"", "7,", "12,\"x\"\n"][random.random_range(0..5)]).collect();
        label = format!("a{label}z");
        write!(text, "{row},\"{}\"\r\n", label.replace('"', "\"\"")).unwrap();
        labels.push(label);
    }
    let options = ReadOptions::new().with_label("text");
    for (bytes, options) in [
        (text.clone().into_bytes(), options.clone()),
        (gzip(text.as_bytes()), options.clone().with_block_rows(700)),
        (utf16(&text, u16::to_le_bytes), options.clone().with_encoding(Encoding::Utf16Le)),
    ] {
        let table = Table::of(bytes, &options).unwrap();
        assert!(table.blocks.len() > 3);
        assert!(options.block_rows.is_none_or(|rows| table.blocks[..4].iter().all(|block| block.rows() == rows)));
        assert!(table.rows().concat().into_iter().eq((0..3_000).map(f64::from)));
        assert!(table.labels() == labels);
    }
    let line = text.matches('\n').count() + 1;
    assert_refused(Table::of(text + "x,y\n", &options), &format!("line {line}, column 1"));
}

#[test]
fn what_is_written_reads_back_exactly() {
    let folder = tempfile::tempdir().unwrap();
    let values = array![[0.1 + 0.2, -1e300], [f64::NAN, f64::NAN], [5e-324, f64::INFINITY]];
    for name in ["t.csv", "t.tsv.gz", "t.npy"] {
        let mut writer = TableWriter::create(folder.path().join(name), &["a, \"b\"", "c"]).unwrap();
        (0..2).for_each(|_| writer.write(values.view()).unwrap());
        assert!(!folder.path().join(name).exists());
        writer.finish().unwrap();
        let read = Table::at(folder.path().join(name), &ReadOptions::new()).unwrap().rows().concat();
        assert!(read.iter().map(|x| x.to_bits()).eq(values.iter().chain(&values).map(|x| x.to_bits())), "{name}");
    }
    let mut writer = TableWriter::create(folder.path().join("l.csv"), &["class", "p"]).unwrap();
    let labels: Labels = [Some("=1+1"), Some("-1"), Some("a,b")].into_iter().collect();
    writer.write_labelled(&[labels], array![[1.0], [2.0], [3.5]].view()).unwrap();
    writer.finish().unwrap();
    assert_eq!(std::fs::read_to_string(folder.path().join("l.csv")).unwrap(), "class,p\n'=1+1,1\n-1,2\n\"a,b\",3.5\n");
}

#[test]
fn usual_columns_are_found_by_name_and_else_in_order() {
    let [user, item, rating] = [&["user"], &["item"], &["rating"]].map(|names| callsheet_files::usual_column(names));
    let ids = ReadOptions::new().with_label(user).with_label(item);
    let usual = ids.clone().with_target(rating);
    for (header, options, expected) in [
        ("a,b,c,d", &usual, "a b c"),
        ("time,Rating,item,user", &usual, "user item Rating"),
        ("item,b,c,d", &usual, "b item c"),
        ("a,b,c,d", &ids.with_target("a"), "b c a"),
        ("a,b,c,d", &usual.clone().with_exclude(["a"]), "b c d"),
    ] {
        let schema = Table::of(format!("{header}\n1,2,3,4\n5,6,7,8\n"), options).unwrap().schema;
        assert_eq!([schema.labels, schema.targets].concat().join(" "), expected, "{header}");
    }
    assert_refused(Table::of("a,b\n1,2\n3,4\n", &usual), "no column left for the rating");
}

#[test]
fn text_in_a_column_that_began_empty_names_the_way_to_leave_it_out() {
    let text = format!("x,y,remark\n{}1,2,late\n1,2,\n", "1,2,\n".repeat(2_500));
    assert_refused(Table::of(&text, &ReadOptions::new()), "leave the column out with --exclude");
    assert_eq!(Table::of(&text, &ReadOptions::new().with_exclude(["remark"])).unwrap().rows().len(), 2_502);
}

#[test]
fn what_groups_digits_or_parts_a_list_does_not_separate_the_cells() {
    for (text, expected) in [
        ("land\tarea\nPeru\t1,285,216\nChad\t1,284,000\n", "area: 1285216; 1284000"),
        ("land area\nPeru 1,285,216\nChad 1,284,000\n", "area: 1285216; 1284000"),
        ("Peru|1,285,216\nChad|1,284,000\n", "2: 1285216; 1284000"),
        ("Peru;a;b;1 285 216\nChad;c;d;1 284 000\n", "4: 1285216; 1284000"),
        (&format!("id,marks\n{}", "7,a;2;3;4;5\n".repeat(9)), "id: 7; 7; 7; 7; 7; 7; 7; 7; 7"),
        ("1,\t2,\t3\n5,\t4,\t6\n", "1 2 3: 1 2 3; 5 4 6"),
    ] {
        assert_eq!(Table::of(text, &ReadOptions::new()).map(|table| table.brief()), Ok(expected.to_owned()), "{text}");
    }
}

#[test]
fn bytes_are_decoded_as_told_and_never_guessed() {
    let labelled = ReadOptions::new().with_label("1");
    let stray = b"nom,\xc3\xa2ge\nRen\xc3\xa9,7\nZo\xe9,9\n";
    assert_eq!(Table::of(stray, &ReadOptions::new()).unwrap().brief(), "\u{e2}ge: 7; 9");
    for (bytes, place) in [
        (&stray[..], "line 3, column 1 (`nom`)"),
        (b"Ages\n\nnom,\xe2ge\nAnn,7\nBob,9\n", "line 3"),
        (b"nom,n\nAnn,7\xa0000\nBob,9\xa0000\n", "line 2, column 2 (`n`)"),
    ] {
        let remedy = "correct them, or say which --encoding the file has, such as --encoding windows-1252";
        assert_refused(Table::of(bytes, &labelled), &format!("{place}: it has bytes that are not utf-8; {remedy}"));
    }
    assert_refused(Table::of(utf16("x,y\n1,2\n", u16::to_le_bytes), &labelled), "--encoding utf-16le");
    assert_refused(Table::of(b"\xff\xfex\0\n\0\0\xd8\n\0", &labelled), "line 2: it has bytes that are not utf-16le");
    for (bytes, encoding, label) in [
        (&b"k,n\nZo\xe9,9\xa0000\n"[..], "latin-1", "Zo\u{e9}"),
        (b"k,n\n\x93\x8c\x8b\x9e,9000\n", "shift_jis", "\u{6771}\u{4eac}"),
        (b"\xef\xbb\xbfk,n\nZo\xc3\xa9,9000\n", "windows-1252", "Zo\u{e9}"),
    ] {
        let table = Table::of(bytes, &labelled.clone().with_encoding(encoding.parse().unwrap())).unwrap();
        assert_eq!((table.brief().as_str(), table.labels()), ("n: 9000", vec![label]));
    }
}

#[test]
fn names_and_labels_have_one_spelling() {
    let text = "a\u{302}ge,kind\n1,the\u{301}\n2,th\u{e9}\n5,TRUE\n4,true\n7,n\u{e9}ant\n";
    for name in ["\u{e2}ge", "A\u{302}ge"] {
        let table =
            Table::of(text, &ReadOptions::new().with_columns([name]).with_label("kind").with_na("ne\u{301}ant"))
                .unwrap();
        assert_eq!(table.schema.columns, ["\u{e2}ge"]);
        assert_eq!(table.labels(), ["th\u{e9}", "th\u{e9}", "True", "True", "<none>"]);
    }
}

#[test]
fn the_keys_of_partitions_are_columns_that_can_be_named() {
    let folder = tempfile::tempdir().unwrap();
    for (keys, text) in
        [("n=3/city=San%20Jos%C3%A9", "x,y\n1,2\n"), ("n=__HIVE_DEFAULT_PARTITION__/city=Ulm", "x,y\n5,6\n")]
    {
        std::fs::create_dir_all(folder.path().join(keys)).unwrap();
        std::fs::write(folder.path().join(keys).join("part.csv"), text).unwrap();
    }
    let read = |options: ReadOptions| Table::at(folder.path(), &options);
    let usual = read(ReadOptions::new().with_target(Column::Last)).unwrap();
    assert_eq!((usual.brief().as_str(), usual.targets()), ("x: 1; 5", vec![2.0, 6.0]));
    let named = read(ReadOptions::new().with_columns(["n", "x"]).with_label("city")).unwrap();
    assert_eq!((named.brief().as_str(), named.labels()), ("n x: 3 1; NaN 5", vec!["San Jos\u{e9}", "Ulm"]));
    assert_refused(read(ReadOptions::new().with_target("city")), "key `city`: `San Jos\u{e9}` is not a number");
}
