//! The first and the last rows of CSV, which may be names, totals or notes.

use std::fmt::Write;

use callsheet_files::ReadOptions;
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use crate::support::{Table, assert_refused, utf16};

const SHOPS: &str = "shop,takings,staff\nQuay,410,3\nMill,275,8\nPark,132,6\n";

#[test]
fn numbers_that_could_name_the_columns_stop_the_reading_until_a_flag_decides() {
    for text in [
        "town,2001,2002,2003\nAsh,1790,2140,2066\nElm,420,388,401\nYew,905,911,870\n",
        "town,2001,2002\nAsh,1790,2140\nElm,420,388\nYew,905,911\n",
        "till,20230105,20230112\nA,12,15\nB,31,8\nC,9,22\n",
        "size,36,38,40\ncoat,51,7,20\nvest,4,66,39\nrobe,17,30,3\n",
        "dose,1,10,100\nrat,0.4,0.2,0.7\ndog,0.1,0.9,0.3\ncat,0.6,0.5,0.2\n",
        "date,7731,2204,5190\n2024-01-01,3,5,2\n2024-01-02,6,1,4\n2024-01-03,2,2,7\n",
        "620,700\n0.5,0.1\n0.3,0.6\n0.7,0.2\n",
        "0,1\n1860,5\n1872,30\n1895,12\n",
        "1,2\n82,88\n80,90\n108,115\n",
        "400,450\n11950,33\n6851,37\n8895,32\n",
        ",1,2,3\nA,4,9,2\nB,8,1,6\nC,3,5,1\n",
        "620,640,660,680\n0.5,0.1,0.4,0.2\n0.3,0.6,0.2,0.9\n0.7,0.2,0.8,0.1\n",
    ] {
        assert_refused(Table::of(text, &ReadOptions::new()), "say --header or --no-header");
        let rows = |has_header| Table::of(text, &ReadOptions::new().with_header(has_header)).unwrap().rows().len();
        assert_eq!([rows(true), rows(false)], [3, 4], "{text}");
    }
    for text in ["1,2\n3,4\n5,6\n", "a,1,2\nb,3,4\nc,5,6\n", "0,1\n0.1,0.995\n0.2,0.98\n"] {
        assert_eq!(Table::of(text, &ReadOptions::new()).unwrap().rows().len(), 3, "{text}");
    }
    let grouped = ",Year,Year,Year\nland,2001,2002,2003\nChad,5,6,7\nPeru,9,2,4\n";
    assert_eq!(Table::of(grouped, &ReadOptions::new()).unwrap().brief(), "2001 2002 2003: 5 6 7; 9 2 4");
}

#[test]
fn dashes_below_the_header_are_no_row_unless_they_need_a_prediction() {
    for (dashes, predicted) in [(",-,-", 4), ("----,-------,-----", 3)] {
        let text = SHOPS.replacen('\n', &format!("\n{dashes}\n"), 1);
        let rows = |keeps| Table::of(&text, &ReadOptions::new().with_keep_empty_rows(keeps)).unwrap().rows().len();
        assert_eq!([rows(false), rows(true)], [3, predicted], "{dashes}");
    }
}

#[test]
fn totals_and_notes_below_the_rows_are_left_out_with_a_note() {
    for footer in [
        "All,817,17\n",
        ",817,17\n",
        "All shops,817,17\n",
        "GRAND TOTAL:,818,\n",
        "Average,272.3,5.7\n",
        "Total,817,17\nMean,272.3,5.7\n,,\nDraft,,\n",
        "Source: the tills,,\n",
        "\"Takings are net,\nand rounded.\",,\n* since May,,\n",
        "(3 rows)\n",
        "\nFrom the tills, 2024\n",
    ] {
        let text = format!("{SHOPS}{footer}");
        for bytes in [text.clone().into_bytes(), utf16(&format!("\u{feff}{text}"), u16::to_le_bytes)] {
            let table = Table::of(bytes, &ReadOptions::new().with_keep_empty_rows(true)).unwrap();
            assert_eq!(table.brief(), "takings staff: 410 3; 275 8; 132 6", "{footer}");
            assert!(table.schema.notes[1].starts_with("left out the footer"), "{footer}");
        }
    }
    let years = "year,rain\n2001,40\n2002,55\nTotal,95\n,\nSource: a gauge,\nDraft,\nUnchecked,\n";
    assert_eq!(Table::of(years, &ReadOptions::new()).unwrap().brief(), "year rain: 2001 40; 2002 55");
}

#[test]
fn a_last_row_in_doubt_stops_the_reading_until_a_flag_decides() {
    for footer in ["Yhteens\u{e4},817,17\n", "Chain,818,17\n", "Total,1200,25\n", ",,\nShops,3,\n"] {
        let text = format!("{SHOPS}{footer}");
        assert_refused(Table::of(&text, &ReadOptions::new()), "say --skip-footer 1");
        let rows = |count| Table::of(&text, &ReadOptions::new().with_skip_footer(count)).unwrap().rows().len();
        assert_eq!([rows(0), rows(1), rows(2)], [4, 3, 2], "{footer}");
    }
    assert_refused(
        Table::of(format!("{SHOPS}Total,817,17\nPlan,900,15\n"), &ReadOptions::new()),
        "say --skip-footer 2",
    );
    assert_refused(Table::of(SHOPS, &ReadOptions::new().with_skip_footer(9)), "lower --skip-footer");
}

#[test]
fn last_rows_that_only_resemble_a_footer_are_data() {
    for last in ["Dock,,\n", "Total,90,4\n", "All Saints,272,6\n", ",55,2\n", "Dock,9000,2\n", "\nDock,17,1\n"] {
        assert_eq!(Table::of(format!("{SHOPS}{last}"), &ReadOptions::new()).unwrap().rows().len(), 4, "{last}");
    }
    for last in ["300,600", ",600", "\n300,600"] {
        assert_eq!(Table::of(format!("x,y\n100,200\n200,400\n{last}\n"), &ReadOptions::new()).unwrap().rows().len(), 3);
    }
}

#[test]
fn totals_among_the_rows_stop_the_reading_unless_they_are_a_category() {
    for (text, line) in [
        ("shop,takings\nTotal,817\nQuay,410\nMill,275\nPark,132\n", 2),
        ("area,takings\nEast,410\nEast,275\nEast Total,685\nWest,132\nWest,61\nWest Total,193\nGrand Total,878\n", 4),
        ("shop,takings\nQuay,410\nMill,275\nSubtotal,685\nPark,132\nDock,61\nSubtotal,193\nTotal,878\n", 4),
    ] {
        assert_refused(Table::of(text, &ReadOptions::new()), &format!("line {line}: "));
        let all = Table::of(text, &ReadOptions::new().with_skip_footer(0)).unwrap();
        assert_eq!(all.rows().len(), text.lines().count() - 1);
    }
    let groups = Table::of("sex,n\nTotal,9\nWomen,5\nMen,4\nTotal,8\nWomen,2\nMen,6\n", &ReadOptions::new()).unwrap();
    assert_eq!(groups.schema.notes[1], "kept as data a row that is named like totals: `Total, 9`");
}

#[test]
fn the_totals_of_a_long_table_are_checked_against_all_its_rows() {
    let mut text = "item,count\n".to_owned();
    (1..=9_000).for_each(|row| writeln!(text, "item {row},{}", row % 10).unwrap());
    let ending = |last: &str| Table::of(format!("{text}{last}\n"), &ReadOptions::new()).map(|table| table.rows().len());
    assert_eq!([ending(",40500"), ending("Total,40500"), ending("item 0,40000")], [Ok(9_000), Ok(9_000), Ok(9_001)]);
    assert_refused(ending("Razem,40500"), "could be totals or data");
    assert_eq!(Table::of(&text, &ReadOptions::new().with_skip_footer(8_000)).unwrap().rows().len(), 1_000);
}

#[test]
fn ordinary_tables_without_a_header_are_hardly_ever_in_doubt_and_lose_no_row() {
    let (mut random, mut refused) = (SmallRng::seed_from_u64(3), 0);
    for _ in 0..1_000 {
        let (rows, has_names) = (random.random_range(3..30), random.random());
        let scales: Vec<i32> = (0..random.random_range(1..6)).map(|_| 10i32.pow(random.random_range(1..4))).collect();
        let mut text = String::new();
        for row in 0..rows {
            let name = if has_names { format!("p{row},") } else { String::new() };
            let cells: Vec<String> = scales.iter().map(|&scale| random.random_range(0..scale).to_string()).collect();
            writeln!(text, "{name}{}", cells.join(",")).unwrap();
        }
        match Table::of(&text, &ReadOptions::new()) {
            Ok(table) => assert_eq!(table.rows().len(), rows, "{text}"),
            Err(_) => refused += 1,
        }
    }
    assert!(refused <= 3, "{refused}");
}

#[test]
fn empty_rows_keep_their_places_or_are_counted() {
    for (text, kept) in [
        ("x,y\n,\n1,2\n\n\"\",\"\"\n# so far\n3,4\n,\n\n", "x y: NaN NaN; 1 2; NaN NaN; 3 4; NaN NaN"),
        ("x,firm\n1,Ash\n2,Elm\n,Yew and Sons Ltd.\n", "x: 1; 2; NaN"),
        ("\t\n1\t2\n\t\n", "1 2: NaN NaN; 1 2; NaN NaN"),
        ("x\r\n\r\n1\r\n\r\n2\r\n\"\"\r\n\r\n", "x: NaN; 1; NaN; 2; NaN"),
    ] {
        for options in [ReadOptions::new(), ReadOptions::new().with_block_rows(1)] {
            assert_eq!(Table::of(text, &options.with_keep_empty_rows(true)).unwrap().brief(), kept);
        }
    }
    let table = Table::of("x,y\n1,2\n,\n3,4\n,\n", &ReadOptions::new()).unwrap();
    assert_eq!(table.brief(), "x y: 1 2; 3 4");
    assert_eq!(table.schema.notes[1], "left out rows in which every cell is empty: 2");
}
